"""What an op returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tt_tensor.codec import Stored
from tt_tensor.spec import MemoryConfig, TensorSpec


class Step(NamedTuple):
    """An op whose arguments are checked, ready to run on each shard."""

    spec: TensorSpec
    run: Callable[..., Stored]
    """From the stored bytes of each input to those of the result, read-only."""
    dims: Sequence[int | None] | None = None
    """Which dimension each of the input's becomes (None: it is gone). Left out if all stay in place."""
    device_memory: MemoryConfig | None = None
    """Where the result goes on a device by default. Left out if it follows the shards of the first input."""

    @property
    def relabels(self) -> bool:
        return self.run is _unchanged


def relabel(spec: TensorSpec, dims: Sequence[int | None] | None = None) -> Step:
    """Return the step that moves no data."""
    return Step(spec, _unchanged, dims)


def _unchanged(stored: Stored) -> Stored:
    return stored


def chain(first: Step, second: Step) -> Step:
    """Return one step after the other. At most one of them may move dimensions."""
    dims = second.dims if first.dims is None else first.dims
    return Step(second.spec, lambda stored: second.run(first.run(stored)), dims)
