"""Predicts a serving engine's step from a model's layout and a device's peak rates."""

import math
import re
from dataclasses import dataclass, replace

from search_spaces.devices import Device
from search_spaces.memory.layout import LAYER_MATRICES, VOCABULARY_TABLES, WEIGHT_FORMATS, Layout, NumberFormat
from search_spaces.shapes.shape import Role, WeightTensor
from search_spaces.workload import RequestLengths
from tuner.fleet.replica import StepTime

_TOKENS = tuple(2**n for n in range(14))
_PCIE_4 = 32e9
# The architectures that multiply a narrow format as it is. The others unpack it to 16 bits first.
_FP4_ARCHITECTURES = r"sm_1\d\d|gfx95"
_NATIVE = {"fp8": r"sm_(89|9\d|1\d\d)|gfx9[45]|gaudi", "mxfp4": _FP4_ARCHITECTURES, "nvfp4": _FP4_ARCHITECTURES}


@dataclass(frozen=True)
class Costs:
    """What is fitted to measurements."""

    # Multiples of the time that the device would take at its peak rate:
    weight_read: float
    unpacked_experts: float  # reading experts whose format the device cannot multiply
    cache_read: float
    matrix_arithmetic: float
    attention_arithmetic: float
    all_reduce: float
    # Seconds:
    matrix: float  # in each step, for each weight matrix: it stands for the launches of kernels
    all_reduce_hop: float  # in each step, for each layer and each doubling of the devices
    expert_matrix: float  # in each step, for each expert's matrix that any token is sent to
    routed_token: float  # for each expert's matrix that a token is sent to
    sequence: float  # in each step, for each sequence that decodes
    first_token: float  # for each weight matrix, on top of a prompt's steps: its kernels are launched without a graph
    # Tokens tend to pick the same experts. Each further one counts as this share of an independent draw.
    expert_diversity: float


def predict_step(layout: Layout, dtype: str, device: Device, request: RequestLengths, costs: Costs) -> StepTime:
    """`dtype` is the weights' format, and `request` a typical one. The device's rates must be known."""
    assert device.bandwidth_bytes_per_second
    assert device.flops
    shape, bandwidth, flops = layout.shape, device.bandwidth_bytes_per_second, device.flops
    is_native = bool(re.match(_NATIVE.get(dtype, "$"), device.architecture))

    def is_narrow(tensor: WeightTensor) -> bool:
        return layout.tensor_bytes(tensor) < 1.5 * tensor.rows * tensor.columns * layout.share(tensor.role)

    def multiplying(tensor: WeightTensor) -> float:
        weights = tensor.rows * tensor.columns * (tensor.active_copies or tensor.copies) * layout.share(tensor.role)
        rate = _narrow_rate(device, flops, dtype) if is_native and is_narrow(tensor) else flops
        return costs.matrix_arithmetic * 2 * weights / rate

    def reading(tensor: WeightTensor) -> float:
        is_unpacked = tensor.role == Role.EXPERT and is_narrow(tensor) and not is_native
        slowness = costs.unpacked_experts if is_unpacked else costs.weight_read
        return slowness * layout.tensor_bytes(tensor) * tensor.copies / bandwidth

    experts = [tensor for tensor in layout.multiplied if tensor.active_copies]
    routings = sum(each.active_copies or 0 for each in experts)
    routed_share = routings / max(1, sum(each.copies for each in experts))
    all_experts = sum(reading(tensor) + costs.expert_matrix * tensor.copies for tensor in experts)
    per_step = sum(reading(tensor) for tensor in layout.multiplied if not tensor.active_copies)
    per_step += costs.matrix * shape.matrices
    per_step += costs.all_reduce_hop * shape.layers * math.log2(layout.expert_devices)

    # Each layer has two all-reduces, in each of which a device sends its share of the activations out and back.
    sent = 4 * shape.layers * shape.hidden * layout.float_bytes * (1 - 1 / layout.expert_devices)
    per_token = sum(multiplying(tensor) for tensor in layout.multiplied if tensor.role not in VOCABULARY_TABLES)
    per_token += costs.all_reduce * sent / (device.interconnect_bytes_per_second or _PCIE_4)
    per_token += costs.routed_token * routings

    def step(tokens: int) -> float:
        untouched = math.pow(1 - routed_share, 1 + costs.expert_diversity * (tokens - 1))
        return per_step + all_experts * (1 - untouched) + per_token * tokens

    # Only a sequence's last token needs the head. A recurrent state is read and written.
    per_sequence = sum(multiplying(tensor) for tensor in layout.multiplied if tensor.role in VOCABULARY_TABLES)
    per_sequence += costs.sequence + costs.cache_read * 2 * layout.state_bytes / bandwidth
    context = mean_context(request)
    cache_bytes = layout.cache_bytes(1, context, within_windows=True) - layout.state_bytes
    return StepTime(
        by_tokens=tuple((tokens, step(tokens)) for tokens in _TOKENS),
        by_sequences=tuple((count, count * per_sequence / layout.data_parallel) for count in (1, 2)),
        context_token=costs.cache_read * cache_bytes / context / bandwidth / layout.data_parallel,
        prompt_pair=costs.attention_arithmetic * _operations_per_pair(layout, request.input_tokens) / flops,
    )


def mean_context(request: RequestLengths) -> int:
    return request.input_tokens + request.output_tokens // 2


def throughput_bound(layout: Layout, dtype: str, device: Device, request: RequestLengths, batch: int) -> float | None:
    """The most tokens a second that a replica could generate at the device's peak rates, if those are known."""
    if not device.bandwidth_bytes_per_second or not device.flops:
        return None
    if dtype in WEIGHT_FORMATS:  # no backend stores less than every matrix quantized, without scales
        bare = NumberFormat(WEIGHT_FORMATS[dtype].bits)
        layout = replace(layout, weight_format=bare, quantized=LAYER_MATRICES | VOCABULARY_TABLES)
    shape, outputs = layout.shape, request.output_tokens
    head = shape.vocabulary * shape.hidden
    # Only generated tokens need the head, and the last of them is not fed back.
    products = batch * ((shape.active_parameters - head) * (request.tokens - 1) + head * outputs)
    computing = 2 * products / layout.devices / _narrow_rate(device, device.flops, dtype)
    weights = sum(layout.tensor_bytes(each) * (each.active_copies or each.copies) for each in layout.multiplied)
    # The first token comes with the prompt. Each later one reads the cache, which grows as it goes.
    first, last = (layout.cache_bytes(batch, n, within_windows=True) for n in (request.input_tokens, request.tokens))
    traffic = outputs * weights + (outputs - 1) * (first + last) / 2
    # An engine can overlap the arithmetic and the reading, so only the longer of them counts.
    return float(batch * outputs / max(computing, traffic / device.bandwidth_bytes_per_second))


def _narrow_rate(device: Device, flops: float, dtype: str) -> float:
    eight_bit = device.flops_8bit or 2 * flops
    return {"fp8": eight_bit, "int8": eight_bit, "mxfp4": 2 * eight_bit, "nvfp4": 2 * eight_bit}.get(dtype, flops)


def _operations_per_pair(layout: Layout, prompt: int) -> float:
    """Of attention, for two tokens of a prompt. A sliding layer skips the pairs that are outside its window."""
    operations = 0.0
    for cache, count in layout.shape.distinct_caches:
        skipped = (1 - min(cache.window or prompt, prompt) / prompt) ** 2
        operations += count * 2 * layout.heads * (cache.key_size + cache.value_size) * (1 - skipped) / cache.compression
    return operations
