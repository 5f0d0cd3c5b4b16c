"""Comparisons of values and of stored bytes, and Hypothesis strategies for valid specs and tensors.

The strategies need the `testing` extra; the comparisons do not.
"""

import typing as _typing

import lazy_loader as _lazy_loader

from tt_tensor.testing.assertions import assert_close, assert_pcc, pcc
from tt_tensor.testing.stored import assert_same_bytes

if _typing.TYPE_CHECKING:
    from tt_tensor.testing.strategies import (
        dtypes,
        mappers,
        memory_configs,
        mesh_tensors,
        shapes,
        specs,
        tensors,
        tiles,
    )
    from tt_tensor.testing.values import arrays

__all__ = [
    "arrays",
    "assert_close",
    "assert_pcc",
    "assert_same_bytes",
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

__getattr__, __dir__, _ = _lazy_loader.attach(__name__, submod_attrs={"strategies": __all__})
