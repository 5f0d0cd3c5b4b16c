"""Running tasks: on threads within a memory budget, on any executor, or on a Dask cluster."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed, wait
from typing import TypeVar

from tt_tensor.errors import Error
from tt_tensor.extras import require

T = TypeVar("T")

_SMALLEST_BUDGET = 64 << 20
_CONNECT_SECONDS = 15


def run_on_threads(
    calls: Sequence[Callable[[], T]], costs: Sequence[int], threads: int, collect: Callable[[T], None]
) -> None:
    """Overlap calls only while they take no more bytes together than the costliest one does alone."""
    free, changed = max(_SMALLEST_BUDGET, *costs), threading.Condition()

    def within_budget(call: Callable[[], T], cost: int) -> T:
        nonlocal free
        with changed:
            changed.wait_for(lambda: free >= cost)
            free -= cost
        try:
            return call()
        finally:
            with changed:
                free += cost
                changed.notify_all()

    with ThreadPoolExecutor(threads, thread_name_prefix="tt-tensor") as executor:
        budgeted = [functools.partial(within_budget, *pair) for pair in zip(calls, costs, strict=True)]
        run_on(executor, budgeted, collect)


def run_on(executor: Executor, calls: Sequence[Callable[[], T]], collect: Callable[[T], None]) -> None:
    """Give each result to `collect` as it comes. After a failure, start nothing more and let the rest end."""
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
