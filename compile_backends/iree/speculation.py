"""The knobs and rules of speculation. Only a served study on a CPU has them, since only that sends real text."""

from collections.abc import Iterator
from typing import Any

from compile_backends.iree.cpu_knobs import has_panels
from compile_backends.iree.model.architecture import unimplemented
from compile_backends.iree.runtime.settings import MOST_SPECULATIVE_ROWS
from compile_backends.plugin import SPECULATION_GAINS, Config, InputError, Knob, Subject, shared_knob

_VOCABULARY_DIFFERENCE = 256  # models of one family pad the same vocabulary to different sizes
_SLOWER_WITH_IDLE_DRAFT = 0.9  # it computes every token too, even where no rows are left for its guesses


def knobs(subject: Subject) -> list[Knob]:
    if not (subject.served and subject.device.is_cpu):
        return []
    return [
        shared_knob("speculation", choices=("none", "ngram", "draft")),
        shared_knob("draft_model", help="a small model with the same vocabulary"),
        shared_knob("num_speculative_tokens", compile_time=False),
    ]


def recommended_space(subject: Subject) -> dict[str, Any]:
    return {"speculation": ["none", "ngram"]} if knobs(subject) and subject.has_real_text else {}


def _kind(config: Config) -> str:
    return str(config.get("speculation", "none"))


def most_tokens(config: Config) -> int:
    return 0 if _kind(config) == "none" else int(config["num_speculative_tokens"])


def draft_name(config: Config) -> str | None:
    return str(config["draft_model"]) if _kind(config) == "draft" and config["draft_model"] else None


def draft_config(config: Config) -> Config:
    """A draft changes no reply, so it needs no more than 8 bits, nor the user's choices for the model's size."""
    return {
        **config,
        "dtype": "int8",
        "tp_degree": 1,
        "layers": "unrolled",
        "prefill_logits": "last",
        "speculation": "none",
    }


def expected_speedup(config: Config) -> float:
    if 2 * config["batch_size"] <= MOST_SPECULATIVE_ROWS:
        return SPECULATION_GAINS[_kind(config)]
    return _SLOWER_WITH_IDLE_DRAFT if draft_name(config) else 1


def why_illegal(subject: Subject, config: Config) -> Iterator[str]:
    if _kind(config) != "none" and not (has_panels(config) and config["attention"] == "paged"):
        yield "speculation needs weight_layout: panels and attention: paged"
    if name := draft_name(config):
        yield from (f"cannot draft with {name}: {why}" for why in _why_no_draft(subject, name))
    elif _kind(config) == "draft":
        yield "speculation: draft needs a draft_model"


def _why_no_draft(subject: Subject, name: str) -> list[str]:
    assert subject.model
    try:
        draft = subject.model_named(name)
    except InputError as error:
        return [str(error)]
    if draft.gguf:
        return ["it is a GGUF file, and not a transformers checkpoint"]
    if reasons := unimplemented(draft.config):
        return reasons
    if abs(draft.config["vocab_size"] - subject.model.config["vocab_size"]) > _VOCABULARY_DIFFERENCE:
        return ["its vocabulary is not the model's"]
    return ["it has no safetensors weights"] if name in subject.other_models and not draft.has_weights else []
