"""What the runtime must be told about a module, and how to run it."""

from dataclasses import dataclass

MODULE_FILE, WEIGHTS_FILE = "model.vmfb", "weights.irpa"
DRAFT_FOLDER = "draft"
# Guesses fill a step only up to this many tokens. Beyond it a CPU is short of arithmetic, and wrong ones cost time.
MOST_SPECULATIVE_ROWS = 16


@dataclass(frozen=True)
class IreeSettings:
    driver: str
    devices: int
    runtime_flags: list[str]
    allocator: str
    batch_size: int
    decode_batch: int | None  # None if the module decodes a batch of any size
    max_context: int
    page_size: int
    prompt_multiple: int  # prompts are padded to a multiple of this
    prefill_chunk: int
    prefill_logits: str
    sampling: str
    vocabulary: int
    rope_frequencies: list[float]
    query_tile: int = 0  # on a GPU, the prompt tokens in one row of the table that a call takes
    context_bucket: int = 0  # on a GPU, the most cached tokens that one workgroup of a decode step attends to

    @property
    def takes_any_shape(self) -> bool:
        """True for a module made of our own kernels, which need no padding and read the KV cache in place."""
        return self.decode_batch is None


@dataclass(frozen=True)
class SchedulerSettings:
    """How the export's server fills its steps. Timing a full batch does not use these."""

    step_prompt_tokens: int  # the most prompt tokens in one step, over all sequences
    attention_pairs: int | None  # the most that a chunk times its context may be; None if that takes no memory
    prefix_caching: bool
    speculative_tokens: int = 0  # the most that are guessed for a sequence in one step
