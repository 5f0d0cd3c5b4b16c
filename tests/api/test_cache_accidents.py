"""What can befall a weight cache, and the safe outcome of each."""

import errno
import io
import os
import resource
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from safetensors.numpy import save_file

import tt_tensor as tt
from support.one_weight_cache import PLACEHOLDER, WEIGHT, Cache, line
from support.tensorbin import flip, replace
from tt_tensor.api.files import write_file
from tt_tensor.serialization import Provenance, TensorFile, open_file


def holds(tensor, values):
    return np.array_equal(tt.to_numpy(tensor), values)


def python(script, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)], **options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("size", [0, 5, 100, 1000, 2000, -53, -51, -1])
@pytest.mark.parametrize("mode", ["check", "refresh"])
def test_a_file_cut_short_is_rebuilt(cache, size, mode):
    cache.get(mesh_mapper=line(2))
    clean = cache.path.read_bytes()
    replace(cache.path, clean[:size])
    cache.refuses("cut short", None, "load", mesh_mapper=line(2))
    with pytest.warns(UserWarning, match="cut short.*rebuilt"):
        assert holds(cache.get(WEIGHT, mode, mesh_mapper=line(2)), WEIGHT)
    assert contents(cache.folder) == {cache.path.name: clean}


def test_a_file_cut_short_is_not_rebuilt_from_a_placeholder_or_for_another_mesh(cache):
    cache.get(mesh_mapper=line(2))
    replace(cache.path, cache.path.read_bytes()[:1500])
    cache.refuses("cut short.*left alone", PLACEHOLDER, mesh_mapper=line(2))
    cache.refuses("cut short.*left alone", WEIGHT, mesh_mapper=line(4))


KILLED_WRITER = """
    import os, signal, sys
    import numpy as np, tt_tensor as tt
    from tt_tensor.serialization import atomic

    folder, mode, step, when = sys.argv[1:]
    module = atomic.fcntl if step == "flock" else os
    real = getattr(module, step)

    def die(*args):
        if when == "during":
            os.write(args[0], b"".join(args[1])[:1000])
        if when == "after":
            real(*args)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(module, step, die)
    weight = np.arange(512, dtype=np.float32).reshape(16, 32)
    tt.as_tensor(weight, tt.float32, cache_file_name=folder + "/w", cache_mode=mode)
"""


@pytest.mark.parametrize(
    ("mode", "step", "when", "published"),
    [
        ("check", "flock", "before", False),
        ("check", "writev", "before", False),
        ("check", "writev", "during", False),
        ("check", "fsync", "before", False),
        ("check", "link", "before", False),
        ("check", "link", "after", True),
        ("refresh", "writev", "during", False),
        ("refresh", "replace", "before", False),
        ("refresh", "replace", "after", True),
    ],
)
def test_a_writer_killed_at_any_step_leaves_no_partial_file_and_the_next_run_cleans_up(
    cache, tmp_path, mode, step, when, published
):
    clean = Cache(tmp_path / "clean")
    clean.get()
    if mode == "refresh":
        cache.get(-WEIGHT)
    assert python(KILLED_WRITER, cache.folder, mode, step, when).wait(120) == -signal.SIGKILL
    if published or mode == "refresh":
        assert holds(cache.get(None, "load"), WEIGHT if published else -WEIGHT)
    else:
        assert not cache.path.exists()
    cache.get(WEIGHT, mode)
    assert contents(cache.folder) == contents(clean.folder)


def test_a_file_replaced_or_deleted_while_loaded_keeps_its_values(cache):
    cache.get()
    first = cache.get(None, "load")
    cache.get(-WEIGHT, "refresh")
    second = cache.get(None, "load")
    cache.path.unlink()
    assert holds(first, WEIGHT) and holds(second, -WEIGHT)


@pytest.mark.parametrize("at", [0, 3, 8, 100, 1000, -53, -52, -35, -20, -1])
def test_damaged_bytes_are_rebuilt_only_from_the_same_weight(cache, at):
    cache.get()
    clean = cache.path.read_bytes()
    flip(cache.path, at)
    cache.refuses("never writes", None, "load")
    cache.refuses("left alone", PLACEHOLDER)
    with pytest.warns(UserWarning, match="rebuilt"):
        assert holds(cache.get(), WEIGHT)
    assert cache.path.read_bytes() == clean


def test_damage_that_takes_the_trailer_with_it_needs_a_refresh(cache):
    cache.get()
    clean = cache.path.read_bytes()
    replace(cache.path, clean[:-500] + bytes(500))
    cache.refuses("no trailer", None, "load")
    cache.refuses("no trailer", WEIGHT)
    with pytest.warns(UserWarning, match="rebuilt"):
        cache.get(WEIGHT, "refresh")
    assert cache.path.read_bytes() == clean


def test_damaged_bytes_in_a_file_of_ttnns_are_noticed(cache):
    tt.dump_tensor(cache.path, cache.get(), checksum=False)
    flip(cache.path, 1000)
    cache.refuses("other values", WEIGHT)


@pytest.mark.parametrize(("source", "kept"), [(WEIGHT, True), (-WEIGHT, False)])
def test_a_rebuilt_file_keeps_its_provenance_only_while_that_is_true(cache, source, kept):
    provenance = Provenance("source", "recipe", "target")
    write_file(cache.path, cache.get(), provenance)
    flip(cache.path, 1000)
    with pytest.warns(UserWarning, match="checksum.*rebuilt"):
        cache.get(source, "refresh")
    assert open_file(cache.path).provenance == (provenance if kept else None)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (WEIGHT + np.eye(16, 32, 31), "other values"),
        (WEIGHT.reshape(32, 16), r"the shape .*\[16, 32\].*, not .*\[32, 16\]"),
        (WEIGHT[None], r"the shape .*\[1, 16, 32\]"),
    ],
)
def test_a_changed_checkpoint_is_refused_until_refreshed(cache, changed, message):
    cache.get()
    cache.refuses(message + '.*cache_mode="refresh"', changed)
    assert holds(cache.get(changed, "refresh"), changed) and holds(cache.get(None, "load"), changed)


def part_of_mesh(offset):
    config = tt.MeshMapperConfig(None, 1, tt.MeshShape(1, 2), tt.MeshCoordinate(0, offset))
    return tt.create_mesh_mapper(tt.MeshShape(1, 4), config)


def on_2x4(*dims):
    return tt.ShardTensor2dMesh(tt.MeshShape(2, 4), (2, 4), dims)


@pytest.mark.parametrize(
    ("cached", "asked", "message"),
    [
        (line(4, 0), line(4, 1), "placements"),
        (line(4), tt.replicate_tensor_to_mesh_mapper((1, 4)), "placements"),
        (line(4), tt.ReplicateTensorToMesh((1, 4)), "mesh"),
        (line(4), None, "mesh"),
        (on_2x4(0, 1), on_2x4(1, 0), "placements"),
        (on_2x4(None, 1), tt.ShardTensorToMesh((2, 4), 1), "placements"),
        (part_of_mesh(0), part_of_mesh(2), "placements"),
        (part_of_mesh(0), line(4), "placements"),
        (line(4), line(8), r"mesh \[1, 4\], not \[1, 8\]"),
        (line(1), line(8), r"mesh \[1, 1\], not \[1, 8\]"),
        (None, line(8), r"mesh \[1, 1\], not \[1, 8\]"),
        (line(8), line(4), r"mesh \[1, 8\], not \[1, 4\]"),
        (line(8), tt.ShardTensorToMesh((2, 4), 1), r"mesh \[1, 8\], not \[2, 4\]"),
    ],
)
def test_another_dim_mapper_or_mesh_is_refused_and_overwrites_nothing(cache, cached, asked, message):
    cache.get(mesh_mapper=cached)
    for source, mode in ((WEIGHT, "check"), (PLACEHOLDER, "check"), (PLACEHOLDER, "load")):
        cache.refuses(message, source, mode, mesh_mapper=asked)
    made = cache.get(WEIGHT, "refresh", mesh_mapper=asked)
    assert cache.get(None, "load", mesh_mapper=asked).tensor_topology() == made.tensor_topology()


@pytest.mark.parametrize("mode", ["check", "load"])
@pytest.mark.parametrize(("cached", "asked"), [(None, tt.L1_MEMORY_CONFIG), (tt.L1_MEMORY_CONFIG, None)])
def test_another_memory_config_is_refused(cache, mode, cached, asked):
    cache.get(memory_config=cached)
    cache.refuses("memory config", WEIGHT, mode, memory_config=asked)


def test_a_placeholder_is_never_stored_by_load_nor_over_a_weight_by_check(cache):
    cache.refuses("No such file", PLACEHOLDER, "load")
    assert not cache.folder.exists()
    cache.get()
    cache.refuses('placeholder, pass cache_mode="load"', PLACEHOLDER)
    assert holds(cache.get(PLACEHOLDER, "load"), WEIGHT)


def test_a_full_disk_loses_nothing(cache, monkeypatch):
    cache.get()
    before = cache.state()

    def fill_up(descriptor, parts):
        if os.fstat(descriptor).st_size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return os.write(descriptor, parts[0])

    with monkeypatch.context() as patch, pytest.raises(tt.Error, match=f"{cache.path.name}: No space left"):
        patch.setattr(os, "writev", fill_up)
        cache.get(-WEIGHT, "refresh")
    assert cache.state() == before
    assert holds(cache.get(-WEIGHT, "refresh"), -WEIGHT)


def test_a_write_that_the_kernel_stops_halfway_leaves_nothing(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(tt.Error, match="File too large"):
            cache.get()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.state() == {}


def test_two_processes_filling_one_cache_make_a_clean_one(tmp_path):
    script = """
        import sys, numpy as np, tt_tensor as tt
        print(flush=True)
        sys.stdin.read()
        for index in range(40):
            stem = f"{sys.argv[1]}/w{index}"
            tt.as_tensor(np.full((64, 64), index), tt.bfloat16, cache_file_name=stem, cache_mode="check")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with python(script, tmp_path / "raced", **pipes) as first, python(script, tmp_path / "raced", **pipes) as second:
        for process in (first, second):
            process.stdout.readline()
        for process in (first, second):
            process.stdin.close()
        assert (first.wait(120), second.wait(120)) == (0, 0)
    for index in range(40):
        tt.as_tensor(
            np.full((64, 64), index), tt.bfloat16, cache_file_name=tmp_path / "clean" / f"w{index}", cache_mode="check"
        )
    assert contents(tmp_path / "raced") == contents(tmp_path / "clean")


def test_the_loser_of_a_race_for_a_missing_file_does_not_overwrite_the_winner(cache, monkeypatch):
    real = os.link

    def lose(*args):
        monkeypatch.setattr(os, "link", real)
        cache.get(WEIGHT)
        real(*args)

    monkeypatch.setattr(os, "link", lose)
    with pytest.raises(tt.CacheError, match="other values"):
        cache.get(PLACEHOLDER)
    assert holds(cache.get(None, "load"), WEIGHT)
    assert os.listdir(cache.folder) == [cache.path.name]


@pytest.mark.parametrize("source", [WEIGHT, None])
@pytest.mark.parametrize("accident", [b"", bytes(3000)], ids=["cut", "overwritten"])
def test_a_host_tensor_outlives_a_write_to_its_file(cache, source, accident):
    cache.get()
    tensors = [cache.get(source), tt.load_tensor(cache.path)]
    cache.path.write_bytes(accident)
    tensors += [tt.to_device(tensor, tt.open_device(0)) for tensor in tensors]
    assert all(holds(tensor, WEIGHT) for tensor in tensors)


def test_a_file_that_is_cut_while_it_is_compared_is_an_error(cache, monkeypatch):
    cache.get()
    verify = TensorFile.verify
    monkeypatch.setattr(TensorFile, "verify", lambda file: (verify(file), os.truncate(cache.path, 0)))
    with pytest.raises(tt.FormatError, match="cut short, written again"):
        cache.get()


def test_a_file_that_records_another_board_reaches_its_device_only_once_it_is_compared(cache, tmp_path):
    save_file({"w": WEIGHT}, tmp_path / "w.safetensors")
    tt.checkpoint.convert(tmp_path / "w.safetensors", cache.folder, dtype="float32", board="p150")
    (path,) = cache.folder.glob("*.tensorbin")
    right, wrong = (tt.open_device(0, board=board) for board in ("p150", "n150"))
    options = {"layout": tt.TILE_LAYOUT, "memory_config": tt.DRAM_MEMORY_CONFIG}
    for load in (
        lambda device: cache.get(None, device=device, **options),
        lambda device: cache.get(WEIGHT, "reuse", **options).to(device),
        lambda device: tt.load_tensor(path, device=device),
        lambda device: tt.load_tensor(io.BytesIO(path.read_bytes()), device=device),
        lambda device: tt.to_device(tt.load_tensor(path, mmap=True), device),
    ):
        assert holds(load(right), WEIGHT)
        with pytest.raises(tt.CacheError, match="made for the board p150"):
            load(wrong)
    assert holds(cache.get(WEIGHT, device=wrong, **options), WEIGHT)
