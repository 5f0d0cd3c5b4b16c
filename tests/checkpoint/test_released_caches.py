"""What users have stored with a release still verifies, and is not written again."""

import json
import shutil
from pathlib import Path

import pytest

from support.caches import contents, stamps
from tt_tensor.checkpoint import convert, verify

RELEASED = Path(__file__).with_name("released")
CASES = json.loads((RELEASED / "cases.json").read_text())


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


def test_it_verifies(case, out):
    source, options = case
    for verification in (verify(out), verify(out, source), verify(out, source, **options)):
        assert [(file.status, file.reason) for file in verification.files] == [("ok", "")] * len(stamps(out))


def test_it_is_not_written_again(case, out):
    source, options = case
    before = stamps(out)
    assert sorted(convert(source, out, sync=False, **options).up_to_date) == sorted(before)
    assert stamps(out) == before


def test_a_new_conversion_stores_the_same_tensors(case, out, tmp_path):
    def bodies(folder):
        return {name: data[: data.index(b"TTCACHE\n")] for name, data in contents(folder).items()}

    source, options = case
    convert(source, tmp_path / "new", sync=False, **options)
    assert bodies(tmp_path / "new") == bodies(out)


def test_weights_that_the_release_misread_are_stale(out):
    """It took MXFP8's exponents for factors."""
    source = RELEASED / "sources" / "mxfp8"
    shutil.copytree(RELEASED / "caches" / "mxfp8_misread", out)
    assert [file.status for file in verify(out, source).files] == ["stale"]
    assert len(convert(source, out, sync=False).written) == 1
