"""A mapper or composer for a whole block of code."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, cast

from tt_tensor.arguments import F, naming, show
from tt_tensor.distributed import MeshToTensor, TensorToMesh
from tt_tensor.errors import SpecError

_DEFAULTS: dict[str, ContextVar[object]] = {name: ContextVar(name) for name in ("mesh_mapper", "mesh_composer")}


@contextlib.contextmanager
def distribute(default: TensorToMesh | MeshToTensor) -> Iterator[None]:
    """Within the block, make a mapper the default of `from_torch` and `from_numpy`, or a composer of their inverses.

    Other threads do not see it.

    >>> with tt.distribute(tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=0)):
    ...     tt.from_numpy(np.ones((4, 3))).shape
    Shape([2, 3])
    """
    with naming("distribute"):
        if not isinstance(default, TensorToMesh | MeshToTensor):
            raise SpecError(f"got {show(default)}; pass a mapper or a composer")
    variable = _DEFAULTS["mesh_mapper" if isinstance(default, TensorToMesh) else "mesh_composer"]
    token = variable.set(default)
    try:
        yield
    finally:
        variable.reset(token)


def distributing(keyword: str) -> Callable[[F], F]:
    """Give a function the default of `distribute` where its caller leaves `keyword` out. None turns it off."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            kwargs.setdefault(keyword, _DEFAULTS[keyword].get(None))
            return function(*args, **kwargs)

        return cast(F, call)

    return decorate
