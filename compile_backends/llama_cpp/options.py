"""The options of `llama-server` that the tuner must recognize, in all their spellings."""

import re
from typing import Any

from compile_backends.plugin import Config

_SPELLINGS = {
    "model": "-m LLAMA_ARG_MODEL",
    "hf-repo": "-hf -hfr",
    "hf-file": "-hff",
    "hf-token": "-hft",
    "model-url": "-mu",
    "docker-repo": "-dr",
    "alias": "-a",
    "parallel": "-np LLAMA_ARG_N_PARALLEL",
    "ctx-size": "-c",
    "kv-unified": "-kvu",
    "no-kv-unified": "-no-kvu",
    "batch-size": "-b LLAMA_ARG_BATCH",
    "ubatch-size": "-ub LLAMA_ARG_UBATCH",
    "threads": "-t",
    "threads-batch": "-tb",
    "flash-attn": "-fa",
    "cache-type-k": "-ctk",
    "cache-type-v": "-ctv",
    "cache-ram": "-cram",
    "n-gpu-layers": "-ngl --gpu-layers",
    "n-cpu-moe": "-ncmoe",
    "cpu-moe": "-cmoe",
    "device": "-dev",
    "main-gpu": "-mg",
    "tensor-split": "-ts",
    "split-mode": "-sm",
    "override-tensor": "-ot",
    "no-kv-offload": "-nkvo",
    "mmproj": "-mm",
    "mmproj-url": "-mmu",
    "fit": "-fit",
    "fit-target": "-fitt",
    "fit-ctx": "-fitc",
    "model-draft": "-md --spec-draft-model LLAMA_ARG_SPEC_DRAFT_MODEL",
    "hf-repo-draft": "-hfd -hfrd --spec-draft-hf LLAMA_ARG_SPEC_DRAFT_HF_REPO",
    "spec-draft-n-max": "--draft --draft-n --draft-max LLAMA_ARG_DRAFT_MAX",
    "verbose": "-v",
    "verbosity": "-lv",
    "agent": "-ag",
}
_LONG_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_VARIABLE_PREFIX = "LLAMA_ARG_"
OPTION_OF_KNOB = {
    "batch_size": "parallel",
    "kv_dtype": "cache-type-k",
    "cache_type_v": "cache-type-v",
    "kv_unified": "kv-unified",
    "flash_attn": "flash-attn",
    "max_num_batched_tokens": "batch-size",
    "ubatch_size": "ubatch-size",
    "num_cores": "threads",
    "threads_batch": "threads-batch",
    "speculation": "spec-type",
    "draft_model": "model-draft",
    "num_speculative_tokens": "spec-draft-n-max",
    "n_cpu_moe": "n-cpu-moe",
    "n_gpu_layers": "n-gpu-layers",
    "max_model_len": "ctx-size",
    "cache_ram": "cache-ram",
}
KNOB_OF_OPTION = {option: knob for knob, option in OPTION_OF_KNOB.items()} | {
    "no-kv-unified": "kv_unified",
    "cpu-moe": "n_cpu_moe",
    "hf-repo-draft": "draft_model",
    "spec-ngram-simple-size-m": "num_speculative_tokens",
}
# The other n-gram types learn from earlier requests, so a load that repeats its texts would flatter them.
SPECULATION_TYPES = {"none": "none", "ngram": "ngram-simple", "draft": "draft-simple", "mtp": "draft-mtp"}
MODEL_OPTIONS = ("model", "hf-repo", "hf-file")
CHANGES_THE_MODEL = re.compile(r"(lora|control-vector|rope|yarn).*|override-kv")
_LEFT_OUT = {
    r"host|port|reuse-port|ssl-.*|api-prefix": "each trial serves plain HTTP on a loopback port of its own",
    r"api-key.*|hf-token": "a key is never stored",
    r"log-.*|verbos.*": "a log must not hold prompts",
    r"device|main-gpu": "the tuner chooses the devices",
    r"fit(-.*)?|offline": "the tuner fits the model itself, and downloads it first",
}
_IMPOSSIBLE = {
    r"rpc": "a trial starts one server on one machine",
    r"models-.*": "a study is of one model",
    r"embeddings?|rerank(ing)?": "a study measures generated text",
    r".*-url|docker-repo|hf-(repo|file)-v|fim-.*|(embd|gpt|vision)-.*-default": "a model is a file or a Hub repository",
    r"tools.*|agent|.*mcp.*": "it lets clients run programs or reach other hosts",
    r"spec-default|spec-synth-.*": "speculation is set by its knob",
}


def long_name(spelling: str) -> str | None:
    """Of an option or its variable, without the dashes. An unknown short option stays as it is."""
    if spelling.startswith(_VARIABLE_PREFIX):
        return _LONG_NAMES.get(spelling) or spelling.removeprefix(_VARIABLE_PREFIX).lower().replace("_", "-")
    if not spelling.startswith("-"):
        return None
    spelling = spelling.replace("_", "-")
    return _LONG_NAMES.get(spelling) or spelling.removeprefix("--")


def given_options(config: Config) -> dict[str, Any]:
    """What a config's flags and variables set, by long name."""
    return {name: value for spelling, value in config.items() if value is not None and (name := long_name(spelling))}


def why_left_out(option: str) -> str | None:
    return next((reason for pattern, reason in _LEFT_OUT.items() if re.fullmatch(pattern, option)), None)


def why_impossible(option: str) -> str | None:
    return next((reason for pattern, reason in _IMPOSSIBLE.items() if re.fullmatch(pattern, option)), None)
