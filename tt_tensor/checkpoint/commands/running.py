"""Running tasks: on threads within a memory budget, on any executor, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from tt_tensor.errors import Error
from tt_tensor.extras import require

if TYPE_CHECKING:  # it imports logging, which is slow
    from concurrent.futures import Executor, Future

T = TypeVar("T")

_SMALLEST_BUDGET = 96 << 20  # with the interpreter's own, under the 150 MB that any conversion may take
_CONNECT_SECONDS = 15


def run_on_threads(
    calls: Sequence[Callable[[], T]], costs: Sequence[int], threads: int, collect: Callable[[T], None]
) -> None:
    """As `run_on`, in order, overlapping calls only while they take no more bytes than the costliest does alone."""
    waiting, free = deque(zip(costs, calls, strict=True)), max(_SMALLEST_BUDGET, *costs)
    changed = threading.Condition()
    results: queue.SimpleQueue[T | BaseException] = queue.SimpleQueue()

    def stop() -> None:
        with changed:
            waiting.clear()
            changed.notify_all()

    def work() -> None:
        nonlocal free
        cost = 0
        while True:
            with changed:
                free += cost
                changed.notify_all()
                while waiting and waiting[0][0] > free:
                    changed.wait()
                if not waiting:
                    return
                cost, call = waiting.popleft()
                free -= cost
            try:
                results.put(call())
            except BaseException as error:
                stop()
                results.put(error)

    workers = [threading.Thread(target=work, name="tt-tensor") for _ in range(threads)]
    try:
        with _as_error():
            for worker in workers:
                worker.start()
        for _ in calls:
            if isinstance(result := results.get(), BaseException):
                with _as_error():
                    raise result
            collect(result)
    finally:
        stop()
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join()


def run_on(executor: Executor, calls: Sequence[Callable[[], T]], collect: Callable[[T], None]) -> None:
    """Give each result to `collect` as it comes. After a failure, start nothing more and let the rest end."""
    from concurrent.futures import as_completed, wait

    futures: list[Future[T]] = []
    try:
        with _as_error():
            futures.extend(executor.submit(call) for call in calls)
        for future in as_completed(futures):
            with _as_error():
                result = future.result()
            collect(result)
    finally:
        wait([future for future in futures if not future.cancel()])


@contextlib.contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """Connect to a scheduler. It gives the tasks of a worker that dies to another."""
    distributed = require("distributed", extra="dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # an address can be wrong in many ways
        raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


@contextlib.contextmanager
def _as_error() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise Error(f"a task failed with {type(error).__name__}: {error}; finished files are kept") from error
