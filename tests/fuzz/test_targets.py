"""The fuzz targets keep up with the readers. This needs no atheris."""

import importlib
from pathlib import Path

import pytest

FUZZ = Path(__file__).parents[2] / "fuzz"


@pytest.mark.parametrize("name", sorted(path.stem for path in (FUZZ / "targets").glob("*.py")))
def test_a_target_accepts_its_seeds_and_survives_cuts_of_them(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FUZZ)
    monkeypatch.chdir(tmp_path)
    target = importlib.import_module(f"targets.{name}")
    seeds = list(target.seeds())
    assert seeds and [seed for seed in seeds if not target.check(seed)] == []
    cuts = [target.check(seed[:size]) for seed in seeds for size in range(0, len(seed), 13)]
    assert not all(cuts)
