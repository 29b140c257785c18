"""Compares parameter counts with transformers' own models on the meta device, and exits with 1 if one is wrong.

    python -m benchmarks.memory.architectures [--vary] [MODEL_TYPE ...]

Each causal model type is built from its default config. With --vary, a shallow copy of it is also built once for each
switch and size in its config, with that one field changed. That finds the fields that a description overlooks.

Results with transformers 5.27.1:

    Compared                                                    Exact  Refused  Wrong
    204 causal model types                                      144    60       0
    10 language models that exist only inside a multimodal one  10     0        0
    2,426 variations of those                                   2,265  161      0

Of the refused types, 31 are encoders or belong to a model that has one, 11 have no KV cache of their own or of the
usual kind, and 18 are not described yet, such as Zamba. Another 192 variations, which transformers itself cannot build,
are left out. Only parameters are compared for every family. The tests run a sample of this, and compare the caches and
states of Qwen3-Next and Nemotron-H with those of a real forward pass.
"""

import argparse
import copy
import json
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers import CONFIG_MAPPING, AutoModel, AutoModelForCausalLM
from transformers.initialization import no_init_weights
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL_TYPES

from search_spaces.errors import InputError
from search_spaces.shapes.description import families
from search_spaces.shapes.reader import read_shape

# transformers cannot build these from its own defaults.
_NEEDED: dict[str, dict[str, Any]] = {
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "dbrx": {"attn_config": {"rope_theta": 10000.0}},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "gemma4_assistant": {"text_config": {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}},
    "cohere_compass_text": {"rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}},
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 16},
}
_NOT_AUTOMATIC = {
    "emu3_text_model": "Emu3TextModel",
    "qwen2_5_omni_text": "Qwen2_5OmniThinkerTextModel",
    "qwen3_omni_moe_text": "Qwen3OmniMoeThinkerTextModel",
}
_SHALLOW = 4
_TOWERS = re.compile("vision|visual|audio|image|projector|whisper|adaptor")
_NOT_OF_THE_WEIGHTS = re.compile(
    "token_id|dropout|pdrop|^output_(att|hidden|router)|return_dict|use_cache|chunk_size_f"
)


def model_types() -> list[str]:
    """The causal types, and the described language models that transformers has only inside a multimodal one."""
    nested = {family for family in families() if family in CONFIG_MAPPING}
    return sorted({*CAUSAL_TYPES, *nested} - {"mllama_text_model"})  # the type mllama builds that one


def compare(model_type: str, fields: dict[str, Any] | None = None) -> tuple[str, str]:
    """One of "exact", "refused", "wrong" and "unbuildable", and the details."""
    try:
        config = _config(model_type, fields or {})
        counted = read_shape(json.loads(json.dumps(config.to_dict(), default=str))).parameters
    except InputError as error:
        return "refused", str(error)
    except Exception as error:  # transformers rejects a config with errors of many types
        return "unbuildable", repr(error)[:200]
    try:
        expected = _language_parameters(config)
    except Exception as error:
        return "unbuildable", repr(error)[:200]
    return ("exact", "") if counted == expected else ("wrong", f"counted {counted:,}, off by {counted - expected:+,}")


def _config(model_type: str, fields: dict[str, Any]) -> Any:
    given = {"model_type": model_type, **_NEEDED.get(model_type, {}), **fields}
    return CONFIG_MAPPING[model_type].from_dict(copy.deepcopy(given))


def _language_parameters(config: Any) -> int:
    if config.model_type == "gemma3n":  # its image encoder needs libraries that the project does not install
        config = config.text_config
    has_head = config.model_type in CAUSAL_TYPES
    with torch.device("meta"), no_init_weights():
        if name := _NOT_AUTOMATIC.get(config.model_type):
            model = getattr(transformers, name)(config)
        else:
            model = (AutoModelForCausalLM if has_head else AutoModel).from_config(config)
    model.tie_weights()
    head = 0 if has_head or getattr(config, "tie_word_embeddings", False) else config.vocab_size * config.hidden_size
    return head + sum(tensor.numel() for name, tensor in model.named_parameters() if not _TOWERS.search(name))


def shallow(model_type: str) -> dict[str, Any]:
    """The fields that cut a model to a few layers, which is quicker to build. Empty if it cannot be cut so."""
    config = _config(model_type, {}).to_dict()
    depth = config.get("num_hidden_layers")
    lists = {name: value[:_SHALLOW] for name, value in _NEEDED.get(model_type, {}).items() if name == "layer_types"}
    fields = {"num_hidden_layers": _SHALLOW, **lists}
    if not depth and (name := next((name for name in ("n_layer", "n_layers", "num_layers") if name in config), None)):
        fields = {name: _SHALLOW}
    return fields if compare(model_type, fields)[0] in ("exact", "wrong") else {}


def variations(model_type: str) -> Iterator[dict[str, Any]]:
    """Each switch flipped, each size doubled, and each size that is unset or zero given a value."""
    base = shallow(model_type)
    config = _config(model_type, base).to_dict()
    for name, value in config.items():
        if not _NOT_OF_THE_WEIGHTS.search(name) and name not in base and (value is None or isinstance(value, int)):
            change = {name: not value if isinstance(value, bool) else 2 * (value or 1)}
            # Both levels of a multimodal config have this field, and transformers' classes differ in which they read.
            at_both_levels = name == "tie_word_embeddings" and "text_config" in config
            yield base | change | ({"text_config": config["text_config"] | change} if at_both_levels else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("types", nargs="*")
    parser.add_argument("--vary", action="store_true")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for model_type in arguments.types or model_types():
        outcome, details = compare(model_type)
        totals["causal types" if model_type in CAUSAL_TYPES else "nested language models"][outcome] += 1
        if details:
            print(f"{outcome:11} {model_type}: {details}", flush=True)
        for fields in variations(model_type) if arguments.vary and outcome == "exact" else ():
            varied, details = compare(model_type, fields)
            totals["variations"][varied] += 1
            if varied == "wrong":
                print(f"{varied:11} {model_type} {fields}: {details}", flush=True)
    print(f"\ntransformers {transformers.__version__}")
    for what, outcomes in totals.items():
        print(f"{outcomes.total()} {what}: {', '.join(f'{count} {name}' for name, count in outcomes.most_common())}")
    sys.exit(any(outcomes["wrong"] for outcomes in totals.values()))


if __name__ == "__main__":
    main()
