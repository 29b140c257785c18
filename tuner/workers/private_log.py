"""Explains a failure from output that may quote users' prompts, without passing that output on."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from compile_backends.base.outcome import Failure
from compile_backends.base.signature import Signature
from search_spaces.privacy.private_files import append_privately
from search_spaces.privacy.prompt_texts import PromptTexts
from tuner.measure.private_output import OWN_WORDS
from tuner.study.safe_quotes import safe_error, safe_evidence, safe_frame
from tuner.workers.supervisor.supervise import Exit

_OUTLINE_LINES = 60


def explain_privately(
    ended: Exit, prompts: PromptTexts, explain: Callable[[Exit], Failure], signatures: Sequence[Signature], log: Path
) -> Failure:
    """`explain` finds the cause in a process's output, and `signatures` are the backend's own.

    An outline of the failure is appended to `log`.
    """
    heard = prompts.without_quotes(ended.private_output)  # a prompt about an error is not that error
    lines = heard.split("\n")
    errors = [error for line in lines if (error := safe_error(line, prompts))]
    verdicts = [line.removeprefix(OWN_WORDS) for line in lines if line.startswith(OWN_WORDS)]
    ending = "; ".join([*(verdict for verdict in verdicts[-1:] if verdict not in prompts), *errors[-1:]])

    failure = explain(replace(ended, output=f"{ended.output}\n{heard}\n{ending or f'exit code {ended.code}'}"))
    without_server = explain(replace(ended, output=f"{ended.output}\n{ending or f'exit code {ended.code}'}"))
    if failure != without_server:
        failure = replace(failure, evidence=safe_evidence(failure.evidence, prompts, signatures), correction="")

    outline = [part for line in lines if (part := safe_frame(line, prompts) or safe_error(line, prompts))]
    text = "".join(f"{line}\n" for line in (*outline[-_OUTLINE_LINES:], *dict.fromkeys([failure.evidence, ending])))
    with contextlib.suppress(OSError), append_privately(log) as file:
        file.write(f"[An outline of the failure:]\n{text}".encode(errors="replace"))
    return failure
