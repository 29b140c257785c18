"""The knobs that choose the tiles and workgroups of a GPU's heaviest dispatches, and the spec that they stand for."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from compile_backends.iree.model.plan import ModulePlan
from compile_backends.iree.plans import decode_rows
from compile_backends.iree.targets import LIBRARY_FLAG, SPEC_FLAG
from compile_backends.iree.tuning import own_spec
from compile_backends.iree.tuning.spec_text import TilingRule, write_spec
from compile_backends.iree.tuning.tiling import IllegalTileError, Tiling, hardware_of
from compile_backends.plugin import Config, Device, Knob
from search_spaces.knobs import KnobValue, as_text

AUTO = "auto"  # leaves the choice to the compiler
_SUBGROUPS = (1, 2, 4, 8, 16)
_RECOMMENDED = {
    "prefill_tile": [AUTO, "128x128x32", "128x128x64", "128x256x64"],
    "prefill_subgroups": [4, 8],
    "decode_tile": [AUTO, "16x256", "32x128"],  # narrow tiles make enough workgroups to fill a large GPU
    "matvec_tile": [AUTO, "4x1024", "2x2048"],
    "attention_tile": [AUTO, 64, 128],
}


def knobs(device: Device, hidden: int) -> list[Knob]:
    if not hardware_of(device):
        return [] if device.is_cpu else [own_spec.KNOB]

    def tile(name: str, product: str, axes: str, applies: Callable[[Config], bool]) -> Knob:
        purpose = f"{axes} of one workgroup in {product}"
        return Knob(name, purpose, AUTO, convert=_parser(axes), active=lambda c: _is_free(c) and applies(c))

    def rows(config: Config) -> int:
        return decode_rows(device, config, hidden)

    def subgroups(phase: str) -> Knob:
        purpose = f"the most wavefronts or warps that share a {phase}_tile"
        return Knob(f"{phase}_subgroups", purpose, 4, _SUBGROUPS, active=lambda c: c[f"{phase}_tile"] != AUTO)

    attention = "queries of one workgroup in attention, which then computes whole heads"
    return [
        own_spec.KNOB,
        tile("prefill_tile", "prefill's projections", "rows x outputs x depth", lambda _: True),
        subgroups("prefill"),
        tile("decode_tile", "decode's projections", "outputs x depth", lambda c: rows(c) > 1),
        subgroups("decode"),
        tile("matvec_tile", "decode's one-row products", "outputs x depth", lambda c: rows(c) == 1),
        Knob("attention_tile", attention, AUTO, (AUTO, 32, 64, 128), active=_is_free),
    ]


def _is_free(config: Config) -> bool:
    return not config[own_spec.KNOB.name]


def _parser(axes: str) -> Callable[[KnobValue], KnobValue]:
    def parse(given: KnobValue) -> KnobValue:
        text = re.sub(r"\s", "", as_text(given)).lower().replace("×", "x")
        sizes = [int(size) if re.fullmatch("[0-9]{1,6}", size) else 0 for size in text.split("x")]
        if text != AUTO and (len(sizes) != len(axes.split(" x ")) or any(size.bit_count() != 1 for size in sizes)):
            raise ValueError(f"expected {AUTO}, or {axes} in powers of two, not {given!r}")
        return AUTO if text == AUTO else "x".join(map(str, sizes))

    return parse


def recommended_space(device: Device) -> dict[str, Any]:
    return dict(_RECOMMENDED) if hardware_of(device) else {}


def why_illegal(device: Device, plan_of: Callable[[Config], ModulePlan], config: Config) -> list[str]:
    if config.get(own_spec.KNOB.name) and config.get(SPEC_FLAG):
        return [f"{own_spec.KNOB.name} and {SPEC_FLAG} both name a tuning spec, and a compile takes only one"]
    reasons = []
    for name in _chosen(config):
        try:
            list(_rules(device, plan_of(config), config, name))
        except IllegalTileError as error:
            reasons.append(f"{name}={config[name]} {error}")
        if flags := [flag for flag in (SPEC_FLAG, LIBRARY_FLAG) if config.get(flag)]:
            reasons.append(f"{name} must be {AUTO} beside {flags[0]}, because a compile takes only one tuning spec")
    return reasons


def spec(device: Device, plan: ModulePlan, config: Config) -> str | None:
    """None if every tile is left to the compiler. An illegal config has none either: it is never built."""
    hardware = hardware_of(device, config["dtype"])
    if not hardware or not _chosen(config) or why_illegal(device, lambda _: plan, config):
        return None
    rules = [rule for name in _chosen(config) for rule in _rules(device, plan, config, name)]
    return write_spec(rules, hardware.subgroup_size)


def _chosen(config: Config) -> list[str]:
    """A GPU that `hardware_of` does not know has none of these knobs."""
    return [name for name in _RECOMMENDED if name.endswith("_tile") and config.get(name, AUTO) != AUTO]


def _rules(device: Device, plan: ModulePlan, config: Config, knob: str) -> Iterator[TilingRule]:
    hardware = hardware_of(device, config["dtype"])
    assert hardware
    tiling, sizes = Tiling(plan, hardware), [int(size) for size in str(config[knob]).split("x")]
    if knob == "prefill_tile":
        return tiling.prefill(*sizes, subgroups=config["prefill_subgroups"])
    if knob == "decode_tile":
        return tiling.decode(*sizes, subgroups=config["decode_subgroups"])
    return tiling.matrix_vector(*sizes) if knob == "matvec_tile" else tiling.attention(*sizes)
