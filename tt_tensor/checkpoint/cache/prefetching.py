"""Reading the sources of the next files into the page cache, so that a cold disk and the cores work at once."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.sources.stored import Stored
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.threads import in_background

_PIECE = 8 << 20  # between two looks at whether the job has ended
_SMALLEST = 1 << 18  # for a smaller file, waking a thread costs more than it saves


@contextlib.contextmanager
def reading_ahead(tasks: Sequence[Task], lead: int) -> Iterator[Callable[[Task], None]]:
    """Yield a function to call with each task that ends. Sources are read for up to `lead` tasks that have not."""
    turns, ended = threading.Semaphore(lead), threading.Event()

    def read() -> None:
        for task in filter(_is_large, tasks) if sys.platform == "linux" else ():
            if turns.acquire() and ended.is_set():
                return
            for stored in task.weight._sources().values():
                if (stored.file, stored.key) not in task.fingerprints:  # or it was read for an earlier file
                    with contextlib.suppress(OSError):  # the task itself will say what is wrong
                        _bring_in(stored, ended)

    with in_background(read):
        try:
            yield lambda task: turns.release() if _is_large(task) else None
        finally:
            ended.set()
            turns.release()


def _is_large(task: Task) -> bool:
    return task.stored_bytes >= _SMALLEST


def _bring_in(stored: Stored, ended: threading.Event) -> None:
    """Sending to the null device copies nothing, and takes less processor time than `posix_fadvise`."""
    size = Weight._of(stored).nbytes
    if stored.values is not None:
        return
    with open(stored.file.path, "rb", buffering=0) as source, open(os.devnull, "wb", buffering=0) as sink:
        # One probe only, as each disturbs the kernel's own read-ahead.
        for done in () if _is_cached(source.fileno(), stored.offset + size - 1) else range(0, size, _PIECE):
            if not ended.is_set():
                os.sendfile(sink.fileno(), source.fileno(), stored.offset + done, min(_PIECE, size - done))


def _is_cached(descriptor: int, offset: int) -> bool:
    try:
        return os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) == 1
    except OSError:  # it would have to wait, or the file system cannot tell
        return False
