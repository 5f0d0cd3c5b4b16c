"""What users have stored with a release still verifies, and is not written again."""

import json
import shutil
from pathlib import Path

import pytest

import tt_tensor as tt
from support.caches import contents, stamps, tensor_names
from tt_tensor.checkpoint import convert, prune, verify

RELEASED = Path(__file__).with_name("released")
CASES = json.loads((RELEASED / "cases.json").read_text())
# Weights of rank 3 that the first release padded to tiles by default, and that are now stored in rows.
SUPERSEDED = ("stack_dtype_BFLOAT8_B", "applied_", "views_", "even.weight_")


@pytest.fixture(params=CASES)
def case(request, out):
    """Copies a cache into `out`, and gives its source and the options that made it."""
    options = dict(CASES[request.param])
    if request.param.startswith("torch"):
        pytest.importorskip("torch")
    if "." in options.get("recipe", ""):
        options["recipe"] = RELEASED / "recipes" / options["recipe"]
    shutil.copytree(RELEASED / "caches" / request.param, out)
    return RELEASED / "sources" / options.pop("source"), options


def current(names):
    return sorted(name for name in names if name.endswith(".tensorbin") and not name.startswith(SUPERSEDED))


def test_it_verifies(case, out):
    source, options = case
    assert {file.status for file in verify(out).files} == {"ok"}
    superseded = len(tensor_names(out)) - len(current(tensor_names(out)))
    for verification in (verify(out, source), verify(out, source, **options)):
        statuses = {Path(file.path).name: file.status for file in verification.files}
        assert {statuses.pop(name) for name in current(tensor_names(out))} == {"ok"}
        assert sorted(statuses.values()) in (["ok"] * superseded, ["missing"] * superseded + ["unused"] * superseded)


def test_it_is_not_written_again(case, out):
    source, options = case
    before = stamps(out)
    assert sorted(convert(source, out, sync=False, **options).up_to_date) == current(before)
    assert stamps(out).items() >= before.items()
    assert verify(out, strict=True).manifests == 1


def test_a_new_conversion_stores_the_same_tensors(case, out, tmp_path):
    def bodies(folder):
        files = contents(folder)
        return {name: files[name][: files[name].index(b"TTCACHE\n")] for name in current(tensor_names(out))}

    source, options = case
    convert(source, tmp_path / "new", sync=False, **options)
    assert bodies(tmp_path / "new") == bodies(out)


def test_a_padded_convolution_stays_until_its_rows_are_there_and_it_is_pruned(out):
    source = RELEASED / "sources" / "plain.safetensors"
    shutil.copytree(RELEASED / "caches" / "default", out)
    with pytest.raises(tt.CacheError, match=r"takes the place of .*stack_dtype_BFLOAT8_B.* convert first"):
        prune(out, source, delete=True)
    assert convert(source, out, sync=False).written == ["stack_dtype_BFLOAT16_layout_ROW_MAJOR.tensorbin"]
    assert verify(out, source) and len(prune(out, source, delete=True).files) == 1
    assert verify(out, source, strict=True) and verify(out, strict=True)


def test_weights_that_the_release_misread_are_stale(out):
    """It took MXFP8's exponents for factors."""
    source = RELEASED / "sources" / "mxfp8"
    shutil.copytree(RELEASED / "caches" / "mxfp8_misread", out)
    assert [file.status for file in verify(out, source).files] == ["stale"]
    assert len(convert(source, out, sync=False).written) == 1
