"""How many threads there may be, and the one way to run Python code on them."""

import contextlib
import numbers
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context, ContextVar
from typing import TypeVar

from tt_tensor.arguments import named, show
from tt_tensor.errors import SpecError, collected_warnings, warn
from tt_tensor.flattening import flattening, may_flatten

__all__ = ["get_num_threads", "set_num_threads"]

_MAX_THREADS = 1024
# Less work than this is done sooner than a thread starts.
_BYTES_PER_THREAD = 1 << 20
# More Python threads than this only queue for the GIL.
_MOST_SHARERS = 4
_VARIABLE = "TT_TENSOR_NUM_THREADS"

T = TypeVar("T")
R = TypeVar("R")

# What `set_num_threads` chose, by whether it was called in a DataLoader's worker. A worker ignores its parent's choice.
_chosen: dict[bool, int | None] = {}
_sharers = ContextVar("sharers", default=1)  # how many Python threads, this one included, divide the cores


@named
def set_num_threads(count: int | None) -> None:
    """Use at most `count` threads for each call. `None` restores the default."""
    if count is not None and not (isinstance(count, numbers.Integral) and 1 <= count <= _MAX_THREADS):
        raise SpecError(f"got {count!r}; pass a whole number from 1 to {_MAX_THREADS}, or None")
    _chosen[is_loader_worker()] = None if count is None else int(count)


def get_num_threads() -> int:
    """Return the most threads that a call uses.

    The default is `TT_TENSOR_NUM_THREADS`, or else the cores that the process may run on. A worker of torch's
    `DataLoader` takes one thread, unless it calls `set_num_threads` itself.
    """
    if is_loader_worker():
        return _chosen.get(True) or 1
    if chosen := _chosen.get(False):
        return chosen
    if text := os.environ.get(_VARIABLE, "").strip():
        if not (re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= _MAX_THREADS):
            raise SpecError(f"{_VARIABLE} is {show(text)}; set it to a whole number from 1 to {_MAX_THREADS}")
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def is_loader_worker() -> bool:
    """Tell whether this process is a worker of torch's `DataLoader`, without importing torch."""
    # Another thread may be halfway through importing the module.
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return get_worker_info is not None and get_worker_info() is not None


def threads_for(nbytes: int) -> int:
    """The threads worth starting to move `nbytes`."""
    wanted = nbytes // _BYTES_PER_THREAD
    if wanted <= 1:
        return 1
    return max(min(wanted, get_num_threads() // _sharers.get()), 1)


def share_out(work: Callable[[T], object], pieces: Sequence[T], threads: int = _MOST_SHARERS) -> None:
    """Do `work` on each piece. For a row of short kernels, this is faster than starting threads in each."""
    run_on_threads(work, pieces, min(threads, get_num_threads() // _sharers.get(), _MOST_SHARERS))


def run_on_threads(
    work: Callable[[T], R],
    pieces: Sequence[T],
    threads: int,
    collect: Callable[[R], object] = lambda result: None,
    cost: Callable[[T], int] = lambda piece: 0,
    budget: int = 0,
) -> None:
    """Start `work` on the pieces in order, on the caller's thread and others, which divide the cores among them.

    Pieces overlap only while their costs stay within `budget`. The caller's thread gives each result to `collect`,
    and shows each warning once. After a failure, no more pieces start.
    """
    count = max(min(threads, len(pieces)), 1)
    sharers = count * _sharers.get()
    flattens = may_flatten()
    waiting = deque(pieces)
    spent = 0  # the cost of the pieces that are under way
    changed = threading.Condition()
    results: deque[R] = deque()
    failures: list[BaseException] = []
    warnings: list[tuple[str, type[Warning]]] = []

    def do(piece: T) -> None:
        _sharers.set(sharers)
        with flattening(flattens), collected_warnings() as collected:
            results.append(work(piece))
        warnings.extend(collected)

    def deliver() -> None:
        while results and not failures:
            collect(results.popleft())

    def take_turns(is_caller: bool = False) -> None:
        nonlocal spent
        try:
            while True:
                if is_caller:
                    deliver()
                with changed:
                    if not waiting:
                        return
                    if spent and spent + cost(waiting[0]) > budget:
                        changed.wait()
                        continue
                    piece = waiting.popleft()
                    spent += cost(piece)
                Context().run(do, piece)  # no piece sees the caller's context, whichever thread it gets
                with changed:
                    spent -= cost(piece)
                    changed.notify_all()
        except BaseException as error:  # Ctrl-C too: it stops the others, and is raised below
            with changed:
                failures.append(error)
                waiting.clear()
                changed.notify_all()

    started = []
    try:
        with contextlib.suppress(RuntimeError):  # the system has no more threads to give
            for _ in range(count - 1):
                thread = threading.Thread(target=take_turns, name="tt-tensor")
                thread.start()
                started.append(thread)
        take_turns(is_caller=True)
    finally:
        with changed:
            waiting.clear()
        for thread in started:
            thread.join()
    if failures:
        raise failures[0]
    deliver()
    for warning in dict.fromkeys(warnings):
        warn(*warning)


@contextlib.contextmanager
def in_background(chore: Callable[[], object]) -> Iterator[None]:
    """Run `chore` on a thread beside the block, and wait for it at the end. It is skipped if no thread can start."""
    thread = threading.Thread(target=chore, name="tt-tensor")
    with contextlib.suppress(RuntimeError):
        thread.start()
    try:
        yield
    finally:
        if thread.is_alive():
            thread.join()
