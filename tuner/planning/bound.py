"""An upper bound on throughput, from the arithmetic and the memory traffic that no implementation can avoid."""

from dataclasses import replace

from search_spaces.devices import Device
from search_spaces.knobs import Config
from search_spaces.memory.layout import LAYER_MATRICES, VOCABULARY_TABLES, WEIGHT_FORMATS, Layout, NumberFormat
from search_spaces.shapes.shape import ModelShape
from search_spaces.workload import RequestLengths


def throughput_bound(shape: ModelShape, device: Device, request: RequestLengths, config: Config) -> float | None:
    """The most tokens a second that one replica can generate. None if the device's rates or the format are unknown."""
    if not device.bandwidth_bytes_per_second or not device.flops or config.get("dtype") not in WEIGHT_FORMATS:
        return None
    batch, outputs = config.get("batch_size", 1), request.output_tokens
    # No backend stores a format in less than this: every matrix quantized, and no scales.
    bare = NumberFormat(WEIGHT_FORMATS[config["dtype"]].bits)
    layout = replace(Layout.usual(shape, config), weight_format=bare, quantized=LAYER_MATRICES | VOCABULARY_TABLES)
    head = shape.vocabulary * shape.hidden
    # Only generated tokens need the head, and the last of them is not fed back.
    products = batch * ((shape.active_parameters - head) * (request.tokens - 1) + head * outputs)
    computing = 2 * products / layout.devices / _peak_rate(device, device.flops, shape, config)
    # The first token comes with the prompt. Each later one reads the cache, which grows as it goes.
    first, last = (layout.cache_bytes(batch, n, within_windows=True) for n in (request.input_tokens, request.tokens))
    traffic = outputs * layout.active_weight_bytes + (outputs - 1) * (first + last) / 2
    # An engine can overlap the arithmetic and the reading, so only the longer of them counts.
    return float(batch * outputs / max(computing, traffic / device.bandwidth_bytes_per_second))


def format_of(shape: ModelShape, config: Config) -> str:
    """A checkpoint that was published quantized keeps its own format."""
    return shape.quantization.dtype if shape.quantization else str(config.get("dtype", ""))


def _peak_rate(device: Device, flops: float, shape: ModelShape, config: Config) -> float:
    """Other formats are unpacked to 16 bits before they are multiplied."""
    eight_bit = device.flops_8bit or 2 * flops
    rates = {"fp8": eight_bit, "int8": eight_bit, "mxfp4": 2 * eight_bit, "nvfp4": 2 * eight_bit}
    return rates.get(format_of(shape, config), flops)
