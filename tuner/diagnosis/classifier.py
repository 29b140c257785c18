"""Finds the line of a log that is closest to the cause of a failure, and chooses the advice for it.

A cause (`Failed to alloc DEVICE memory`) wins over a symptom (an assertion, a peer's timeout), and a symptom wins over
a wrapper (`Aborted`, `Failed compilation with`), wherever each stands in the log. A hint, such as one refused request,
counts only if there is nothing else. Among equals, the order of the default advice decides. Colour codes, rank
prefixes, CRLF, UTF-16 and invalid UTF-8 do no harm.

These are not failures:

- warnings and quoted source code, except vLLM's warning that its kernels failed to import, if it then fails for want of
  them;
- an error whose own line, or one of the next three, says that the program is retrying another way or falling back;
- any error before the server reports that it is ready, unless a process died in between.

To teach it a message, add a `Signature` to the backend's `signatures.py`, or to the engine's file in `engines/`.
"""

import functools
import io
from collections.abc import Collection, Iterable

from compile_backends.base.outcome import Failure, MemoryFigures, Outcome
from compile_backends.base.signature import Signature
from tuner.diagnosis import common, engines, gpu
from tuner.diagnosis.engine import in_own_options, remedy_for
from tuner.diagnosis.look_alikes import DIED, RECOVERED
from tuner.diagnosis.matcher import REPORT_BYTES, Log, LogMatch, Matcher, blocks

# The default advice for each kind. The order is also their precedence among signatures of one depth: running out of
# memory causes most other failures, and `environment` comes late because it stops a study, while healthy logs are
# full of missing optional libraries.
ADVICE = {
    Outcome.DEVICE_OOM: "lower batch_size, set prefill_chunk, use a smaller dtype or kv_dtype, or raise tp_degree",
    Outcome.HOST_OOM: "the host's RAM ran out: use a smaller dtype or batch_size, run fewer jobs at once, or add RAM",
    Outcome.DEVICE_BUSY: "another process holds the device: end it, or use another device; the config is not at fault",
    Outcome.UNSUPPORTED: "this device or toolchain cannot do that: change dtype, attention or the flag that it names",
    Outcome.ENVIRONMENT: "repair the installation of the toolchain or its driver; no knob helps",
    Outcome.CRASH: "probably a bug in the toolchain: try other flags, another dtype, or another version",
    Outcome.COMPILE_ERROR: "try other flags, another attention or dtype, or a smaller batch_size",
    Outcome.TIMEOUT: "raise `timeouts`, or lower batch_size; with several devices, look for one that died first",
}


def diagnose(log: Log, signatures: Iterable[Signature], given_options: Collection[str] = ()) -> Failure | None:
    """`given_options` are the options that the user chose. If the tool refuses one, the environment is not to blame."""
    matcher = _matcher((*signatures, *engines.SIGNATURES, *gpu.SIGNATURES, *common.SIGNATURES))
    best: LogMatch | None = None
    seen: set[str] = set()
    for block in blocks(log):
        present, start = matcher.patterns_in(block), 0
        if RECOVERED in present and DIED not in seen and (start := matcher.end_of_recovery(block)):
            best = None
        seen |= present
        if best:
            best.report += block[: REPORT_BYTES - len(best.report)]
        best = matcher.find(block, start, present, seen, better_than=best.rank if best else len(matcher.ranked)) or best
    return _failure(matcher.ranked[best.rank], best, seen, given_options) if best else None


def diagnose_text(text: str, signatures: Iterable[Signature], given_options: Collection[str] = ()) -> Failure | None:
    return diagnose(io.BytesIO(text.encode(errors="replace")), signatures, given_options)


def _failure(signature: Signature, finding: LogMatch, seen: Collection[str], given_options: Collection[str]) -> Failure:
    evidence, report = (text.decode(errors="replace").strip() for text in (finding.evidence, finding.report))
    if finding.option and finding.option.decode(errors="replace") in given_options:
        return Failure(Outcome.UNSUPPORTED, evidence, ADVICE[Outcome.UNSUPPORTED])
    figures = signature.figures(report) if signature.figures else MemoryFigures()
    remedy = None if signature.advice and not signature.generic else remedy_for(signature.kind, engines.ENGINES, seen)
    return Failure(
        signature.kind,
        evidence,
        remedy or in_own_options(signature.advice or ADVICE[signature.kind], engines.ENGINES, seen),
        needed_bytes=figures.needed_bytes if signature.kind == Outcome.DEVICE_OOM else None,
        figures=figures,
        correction=signature.correction(report) if signature.correction else "",
        blame=signature.blame,
    )


@functools.cache
def _matcher(signatures: tuple[Signature, ...]) -> Matcher:
    """Signatures of the same depth and kind keep their order, so a backend's own come first."""
    ranked = sorted(dict.fromkeys(signatures), key=lambda s: (s.depth, list(ADVICE).index(s.kind)))
    conditions = [signature.when for signature in ranked if signature.when]
    return Matcher(ranked, [*conditions, *(clue for engine in engines.ENGINES for clue in engine.clues)])
