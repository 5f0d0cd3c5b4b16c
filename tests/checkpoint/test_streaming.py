"""A file that is written in bands is the file of the whole tensor, and the tensor is never held."""

import errno
import itertools
import json
import os
import queue
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tt_tensor as tt
from support.caches import assert_holds, contents, file_of, tensor_names
from support.llama import write_checkpoint
from support.memory import tracing
from tt_tensor.checkpoint import (
    Output,
    Target,
    apply,
    concatenate,
    conversion,
    convert,
    fresh_file,
    plan,
    verify,
)
from tt_tensor.checkpoint.job import make_job
from tt_tensor.serialization import TensorFile, atomic
from tt_tensor.weights.formats.stored import StoredTensor

VALUES = np.random.default_rng(0).standard_normal((3, 72, 200), np.float32)
MESH = tt.MeshShape(2, 2)


@pytest.fixture
def small_bands(monkeypatch):
    monkeypatch.setattr(fresh_file, "BAND_VOLUME", 3000)
    monkeypatch.setattr(fresh_file, "_PIECE_VOLUME", 4096)
    monkeypatch.setattr(atomic, "_BLOCK_SIZE", 5000)


def cast_and_transposed(w):
    """Large enough for bands, and made on the way, so that it is encoded in pieces."""
    return w.astype(np.float32).reshape(2, 216, 100).transpose(0, 2, 1)


def block_sharded(width):
    grid = tt.CoreRangeSet([tt.CoreRange(tt.CoreCoord(0, 0), tt.CoreCoord(7, 0))])
    shard = tt.ShardSpec(grid, (288, width), tt.ShardOrientation.ROW_MAJOR)
    return tt.MemoryConfig(tt.TensorMemoryLayout.BLOCK_SHARDED, tt.BufferType.L1, shard)


@pytest.mark.parametrize("source", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("dims", [None, (-1, -2), (None, -1)])
def test_bands_give_the_file_of_the_whole(model, out, tmp_path, small_bands, source, dims):
    values, mapper = VALUES.astype(source), dims and tt.ShardTensor2dMesh(MESH, MESH, dims)
    forms = [
        (tt.bfloat8_b, tt.TILE_LAYOUT, None),
        (tt.bfloat4_b, tt.TILE_LAYOUT, block_sharded(32)),  # which rounds to bfloat16 first
        (tt.float32, tt.TILE_LAYOUT, None),
        (tt.bfloat16, tt.ROW_MAJOR_LAYOUT, None),
        (tt.bfloat16, tt.ROW_MAJOR_LAYOUT, block_sharded(48)),  # which pads each row
    ]
    views = [lambda w: w, lambda w: w[1].T, lambda w: w[:, :6, :14], cast_and_transposed] + [
        lambda w: w[0].reshape(-1)[:150]
    ] * (not dims)
    cases = dict(enumerate(list(itertools.product(forms, views))[: None if dims else -1]))  # no rank 1 in tall shards

    def recipe(model, target):
        for name, ((dtype, layout, memory), view) in cases.items():
            yield Output(f"w{name}", view(model["w"]), dtype, layout=layout, mesh_mapper=mapper, memory_config=memory)

    convert(write_checkpoint(model, {"w": values}), out, recipe=recipe, mesh="2x2", sync=False)
    assert verify(out).ok
    for name, ((dtype, layout, memory), view) in cases.items():
        whole = tt.from_numpy(view(values), dtype, layout=layout, mesh_mapper=mapper, memory_config=memory)
        tt.dump_tensor(tmp_path / "whole.tensorbin", whole, checksum=False)
        assert file_of(out, f"w{name}").read_bytes().startswith((tmp_path / "whole.tensorbin").read_bytes())


def test_a_body_that_ends_with_a_block_gets_one_trailer(model, out, tmp_path, monkeypatch):
    convert(write_checkpoint(model, {"w": VALUES}), out)
    monkeypatch.setattr(atomic, "_BLOCK_SIZE", 8)
    convert(model, tmp_path / "in blocks")
    assert contents(tmp_path / "in blocks") == contents(out)


def test_a_scalar_is_not_repeated_in_the_bands_of_its_padding(model, out, monkeypatch):
    monkeypatch.setattr(fresh_file, "BAND_VOLUME", 20)
    write_checkpoint(model, {"w": np.array(3, np.float32)})
    shards = tt.NdShardSpec(tt.Shape([48]), block_sharded(48).shard_spec.grid)
    options = {"layout": tt.ROW_MAJOR_LAYOUT, "memory_config": tt.MemoryConfig(tt.BufferType.L1, shards)}
    convert(model, out, recipe=lambda source, _: [Output("w", source["w"], tt.float32, **options)])
    stored = np.array([3] + [0] * 47, np.float32).tobytes()
    assert stored in file_of(out, "w").read_bytes()


@pytest.mark.parametrize("scale", [np.float32, np.uint8])  # powers of two give values that bfloat16 holds
@pytest.mark.parametrize("transpose", ["true", "false"])
def test_a_quantized_weight_is_decoded_band_by_band(model, out, recipe_file, monkeypatch, scale, transpose):
    monkeypatch.setattr(fresh_file, "BAND_VOLUME", 1 << 14)
    monkeypatch.setattr(fresh_file, "_PIECE_VOLUME", 1 << 13)
    monkeypatch.setattr(atomic, "_BLOCK_SIZE", 4096)
    monkeypatch.setattr("tt_tensor.weights.formats.stored._SAMPLED_WHOLE", 1 << 16)
    random = np.random.default_rng(0)
    codes = random.standard_normal((1000, 992)).astype(ml_dtypes.float8_e4m3fn)
    if scale is np.uint8:
        scales, config = random.integers(120, 130, (1000, 31), scale), {"quant_method": "mxfp8"}
        factors = np.exp2(scales - np.float32(127)).repeat(32, 1)
    else:
        scales, config = random.random((8, 8), scale), {"quant_method": "fp8"}
        factors = scales.repeat(128, 0).repeat(128, 1)[:1000, :992]
    write_checkpoint(model, {"w.weight": codes, "w.weight_scale_inv": scales})
    (model / "config.json").write_text(json.dumps({"quantization_config": config}))
    recipe = recipe_file(f'[[rule]]\nmatch = "*"\ntranspose = {transpose}\nshard = -1')
    plan(model, recipe=recipe, mesh="1x2")  # so that no import is traced
    with tracing() as peak:
        convert(model, out, recipe=recipe, mesh="1x2", sync=False)
        assert peak() < codes.nbytes / 2
    values, mapper = codes.astype(np.float32) * factors, tt.ShardTensorToMesh(tt.MeshShape(1, 2), -1)
    whole = tt.from_numpy(values.T if transpose == "true" else values, tt.bfloat8_b, mesh_mapper=mapper)
    assert_holds(file_of(out, "w.weight"), whole)


def test_no_result_and_no_step_is_held_whole(model, out, monkeypatch):
    monkeypatch.setattr(fresh_file, "BAND_VOLUME", 1 << 13)
    values = np.ones((1024, 1024), np.float32)

    def recipe(source, target):
        rotary = source["w"].reshape(-1, 2, 32, 1024).transpose(0, 2, 1, 3).reshape(1024, 1024)
        joined = concatenate([rotary, source["w"][:1000].pad_to(1024, 1024)]).astype(np.float64)
        yield Output("w", joined.T[None], tt.float32, mesh_mapper=tt.ShardTensorToMesh(target.mesh, -1))

    write_checkpoint(model, {"w": values})
    with tracing() as peak:
        convert(model, out, recipe=recipe, mesh="1x2", sync=False)
        assert peak() < values.nbytes / 2


def test_a_source_of_many_files_is_hashed_once_and_user_code_runs_once(model, out, small_bands, monkeypatch):
    hashed, called, fingerprint = [], [], StoredTensor.fingerprint
    monkeypatch.setattr(
        StoredTensor,
        "fingerprint",
        lambda stored, *values: (hashed.append(stored.key), fingerprint(stored, *values))[1],
    )
    monkeypatch.setenv("TT_TENSOR_NUM_THREADS", "1")

    def recipe(source, target):
        for n in range(3):
            yield Output(f"w{n}", apply(lambda array: (called.append(1), array)[1], source["w"][n]))

    convert(write_checkpoint(model, {"w": VALUES}), out, recipe=recipe, sync=False)
    assert (hashed, len(called)) == (["w"], 3)


def test_losses_are_judged_by_the_whole_weight(model, out, small_bands):
    weight = VALUES.copy()
    weight[..., 0] = np.nan
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning) as caught:
        convert(write_checkpoint(model, {"w": weight}), out)
    assert len(caught) == 1
    before, ids = contents(out), np.zeros(10_000, np.int64)
    ids[[5000, -1]] = -1, 2**31
    with pytest.raises(tt.ConversionError, match="no integer dtype holds -1 to 2147483648"):
        convert(write_checkpoint(model, {"ids": ids}), out)
    assert contents(out) == before


def test_a_disk_that_fills_between_two_bands_leaves_the_old_file(model, out, small_bands, monkeypatch):
    convert(write_checkpoint(model, {"w": VALUES}), out)
    old, calls, writev = contents(out), itertools.count(), os.writev

    def filling(descriptor, parts):
        if next(calls) > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return writev(descriptor, parts)

    monkeypatch.setattr(os, "writev", filling)
    with pytest.raises(tt.Error, match=r"w: cannot write .*No space left") as caught:
        convert(write_checkpoint(model, {"w": -VALUES}), out)
    assert (caught.value.errno, contents(out)) == (errno.ENOSPC, old)


def test_a_kill_between_two_bands_leaves_no_file_and_is_swept(model, out):
    write_checkpoint(model, {"w": np.ones((3 * fresh_file.BAND_VOLUME // 1024, 1024), np.float16)})
    script = """if True:
        import os, signal, sys, tt_tensor as tt
        writev = os.writev
        def fatal(*arguments):
            written = writev(*arguments)
            if written > 4096:  # the manifest is smaller
                os.kill(os.getpid(), signal.SIGKILL)
            return written
        os.writev = fatal
        tt.checkpoint.convert(*sys.argv[1:])
    """
    assert subprocess.run([sys.executable, "-c", script, model, out]).returncode == -signal.SIGKILL
    (sibling,) = out.glob(".*.partial")
    part = sibling.read_bytes()
    assert tensor_names(out) == []
    written = convert(model, out).written
    whole = file_of(out, "w").read_bytes()
    assert not sibling.exists() and tensor_names(out) == written
    assert whole.startswith(part) and 0 < len(part) < len(whole) / 2


def test_a_file_whose_sibling_is_swept_is_made_again(model, out, tmp_path, small_bands, monkeypatch):
    convert(write_checkpoint(model, {"w": VALUES}), tmp_path / "clean")
    calls, replace = itertools.count(), os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: (next(calls) or os.unlink(old), replace(old, new)))
    convert(model, out)
    assert (next(calls), contents(out)) == (3, contents(tmp_path / "clean"))  # the last is the manifest's


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reads ahead")
@pytest.mark.parametrize("cached", [False, True])
def test_cold_sources_are_read_in_order_and_only_a_few_tasks_ahead(model, monkeypatch, cached):
    write_checkpoint(model, {f"w{n}": np.ones((512, 512), np.float32) for n in range(5)})
    tasks, asked, sent, sendfile = make_job(model, None, Target()).tasks, queue.SimpleQueue(), [], os.sendfile
    starts = [task.weight.node.sources()[f"w{n}"].offset for n, task in enumerate(tasks)]
    monkeypatch.setattr(conversion, "_is_cached", lambda _, offset: (asked.put(offset), cached)[1])
    monkeypatch.setattr(os, "sendfile", lambda *arguments: sent.append((arguments[2], sendfile(*arguments))))
    with conversion.reading_ahead(tasks, 2) as read_on:
        read_on(tasks[0])
        assert [asked.get(timeout=30) for _ in range(3)] == [start + 2**20 - 1 for start in starts[:3]]
    assert asked.empty() and sent == ([] if cached else [(start, 2**20) for start in starts[:3]])


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_reading_ahead_works_in_a_python_that_cannot_ask_what_is_cached(model, out, monkeypatch):
    monkeypatch.delattr(os, "RWF_NOWAIT", raising=False)
    write_checkpoint(model, {f"w{n}": np.ones((512, 512), np.float32) for n in range(5)})
    assert convert(model, out, sync=False).written == tensor_names(out)


def test_a_sound_file_is_checked_without_being_mapped_in(model, out, monkeypatch):
    convert(write_checkpoint(model, {"w": np.ones((1000, 1000), np.float32)}), out, sync=False)
    monkeypatch.setattr(TensorFile, "verify", lambda file: pytest.fail("it read the mapping"))
    assert convert(model, out).up_to_date == tensor_names(out)
