"""A stored study as it may be shown.

A new study is refused if it holds a key, and keeps its servers' output private. A migrated one may have keys in its
definition and prompts in its failures. The stored record keeps them, since a resumed study must run the same commands.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, is_flag
from search_spaces.privacy.keys import STAND_IN, find_keys, stand_ins
from search_spaces.privacy.masking import replace_values
from search_spaces.privacy.prompt_texts import PromptTexts
from storage.records import StudyRecord
from storage.trials import Refusal, Verdict
from tuner.study.judged import JudgedTrial
from tuner.study.safe_quotes import safe_evidence

Shown = TypeVar("Shown")
_TOKEN_IDS = re.compile(r"(?:\d+,? ){6}")
# The reasons of these are our own sentences.
_JUDGED = (Outcome.OK, Outcome.SCREENED, Outcome.OVER_LIMIT, Outcome.CUT_SHORT)
_GIVEN_FIELDS = (
    "config",
    "changes",
    "space",
    "baseline",
    "serve",
    "run",
    "compile",
    "command",
)  # where a number may be a key
_OWN_FIELDS = {"id", "name", "traffic", "quality_windows", "questions", "exam", "artifacts", "kept_builds", "report"}


class Sharing:
    def __init__(self, study: StudyRecord) -> None:
        self._stand_ins = stand_ins(find_keys(_given(study)))
        self._prompts = _prompts(study)
        self._safe_reason = functools.cache(self._rewritten)

    def shown(self, content: Shown) -> Shown:
        """A record, or any nest of records and plain values, without the study's keys and prompts."""
        return self._clean(content, "") if self._stand_ins or self._prompts else content

    def _clean(self, content: Any, field: str) -> Any:
        if isinstance(content, BaseModel):
            return content.model_copy(update=self._changes(content, dict(content)))
        if dataclasses.is_dataclass(content) and not isinstance(content, type):
            fields = {each.name: getattr(content, each.name) for each in dataclasses.fields(content)}
            return dataclasses.replace(content, **self._changes(content, fields))
        if isinstance(content, Mapping):
            return {self._clean(key, ""): self._clean(value, field) for key, value in content.items()}
        if isinstance(content, list | tuple):
            return type(content)(self._clean(item, field) for item in content)
        if type(content) is int:
            return self._stand_ins.get(str(content), content) if field in _GIVEN_FIELDS else content
        if type(content) is not str:
            return content
        text = replace_values(content, self._stand_ins)
        return (
            self._safe_reason(text) if field in ("reason", "evidence", "notes", "failure") and self._prompts else text
        )

    def _changes(self, record: object, fields: Mapping[str, Any]) -> dict[str, Any]:
        is_judged = isinstance(record, Refusal) or (
            isinstance(record, JudgedTrial | Verdict) and record.outcome in _JUDGED
        )
        kept = _OWN_FIELDS | ({"reason", "notes"} if is_judged else set())
        cleaned = {field: self._clean(value, field) for field, value in fields.items() if field not in kept}
        return {field: value for field, value in cleaned.items() if value != fields[field]}

    def _rewritten(self, reason: str) -> str:
        is_quoting = _TOKEN_IDS.search(reason) or self._prompts.is_quoted_in(reason)
        return safe_evidence(self._prompts.without_quotes(reason), self._prompts) if is_quoting else reason


def holds_private_text(shown: StudyRecord) -> bool:
    """Whether the study's logs may hold its prompts or keys."""
    return bool(_prompts(shown) or _key_variables(shown))


def key_warnings(shown: StudyRecord) -> list[str]:
    names = ", ".join(_key_variables(shown))
    advice = "Its scripts read them from variables of these names; a flag that held one must be given again"
    return [f"the study was stored with keys, which the export leaves out: {names}. {advice}"] if names else []


def without_key_flags(shown: Config) -> Config:
    """A stand-in for a key must not be passed on as the key."""
    return {name: value for name, value in shown.items() if not (is_flag(name) and STAND_IN.search(f"{name}{value}"))}


def _given(study: StudyRecord) -> list[object]:
    return [study.definition.model_dump(mode="json"), study.space, study.baseline, study.toolchain.target_details]


def _key_variables(shown: StudyRecord) -> list[str]:
    return sorted(set(STAND_IN.findall(str(_given(shown)))))


def _prompts(study: StudyRecord) -> PromptTexts:
    """The prompts that the study's reasons and logs may quote."""
    arrivals = study.traffic.arrivals if study.traffic and study.may_quote_prompts else ()
    return PromptTexts.of(arrivals)
