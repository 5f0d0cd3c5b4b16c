"""A mapper or composer for a whole block of code."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from tt_tensor.arguments import F, T, naming, show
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
    """Let `resolved` tell a `keyword` that the caller left out from None, which turns the default of `distribute` off.

    A wrapper would cost a small tensor too much, so this swaps the function's default. Its signature still shows None.
    """

    def decorate(function: F) -> F:
        function.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        inspect.unwrap(function).__kwdefaults__[keyword] = _DEFAULTS[keyword]
        return function

    return decorate


def resolved(argument: T | None) -> T | None:
    """Return a mapper or composer as the caller gave it, or else the default of `distribute`."""
    return argument.get(None) if type(argument) is ContextVar else argument
