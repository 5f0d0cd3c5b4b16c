"""The installed ttnn."""

import functools
import importlib
from typing import Any

from tt_tensor.api import Tensor
from tt_tensor.extras import MissingExtraError

_TESTED_RELEASES = ("0.77.0", "0.81.1")


def import_ttnn() -> Any:
    try:
        return importlib.import_module("ttnn")
    except ImportError as error:
        raise MissingExtraError(f"this needs ttnn ({error}); use the Python that your model runs in") from error


def is_stand_in(ttnn: Any) -> bool:
    """Whether `import ttnn` gave tt_tensor itself, as under `tt-tensor run`."""
    return issubclass(ttnn.Tensor, Tensor)


@functools.cache
def is_tested_release() -> bool:
    from importlib import metadata  # slow to import

    try:
        return metadata.version("ttnn") in _TESTED_RELEASES
    except metadata.PackageNotFoundError:
        return False
