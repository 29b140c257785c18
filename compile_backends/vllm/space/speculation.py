"""The knobs of speculation, and the kinds and drafts that vLLM would refuse."""

from collections.abc import Iterator

from compile_backends.plugin import Config, Knob, shared_knob
from compile_backends.vllm.memory.drafter import draft_shape
from compile_backends.vllm.target import Target, speculation_of
from search_spaces.shapes.fields import Fields, language_model

_USUAL_GUESSES = 3


def speculation_knobs(target: Target) -> list[Knob]:
    if target.family == "neuron":
        return []
    return [
        shared_knob(
            "speculation",
            default=_implied_speculation,
            convert=lambda given: "draft" if given == "draft_model" else given,
        ),
        shared_knob("draft_model"),
        shared_knob(
            "num_speculative_tokens",
            help="the most tokens guessed at each step; 0 turns speculation off",
            default=lambda config: 0 if config.get("speculation", "none") == "none" else _USUAL_GUESSES,
            minimum=0,
            active=lambda config: config.get("speculation") != "none",
        ),
    ]


def _implied_speculation(chosen: Config) -> str:
    """A study may give only the count of tokens, or only the draft model."""
    if chosen.get("draft_model") and chosen.get("num_speculative_tokens") != 0:
        return "draft"
    return "ngram" if chosen.get("num_speculative_tokens") else "none"


def why_cannot_speculate(target: Target, config: Config) -> Iterator[str]:
    """Raises InputError if the draft model cannot be found or sized."""
    method = speculation_of(config)
    if method == "mtp" and not target.mtp_layers:
        yield "the model has no MTP head"
    elif method == "mtp" and max(config["num_speculative_tokens"], target.mtp_layers) % target.mtp_layers:
        yield f"num_speculative_tokens must be a multiple of the MTP head's {target.mtp_layers} layers"
    elif method in ("draft", "eagle3") and not config["draft_model"]:
        yield f"speculation: {method} needs a draft_model"
    elif method in ("draft", "eagle3"):
        yield from _why_not_this_draft(target, config)


def _why_not_this_draft(target: Target, config: Config) -> Iterator[str]:
    name = str(config["draft_model"])
    fields = language_model(target.subject.model_named(name).config)
    if speculation_of(config) == "eagle3":
        if not _says_it_is_a_head(fields) and fields["num_hidden_layers"] != 1:
            yield f"{name} is no EAGLE-3 head"
    elif _says_it_is_a_head(fields):
        yield f"{name} is a head, and needs speculation: eagle3"
    elif (draft := draft_shape(target, config)).vocabulary != target.shape.vocabulary:
        yield f"the draft model has {draft.vocabulary:,} tokens, and the model {target.shape.vocabulary:,}"
    elif draft.heads % config["tp_degree"]:
        yield f"tp_degree {config['tp_degree']} does not divide the draft model's {draft.heads} heads"


def _says_it_is_a_head(fields: Fields) -> bool:
    is_named = "eagle" in f"{fields['architectures']} {fields['speculators_model_type']}".lower()
    return is_named or fields["draft_vocab_size"] is not None
