"""Each pinned process is held against the vendor's own rule for which cards an environment shows."""

import os
import subprocess
import sys

import pytest

from compile_backends.devices.visibility import among_chosen, attached_ids, host_wide_id, pinning
from search_spaces.errors import InputError

CUDA, HIP, ROCR = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR"))
MASK, SELECTOR = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"


@pytest.fixture(autouse=True)
def nothing_chosen(monkeypatch):
    for name in (CUDA, HIP, ROCR, MASK, SELECTOR):
        monkeypatch.delenv(name, raising=False)


def cards_seen(family, variables):
    """Of a host with eight. Each layer of the vendor's software picks among what the layer below it shows."""
    layers = {
        "nvidia": [variables.get(CUDA)],
        "amd": [variables.get(ROCR), variables.get(HIP) or variables.get(CUDA)],
        "arc": [variables.get(MASK), variables.get(SELECTOR, "").partition(":")[2].strip("*gpu")],
    }
    cards = list(range(8))
    for layer in filter(None, layers[family]):
        cards = [cards[int(number)] for number in layer.split(",")]
    return cards


@pytest.mark.parametrize(
    ("family", "variables", "cards"),
    [
        ("nvidia", {}, list(range(8))),
        ("nvidia", {CUDA: "7, 6", ROCR: "0"}, [7, 6]),
        ("amd", {CUDA: "6,7"}, [6, 7]),
        ("amd", {HIP: "6,7"}, [6, 7]),
        ("amd", {HIP: "6,7", CUDA: "6,7"}, [6, 7]),
        ("amd", {ROCR: "4,5"}, [4, 5]),
        ("amd", {ROCR: "4,5,6", CUDA: "1,2"}, [5, 6]),
        ("arc", {MASK: "2,3"}, [2, 3]),
        ("arc", {SELECTOR: "level_zero:2,3"}, [2, 3]),
        ("arc", {MASK: "4,5,6", SELECTOR: "level_zero:1,2"}, [5, 6]),
        ("arc", {MASK: "4", SELECTOR: "level_zero:gpu"}, [4]),
    ],
)
def test_trials_run_on_the_users_cards_and_lock_those(monkeypatch, family, variables, cards):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ids = attached_ids(family, len(cards_seen(family, variables)))
    environments = [variables | pinning(family, [each]) for each in ids]
    assert [cards_seen(family, each) for each in environments] == [[card] for card in cards]
    assert [host_wide_id(family, each) for each in ids] == list(map(str, cards))
    assert all(each[HIP] == each[CUDA] for each in environments if {HIP, CUDA} <= each.keys())


def test_a_selector_that_cannot_be_read_is_refused(monkeypatch):
    monkeypatch.setenv(SELECTOR, "level_zero:*;!level_zero:0")
    with pytest.raises(InputError, match="list them in ZE_AFFINITY_MASK"):
        attached_ids("arc", 1)


def test_a_card_that_ray_grants_outside_the_users_is_not_used(monkeypatch):
    monkeypatch.setenv(CUDA, "6,7")
    assert among_chosen("amd", ["0"]) == ["6", "7"]
    assert among_chosen("amd", ["7"]) == ["7"]


def test_ray_accepts_cards_that_rocr_alone_has_chosen():
    script = (
        "from tuner.workers.ray_adapter import confined_ray\n"
        "amd = confined_ray()._private.accelerators.AMDGPUAcceleratorManager\n"
        "print(*amd.get_current_process_visible_accelerator_ids())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {ROCR: "4,5"}, text=True)
    assert printed.split() == ["0", "1"]
