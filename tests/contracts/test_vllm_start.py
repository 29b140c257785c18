"""How we start, read and measure vLLM, against its source. `VLLM_SOURCE` may be any release from 0.15 on."""

import re

import pytest

from compile_backends.vllm import backend, option_names
from compile_backends.vllm.engine_settings import OPTION_OF_KNOB
from compile_backends.vllm.runtime import options, variables
from compile_backends.vllm.start import hub_models, launch
from tests.contracts import vendors


@pytest.fixture(scope="module")
def vllm():
    return vendors.vllm()


def test_the_probe_finds_the_options(vllm, monkeypatch):
    monkeypatch.syspath_prepend(vllm.root)
    found = {name.replace("_", "-") for name in options.options_in("vllm", options._OF_VLLM)}
    ours = {"model", "revision", "served-model-name", "distributed-executor-backend", "host", "port", "config"}
    assert {*ours, "chat-template", "enable-auto-tool-choice", *OPTION_OF_KNOB.values()} - found == set()
    assert set(re.findall(r'"--([a-z][\w-]+)",', vllm.text("vllm.engine.arg_utils"))) - found == set()


def test_the_short_options(vllm):
    source = vllm.text("vllm.engine.arg_utils")
    pairs = {short: long for long, short in re.findall(r'"--([\w-]+)",\s*"-(\w+)"', source)}
    assert "tp" in pairs
    assert {short: option_names.find_option(f"-{short}").name for short in pairs} == pairs


def test_a_command_may_use_every_option(vllm, monkeypatch):
    """An option that the table lacks is refused in a command, and may make an abbreviation mean another."""
    monkeypatch.syspath_prepend(vllm.root)
    found = {name.replace("_", "-") for name in options.options_in("vllm", options._OF_VLLM)}
    assert {name for name in found if option_names.find_option(f"--{name}").kind == "unknown"} == set()


def test_the_variables_the_counters_and_the_entry_point(vllm):
    ours = {*launch.PRIVATE, launch.API_KEY_VARIABLE, "VLLM_TARGET_DEVICE", "VLLM_CACHE_ROOT", "VLLM_RPC_BASE_PATH"}
    assert {name for name in ours if f'"{name}"' not in vllm.text("vllm.envs")} == {"GLOO_SOCKET_IFNAME"}  # PyTorch's
    for name in vars(backend._COUNTERS).values():
        assert f'name="{name.removesuffix("_total")}"' in vllm.text("vllm.v1.metrics.loggers")
    assert '__name__ == "__main__"' in vllm.text(launch.MAIN_MODULE)


def test_the_options_of_the_exports_benchmark(vllm):
    source = "".join(file.read_text() for file in (vllm.root / "vllm" / "benchmarks").rglob("*.py"))
    for name in ("ignore-eos", "served-model-name", "dataset-name", "random-input-len", "random-output-len"):
        assert f'"--{name}"' in source
    assert '"--num-prompts"' in source


# vLLM's deadlines, its options that name repositories, and its errors at start-up, against its source.


def test_the_deadlines_that_we_lengthen(vllm, monkeypatch):
    monkeypatch.syspath_prepend(vllm.root)
    assert set(launch.PATIENT_VARIABLES) <= set(variables.declared())
    for name in launch.PATIENT_OPTIONS:
        assert f'"--{name}"' in vllm.text("vllm.engine.arg_utils")


def test_the_options_that_name_a_repository(vllm):
    keys = {key for each in hub_models._REFERENCES for key in (each.key, each.revision_key) if key}
    for option, *fields in (".".join(key).split(".") for key in keys):
        assert f'"--{option}"' in vllm.text("vllm.engine.arg_utils")
        for field in fields:
            assert vllm.find(f"vllm.config.speculative.SpeculativeConfig.{field}")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("platforms.cuda", "Failed to import from vllm._C"),
        ("platforms.rocm", "Failed to import from vllm._C"),
        ("platforms.cpu", "Failed to import from vllm._C"),
        ("v1.engine.core", "EngineCore failed to start"),
        ("v1.engine.utils", "Engine core initialization failed"),
        ("v1.executor.multiproc_executor", "WorkerProc failed to start"),
        ("model_executor.layers.fused_moe.config", "Failed to import Triton kernels"),
    ],
)
def test_the_messages_that_tell_why_a_start_failed(vllm, module, message):
    assert message in vllm.text(f"vllm.{module}")
