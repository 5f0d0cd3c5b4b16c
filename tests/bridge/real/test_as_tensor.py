"""What can befall a weight cache inside ttnn, and the safe outcome of each."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import ttnn
from torch._subclasses import FakeTensorMode

import tt_tensor as tt
from conformance.suites.builders import values
from support.real_ttnn import mapper, observed
from support.tensorbin import flip, replace
from tt_tensor.bridge import calls
from tt_tensor.serialization import open_file

WEIGHT = values((64, 256), "bfloat16", "weights", 0)
PLACEHOLDER = torch.zeros_like(WEIGHT)
META = WEIGHT.to("meta")
PATH = Path("cache/w_dtype_BFLOAT8_B_layout_TILE.tensorbin")
TILES = {"dtype": ttnn.bfloat8_b, "layout": ttnn.TILE_LAYOUT}
MODES = ["check", "refresh", "load", "reuse"]


def line(devices, dim=1):
    return mapper((devices, 1), dim, part=[devices])


def get(source=WEIGHT, mode=None, overlay=None, **options):
    with tt.accelerate(cache_mode=mode, cache_overlay=overlay) as acceleration:
        tensor = ttnn.as_tensor(source, cache_file_name=Path("cache/w"), **TILES | options)
    assert acceleration.taken_over == 1
    return tensor


def holds(tensor, source=WEIGHT, **options):
    return observed(tensor) == observed(ttnn.from_torch(source, **TILES | options))


def state():
    return {file.name: (file.stat().st_ino, file.read_bytes()) for file in Path("cache").glob("*")}


def refuses(message, *args, **options):
    before = state()
    with pytest.raises(tt.CacheError, match=f"(?s)ttnn.as_tensor: .*{message}"):
        get(*args, **options)
    assert state() == before


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("made", [None, line(8), mapper((2, 4), None, 1)])
def test_each_library_takes_the_others_file_as_it_is(mode, made):
    assert holds(get(mesh_mapper=made), mesh_mapper=made) and open_file(PATH).trailer
    assert holds(ttnn.as_tensor(PLACEHOLDER, cache_file_name="cache/w", mesh_mapper=made, **TILES), mesh_mapper=made)
    for _ in ("ours", "ttnn's"):
        before = state()
        assert holds(get(WEIGHT, mode, mesh_mapper=made), mesh_mapper=made) and state() == before
        PATH.unlink()
        ttnn.as_tensor(WEIGHT, cache_file_name="cache/w", mesh_mapper=made, **TILES)


@pytest.mark.parametrize("options", [{}, {"layout": None}, {"dtype": ttnn.bfloat4_b, "layout": None}])
def test_the_names_are_ttnns(options):
    ttnn.as_tensor(WEIGHT, cache_file_name="theirs/w", **options)
    with tt.accelerate():
        ttnn.as_tensor(tensor=WEIGHT, cache_file_name="ours/w", **options)
    assert os.listdir("ours") == os.listdir("theirs")


@pytest.mark.parametrize("mode", ["check", "reuse"])
def test_a_device_gets_what_ttnn_would_give_it_cold_and_warm(mesh, mode):
    for number, made in enumerate([ttnn.ReplicateTensorToMesh(mesh), ttnn.ShardTensorToMesh(mesh, 0), None]):
        options = TILES | {"device": mesh, "memory_config": ttnn.L1_MEMORY_CONFIG, "mesh_mapper": made}
        for _ in range(2):
            theirs = ttnn.as_tensor(WEIGHT, cache_file_name=f"theirs{number}", preprocess=torch.t, **options)
            with tt.accelerate(cache_mode=mode):
                ours = ttnn.as_tensor(WEIGHT, cache_file_name=f"ours{number}", preprocess=torch.t, **options)
            assert (ours.device(), ours.spec) == (mesh, theirs.spec)
            assert ours.tensor_topology() == theirs.tensor_topology()


def test_distribute_does_not_reach_as_tensor_as_in_ttnn():
    with ttnn.distribute(line(8)):
        assert observed(get()) == observed(ttnn.as_tensor(WEIGHT, cache_file_name="theirs", **TILES))


def test_a_source_that_only_ttnn_converts_is_checked_too():
    wrapping = torch.tensor([[-1, 2**33]])
    with tt.accelerate() as acceleration:
        made = ttnn.as_tensor(wrapping, cache_file_name="w")
        with pytest.raises(tt.CacheError, match="other values"):
            ttnn.as_tensor(wrapping - 1, cache_file_name="w")
    assert observed(made) == observed(ttnn.from_torch(wrapping)) and sum(acceleration.passed_on.values()) == 2


@pytest.fixture
def hosts(mesh, monkeypatch):
    monkeypatch.setattr(ttnn, "distributed_context_get_size", lambda: 2)


def left_to_ttnn(source, mode=None, overlay=None, stem="cache/w", **options):
    with tt.accelerate(cache_mode=mode, cache_overlay=overlay):
        return ttnn.as_tensor(source, cache_file_name=stem, **TILES | options)


def test_a_call_that_goes_to_ttnn_uses_no_file_that_was_to_be_compared(hosts):
    assert holds(left_to_ttnn(WEIGHT)) and open_file(PATH).trailer
    for mode in ("check", "refresh"):
        with pytest.raises(tt.CacheError, match=r"several hosts.*cannot compare"):
            left_to_ttnn(-WEIGHT, mode)
    with pytest.raises(tt.CacheError, match="overlay"):
        left_to_ttnn(None, overlay="over")


def test_a_call_that_goes_to_ttnn_stores_no_placeholder(hosts):
    assert holds(left_to_ttnn(None, "reuse", preprocess=lambda _: WEIGHT))
    Path("cache/.weights_complete").touch()
    for source, mode in ((PLACEHOLDER, "load"), (META, "check"), (PLACEHOLDER, "check")):
        assert holds(left_to_ttnn(source, mode))
        with pytest.raises(tt.CacheError, match="several hosts"):
            left_to_ttnn(source, mode, stem="cache/absent")
    flip(PATH, 1000)
    before = state()
    for mode in MODES:
        with pytest.raises(tt.CacheError, match="several hosts"):
            left_to_ttnn(PLACEHOLDER, mode)
    assert state() == before and len(before) == 2


def test_the_cache_of_a_ttnn_that_converts_otherwise_is_checked_with_its_converter(monkeypatch):
    get()
    theirs = ttnn.from_torch.function
    monkeypatch.setattr(ttnn.from_torch, "function", lambda tensor, *args, **options: theirs(-tensor, *args, **options))
    with pytest.warns(UserWarning, match="leaves every conversion"):
        refuses("other values")
        made = [get(WEIGHT, "refresh"), get(), get(None)]
    monkeypatch.setattr(ttnn.from_torch, "function", theirs)
    assert all(holds(tensor, -WEIGHT) for tensor in made)


def test_a_warm_start_loads_the_file_and_never_writes():
    get()
    Path("cache/.weights_complete").touch()
    assert holds(get(torch.empty_like(WEIGHT).zero_()))
    refuses("FORCE_MODEL_LOAD", PLACEHOLDER, "refresh")


def test_a_file_cut_short_is_rebuilt():
    get()
    clean = PATH.read_bytes()
    replace(PATH, clean[:5000])
    refuses("cut short", PLACEHOLDER, "load")
    refuses("cut short", PLACEHOLDER)
    with pytest.warns(UserWarning, match="rebuilt"):
        assert holds(get())
    assert PATH.read_bytes() == clean


def test_a_killed_writer_leaves_no_partial_file_and_the_next_run_cleans_up():
    script = (
        "import os, torch, ttnn, tt_tensor; tt_tensor.accelerate(); os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "ttnn.as_tensor(torch.ones(32, 32), ttnn.bfloat8_b, layout=ttnn.TILE_LAYOUT, cache_file_name='cache/w')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert len(state()) == 1 and not PATH.exists()
    get()
    assert list(state()) == [PATH.name]


def test_a_file_replaced_while_it_is_loaded_keeps_its_values():
    get()
    loaded = get(None, "load")
    get(-WEIGHT, "refresh")
    assert holds(loaded) and holds(get(None), -WEIGHT)


def test_a_file_replaced_right_after_it_was_written_is_not_the_one_that_ttnn_gets(monkeypatch):
    serve = calls.serve

    def replace_after(*arguments):
        served = serve(*arguments)
        tt.as_tensor(-WEIGHT, tt.bfloat8_b, layout=tt.TILE_LAYOUT, cache_file_name="cache/w", cache_mode="refresh")
        return served

    monkeypatch.setattr(calls, "serve", replace_after)
    assert holds(get())


@pytest.mark.parametrize("accident", [b"", bytes(20000)], ids=["cut", "overwritten"])
def test_a_tensor_outlives_a_write_to_its_file(accident):
    tensors = [get(), get(), get(None)]
    PATH.write_bytes(accident)
    assert all(map(holds, tensors))


def test_damaged_bytes_are_never_loaded():
    get()
    flip(PATH, 1000)
    for mode in ("load", "reuse"):
        refuses("checksum", PLACEHOLDER, mode)
    with pytest.warns(UserWarning, match="rebuilt"):
        assert holds(get())


@pytest.mark.parametrize("changed", [-WEIGHT, WEIGHT.T])
def test_a_changed_checkpoint_is_refused_until_refreshed(changed):
    get()
    refuses("does not hold.*--cache-mode", changed)
    refuses("does not hold", None, preprocess=lambda _: changed)
    assert holds(get(changed, "refresh"), changed) and holds(get(None), changed)


@pytest.mark.parametrize(
    ("cached", "asked"),
    [
        ({"mesh_mapper": line(2)}, {"mesh_mapper": line(2, 0)}),
        ({"mesh_mapper": line(2)}, {"mesh_mapper": line(2, None)}),
        ({}, {"memory_config": ttnn.L1_MEMORY_CONFIG}),
        ({"mesh_mapper": line(4)}, {"mesh_mapper": line(8)}),
        ({"mesh_mapper": line(1)}, {"mesh_mapper": line(8)}),
        ({"mesh_mapper": line(8)}, {"mesh_mapper": line(4)}),
        ({"mesh_mapper": line(8)}, {"mesh_mapper": mapper((2, 4), 1, part=[8])}),
    ],
)
def test_another_dim_mapper_memory_config_or_mesh_is_refused_and_overwrites_nothing(cached, asked):
    get(**cached)
    for source, mode in ((WEIGHT, "check"), (PLACEHOLDER, "load"), (PLACEHOLDER, "reuse"), (None, "refresh")):
        refuses("it has", source, mode, **asked)


@pytest.mark.parametrize("board", ["n150", "p150"])
def test_a_file_that_convert_made_for_other_chips_is_taken_only_once_it_is_compared(mesh, board):
    torch.save({"w": WEIGHT}, "model.pt")
    tt.checkpoint.convert("model.pt", "cache", dtype="bfloat8_b", board=board)
    options = {"device": mesh, "memory_config": ttnn.DRAM_MEMORY_CONFIG}
    assert get(WEIGHT, "check", **options).shape == WEIGHT.shape
    if board == "n150":
        assert get(None, "load", **options).shape == WEIGHT.shape
    else:
        refuses("made for the board p150", None, "load", **options)


def test_a_lazy_checkpoints_weight_is_taken_over_and_its_file_names_the_source():
    torch.save({"w": WEIGHT}, "model.pt")
    assert holds(get(tt.checkpoint.Checkpoint("model.pt").state_dict()["w"].T), WEIGHT.T)
    assert '"w"' in open_file(PATH).provenance.source


def test_a_placeholder_is_never_stored():
    refuses("No such file", PLACEHOLDER, "load")
    for mode in MODES:
        for source in (None, META, FakeTensorMode().from_tensor(WEIGHT)):
            refuses("missing|No such file", source, mode)
    get(WEIGHT, "reuse")
    refuses('cache_mode="reuse"', PLACEHOLDER)
    before = state()
    for source, mode in ((PLACEHOLDER, "reuse"), (None, "check"), (META, "check"), (META, "refresh")):
        assert holds(get(source, mode)) and state() == before


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_cache_that_cannot_be_written_gives_the_tensor_and_one_warning(monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "writev", refuse)
    with tt.accelerate(), pytest.warns(UserWarning, match=os.strerror(code)) as warned:
        made = [ttnn.as_tensor(WEIGHT, cache_file_name=f"cache/{name}", **TILES) for name in "abc"]
    assert len(warned) == 1 and all(map(holds, made)) and not state()


def test_a_stale_file_that_cannot_be_refreshed_is_not_used(monkeypatch):
    get()
    monkeypatch.setattr(os, "writev", lambda *_: os.read(-1, 1))
    with pytest.warns(UserWarning, match="cannot write"):
        assert holds(get(-WEIGHT, "refresh"), -WEIGHT)


def test_an_overlay_takes_every_write_and_hides_the_cache():
    get()
    before = state()
    assert holds(get(None, "load", "over")) and not Path("over").exists()
    get(-WEIGHT, "refresh", "over")
    assert holds(get(None, "load", "over"), -WEIGHT) and holds(get(None, "load")) and state() == before
