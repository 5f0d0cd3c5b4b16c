import contextlib

import pytest

from support.mock_board import TILE, close_mesh, mesh, put, randn, read, torch, ttnn, unwritten

X, Y = randn(64, 96), randn(64, 96, seed=1)


@contextlib.contextmanager
def capturing():
    trace = ttnn.begin_trace_capture(mesh(), cq_id=0)
    try:
        yield trace
    finally:
        ttnn.end_trace_capture(mesh(), trace, cq_id=0)


def model(tensor):
    return ttnn.transpose(ttnn.concat([tensor, tensor], 0), 0, 1)


def send(values, tensor):
    ttnn.copy_host_to_device_tensor(ttnn.from_torch(values, layout=TILE), tensor)


def test_each_replay_reads_the_input_of_that_time():
    given = put(X)
    model(given)
    with capturing() as trace:
        result = model(given)
        assert ttnn.is_trace_capture_active(mesh())
    assert read(result).isnan().all()
    for values in (Y, X):
        send(values, given)
        ttnn.execute_trace(mesh(), trace, blocking=False)
        assert torch.equal(read(result), torch.cat([values, values]).T)
    ttnn.release_trace(mesh(), trace)
    with pytest.raises(RuntimeError, match="capture it first"):
        ttnn.execute_trace(mesh(), trace)


def test_a_capture_writes_nothing():
    source, target = put(X), put(Y)
    ttnn.copy(source, put(Y))
    with capturing() as trace:
        ttnn.copy(source, target)
    assert torch.equal(read(target), Y)
    ttnn.execute_trace(mesh(), trace)
    assert torch.equal(read(target), X)


def test_a_freed_input_is_read_from_its_address():
    given = put(X)
    address = given.buffer_address()
    model(given)
    with capturing() as trace:
        result = model(given)
        ttnn.deallocate(given)
    successor = unwritten(64, 96)
    assert successor.buffer_address() == address
    send(Y, successor)
    ttnn.execute_trace(mesh(), trace)
    assert torch.equal(read(result), torch.cat([Y, Y]).T)


def test_a_replay_overwrites_what_took_the_place_of_its_temporaries(events):
    close_mesh()  # so that DRAM has no other holes
    tall = randn(128, 96)  # a page in each bank
    given = put(tall)
    model(given)
    with capturing() as trace:
        joined = ttnn.concat([given, given], 0)
        result = ttnn.transpose(joined, 0, 1)
    address = joined.buffer_address()
    del joined
    first, second, elsewhere = (put(Y) for _ in range(3))
    assert first.buffer_address() == address < second.buffer_address() < result.buffer_address()
    ttnn.execute_trace(mesh(), trace)
    assert read(first).isnan().all() and read(second).isnan().all()
    assert "allocated after its capture" in events["unknown read"][0]["cause"]
    assert torch.equal(read(elsewhere), Y) and torch.equal(read(result), torch.cat([tall, tall]).T)


@pytest.mark.parametrize(
    "call",
    [
        read,
        lambda _: put(X),
        lambda tensor: send(Y, tensor),
        lambda _: ttnn.zeros([32, 32], device=mesh()),
        lambda _: ttnn.synchronize_device(mesh()),
        lambda _: ttnn.begin_trace_capture(mesh()),
    ],
)
def test_a_capture_refuses_what_a_chip_would(call):
    given = put(X)
    with capturing(), pytest.raises(RuntimeError, match="while a trace is being captured"):
        call(given)


def test_a_capture_refuses_an_op_that_was_not_warmed_up():
    given = put(X)
    with capturing(), pytest.raises(RuntimeError, match="cache miss"):
        ttnn.erfc(given)
