"""The replay still finds its way into the product, and sees a change of behaviour."""

import shutil

import pytest

from benchmarks.replay.__main__ import PACKAGES, ROOT, differences, play


@pytest.mark.slow
def test_a_planted_change_shows_only_in_the_study_that_it_affects(tmp_path):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / "tree" / package)
    with (tmp_path / "tree" / "storage" / "settings.py").open("a") as settings:
        print("def interference_limit(): return 1.0", file=settings)
    scripts = ["traced", "replicas"]  # only the first has a disturbed run
    before = play(ROOT, scripts, tmp_path / "before")
    after = play(tmp_path / "tree", scripts, tmp_path / "after")
    changed = list(differences(before, after))
    assert all(text.startswith("--- before/traced/") for text in changed)
    assert any('-   "repeats": 1' in text for text in changed)
    assert "replicas/00 run study.yaml" in before
