"""The knobs that have one name and one meaning on every backend."""

from dataclasses import replace
from typing import Any

from search_spaces.knobs import Knob
from search_spaces.memory.layout import CACHE_FORMATS, WEIGHT_FORMATS

SHARED_KNOBS = {
    knob.name: knob
    for knob in (
        Knob("dtype", "the format of the weights", "fp16", tuple(WEIGHT_FORMATS)),
        Knob("kv_dtype", "the format of the KV cache", "fp16", tuple(CACHE_FORMATS)),
        Knob("batch_size", "sequences generated together", 1, minimum=1),
        Knob("tp_degree", "devices that share each layer", 1, minimum=1),
        Knob("num_cores", "cores used on each device", 1, minimum=1),
        Knob("block_seq_stride", "tokens in a page of the KV cache", 1, minimum=1),
        Knob("prefill_chunk", "prompt tokens of each sequence in one call; 0 means the whole prompt", 0, minimum=0),
        Knob("prefill_logits", "the prompt positions that get logits", "last", ("last", "all")),
        Knob(
            "attention",
            "plain attention stores its scores in memory, and fused attention does not",
            "fused",
            ("plain", "fused"),
        ),
    )
}


# The middle of what published studies found on GPUs.
SPECULATION_GAINS = {"none": 1.0, "ngram": 1.15, "draft": 1.3, "mtp": 1.5, "eagle3": 1.5}
# Only serving engines have these, so a generic estimate does not take them.
_OF_ENGINES = {
    knob.name: knob
    for knob in (
        Knob("checkpoint", "other weights of the same model; null is `model` itself", None, names_model=True),
        Knob("speculation", "what guesses tokens ahead", "none", tuple(SPECULATION_GAINS)),
        Knob(
            "draft_model",
            "the small model or the head that guesses",
            None,
            active=lambda config: config.get("speculation") in ("draft", "eagle3"),
            names_model=True,
        ),
        Knob(
            "num_speculative_tokens",
            "the most tokens guessed at each step",
            4,
            minimum=1,
            active=lambda config: config["speculation"] != "none",
        ),
    )
}


def shared_knob(name: str, **differences: Any) -> Knob:
    """Returns a shared knob, changed to have a backend's own default, choices or condition."""
    return replace((SHARED_KNOBS | _OF_ENGINES)[name], **differences)
