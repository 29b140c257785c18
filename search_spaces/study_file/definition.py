"""A study as the user defines it: the schema of the study file."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from search_spaces.devices import DeviceSection
from search_spaces.errors import FieldError
from search_spaces.knobs import as_text
from search_spaces.metrics import QUALITY_LIMITS
from search_spaces.privacy.keys import find_keys
from search_spaces.section import Count, Section, field_error
from search_spaces.units import Duration, Percentage, Size, Whole
from search_spaces.workload import Workload

SAMPLERS = ("frugal", "tpe", "random", "grid")
_NAME = re.compile(r"\w[\w.+-]{0,99}")
_PASS_A_KEY = (
    "Take it out, and set it as a variable in the environment, such as HF_TOKEN: trials and an export's scripts "
    "inherit it. For a server's own key, name its variable in backend.api_key_variable. "
    "If a program takes a key only as an option, let a shell fill it in: "
    """[sh, -c, 'exec my-server --port {port} --api-key "$TUNER_API_KEY"']. """
    "A trial's requests carry the key in TUNER_API_KEY"
)


class BackendSection(Section):
    """Keys other than these belong to the backend, which checks them."""

    model_config = ConfigDict(extra="allow")
    name: str | None = None
    python: str | None = None

    @classmethod
    def expand_shorthand(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class SamplerSection(Section):
    """One of our short names, or an Optuna sampler class. Keys other than `name` are the class's arguments."""

    model_config = ConfigDict(extra="allow")

    name: str = "frugal"

    @classmethod
    def expand_shorthand(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @field_validator("name")
    @classmethod
    def _short_names_in_any_case(cls, name: str) -> str:
        return name.lower() if name.lower() in SAMPLERS else name

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.options and self.name in ("frugal", "grid"):
            raise ValueError(f"{self.name} takes no options")
        return self

    @model_serializer
    def _in_shorthand(self) -> str | dict[str, Any]:
        return {"name": self.name, **self.options} if self.options else self.name

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def is_frugal(self) -> bool:
        return self.name == "frugal"


def _check_arguments(given: Any) -> Any:
    if not isinstance(given, list | tuple) or not given:
        raise ValueError('expected a list of arguments, such as [python3, bench.py, "{threads}"]; there is no shell')
    for number, argument in enumerate(given):
        if isinstance(argument, dict):
            raise FieldError((number,), 'YAML reads braces as keys and values; put a placeholder in quotes: "{name}"')
        if argument is None or isinstance(argument, list) or "\0" in str(argument):
            raise FieldError((number,), f"{argument!r} cannot be an argument")
    return [as_text(argument) for argument in given]


Arguments = Annotated[tuple[str, ...], BeforeValidator(_check_arguments)]


class Limits(Section):
    memory: Size | None = None
    time_to_first_token: Duration | None = None
    time_per_output_token: Duration | None = None
    attainment: Percentage = Field(default=0.95, gt=0, le=1)  # the share of requests that must keep the latency limits
    perplexity_increase: Percentage | None = 0.05
    output_difference: Percentage | None = 0.02  # how far outputs may be from the first config's
    divergence: float | None = Field(default=0.03, gt=0, allow_inf_nan=False)  # in nats a token
    score_drop: Percentage | None = 0.01
    leave_room_for_server: bool = True  # keeps back from `memory` what the export's server will need


class Quality(Section):
    text: str | None = None  # the name of a file
    tokens: Whole = Field(default=1024, ge=2)
    reference_perplexity: float | None = Field(default=None, ge=1, allow_inf_nan=False)
    prompts: str | None = None  # the name of a file
    command: Arguments | None = None
    enabled: bool = True

    @classmethod
    def expand_shorthand(cls, given: Any) -> Any:
        return {"enabled": given} if isinstance(given, bool) or given in ("on", "off") else given


class Budget(Section):
    trials: Count | None = None
    time: Duration | None = None

    @property
    def trial_limit(self) -> int | None:
        return self.trials or (None if self.time else 24)


class Timeouts(Section):
    compile: Duration | None = None
    run: Duration | None = None
    start: Duration | None = None  # how long a server may take to get ready
    quality: Duration | None = None


class ConfirmationSection(Section):
    rounds: Whole = Field(default=3, ge=0)

    @field_validator("rounds")
    @classmethod
    def _allow_an_interval(cls, rounds: int) -> int:
        if rounds == 1:
            raise ValueError("an interval needs 2 rounds or more; 0 turns confirmation off")
        return rounds


class StudyDefinition(Section):
    name: str | None = None
    model: str | None = None
    device: DeviceSection = DeviceSection()
    backend: BackendSection = BackendSection()
    workload: Workload = Workload()
    limits: Limits = Limits()
    quality: Quality = Quality()
    space: dict[str, Any] | None = None
    rules: tuple[str, ...] = Field(default=(), max_length=100)
    baseline: dict[str, Any] = Field(default_factory=dict)
    budget: Budget = Budget()
    timeouts: Timeouts = Timeouts()
    sampler: SamplerSection = SamplerSection()
    confirmation: ConfirmationSection = ConfirmationSection()
    seed: Whole = Field(default=0, ge=0, lt=2**31)

    @model_validator(mode="after")
    def _lift_limits_if_quality_is_off(self) -> Self:
        if self.quality.enabled:
            return self
        for name in self.limits.model_fields_set.intersection(QUALITY_LIMITS):
            if getattr(self.limits, name) is not None:
                raise FieldError(("limits", name), "cannot be checked with `quality: off`; remove one of the two")
        # An after-validator has to return the instance itself, which is frozen.
        object.__setattr__(self, "limits", self.limits.model_copy(update=dict.fromkeys(QUALITY_LIMITS)))
        return self

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not _NAME.fullmatch(name):
            raise ValueError(
                f"{name!r} must be up to 100 letters, digits and . _ + -, and start with a letter or digit"
            )
        return name

    @field_validator("rules", mode="before")
    @classmethod
    def _allow_one_rule(cls, rules: Any) -> Any:
        return [rules] if isinstance(rules, str) else rules


def parse_definition(content: object) -> StudyDefinition:
    _refuse_keys(content)
    try:
        return StudyDefinition.model_validate(content)
    except ValidationError as error:
        raise field_error(error) from error


def _refuse_keys(content: object) -> None:
    """A definition is stored, shown and exported, so it must hold no keys."""
    if keys := find_keys(content):
        raise FieldError(keys[0].path, f"holds a password or token, which would be stored and exported. {_PASS_A_KEY}")
