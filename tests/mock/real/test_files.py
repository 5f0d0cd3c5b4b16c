"""What may be stored, and where stored weights are kept."""

import os
import re
from pathlib import Path

import pytest

import tt_tensor as tt
from support.mock_board import ROWS, TILE, mesh, on_two_cores, put, put_halves, randn, read, torch, ttnn, unwritten

X = randn(256, 256)
CACHED = "w_dtype_BFLOAT8_B_layout_TILE.tensorbin"


def cached(values, name="w"):
    options = {"layout": TILE, "device": mesh(), "memory_config": ttnn.DRAM_MEMORY_CONFIG}
    return ttnn.as_tensor(values, ttnn.bfloat8_b, cache_file_name=name, **options)


def test_a_dump_from_a_device_is_that_of_the_host_tensor():
    host = ttnn.from_torch(X, ttnn.bfloat8_b, mesh_mapper=ttnn.ShardTensorToMesh(mesh(), 1))
    ttnn.dump_tensor("host.tensorbin", host)
    ttnn.dump_tensor("device.tensorbin", ttnn.to_device(host, mesh()))
    assert Path("device.tensorbin").read_bytes() == Path("host.tensorbin").read_bytes()
    assert torch.equal(read(ttnn.load_tensor("device.tensorbin", device=mesh()), 1), read(host, 1))


def assigned(values):
    plain = torch.zeros(256, 256)
    plain[:] = values
    return plain


ROUTES = {
    "as it is": lambda tensor: tensor,
    "moved": lambda tensor: ttnn.transpose(tensor, 0, 1),
    "the host": lambda tensor: ttnn.to_layout(tensor.cpu(), ROWS),
    "torch": lambda tensor: ttnn.from_torch(read(tensor).T * 2),
    "NumPy": lambda tensor: ttnn.from_torch(torch.tensor(read(tensor).float().numpy())),
    "assignment": lambda tensor: ttnn.from_torch(assigned(read(tensor))),
    "a number": lambda tensor: ttnn.from_torch(X * read(tensor)[0, 0].item()),
    "a number on the device": lambda tensor: ttnn.full_like(put(X), float(read(tensor)[0, 0].nan_to_num())),
    "there and back": lambda tensor: put(read(tensor)),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("make", [lambda: ttnn.exp(put(X)), lambda: unwritten(256, 256)], ids=["kernel", "unwritten"])
def test_an_inexact_value_reaches_no_file(make, route, events):
    ttnn.dump_tensor("w.tensorbin", ROUTES[route](make()))
    assert not os.path.exists("w.tensorbin")
    assert [event["path"] for event in events["withheld"]] == [os.path.abspath("w.tensorbin")]


def test_the_checked_cache_goes_on_without_the_file(events):
    read(unwritten())
    with pytest.warns(UserWarning, match="withheld"):
        tensor = cached(X)
    assert torch.equal(read(tensor), ttnn.to_torch(ttnn.from_torch(X, ttnn.bfloat8_b)))
    assert not os.path.exists(CACHED) and "after a read at" in events["withheld"][0]["why"]


def test_tt_tensor_itself_stores_no_inexact_value():
    with pytest.raises(tt.Error, match="withheld"):
        tt.dump_tensor("w.tensorbin", tt.from_torch(read(unwritten())))
    assert not os.path.exists("w.tensorbin")


def test_exact_values_are_stored_beside_inexact_ones():
    earlier = put_halves(X)
    ttnn.dump_tensor("withheld.tensorbin", unwritten())
    str(unwritten())
    cached(X)
    read(unwritten())
    ttnn.dump_tensor("earlier.tensorbin", earlier)
    assert sorted(map(str, Path().glob("*.tensorbin"))) == ["earlier.tensorbin", CACHED]


def test_an_older_file_does_not_pass_for_a_withheld_one():
    ttnn.dump_tensor("w.tensorbin", put(X))
    ttnn.dump_tensor("w.tensorbin", unwritten())
    with pytest.raises(tt.CacheError, match="It was not written, since its values are unknown"):
        ttnn.load_tensor("w.tensorbin")


def overlapped(fused):
    cores = on_two_cores(64, 64).shard_spec.grid
    return {
        name: ttnn.OverlappedTensor(fused, (32, 64), (16, 64), cores, ttnn.bfloat16, (16, 32), offset, 2048)
        for name, offset in [("q", 0), ("k", 2048)]
    }


def test_overlapped_tensors_are_stored_with_their_values():
    dump, load = ttnn._ttnn.tensor.dump_overlapped_tensors, ttnn._ttnn.tensor.load_overlapped_tensors
    dump("w.overlappedtensorbin", overlapped(put_halves(X)))
    for device in (None, mesh()):
        views = load("w.overlappedtensorbin", device=device)
        assert torch.equal(read(views["k"].fused_tensor, 1), X[128:]) and views["k"].byte_offset == 2048

    dump("unknown.overlappedtensorbin", overlapped(unwritten()))
    assert not os.path.exists("unknown.overlappedtensorbin")
    with pytest.raises(tt.CacheError, match="It was not written"):
        load("unknown.overlappedtensorbin")


def overwrite(path):
    """As `cp -p` does, from a file of the same size and time."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(64))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_and_overwrite(path):
    os.rename(path, "elsewhere")
    overwrite("elsewhere")


@pytest.mark.parametrize("damage", [overwrite, rename_and_overwrite, lambda path: os.truncate(path, 100)])
def test_a_file_that_is_overwritten_gives_no_wrong_values(damage, events):
    ttnn.dump_tensor("w.tensorbin", put(X))
    tensor = ttnn.load_tensor("w.tensorbin", device=mesh())
    clone = ttnn.clone(tensor)
    damage("w.tensorbin")
    assert read(tensor).isnan().all() and read(clone).isnan().all()
    assert "overwritten" in events["unknown read"][0]["cause"]


@pytest.mark.parametrize("change", [os.remove, os.utime, lambda path: os.chmod(path, 0o400)])
def test_a_loaded_tensor_outlasts_a_change_that_spares_its_bytes(change):
    ttnn.dump_tensor("w.tensorbin", put(X))
    tensor = ttnn.load_tensor("w.tensorbin", device=mesh())
    change("w.tensorbin")
    assert torch.equal(read(tensor), X)


def test_a_programs_own_accelerate_lets_no_inexact_value_out():
    with tt.accelerate():
        ttnn.dump_tensor("inside.tensorbin", unwritten())
    ttnn.dump_tensor("after.tensorbin", unwritten())
    assert not list(Path().glob("*.tensorbin"))


def test_a_dump_from_a_device_has_a_checksum():
    ttnn.dump_tensor("w.tensorbin", put_halves(X))
    overwrite("w.tensorbin")
    with pytest.raises(tt.FormatError, match="checksum"):
        ttnn.load_tensor("w.tensorbin", device=mesh())


def test_a_tensor_may_be_dumped_over_its_own_file():
    ttnn.dump_tensor("w.tensorbin", put(X))
    first, second = (ttnn.load_tensor("w.tensorbin", device=mesh()) for _ in range(2))
    ttnn.dump_tensor("w.tensorbin", first)
    assert torch.equal(read(first), X) and torch.equal(read(second), X)


def dumped_from_the_host(values, name):
    host = ttnn.from_torch(values, ttnn.bfloat8_b)
    ttnn.dump_tensor(f"{name}.tensorbin", host)
    return host.to(mesh())


def dumped_from_the_device(values, name):
    tensor = put(values, ttnn.bfloat8_b)
    ttnn.dump_tensor(f"{name}.tensorbin", tensor)
    return tensor


def loaded(values, name):
    ttnn.dump_tensor(f"{name}.tensorbin", ttnn.from_torch(values, ttnn.bfloat8_b))
    return ttnn.load_tensor(f"{name}.tensorbin", device=mesh())


def anonymous_bytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@pytest.mark.parametrize("place", [cached, dumped_from_the_host, dumped_from_the_device, loaded])
def test_weights_stay_in_their_files(place):
    values = randn(32, 4096).repeat(64, 1)
    weights = [place(values, f"first{n}") for n in range(2)]
    before = anonymous_bytes()
    weights += [place(values, f"w{n}") for n in range(12)]
    assert anonymous_bytes() - before < 4 * values.numel()
    assert torch.equal(read(weights[-1]), ttnn.to_torch(ttnn.from_torch(values, ttnn.bfloat8_b)))
