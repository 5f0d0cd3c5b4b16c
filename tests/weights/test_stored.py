"""A source file gives the bytes that it had when its header was read, or an error."""

import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import tt_tensor as tt
from tt_tensor.checkpoint import Checkpoint, Output, apply, concatenate, convert, verify
from tt_tensor.weights.formats.stored import File


@pytest.fixture(params=[32, 1 << 15], ids=["small", "large"])
def paths(request, tmp_path):
    """Two files of one size and time, which differ in one value."""
    paths = tmp_path / "model.safetensors", tmp_path / "next.safetensors"
    weight = np.ones((request.param, 32), np.float32)
    for value, path in enumerate(paths):
        weight[len(weight) // 10, 0] = value
        save_file({"w": weight}, path)
        os.utime(path, (1, 1))
    return paths


def copy_with_another_mode(source, target):
    source.chmod(0o700)
    shutil.copy2(source, target)


@pytest.mark.parametrize("change", [os.replace, shutil.copy2, copy_with_another_mode])
def test_another_file_of_the_same_size_and_time_is_refused(paths, change):
    file = File.at(str(paths[0]))
    change(paths[1], paths[0])
    with pytest.raises(tt.FormatError, match="changed after"):
        file.map()


def test_another_link_is_no_change(paths):
    file = File.at(str(paths[0]))
    os.link(paths[0], f"{paths[0]}.link")
    assert file.map().tobytes() == paths[0].read_bytes()


def test_convert_stores_nothing_of_a_file_that_is_overwritten_midway(paths, out):
    def overwrite(values):
        shutil.copy2(paths[1], paths[0])
        return values

    def recipe(source, target):
        yield Output("w", apply(overwrite, source["w"]))

    with pytest.raises(tt.FormatError, match="changed after"):
        convert(Checkpoint(paths[0]), out, recipe=recipe)
    assert not list(out.glob("*.tensorbin"))


@pytest.mark.parametrize("changed", [0, 1])
def test_a_weight_that_takes_one_key_from_two_files_is_judged_by_its_bytes(paths, out, changed):
    def recipe(source, target):
        yield Output("w", concatenate([source["w"], Checkpoint(paths[1])["w"]]))

    convert(paths[0], out, recipe=recipe)
    assert verify(out, paths[0], recipe=recipe, strict=True).ok
    save_file({"w": Checkpoint(paths[changed])["w"].read() + 5}, paths[changed])
    assert not verify(out, paths[0], recipe=recipe).ok
    assert convert(paths[0], out, recipe=recipe).written
