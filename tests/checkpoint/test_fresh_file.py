"""Where the recorded hash of the steps cannot tell whether a file is current, its bytes decide."""

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, stamps
from support.llama import write_checkpoint
from tt_tensor.checkpoint import Output, apply, compare, convert, fresh_file, prune, verify
from tt_tensor.serialization.provenance import Origin, Record, is_outdated

WEIGHT = np.random.default_rng(0).standard_normal((96, 128), np.float32)


def with_last_value_changed(values):
    values = values.copy()
    values[-1, -1] += 1
    return values


@pytest.fixture(params=[None, (0, 1), (None, 1)], ids=["one copy", "split", "replicas"])
def converted(request, model, out, monkeypatch):
    """Gives a function that changes what the recipe does, but not its text, and returns the options."""
    monkeypatch.setattr(fresh_file, "BAND_VOLUME", 2048)
    steps = [lambda weight: weight]

    def recipe(source, target):
        mapper = request.param and tt.ShardTensor2dMesh(target.mesh, target.mesh, request.param)
        yield Output("w", steps[-1](source["w"]), tt.float32, mesh_mapper=mapper)

    def change(step):
        steps.append(step)
        return {"recipe": recipe, "mesh": "2x2"}

    convert(write_checkpoint(model, {"w": WEIGHT}), out, sync=False, recipe=recipe, mesh="2x2")
    return change


@pytest.mark.parametrize("step", [lambda weight: weight.T.T, lambda weight: apply(np.copy, weight)])
def test_other_steps_that_give_the_same_bytes_leave_the_file_alone(model, out, converted, step):
    options, before = converted(step), stamps(out)
    assert verify(out, model, strict=True, **options).ok
    assert convert(model, out, **options).written == []
    assert prune(out, model, delete=True, **options).files == []
    assert [each.max_error for each in compare(model, out, **options)] == [0]
    assert stamps(out) == before


@pytest.mark.parametrize(
    "step",
    [lambda weight: weight[::-1], lambda weight: weight.T, lambda weight: apply(with_last_value_changed, weight)],
    ids=["values", "shape", "last value"],
)
def test_other_steps_that_give_other_bytes_make_it_stale(model, out, converted, step):
    options = converted(step)
    (found,) = verify(out, model, **options).files
    assert (found.status, found.reason) == ("stale", "the recipe now makes it differently")
    assert convert(model, out, sync=False, **options).written == [file_of(out, "w").name]
    assert verify(out, model, strict=True, **options).ok


def test_equal_hashes_spare_the_encoding(model, out, converted, monkeypatch):
    options = converted(lambda weight: weight)
    monkeypatch.setattr(fresh_file.FreshFile, "bands", lambda _: pytest.fail("it encoded the weight"))
    assert verify(out, model, strict=True, **options).ok
    assert convert(model, out, **options).written == []


@pytest.mark.parametrize("options", [{"layout": tt.ROW_MAJOR_LAYOUT}, {"tile": tt.Tile((16, 32))}])
def test_compare_reads_a_file_by_its_own_spec(model, out, monkeypatch, options):
    monkeypatch.setattr(fresh_file, "BAND_VOLUME", 2048)
    values = WEIGHT[:70, :100].copy()
    stored = tt.from_numpy(values, tt.bfloat16, **{"layout": tt.TILE_LAYOUT} | options)
    out.mkdir()
    tt.dump_tensor(out / "w_dtype_BFLOAT16_layout_TILE.tensorbin", stored)
    (found,) = compare(write_checkpoint(model, {"w": values}), out, dtype="bfloat16")
    assert found.max_error == np.abs(tt.to_numpy(stored).astype(np.float64) - values).max() > 0
    assert [file.status for file in verify(out, model, dtype="bfloat16").files] == ["stale"]


def test_a_program_s_file_is_outdated_by_its_sources_and_not_by_its_hash():
    record = Record(Origin.of_code(), {"w": "0"}, "")
    assert not is_outdated(record._replace(steps="other").provenance(), record.provenance())
    assert is_outdated(record._replace(sources={"w": "1"}).provenance(), record.provenance())
    assert is_outdated(record.provenance(), record._replace(untraced=True).provenance())
