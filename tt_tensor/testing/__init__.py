"""Comparisons whose tolerances follow from the dtype, and Hypothesis strategies for valid specs and tensors.

The strategies need the `testing` extra; the comparisons do not.
"""

import importlib as _importlib
import typing as _typing

from tt_tensor.testing.comparisons import assert_close, assert_pcc, pcc

if _typing.TYPE_CHECKING:
    from tt_tensor.testing.strategies import (
        arrays,
        dtypes,
        mappers,
        memory_configs,
        mesh_tensors,
        shapes,
        specs,
        tensors,
        tiles,
    )

__all__ = [
    "arrays",
    "assert_close",
    "assert_pcc",
    "dtypes",
    "mappers",
    "memory_configs",
    "mesh_tensors",
    "pcc",
    "shapes",
    "specs",
    "tensors",
    "tiles",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(_importlib.import_module(f"{__name__}.strategies"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
