"""How far `compare` finds each stored weight from its source."""

import math

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, flip_a_bit
from support.llama import write_checkpoint
from tt_tensor.checkpoint import compare, convert

KEY = "lm_head.weight"
RULE = f'[[rule]]\nmatch = "{KEY}"\ntranspose = true\nshard = ["replicate", -1]\n'


def test_compare_measures_as_numpy_does_worst_first(model, weights, out, recipe_file):
    weights[KEY] = np.vstack([weights[KEY]] * 3)  # more than one band
    write_checkpoint(model, weights)
    options = {"recipe": recipe_file(RULE + 'dtype = "bfloat4_b"'), "mesh": "2x2"}
    convert(model, out, sync=False, **options)
    found = compare(model, out)
    assert found == sorted(found, key=lambda one: -one.relative_error)
    assert set(map(repr, found)) == set(map(repr, compare(model, **options)))
    wanted = weights[KEY].T.astype(np.float64).ravel()
    stored = tt.to_numpy(tt.load_tensor(file_of(out, KEY))).ravel()
    assert (found[0].keys, found[0].dtype) == ([KEY], "bfloat4_b")
    assert found[0].relative_error == pytest.approx(np.linalg.norm(stored - wanted) / np.linalg.norm(wanted))
    assert found[0].max_error == np.abs(stored - wanted).max()
    assert found[0].pcc == pytest.approx(np.corrcoef(stored, wanted)[0, 1])
    assert (found[-1].relative_error, found[-1].pcc) == (0, 1)


def test_compare_with_zeros_empties_and_infinities(model):
    mask = np.array([1, -np.inf, np.nan], np.float32)
    arrays = {
        "zero": np.zeros((2, 2)),
        "empty": np.zeros(0),
        "ids": np.arange(3),
        "kept": mask,
        "lost": np.full((2, 2), 1e300),
    }
    with pytest.warns(tt.PrecisionWarning, match="^lost: "):
        worst, *others = compare(write_checkpoint(model, arrays))
    assert worst.keys == ["lost"] and math.isnan(worst.relative_error)
    assert [other.relative_error for other in others] == [0] * 4


def test_compare_refuses_a_file_of_another_shape_or_a_damaged_one(model, weights, out):
    convert(model, out, sync=False)
    flip_a_bit(file_of(out, "model.norm.weight"))
    with pytest.raises(tt.FormatError, match=r"model\.norm\.weight: .*damaged"):
        compare(model, out)
    with pytest.raises(tt.CacheError, match=rf"{KEY}: .*shape \[256, 256\].*gives \[3, 256\]"):
        compare(write_checkpoint(model, weights | {KEY: weights[KEY][:3]}), out)


def test_a_cache_for_another_board_is_refused(model, weights, out):
    convert(model, out, board="p150", sync=False)
    with pytest.raises(tt.CacheError, match="is for the board p150, not n150"):
        compare(model, out, board="n150")
