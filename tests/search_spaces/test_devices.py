import pytest

from search_spaces.devices import catalog, find_device, instances
from search_spaces.errors import FieldError
from search_spaces.study_file.definition import parse_definition
from search_spaces.units import GIB


def device(given):
    return find_device(parse_definition({"device": given}).device)


@pytest.mark.parametrize(
    ("name", "backend", "gib"),
    [
        ("inf2", "neuron", 16),
        ("trn2", "vllm", 24),
        ("ai100-standard", "qaic", 15),
        ("ai100-ultra", "qaic", 32),
        ("gaudi2d", "vllm", 94.62),
        ("arc-b580", "pytorch", 11.93),
        ("MI300X", "vllm", 191.98),
        ("h100", "vllm", 79.19),
        ("h200", "vllm", 139.8),
        ("b200", "vllm", 178.35),
        ("l4", "vllm", 22.03),
        ("l40s", "vllm", 44.39),
        ("mi355x", "vllm", 287.98),
        ("arc-pro-b60", "vllm", 22.71),
    ],
)
def test_memory_is_what_one_device_can_use(name, backend, gib):
    assert (device(name).backend, round(device(name).memory_bytes / GIB, 2)) == (backend, gib)


@pytest.mark.parametrize(
    ("name", "family", "architecture", "backend"),
    [
        ("mine", "amd", "gfx1201", "vllm"),
        ("mine", "gaudi", "gaudi3", "vllm"),
        ("mine", "neuron", "trn2", "vllm"),
        ("mine", "neuron", "trn1", "neuron"),
        ("Arc-Pro-B50", "arc", "xe2-hpg", "vllm"),
        ("arc-b570", "arc", "xe2-hpg", "pytorch"),
    ],
)
def test_a_users_own_device_gets_the_backend_of_its_kind(name, family, architecture, backend):
    given = {"name": name, "family": family, "architecture": architecture, "memory": "16GiB"}
    assert device(given).backend == backend
    assert device(given | {"backend": "iree"}).backend == "iree"


def test_every_entry_has_a_source_and_every_instance_a_device():
    assert [entry.name for entry in catalog() if not entry.sources] == []
    assert {name for name, _ in instances().values()} <= {entry.name for entry in catalog()}


def test_an_instance_is_a_device_and_a_count():
    assert (device("inf2.24xlarge").name, device("inf2.24xlarge").count) == ("inf2", 12)
    assert (device("dl2q.24xlarge").cores, device({"name": "dl2q.24xlarge", "count": 2}).count) == (14, 2)


def test_capabilities_belong_to_the_sku():
    assert [device(name).multiplies("fp32") for name in ("gaudi2", "gaudi2d")] == [True, False]
    assert [device(name).allows_tp(4) for name in ("inf2", "trn1")] == [True, False]


def test_a_study_overrides_the_catalog():
    small = device({"name": "arc-a770", "memory": "8GiB"})
    assert (small.memory_bytes, small.bandwidth_bytes_per_second) == (8 * GIB, 560e9)


def test_a_study_defines_its_own_device_and_keeps_it_when_stored():
    given = {"name": "a40", "family": "nvidia", "architecture": "sm_86", "memory": "44GiB", "bandwidth": "696GB"}
    stored = parse_definition({"device": given}).model_dump(mode="json")
    assert device(stored["device"]) == device(given)
    assert (device(given).backend, device(given).memory_bytes) == ("vllm", 44 * GIB)
    assert device({"name": "fpga", "memory": "4GiB"}).backend == "command"


@pytest.mark.parametrize("price", ["2.50/h", "$2.5/hr", "2.50 € / Hour", "USD 2.50 per hour", "60/day"])
def test_a_price_is_for_an_hour_of_one_device_and_is_kept_when_stored(price):
    stored = parse_definition({"device": {"name": "p5.48xlarge", "price": price}}).model_dump(mode="json")
    assert device(stored["device"]).price_per_hour == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({"name": "l4", "price": price}, "is not a price") for price in (2.5, "2,50/h", "-1/h", "nan/h", "2k/h")),
        ({"name": "l4", "price": "0/h"}, "more than zero"),
        ({"name": "l4", "price": "900/month"}, "an hour or a day"),
        ("gaudy2", "did you mean 'gaudi2'"),
        ({"name": "inf2.xlarge", "count": 4}, "has 2 devices"),
        ({"name": "x", "memory": "1GiB", "family": "nvida"}, "did you mean 'nvidia'"),
        ({"name": "x", "memory": "1GiB", "family": "amd"}, "device.architecture: is required"),
    ],
)
def test_bad_devices(given, message):
    with pytest.raises(FieldError, match=message):
        device(given)
