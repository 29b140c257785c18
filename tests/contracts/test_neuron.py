import ast
import re
from pathlib import Path

import pytest

from compile_backends.neuron import planner, runtime
from compile_backends.neuron.runtime import compiler, worker
from tests.contracts import vendors
from tests.contracts.checker import check_stand_in, check_worker
from tests.support.vendor_hosts import STAND_INS

INFERENCE = "optimum.neuron.models.inference"


@pytest.fixture(scope="module")
def real():
    return vendors.wheel("optimum-neuron", "0.4.5", "OPTIMUM_NEURON_SOURCE")


def test_the_stand_in_has_nothing_that_the_library_lacks(real):
    assert check_stand_in(STAND_INS / "neuron", "optimum.neuron", real) == []


def test_the_workers_use_nothing_that_the_library_lacks(real):
    assert check_worker(Path(runtime.__file__).parent.glob("*.py"), "optimum", real) == []


def test_the_model_types_are_the_librarys(real):
    calls = [node for node in ast.walk(real.find(f"{INFERENCE}.auto_models").node) if isinstance(node, ast.Call)]
    arguments = [[getattr(argument, "value", None) for argument in call.args] for call in calls]
    assert {given[0] for given in arguments if given[1:] == ["text-generation"]} == set(planner.MODEL_TYPES)


def test_the_chips_are_the_librarys(real):
    (chips,) = re.findall(r"SUPPORTED_INSTANCE_TYPES = (.*)", real.text("optimum.neuron.utils.instance"))
    assert set(ast.literal_eval(chips)) == set(planner.INSTANCE_TYPES)


@pytest.mark.parametrize(
    ("module", "text"),
    [
        (f"{INFERENCE}.backend.pretrained_model", '"BASE_COMPILE_WORK_DIR"'),
        (f"{INFERENCE}.backend.pretrained_model", f'CHECKPOINT_DIR = "{worker.CHECKPOINT}"'),
        (f"{INFERENCE}.backend.pretrained_model", "compiler_args=cls.get_compiler_args(neuron_config)"),
        ("optimum.neuron.utils.instance", '"NEURON_PLATFORM_TARGET_OVERRIDE"'),
        ("optimum.commands.neuron.serve", '"--model"'),
        ("optimum.commands.neuron.serve", '"--port"'),
    ],
)
def test_the_library_spells_it_as_we_do(real, module, text):
    assert text in real.text(module)


def test_the_sdk_logs_the_compilers_flags_where_we_look():
    sdk = vendors.checkout("neuronx-distributed", "NEURONX_DISTRIBUTED_SOURCE")
    text = sdk.text("neuronx_distributed.trace.model_builder")
    assert f'logging.getLogger("{compiler.LOGGER}")' in text
    assert f'logger.info(f"{compiler.FLAGS_LINE}{{compiler_args}}")' in text
