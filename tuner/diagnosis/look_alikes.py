"""Tells the lines that report a failure from those that only mention one, or that the program survived."""

import re

from compile_backends.base.signature import any_of

# A line after which earlier errors no longer count: the server came up, or the engine found another way.
RECOVERED = any_of(
    r"retrying without pipeline parallelism|server is listening on|main: model loaded|llama_server: model loaded",
    r"Application startup complete|Starting vLLM (?:API )?server|The server is fired up",
)
# A line that shows that a process died. A server that starts later is another one, and excuses nothing.
DIED = any_of(
    r"Engine core initialization failed|EngineDeadError|Engine process failed to start|Scheduler hit an exception",
    r"exiting due to model loading error|exited with code [1-9]|core dumped|\bKilled\b|OOMKilled",
)
LINES_TO_RECOVER = 3  # how soon after an error a line must announce a fallback to count as the answer to it

_QUOTED_CODE = re.compile(rb'\b(?:raise|except) [\w.(]|^\W*File "|^\s*(?:\$|\++|#|//) |\bprint\(')
# NCCL reports its errors as warnings.
_WARNING = re.compile(rb"(?<!CCL )(?<!CCOM )\bWARN|[Ww]arning(?::|\])|(?:[\[:]|\.\d{3}) ?W[ \]]|\b\[?W\d{3,4} ")
_REMARK = re.compile(rb"\b(?:INFO|DEBUG|TRACE|PASSED)\b|\b(?i:note|hint|tip|remark):|\[(?:info|debug)\]|\bI\d{4} ")
_ERROR = re.compile(rb"ERROR|FATAL|Error\b|\berror\b|Exception\b|\b[Ff]ailed\b")
_SUPPOSED = re.compile(
    rb"(?i)\b(?:avoid\w*|prevent\w*|if (?:you|it|the)|in case|(?:may|might|can|could) (?:cause|lead|result|run|hit))"
    rb"\b[^.:;]*$|\b(?:no|without|zero)\s+$"
)
_SURVIVED = re.compile(
    rb"(?i)\b(?:retrying|falling back|ignoring|ignored|continuing|recovered|harmless|non-fatal|will retry)\b"
)
# vLLM logs these as errors, and starts without the optional kernels.
_OPTIONAL_KERNELS = re.compile(rb"Failed to import Triton kernels|Cannot use FA version \d")
_UNPINNED = b"Failed to allocate pinned memory"  # ggml then uses ordinary memory
_FALLBACK = re.compile(rb"(?i)\b(?:(?:retrying|trying again) with|falling back to|retry succeeded)")


def is_look_alike(before: bytes, matched: bytes, after: bytes, previous_line: bytes, next_lines: bytes) -> bool:
    """The first three arguments are the parts of one line: before, in and after a signature's match."""
    line = before + matched + after
    if _WARNING.search(before) or _SUPPOSED.search(before) or _SURVIVED.search(line):
        return True
    if _QUOTED_CODE.search(before + matched[:1]) or _FALLBACK.search(line + next_lines):
        return True
    if b"ggml_vulkan" in line and _UNPINNED in previous_line + line + next_lines:
        return True
    if _OPTIONAL_KERNELS.search(line):
        return True
    if b"CCL INFO" in before:  # NCCL notes here the optional plugins that it could not load
        return True
    remark = _REMARK.search(before)  # launchers pass on their workers' errors at the INFO level
    return bool(remark and not _ERROR.search(before[remark.end() :] + matched))
