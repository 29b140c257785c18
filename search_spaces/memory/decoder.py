"""The memory profile of a decoder: the part that all backends share, and a whole one for a typical runtime."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from search_spaces.arithmetic import ceil_div, round_up
from search_spaces.devices import Device
from search_spaces.knobs import Config
from search_spaces.memory.layout import Layout
from search_spaces.memory.profile import Allocation, MemoryProfile, Span, overheads
from search_spaces.shapes.shape import ModelShape
from search_spaces.units import format_size
from search_spaces.workload import Workload

# An unknown architecture's MLP may have two matrices or three, and its layers may share or compress their cache.
_GUESSED_WEIGHTS, _GUESSED_CACHE, _GUESSED_ACTIVATIONS = (0.5, 1.8), (0.2, 2), (0.5, 2)
# Kernels drop, repack or pad quantized weights as they load them. vLLM holds gpt-oss-20b in 6% more on an H100.
_REPACKED_WEIGHTS = (0.99, 1.07)


@dataclass(frozen=True)
class Prefill:
    """The activations of one pass over the prompt. Decoding needs less, so prefill sets the peak."""

    layout: Layout
    batch: int
    tokens: int  # prompt tokens of each sequence in one pass
    attended: int  # the positions that those tokens attend to
    stores_scores: bool
    all_logits: bool
    stores_mask: bool = False
    stream_copies: int = 2  # copies of the hidden state that are alive during a layer
    score_bytes: int = 0  # the bytes of one attention score; 0 if it is as wide as the activations

    @staticmethod
    def usual(layout: Layout, config: Config, prompt: int) -> Prefill:
        return Prefill(
            layout=layout,
            batch=config["batch_size"],
            tokens=min(prompt, config.get("prefill_chunk") or prompt),
            attended=prompt,
            stores_scores=config.get("attention") == "plain",
            all_logits=config.get("prefill_logits") == "all",
        )

    @property
    def peak_bytes(self) -> int:
        """Attention, the MLP and the head run one after the other, so only the largest counts."""
        layout, shape = self.layout, self.layout.shape
        projections = self._per_token((layout.heads + layout.kv_heads) * (shape.key_size + shape.value_size))
        attention = projections + 2 * self._scores  # before and after softmax
        mlp = (3 if shape.gated else 2) * self._mlp
        mask = self._per_token(self.attended) if self.stores_mask else 0
        return self.stream_copies * self._per_token(shape.hidden) + mask + max(attention, mlp, self._logits)

    @property
    def largest_allocation(self) -> Allocation:
        sizes = {
            "logits": self._logits,
            "attention scores": self._scores,
            "MLP activations": self._mlp,
            "the hidden state": self._per_token(self.layout.shape.hidden),
        }
        return Allocation(*max(sizes.items(), key=lambda item: item[1]))

    @property
    def _scores(self) -> int:
        count = self.batch * self.layout.heads * self.tokens * self.attended if self.stores_scores else 0
        return count * (self.score_bytes or self.layout.float_bytes)

    @property
    def _mlp(self) -> int:
        return self._per_token(ceil_div(self.layout.shape.feed_forward, self.layout.devices))

    @property
    def _logits(self) -> int:
        positions = self.tokens if self.all_logits else 1
        return self.batch * positions * self.layout.shape.vocabulary * self.layout.float_bytes

    def _per_token(self, width: int) -> int:
        return self.batch * self.tokens * width * self.layout.float_bytes


def decoder_profile(
    prefill: Prefill, context: int, *, weights: Span, kv_cache: Span, activations: Span, runtime: Span
) -> MemoryProfile:
    """Widens a backend's figures by what is unknown about the model itself."""
    layout, shape = prefill.layout, prefill.layout.shape
    if layout.loads_towers:  # a runtime may leave them out, or hold them whole on each device
        share = layout.tower_bytes // layout.devices
        weights += Span(-share, 0, layout.tower_bytes - share)
    else:
        weights += Span(0, 0, layout.tower_bytes)
    if shape.quantization:
        weights = weights.widened(*_REPACKED_WEIGHTS)
    if shape.is_guess:
        weights = weights if shape.from_headers else weights.widened(*_GUESSED_WEIGHTS)
        kv_cache, activations = kv_cache.widened(*_GUESSED_CACHE), activations.widened(*_GUESSED_ACTIVATIONS)
    allocations = prefill.largest_allocation, layout.largest_weight, layout.largest_cache_tensor(prefill.batch, context)
    largest = max(allocations, key=lambda allocation: allocation.size_bytes)
    notes = tuple(_notes(layout))
    return MemoryProfile(weights, kv_cache, activations, runtime, layout.kv_bytes_per_token, largest, notes)


def _notes(layout: Layout) -> Iterator[str]:
    shape = layout.shape
    if stored := shape.quantization:
        source = "its safetensors headers" if shape.from_headers else "its config"
        yield (
            f"The checkpoint is quantized to {stored.dtype} (method: {stored.method}). Its weights are counted as"
            f" they are stored, according to {source}, and dtype does not change the quantized ones."
        )
    if shape.tower_parameters and layout.loads_towers:
        yield f"The weights include the image and sound encoders, {format_size(layout.tower_bytes)} in all."
    elif shape.tower_parameters:
        yield "Only the language model is counted; the high end allows for loading the image and sound encoders too."
    if shape.states:
        yield f"The KV cache includes a fixed recurrent state of {format_size(layout.state_bytes)} for each sequence."
    if shape.is_guess:
        yield f"The architecture {shape.family} is unknown: it is read as a Llama, and the range is wider."


def generic_profile(shape: ModelShape, device: Device, workload: Workload, config: Config) -> MemoryProfile:
    """For a typical serving runtime, which loads every encoder and keeps only the window of a sliding layer."""
    # On a CPU, `tp_degree` splits one process.
    layout = replace(Layout.usual(shape, {**config, "tp_degree": 1} if device.is_cpu else config), loads_towers=True)
    page, batch = config.get("block_seq_stride", 1), config["batch_size"]
    context = round_up(workload.context, page)
    prefill = Prefill.usual(layout, config, round_up(workload.hardest.input_tokens, page))
    cache = layout.cache_bytes(batch, context, within_windows=True)
    profile = decoder_profile(
        prefill,
        context,
        weights=Span(layout.weight_bytes, layout.weight_bytes, replace(layout, split_tables=()).weight_bytes),
        kv_cache=Span(cache, cache, layout.cache_bytes(batch, context)),
        activations=Span.around(prefill.peak_bytes, 0.4, 2),
        runtime=overheads("search_spaces.memory")["runtime"],
    )
    return replace(profile, notes=(*profile.notes, "The figures are for a typical runtime, not for this backend."))
