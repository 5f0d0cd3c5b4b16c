"""What an op does otherwise on a chip than on the host: how it rounds, and when a block float becomes bfloat16."""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from tt_tensor import codec
from tt_tensor.codec import boxes
from tt_tensor.codec.dtypes import BFLOAT16
from tt_tensor.codec.roundings import AnyRounding, ChipRounding
from tt_tensor.core import specs
from tt_tensor.device.boards import Arch, Board
from tt_tensor.spec import TILE_SIZE, DataType, TensorSpec
from tt_tensor.spec.dtype import plain_dtype
from tt_tensor.spec.value import ceil_div

# The rounding that each op takes on a chip. Other ops convert through one of these. docs/chip.md has the rules.
_ROUNDINGS: dict[str, ChipRounding] = {
    "typecast": "typecast",
    "to_layout": "tilize",  # but see `rounding_of_tilize`
    "clone": "copy",  # but see `rounding_of_clone`
    "copy": "copy",
    "to_memory_config": "copy",
    # Any op that gives block floats new neighbours. Their values have seven bits at most, so a transpose gives the
    # same bytes as the two typecasts that ttnn puts around a reshape or a pad.
    "regroup": "typecast",
}

# ttnn tilizes a row of up to this many tiles on one core, and cuts longer rows into squares for all its cores.
_TILES_IN_ONE_RUN = 32

_board: ContextVar[Board | None] = ContextVar("board", default=None)


@contextlib.contextmanager
def as_on_chip(board: Board) -> Iterator[None]:
    """Within the block, this thread's ops give the values and dtypes of a chip of `board`, on host tensors too.

    Ops enter it themselves for a tensor on a device. Making a tensor, as `from_torch` does, is not affected.
    """
    token = _board.set(board)
    try:
        yield
    finally:
        _board.reset(token)


def is_on_chip() -> bool:
    return _board.get() is not None


def rounding_of(op: str) -> AnyRounding:
    """Return the rounding of `op` where it is running. Ask before sharing work out, as other threads do not know."""
    return _ROUNDINGS[op] if is_on_chip() else "ttnn"


def rounding_of_tilize(spec: TensorSpec) -> AnyRounding:
    """Return the rounding of an op that changes the layout of `spec`.

    Blackhole has a faster kernel for bfloat16 where a core gets more than one tile across, and that packs precisely.
    """
    board = _board.get()
    if board is None or board.arch is not Arch.BLACKHOLE or spec.dtype is not DataType.BFLOAT16:
        return rounding_of("to_layout")
    down, across = (ceil_div(size, TILE_SIZE) for size in (1, 1, *spec.shape)[-2:])
    if (shards := spec.memory_config.shard_spec) is not None:
        across = ceil_div(shards.shape[1], TILE_SIZE)
    elif across > _TILES_IN_ONE_RUN and down * across < math.prod(board.compute_grid):
        across = 1
    return rounding_of("typecast" if across > 1 else "to_layout")


def rounding_of_clone(compute_kernel_config: object) -> AnyRounding:
    """Return the rounding of `clone`, whose config can ask for the 32-bit registers that `tilize` has."""
    return rounding_of("to_layout" if getattr(compute_kernel_config, "fp32_dest_acc_en", False) else "clone")


def as_padding(value: float, dtype: DataType) -> float:
    """Return the pad value for a tensor of `dtype`. A chip pads block floats while they are bfloat16."""
    if not value or not is_on_chip() or plain_dtype(dtype) is not DataType.BFLOAT16:
        return value
    rounded = np.empty(1, BFLOAT16)
    codec.copy(np.array([value], np.float64), rounded)
    return float(rounded[0])


def through_rows(spec: TensorSpec) -> TensorSpec:
    """Return the spec of a result that ttnn builds from rows, as it does where an op cuts through tiles.

    On a chip, `bfloat8_b` comes back from them as bfloat16, which holds it exactly. ttnn refuses `bfloat4_b`.
    """
    if spec.dtype is DataType.BFLOAT8_B and spec.nbytes and is_on_chip():
        return specs.retyped(spec, DataType.BFLOAT16)
    return spec


def sliced(spec: TensorSpec, box: boxes.Box) -> TensorSpec:
    """Return the spec of a slice. ttnn copies tiles only for one that starts at the corner of a tile, in a matrix."""
    new = specs.resized(spec, boxes.sizes(box))
    if not is_on_chip() or new.shape == spec.shape:
        return new
    at_corner = len(box) > 1 and all(
        span.start % side == 0 for span, side in zip(box[-2:], spec.page_shape, strict=True)
    )
    return new if at_corner else through_rows(new)
