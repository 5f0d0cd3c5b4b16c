"""The workers of a Dask scheduler. It gives the tasks of a worker that dies to another."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from tt_tensor.checkpoint.commands.running import POLL_SECONDS, Workers
from tt_tensor.errors import Error
from tt_tensor.extras import require

T = TypeVar("T")

PATIENCE_SECONDS = 15.0  # for the scheduler to answer, and for a worker to turn up


@contextlib.contextmanager
def dask_workers(address: str) -> Iterator[Workers]:
    distributed = require("distributed", extra="dask")
    with _without_logs():
        try:
            distributed.comm.resolve_address(address)  # a client that fails on it hangs, and prints, at our exit
            client = distributed.Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
        except Exception as error:  # an address can be wrong in many ways
            raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            yield _Cluster(client, address)
        finally:
            with contextlib.suppress(OSError, distributed.TimeoutError):
                client.close()


class _Cluster(Workers):
    def __init__(self, client: Any, address: str) -> None:
        super().__init__(client.get_executor(pure=False))
        self._client, self._address = client, address
        self._seconds_unmanned = 0.0  # counted in polls, so that a pause of this process uses up no patience

    def run(self, calls: Iterable[Callable[[], T]], collect: Callable[[T], None]) -> None:
        try:
            super().run(calls, collect)
        except Error:
            if self._client.status != "running":  # and so it cancelled the task
                raise self._lost() from None
            raise

    def require_alive(self) -> None:
        try:
            workers = self._client.nthreads(callback_timeout=PATIENCE_SECONDS)
        except Exception:
            raise self._lost() from None
        # Tasks are waiting meanwhile, which is what makes an adaptive cluster start workers.
        self._seconds_unmanned = 0.0 if workers else self._seconds_unmanned + POLL_SECONDS
        if self._seconds_unmanned > PATIENCE_SECONDS:
            raise Error(
                f"the Dask scheduler at {self._address} has had no workers for {PATIENCE_SECONDS:g} s; "
                f"start some with `dask worker {self._address}`, and convert again"
            )

    def abandon(self, pending: set[Future[T]]) -> None:
        """Closing the client cancels its tasks at once, and needs no scheduler."""

    def _lost(self) -> Error:
        return Error(f"lost the Dask scheduler at {self._address}; finished files are kept, so convert again")


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """The client logs a traceback for what we report in a line."""
    with contextlib.ExitStack() as undoing:
        for logger in map(logging.getLogger, ("distributed.client", "distributed.batched", "tornado.application")):
            undoing.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield
