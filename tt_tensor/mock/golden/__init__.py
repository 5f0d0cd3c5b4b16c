"""Goldens: the functions that give the values of ttnn's kernels on the host. `golden` adds your own.

Each family of kernels has a file, which fills the table as it is imported.
"""

from tt_tensor.mock.golden import (  # noqa: F401
    attention,
    borrowed,
    caches,
    collectives,
    convolutions,
    heads,
    indexing,
    matmuls,
    norms,
    pools,
    rotary,
    sampling,
    state_space,
)
from tt_tensor.mock.golden.table import golden

__all__ = ["golden"]
