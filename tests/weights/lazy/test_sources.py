"""A lazy tensor never harms its checkpoint, and never reads a changed one."""

import errno
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save, save_file
from torch.utils._python_dispatch import TorchDispatchMode

import tt_tensor as tt
from tt_tensor.checkpoint import Checkpoint
from tt_tensor.weights.lazy import sources

ONES = {"w": torch.ones(1024, 512), "b": torch.ones(4)}
TWOS = {key: 2 * value for key, value in ONES.items()}


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def state():
    for name, weights in (("model", ONES), ("next", TWOS)):
        save_file(weights, f"{name}.safetensors")
        os.utime(f"{name}.safetensors", (1, 1))
    return Checkpoint("model.safetensors").state_dict()


def means(weights):
    return {weight.mean().item() for weight in weights.values()}


def overwrite_from_another_process():
    subprocess.run(["cp", "-p", "next.safetensors", "model.safetensors"], check=True)


def through_a_file_object(weights, path):
    with open(path, "wb") as file:
        torch.save(weights, file)


def through_a_link(weights, path):
    os.link(path, "link")
    torch.save(weights, Path("link"))


def after_deleting_it(weights, path):
    os.remove(path)
    torch.save(weights, path)


def after_truncating_it(weights, path):
    os.truncate(path, 0)
    torch.save(weights, path)


def as_bytes(weights, path):
    with open(path, "wb") as file:
        file.write(save(weights))


def in_the_old_format(weights, path):
    torch.save(weights, path, _use_new_zipfile_serialization=False)


def through_its_folders_descriptor(weights, path):
    folder = os.open(".", os.O_RDONLY)
    os.chdir("..")
    with open(os.open(path, os.O_WRONLY | os.O_TRUNC, dir_fd=folder), "wb") as file:
        torch.save(weights, file)
    os.chdir(folder)
    os.close(folder)


TORCH_ROADS = [torch.save, through_a_file_object, through_a_link, after_deleting_it, after_truncating_it]


@pytest.mark.parametrize("road", [*TORCH_ROADS, through_its_folders_descriptor, in_the_old_format, save_file, as_bytes])
def test_saving_over_the_checkpoint_works_and_its_tensors_keep_their_values(road):
    is_safetensors = road in (save_file, as_bytes)
    path, write, read = ("m.safetensors", save_file, load_file) if is_safetensors else ("m.pt", torch.save, torch.load)
    write(ONES, path)
    old = Checkpoint(path).state_dict()
    road({key: 2 * value for key, value in old.items()}, path)
    assert (means(read(path)), means(old), means(Checkpoint(path).state_dict())) == ({2}, {1}, {2})
    assert set(os.listdir()) <= {path, "link"}


def test_saving_through_a_file_that_was_open_before_the_load():
    torch.save(ONES, "m.pt")
    with open("m.pt", "r+b") as file:
        old = Checkpoint("m.pt").state_dict()
        file.truncate(0)
        torch.save({key: 2 * value for key, value in old.items()}, file)
    assert (means(torch.load("m.pt")), means(old)) == ({2}, {1})


@pytest.mark.parametrize("road", [torch.save, through_a_file_object])
@pytest.mark.parametrize("command", ["touch", "chmod 700", "cp next.safetensors"])
def test_a_changed_checkpoint_is_not_emptied_for_tensors_that_cannot_be_read(road, command):
    save_file(ONES, "m.safetensors")
    save_file(TWOS, "next.safetensors")
    old = Checkpoint("m.safetensors").state_dict()
    subprocess.run([*command.split(), "m.safetensors"], check=True)
    before = Path("m.safetensors").read_bytes()
    with pytest.raises(tt.FormatError, match="was not written"):
        road(old, "m.safetensors")
    assert Path("m.safetensors").read_bytes() == before
    del old
    gc.collect()
    road(ONES, "m.safetensors")


def test_with_no_room_for_a_copy_the_write_is_refused(state, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfileobj", fail)
    with pytest.raises(tt.Error, match="No space left"):
        torch.save(state, "model.safetensors")
    assert means(load_file("model.safetensors")) == {1}


@pytest.mark.parametrize("command", ["mv next.safetensors {}", "mv {} moved", "rm {}", "ln {} link"])
def test_what_leaves_the_bytes_alone_does_not_disturb_the_tensors(state, command):
    subprocess.run(command.format("model.safetensors").split(), check=True)
    assert means(state) == {1}


@pytest.mark.parametrize("mode", [None, 0o700])
def test_a_file_that_is_overwritten_is_refused_though_its_size_and_time_stay(state, mode):
    if mode:
        os.chmod("next.safetensors", mode)
    overwrite_from_another_process()
    with pytest.raises(tt.FormatError, match=r"model\.safetensors was .* changed after"):
        means(state)


def test_a_file_that_is_overwritten_midway_gives_no_mixture(state):
    class Overwrites(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op is torch.ops.aten.split_with_sizes.default:  # both parts are at hand, and are about to be joined
                overwrite_from_another_process()
            return op(*args, **kwargs or {})

    twice = torch.cat([state["b"].clone(), state["b"]])
    with pytest.raises(tt.FormatError, match="changed after"), Overwrites():
        tt.from_torch(twice)


def test_a_file_that_is_cut_short_under_a_reader_is_an_error(state):
    with pytest.raises(tt.FormatError, match="cut short"), state["w"]._tt_borrowed() as values:
        subprocess.run(["cp", os.devnull, "model.safetensors"], check=True)
        values.sum()


def test_values_that_were_read_no_longer_depend_on_the_file(state):
    values = state["w"]._tt_values()
    overwrite_from_another_process()
    assert values.mean() == 1


def test_files_past_the_share_of_descriptors_are_found_by_their_paths(monkeypatch):
    monkeypatch.setattr(sources, "_SHARE_OF_DESCRIPTORS", sys.maxsize)
    torch.save(ONES, "m.pt")
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    old = Checkpoint("m.pt").state_dict()
    assert len(os.listdir("/dev/fd")) == before
    torch.save(old, "m.pt")
    assert means(old) == means(torch.load("m.pt")) == {1}


def test_nothing_is_held_or_wrapped_once_the_tensors_are_gone(state):
    program = """
import os, torch, tt_tensor as tt
source = tt.checkpoint.Checkpoint("model.safetensors")
before = dict(vars(torch.serialization)), os.listdir("/dev/fd")
assert source.state_dict()["b"].tolist() == [1] * 4
assert (vars(torch.serialization), os.listdir("/dev/fd")) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
