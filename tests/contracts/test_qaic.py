from pathlib import Path

import pytest

from compile_backends.qaic import runtime
from compile_backends.runtime.cards import qaic
from tests.contracts import vendors
from tests.contracts.checker import check_stand_in, check_worker
from tests.support.vendor_hosts import STAND_INS


@pytest.fixture(scope="module")
def real():
    return vendors.checkout("QEfficient", "QEFFICIENT_SOURCE")


def test_the_stand_in_has_nothing_that_the_library_lacks(real):
    assert check_stand_in(STAND_INS / "qaic", "QEfficient", real) == []


def test_the_workers_use_nothing_that_the_library_lacks(real):
    assert check_worker([*Path(runtime.__file__).parent.glob("*.py"), Path(qaic.__file__)], "QEfficient", real) == []


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("base.modeling_qeff", ["aic_hw_version", "specializations.json"]),
        ("transformers.models.modeling_auto", ["input_ids", "position_ids", "batch_index", "logits"]),
        ("cloud.infer", ["--mos", "--aic_enable_depth_first"]),
    ],
)
def test_the_library_spells_it_as_we_do(real, module, names):
    text = real.text(f"QEfficient.{module}").replace("'", '"')
    assert [name for name in names if f'"{name}"' not in text] == []
