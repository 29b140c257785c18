"""A backend for a made-up accelerator, written as a plugin. `readings.py` answers its commands."""

import shutil

from benchmarks.replay.readings import FAULTS, WEIGHT_BYTES, cache_bytes
from compile_backends.plugin import (
    Allocation,
    Backend,
    Blame,
    BuildStep,
    Command,
    Container,
    Deployment,
    Knob,
    MemoryProfile,
    Outcome,
    Section,
    Server,
    Signature,
    Span,
    Toolchain,
    shared_knob,
)


class RecordedOptions(Section):
    scored_by: str = "step"  # or `server`, or `nobody`


class RecordedBackend(Backend):
    name = "recorded"
    Options = RecordedOptions
    uses_python = False
    signatures = (
        Signature(Outcome.DEVICE_OOM, "recorded: out of memory", "lower batch_size"),
        Signature(Outcome.DEVICE_BUSY, "recorded: the device is in use"),
        Signature(Outcome.ENVIRONMENT, "recorded: no driver", "install the driver", blame=Blame.MACHINE),
    )

    def knobs(self):
        return [
            shared_knob("dtype", choices=tuple(WEIGHT_BYTES)),
            shared_knob("batch_size", compile_time=False),
            shared_knob("tp_degree"),
            Knob("tile", "the width of a tile", 1, minimum=1),
            Knob("fault", "how the config fails", "none", ("none", *FAULTS)),
        ]

    def recommended_space(self):
        return {"dtype": list(WEIGHT_BYTES), "batch_size": [1, 2, 4, 8, 16], "tile": [1, 2, 4, 8]}

    def why_illegal(self, config):
        return ["a tile of 3 does not divide the rows"] if config["tile"] == 3 else []

    def memory_profile(self, config):
        weights = Span.exactly(WEIGHT_BYTES[config["dtype"]] / config["tp_degree"])
        cache = cache_bytes(config["batch_size"])
        runtime = Span.around(40 << 20, 0.5, 3)
        return MemoryProfile(weights, Span.exactly(cache), Span.exactly(0), runtime, 64, Allocation("the cache", cache))

    def probe(self):
        release = (self.subject.folder / "release").read_text()
        devices = [str(number) for number in range(self.subject.device.count)]
        return Toolchain({"recorded": release}, "any", devices, device_name=self.subject.device.name)

    def build_steps(self, config, toolchain):
        compiled = {name: value for name, value in config.items() if name != "batch_size"}
        return [_step("module", compiled | toolchain.versions, "compile")]

    def reference_step(self, windows):
        return _step("reference", {"dtype": "fp16"}, "host") if self._scored_by == "step" else None

    def score_step(self, config, windows):
        is_scored = self._scored_by == "step" and config["dtype"] != "fp16"
        return _step("score", {"dtype": config["dtype"], "fault": config["fault"]}, "device") if is_scored else None

    def served_quality_key(self, config):
        return {"dtype": config["dtype"], "fault": config["fault"]} if self._scored_by == "server" else None

    def run_settings(self, config):
        return {"batch_size": config["batch_size"]}

    def run_command(self, config, folders, request):
        return Command(_arguments("run", {**config, "request": request}))

    def server(self, config, folders, port, scratch):
        arguments = _arguments("serve", {**config, "port": port})
        return Server(arguments, vocabulary=self.shape.vocabulary, has_prompt_logprobs=self._scored_by == "server")

    def write_deployment(self, config, folders, output):
        shutil.copy(folders["module"] / "module.json", output)
        return Deployment(["recorded==1"], "Run it.", {"runtime": "recorded"}, Container(["serve", "module.json"]))

    @property
    def _scored_by(self):
        return RecordedOptions(**self.subject.options).scored_by


def _step(name, settings, kind):
    verb = "compile" if kind == "compile" else "score"
    return BuildStep(name, settings, lambda output, _: Command(_arguments(verb, {**settings, "out": output})), kind)


def _arguments(verb, settings):
    return ["true", verb, *(f"--{name}={value}" for name, value in settings.items())]
