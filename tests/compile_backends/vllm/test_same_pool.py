"""Before 0.36 a start that compiles gets a smaller KV pool, so later starts are given the pool that was measured."""

import pytest
import yaml

from search_spaces.units import GIB
from tests.support.one_trial import LocalStudy
from tests.support.vllm_host import QUICK, vllm_host


@pytest.mark.parametrize(("release", "pinned"), [("0.32.0", 20 * GIB), ("0.36.0", None)])
def test_the_export_has_the_pool_that_the_trial_logged(release, pinned, tiny_llama, tmp_path):
    backend = vllm_host(tmp_path / "env", release).backend
    content = {"model": str(tiny_llama), "backend": backend, "device": "l4", "space": {"batch_size": [2, 4]}}
    study = LocalStudy(tmp_path, **content, **QUICK, quality={"tokens": 30})
    export = study.deploy(study.trial(), tmp_path / "export")
    assert yaml.safe_load((export / "vllm.yaml").read_text()).get("kv-cache-memory-bytes") == pinned
