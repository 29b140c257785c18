import pytest

from compile_backends.base.interface import Toolchain
from search_spaces.devices import DeviceSection, find_device
from tests.support.cli import tuner_in_process
from tests.support.nvidia_driver import NvidiaCard, attach
from tuner.study.attached import other_gpu

SPELLINGS = {
    "h100": ["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA H100XM-80C"],
    "h200": ["NVIDIA H200", "NVIDIA H200 NVL"],
    "b200": ["NVIDIA B200"],
    "a100-80gb": ["NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"],
    "a100-40gb": ["A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB"],
    "l40s": ["NVIDIA L40S"],
    "l4": ["NVIDIA L4"],
    "a10": ["NVIDIA A10", "NVIDIA A10-24Q"],
    "a10g": ["NVIDIA A10G"],
    "t4": ["Tesla T4"],
    "rtx-4090": ["NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 4090 D"],
    "rtx-5090": ["NVIDIA GeForce RTX 5090"],
    "mi300x": ["AMD Instinct MI300X", "AMD Instinct MI300X VF"],
    "mi355x": ["AMD Instinct MI355X", "AMD Instinct MI355 OAM"],
    "mi250x": ["AMD Instinct MI250X/MI250"],
    "rx-7900-xtx": ["Radeon RX 7900 XTX"],
    "arc-a770": ["Intel(R) Arc(TM) A770 Graphics"],
    "arc-pro-b60": ["Intel(R) Arc(TM) Pro B60 Graphics"],
}


def is_refused(device, attached, **section):
    toolchain = Toolchain({}, "", ["0"], device_name=attached)
    return other_gpu(find_device(DeviceSection(name=device, **section)), toolchain) is not None


@pytest.mark.parametrize("device", SPELLINGS)
def test_a_card_is_accepted_under_its_drivers_names_and_under_no_others(device):
    accepted = [name for names in SPELLINGS.values() for name in names if not is_refused(device, name)]
    assert accepted == SPELLINGS[device]


@pytest.mark.parametrize(
    ("device", "attached"),
    [
        ("mi300x", "AMD Radeon Graphics"),
        ("arc-a770", "Intel(R) Graphics [0x56a0]"),
        ("a100-80gb", "NVIDIA PG509-210"),
        ("a100-80gb", "GRID A100D-80C"),
        ("h100", "NVIDIA H100 80GB HBM3, Tesla T4"),
    ],
)
def test_a_name_that_leaves_it_open_is_accepted(device, attached):
    assert not is_refused(device, attached)


def test_a_device_of_the_users_own_is_not_judged():
    assert not is_refused("node7", "NVIDIA A40", family="nvidia", architecture="sm_86", memory="44GiB")


def test_a_study_for_another_card_is_refused_with_both_names(tmp_path, monkeypatch):
    attach(monkeypatch, NvidiaCard("NVIDIA L4"))
    (file := tmp_path / "study.yaml").write_text("{device: h100, backend: {name: command, run: [echo]}, space: {}}")
    assert "is for h100, and this machine has NVIDIA L4" in tuner_in_process("run", file, expect=2).stderr
