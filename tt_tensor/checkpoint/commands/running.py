"""Running calls on any executor."""

import queue
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, wait
from typing import TypeVar

from tt_tensor.checkpoint.messages import task_failures

T = TypeVar("T")

POLL_SECONDS = 0.5


class Workers:
    """An executor, and how to wait for it."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def run(self, calls: Iterable[Callable[[], T]], collect: Callable[[T], None]) -> None:
        """Give each result to `collect` as it comes. After a failure, start nothing more."""
        pending: set[Future[T]] = set()
        ended: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()

        def take(future: Future[T]) -> None:
            pending.remove(future)
            with task_failures():
                result = future.result()
            collect(result)

        try:
            for call in calls:
                with task_failures():
                    pending.add(future := self._executor.submit(call))
                future.add_done_callback(ended.put)
                while not ended.empty():
                    take(ended.get())
            while pending:
                try:
                    future = ended.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    self.require_alive()
                else:
                    take(future)
        finally:
            self.abandon(pending)

    def require_alive(self) -> None:
        """Called now and then while nothing arrives, to raise if nothing ever will."""

    def abandon(self, pending: set[Future[T]]) -> None:
        """Cancel what has not started, and let the rest end."""
        wait([future for future in pending if not future.cancel()])
