"""The fuzz targets keep up with the readers. This needs no atheris."""

import importlib
import random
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


@pytest.mark.filterwarnings("ignore:load_tensor")
def test_headers_with_changed_fields_give_usable_tensors_or_format_errors(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FUZZ)
    monkeypatch.chdir(tmp_path)
    target, rng = importlib.import_module("targets.tensorbin"), random.Random(0)
    files = [target.mutate(seed, rng) for seed in target.seeds() for _ in range(40)]
    assert {target.check(data) for data in files if data} == {True, False}
