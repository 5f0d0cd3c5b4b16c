"""Whether stored bytes are the same and, if not, which value the first wrong one belongs to."""

from typing import Any

import numpy as np

from tt_tensor import codec
from tt_tensor.api import Tensor, get_device_tensors
from tt_tensor.api.arrays import as_bytes
from tt_tensor.arguments import expect, in_call, named
from tt_tensor.codec import Stored
from tt_tensor.core.placement import held_coordinates
from tt_tensor.spec import Layout, TensorSpec
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS, item_size
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.tile import FACE_SIZE


@named
def assert_same_bytes(actual: Any, expected: Any, *, spec: TensorSpec | None = None) -> None:
    """Raise `AssertionError` unless `actual` has the stored bytes of `expected`, padding included.

    Each is a tensor, or data as `from_bytes` takes it. The message names the tile, the face and the index of the first
    wrong byte. That takes a spec, so pass one if neither side is a tensor. Two mesh tensors are compared chip by chip.

    >>> tensor = tt.ones([32, 64], tt.uint8, tt.TILE_LAYOUT)
    >>> data = bytearray(tensor.to_bytes())
    >>> data[1024 + 256] = 7
    >>> tt.testing.assert_same_bytes(data, tensor)
    Traceback (most recent call last):
    AssertionError: assert_same_bytes: 1 of 2,048 bytes differ. The first, byte 1280, is 0x07 and should be 0x01.
    It is in tile 1, face 1, row 0, column 0: the value at [0, 48], which is 7 and should be 1.
    ...
    """
    tensors = [side for side in (expected, actual) if isinstance(side, Tensor)]
    if spec is not None:
        expect(spec, TensorSpec, "spec")
    elif tensors:
        spec = tensors[0].spec
    if len(tensors) < 2:
        _compare(actual, expected, spec, "")
        return
    if _meaning(actual.spec) != _meaning(expected.spec):
        raise AssertionError(in_call(f"the spec is {actual.spec}, and should be {expected.spec}"))
    got, wanted = get_device_tensors(actual), get_device_tensors(expected)
    # A plain tensor stands for its replicas, as it does in `to_device`.
    if len(wanted) == 1:
        wanted *= len(got)
    if len(got) != len(wanted):
        raise AssertionError(in_call(f"the number of shards is {len(got)}, and should be {len(wanted)}"))
    for at, mine, theirs in zip(held_coordinates(actual), got, wanted, strict=True):
        _compare(mine, theirs, spec, f"on chip {list(at)}, " if len(got) > 1 else "")


def _meaning(spec: TensorSpec) -> tuple[object, ...]:
    """All that decides which value a byte belongs to. The memory config does not."""
    return spec.shape, spec.padded_shape, spec.dtype, spec.layout, spec.tile


def _compare(actual: Any, expected: Any, spec: TensorSpec | None, chip: str) -> None:
    got, wanted = (as_bytes(side.to_bytes() if isinstance(side, Tensor) else side) for side in (actual, expected))
    if got.size != wanted.size:
        lines = [f"{chip}there are {got.size:,} bytes, and should be {wanted.size:,}."]
    elif spec is not None and wanted.size != spec.nbytes:
        lines = [f"{chip}both sides have {got.size:,} bytes, and the spec takes {spec.nbytes:,}."]
    elif (wrong := got != wanted).any():
        first = int(wrong.argmax())
        lines = [
            f"{chip}{np.count_nonzero(wrong):,} of {wrong.size:,} bytes differ. "
            f"The first, byte {first}, is {got[first]:#04x} and should be {wanted[first]:#04x}."
        ]
        if spec is not None:
            locate = _in_tile if spec.layout is Layout.TILE else _in_row
            lines.append(f"It is in {locate(got, wanted, spec, first)}.")
    else:
        return
    if spec is not None:
        lines.append(f"The spec is {spec}.")
    raise AssertionError(in_call("\n".join(lines)))


def _in_row(got: Stored, wanted: Stored, spec: TensorSpec, offset: int) -> str:
    size = item_size(spec.dtype)
    row, column = divmod(offset // size, spec.physical_shape[1])
    one_value = make_spec([], spec.dtype, spec.layout)
    mine, theirs = (codec.decode(side[offset - offset % size :][:size].copy(), one_value) for side in (got, wanted))
    return (
        f"row {row}, column {column}: {_value(spec, row, column)}, which is {mine.item()} and should be {theirs.item()}"
    )


def _in_tile(got: Stored, wanted: Stored, spec: TensorSpec, offset: int) -> str:
    height, width = spec.tile.tile_shape
    tile, byte = divmod(offset, spec.page_size)
    bits = BLOCK_FLOAT_BITS.get(spec.dtype, 8 * item_size(spec.dtype))
    exponent_bytes = spec.page_size - height * width * bits // 8
    is_exponent = byte < exponent_bytes
    # Which of the tile's values it is, in stored order.
    number = byte * FACE_SIZE if is_exponent else (byte - exponent_bytes) * 8 // bits
    if number >= height * width:
        return f"tile {tile}, among the unused bytes after its exponents"
    if bits == 4 and not is_exponent and (got[offset] ^ wanted[offset]) & 0x0F == 0:
        number += 1  # only the high half of the byte differs

    face_height = spec.tile.face_shape[0]
    face, in_face = divmod(number, face_height * FACE_SIZE)
    if spec.tile.transpose_of_faces:
        faces_left, faces_above = divmod(face, height // face_height)
        face_column, face_row = divmod(in_face, face_height)
    else:
        faces_above, faces_left = divmod(face, width // FACE_SIZE)
        face_row, face_column = divmod(in_face, FACE_SIZE)
    row = faces_above * face_height + face_row
    column = faces_left * FACE_SIZE + face_column
    tiles_above, tiles_left = divmod(tile, spec.physical_shape[1] // width)
    place = f"tile {tile}, face {face}, row {face_row}, column {face_column}"
    value = _value(spec, tiles_above * height + row, tiles_left * width + column)
    if is_exponent:
        return f"{place}: the exponent of the group that starts with {value}"
    one_tile = make_spec([height, width], spec.dtype, spec.layout, None, spec.tile)
    mine, theirs = (codec.decode(side[offset - byte :][: spec.page_size].copy(), one_tile) for side in (got, wanted))
    return f"{place}: {value}, which is {mine[row, column].item()} and should be {theirs[row, column].item()}"


def _value(spec: TensorSpec, row: int, column: int) -> str:
    """Name a place in the stored matrix by its index in the tensor."""
    padded = tuple(spec.padded_shape)
    index = [int(at) for at in np.unravel_index(row * spec.physical_shape[1] + column, padded or (1,))]
    if any(at >= size for at, size in zip(index, spec.shape.to_rank(len(index)), strict=True)):
        return f"the padding at {index}"
    return f"the value at {index[len(index) - len(spec.shape) :]}"
