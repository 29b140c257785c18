"""vLLM's deadlines, its options that name repositories, and its errors at start-up, against its source."""

import pytest

from compile_backends.vllm.runtime import variables
from compile_backends.vllm.start import hub_models, launch
from tests.contracts import vendors


@pytest.fixture(scope="module")
def vllm():
    return vendors.vllm()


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
