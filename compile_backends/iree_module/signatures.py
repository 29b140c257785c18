"""How the worker reports a call that does not match the module. The `iree` backend has IREE's own failures."""

from compile_backends.iree_module.runtime.job import CONFIG_MISMATCH, STUDY_MISMATCH
from compile_backends.plugin import Outcome, Signature

_ADVICE = "check `function`, `inputs` and `parameters` against the module"

SIGNATURES = (
    # No other config would fare better, so this stops the study.
    Signature(Outcome.ENVIRONMENT, f"^{STUDY_MISMATCH}: ", _ADVICE),
    Signature(Outcome.UNSUPPORTED, f"^{CONFIG_MISMATCH}: ", _ADVICE),
)
