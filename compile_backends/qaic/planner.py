"""The knobs and rules of QEfficient 1.22."""

from collections.abc import Mapping, Sequence
from typing import Any

from compile_backends.plugin import Config, FrameworkPlanner, Knob, MemoryProfile, shared_knob
from compile_backends.qaic.compiler_options import why_refused
from compile_backends.qaic.memory import memory_profile
from compile_backends.qaic.signatures import SIGNATURES

_MAX_LINKED_SOCS = 16
_FULL_SOC_CORES = 16
_SPLITS = (None, 1, 2, 4, 8)  # None leaves it to the compiler


class QaicPlanner(FrameworkPlanner):
    name = "qaic"
    families = ("qaic",)
    signatures = SIGNATURES

    @property
    def cores(self) -> int:
        return self.subject.device.cores or _FULL_SOC_CORES

    def knobs(self) -> Sequence[Knob]:
        return [
            shared_knob("dtype", choices=("fp16", "mx6")),
            shared_knob("kv_dtype", help="the format of the KV cache; int8 is MXINT8", choices=("fp16", "int8")),
            shared_knob("batch_size"),
            shared_knob("tp_degree"),
            # The library's default of 16 is more than a Standard card has.
            shared_knob("num_cores", default=self.cores),
            shared_knob("prefill_chunk", default=min(128, self.subject.workload.hardest.input_tokens)),
            Knob("mos", "cores over which a weight matrix is split", None, _SPLITS),
            Knob("ols", "how finely an operation is split, for parallelism", None, _SPLITS),
            Knob("depth_first", "schedule the graph depth first", False, (False, True)),
        ]

    def recommended_space(self) -> Mapping[str, Any]:
        prompt = self.subject.workload.hardest.input_tokens
        return {
            "dtype": ["fp16", "mx6"],
            "kv_dtype": ["fp16", "int8"],
            "batch_size": {"low": 1, "high": 32, "log": True},
            "tp_degree": self.tp_degrees(),
            "num_cores": sorted({min(8, self.cores), self.cores}),
            "prefill_chunk": sorted({min(chunk, prompt) for chunk in (32, 128, 256)}),
            "mos": [None, 1, 2, 4],
            "ols": [None, 2],
            "depth_first": [False, True],
        }

    def why_illegal(self, config: Config) -> list[str]:
        cores, reasons = config["num_cores"], self.why_device_refuses("fp16", config["tp_degree"])
        if cores > self.cores:
            reasons.append(f"num_cores is {cores}, and {self.subject.device.name} has {self.cores}")
        if config["tp_degree"] > _MAX_LINKED_SOCS:
            reasons.append(f"at most {_MAX_LINKED_SOCS} SoCs can share a model")
        if config["prefill_chunk"] > self.subject.workload.context:
            reasons.append(f"prefill_chunk is above the context of {self.subject.workload.context} tokens")
        reasons += why_refused(config)
        return reasons + [f"{name} is above num_cores" for name in ("mos", "ols") if (config[name] or 0) > cores]

    def library_memory_profile(self, config: Config) -> MemoryProfile:
        return memory_profile(self.shape, self.subject.workload, config)
