"""What is known of vLLM without installing it: its knobs, their rules, and the memory that they lead to."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import field_validator

from compile_backends.plugin import CommandLine, Config, Knob, MemoryProfile, Planner, RunningCommand, Section, Space
from compile_backends.vllm import engine_settings
from compile_backends.vllm.engine_settings import StudyChoices
from compile_backends.vllm.memory.profile import allowing_for_flags, memory_profile, smallest_pool_bytes
from compile_backends.vllm.memory.weights import layout_of
from compile_backends.vllm.platforms import PLATFORMS, Release, VllmPlatform, parse_release
from compile_backends.vllm.space import rules
from compile_backends.vllm.space.knobs import shortened_context, vllm_knobs
from compile_backends.vllm.space.recommended import expected_speedup, recommended_space
from compile_backends.vllm.startup_log import StartUp
from compile_backends.vllm.target import (
    Target,
    captures_graphs,
    devices_of,
    flag_options,
    longest_length,
    speculation_of,
)
from compile_backends.vllm.todays_command import command_baseline, serve_command
from search_spaces.memory.layout import Layout
from search_spaces.study_file.space_parser import parse_config


class VllmOptions(Section):
    version: str | None = None  # the release to plan for where no vLLM is installed

    @field_validator("version")
    @classmethod
    def _is_a_release(cls, version: str | None) -> str | None:
        if version is not None:
            parse_release(version)
        return version


class VllmPlanner(Planner):
    name = "vllm"
    families = tuple(PLATFORMS)
    always_served = True
    Options = VllmOptions

    @property
    def platform(self) -> VllmPlatform:
        return PLATFORMS[self.subject.device.family]

    @property
    def release(self) -> Release:
        """The release whose defaults apply: `backend.version`, or else the newest that the platform is known in."""
        version = VllmOptions.model_validate(dict(self.subject.options)).version
        return parse_release(version) if version else self.platform.newest_release

    @functools.cached_property
    def target(self) -> Target:
        return Target(self.subject, self.shape, self.release)

    @functools.cached_property
    def _choices(self) -> StudyChoices:
        return StudyChoices.of(self.subject, self.knobs(), self.recommended_space())

    def knobs(self) -> Sequence[Knob]:
        return vllm_knobs(self.target)

    def recommended_space(self) -> Mapping[str, Any]:
        return recommended_space(self.target, Space(self.knobs(), {}).complete({}))

    @classmethod
    def read_command(cls, command: CommandLine) -> RunningCommand | None:
        return serve_command.read_command(command)

    def baseline_from(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return command_baseline.baseline_from(self.target, self.knobs(), options)

    def space_around(self, baseline: Mapping[str, Any]) -> Mapping[str, Any]:
        config = parse_config(Space(self.knobs(), {}), baseline, "baseline")
        return command_baseline.space_around(self.target, self.recommended_space(), config)

    def longest_context(self, config: Config) -> int | None:
        return longest_length(self.target, config)

    def why_model_is_unsupported(self) -> list[str]:
        return list(rules.why_model_is_unsupported(self.target))

    def why_illegal(self, config: Config) -> list[str]:
        return rules.why_illegal(self.target, config)

    def memory_profile(self, config: Config) -> MemoryProfile:
        target = self.target.loading(config)
        profile = allowing_for_flags(target, config, memory_profile(target, config))
        note = self.shortened_context(config)
        return replace(profile, notes=(note, *profile.notes)) if note else profile

    def shortened_context(self, config: Config) -> str | None:
        """Says nothing of a `max_model_len` that the user chose."""
        if config["max_model_len"] in self._choices.values_of("max_model_len"):
            return None
        return shortened_context(self.target, config)

    def rough_memory_profile(self, config: Config) -> MemoryProfile:
        return memory_profile(self.target.loading(config), config)

    def why_speed_is_unknown(self, config: Config) -> str | None:
        unmeasured = {
            "pipeline stages": config.get("pipeline_parallel_size", 1) > 1,
            "speculation": config.get("num_speculative_tokens"),
            "steps without graphs": self.target.is_gpu and not captures_graphs(config),
        }
        return next((f"no public measurements cover {what}" for what, is_on in unmeasured.items() if is_on), None)

    def expected_speedup(self, config: Config) -> float:
        return expected_speedup(self.target, config)

    def layout(self, config: Config) -> Layout:
        return layout_of(self.target.loading(config), config)

    def peak_bytes(self, config: Config, start_up: StartUp) -> int | None:
        """What a trial should report as its `peak_bytes`, so that calibration learns from its start-up.

        vLLM fills an accelerator whatever the config, so the device's own peak says nothing. This is what the
        profile's total predicts: everything but the part of the logged pool that vLLM's smallest pool leaves
        over. It is None where the log has no pool or the config fixes it, as on a CPU. There,
        the measured peak of the processes or the device is the figure to report.
        """
        profile = self.memory_profile(config)
        if start_up.kv_pool_bytes is None or not profile.kv_pool or profile.kv_pool.is_fixed:
            return None
        return self.target.capacity - start_up.kv_pool_bytes + smallest_pool_bytes(self.target.loading(config), config)

    def standard_knobs(self, config: Config) -> Config:
        """`tp_degree` counts every device of a replica, those of its other groups too."""
        cache = self.target.activations(config) if config["kv_dtype"] == "auto" else config["kv_dtype"]
        by_flags = any(option.startswith(("speculative-config", "spec-")) for option in flag_options(config))
        speculation = "by a flag" if by_flags and speculation_of(config) == "none" else speculation_of(config)
        return {**config, "tp_degree": devices_of(config), "kv_dtype": cache, "speculation": speculation}

    def engine_options(self, config: Config) -> dict[str, Any]:
        """The keys and values of a `vllm serve --config` file, without the model, host and port.

        Keys are long option names, such as `max-num-seqs`.
        """
        named = self._choices.named_for(config)
        return engine_settings.engine_options(self.target.loading(config), self.knobs(), config, named)

    def engine_variables(self, config: Config) -> dict[str, str | None]:
        """The environment of `vllm serve`, the study's `env` included. None means that a variable is to be unset."""
        return engine_settings.engine_variables(self.target, self.knobs(), config)
