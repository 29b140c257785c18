"""What the compiler's output says of a build, in words. It is kept apart from everything that was measured."""

import math

from compile_backends.runtime.code_analysis import CodeAnalysis

SOURCE = "read from the compiler's output, not measured"
HEADINGS = ("matrix units", "registers", "spilled")


def cells(analysis: CodeAnalysis | None) -> list[str]:
    """One table cell for each of `HEADINGS`."""
    if not analysis:
        return [""] * len(HEADINGS)
    shares = "\n".join(_shares(analysis))
    registers, spilled = analysis.registers, analysis.spilled_bytes
    return [shares or "unknown", _or_unknown(registers), _or_unknown(spilled, " B")]


def sentence(analysis: CodeAnalysis) -> str:
    registers, spilled = analysis.registers, analysis.spilled_bytes
    parts = [
        f"arithmetic on matrix units: {', '.join(_shares(analysis)) or 'unknown'}",
        "registers unknown" if registers is None else f"up to {registers} registers",
        "spills unknown" if spilled is None else f"up to {spilled:,} bytes spilled" if spilled else "no spills",
    ]
    return "; ".join(parts) + (f", in {analysis.spilling_kernel}" if analysis.spilling_kernel else "")


def _shares(analysis: CodeAnalysis) -> list[str]:
    if by_phase := analysis.matrix_share_by_phase:
        return [f"{phase} {_percent(share)}" for phase, share in by_phase.items()]
    return [] if analysis.matrix_share is None else [_percent(analysis.matrix_share)]


def _percent(share: float) -> str:
    """Rounds down, so that 100% means all."""
    return f"{math.floor(round(100 * share, 6))}%"


def _or_unknown(number: int | None, unit: str = "") -> str:
    return "unknown" if number is None else f"{number:,}{unit}"
