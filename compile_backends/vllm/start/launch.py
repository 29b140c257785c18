"""How `vllm serve` is started. A trial and an export are both written from one `Launch`, so they cannot differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from compile_backends.plugin import LOOPBACK
from compile_backends.vllm.option_names import as_config_file

CONFIG_FILE = "vllm.yaml"
MAIN_MODULE = "vllm.entrypoints.cli.main"  # what the `vllm` program runs
API_KEY_VARIABLE = "VLLM_API_KEY"
# Without these, vLLM posts usage statistics, and finds its own address by routing to a public DNS server.
PRIVATE = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": LOOPBACK, "GLOO_SOCKET_IFNAME": "lo"}
# By default vLLM gives up on its engine after ten minutes, and a device on the others, which a cold start can outlast.
# A step that hangs later is still caught, by VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS.
_LONGEST_START_SECONDS = 24 * 60 * 60
PATIENT_VARIABLES = {"VLLM_ENGINE_READY_TIMEOUT_S": str(_LONGEST_START_SECONDS)}
PATIENT_OPTIONS = {
    "distributed-timeout-seconds": _LONGEST_START_SECONDS,
    "cpu-distributed-timeout-seconds": _LONGEST_START_SECONDS,
}
PATIENT_OPTIONS_SINCE = (0, 32)


@dataclass(frozen=True)
class Launch:
    version: str  # of vLLM
    options: Mapping[str, Any]  # all but the model's place, the host and the port
    variables: Mapping[str, str | None]  # None unsets one
    uses_hub: bool = False  # an option names a repository on the Hub, such as a draft model

    def with_options(self, options: Mapping[str, Any], *, uses_hub: bool = False) -> "Launch":
        return replace(self, options=options, uses_hub=uses_hub)

    def write_config(self, folder: Path, model: Mapping[str, str]) -> Path:
        """`model` has the options that say where the model is."""
        text = yaml.safe_dump(as_config_file({**model, **self.options}), sort_keys=False)
        (file := folder / CONFIG_FILE).write_text(text, encoding="utf-8")
        return file
