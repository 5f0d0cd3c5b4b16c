"""Sources that have no values, and what `preprocess` makes of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tt_tensor.arguments import in_call, show
from tt_tensor.errors import warn


def is_placeholder(source: Any) -> bool:
    return source is None or is_meta(source)


def is_meta(source: Any) -> bool:
    """torch's fake tensors are meta tensors that name another device."""
    return getattr(source, "is_meta", False) is True or getattr(source, "fake_mode", None) is not None


def preprocessed(source: Any, preprocess: Callable[[Any], Any] | None, *, may_load: bool) -> Any:
    """Return `preprocess(source)`, or None if it needs the values that a placeholder lacks.

    It is called for a placeholder too, since it may fetch the weight itself.
    """
    if preprocess is None:
        return source
    if not is_placeholder(source):
        return preprocess(source)
    try:
        result = preprocess(source)
    except Exception as error:
        if source is None and not isinstance(error, AttributeError | TypeError):  # perhaps a fetch that failed
            if not may_load:
                raise
            warn(in_call(f"preprocess(None) raised {show(error)}, so the file is compared with no weight"), UserWarning)
        return None
    return None if source is None and _is_numpys_none(result) else result


def _is_numpys_none(value: Any) -> bool:
    """NumPy takes None for an array of one object, or of one NaN."""
    if not isinstance(value, np.ndarray | np.generic) or value.size != 1:
        return False
    item = value.item()
    return item is None or bool(item != item)
