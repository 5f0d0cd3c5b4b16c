"""Whether a conversion may lose real values, as ttnn's do. By default it may not."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from tt_tensor.errors import ConversionError, warn_precision

__all__ = ["allow_flattening"]

_allowed = ContextVar("flattening", default=False)
_allowed_everywhere = False


def allow_flattening() -> contextlib.AbstractContextManager[None]:
    """Within the block, this thread's conversions lose values as ttnn's do, with a `PrecisionWarning`.

    Elsewhere it is a `ConversionError` if an infinity, a NaN or padding costs its neighbours in a block float their
    precision, if a value is too large for a float dtype, or if an integer source drops the fraction of a `pad_value`.

    >>> import warnings
    >>> with tt.allow_flattening(), warnings.catch_warnings(record=True):
    ...     warnings.simplefilter("always")
    ...     tt.from_numpy(np.float32([1, 2, -np.inf]), tt.bfloat8_b).to_list()
    [0.0, 0.0, -inf]
    """
    return flattening(True)


@contextlib.contextmanager
def flattening(allowed: bool) -> Iterator[None]:
    """Allow it or not. This is how a worker gets the answer that its caller had from `may_flatten`."""
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def allow_flattening_everywhere() -> None:
    """For the rest of a process in which we act for ttnn, whose programs count on its bytes."""
    global _allowed_everywhere
    _allowed_everywhere = True


def may_flatten() -> bool:
    return _allowed_everywhere or _allowed.get()


def warn_of_flattened_file(path: str) -> None:
    """The warning of a conversion cannot name the file that its result is dumped to later, so this one does."""
    warn_precision(f"{path} holds a tensor that lost values when it was converted, as an earlier warning said")


def report_loss(what: str, example: str, way_out: str) -> None:
    """Refuse, or else warn. A warning has no `example`, so that the bands of one tensor give it only once."""
    if not may_flatten():
        accepting = "To accept the loss, use allow_flattening(), or --allow-flattening with tt-tensor convert"
        raise ConversionError(f"{what} ({example}); {way_out}. {accepting}")
    warn_precision(f"{what}; {way_out}")
