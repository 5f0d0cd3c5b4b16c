"""Optional dependencies."""

import importlib
from types import ModuleType

from tt_tensor.errors import Error


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'this needs {module} ({error}); in the tt_tensor checkout, run: pip install ".[{extra}]"'
        ) from error
