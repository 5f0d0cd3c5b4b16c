"""Stored bytes in another dtype. The order of the values stays, so they are a stream of groups of 16."""

from tt_tensor.codec import _native, losses
from tt_tensor.codec.buffers import Stored, allocate, freeze
from tt_tensor.codec.coding import copy, decode
from tt_tensor.codec.elements import BFLOAT16, WRITABLE
from tt_tensor.codec.views import format_of, packed_from_bfloat16, tile_format
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import is_block_float, numpy_dtype
from tt_tensor.spec.tile import FACE_SIZE
from tt_tensor.threads import threads_for


def recode(stored: Stored, spec: TensorSpec, new_spec: TensorSpec) -> Stored:
    """Convert every stored value, padding included. The specs differ in dtype alone."""
    result = allocate(new_spec.nbytes)
    if not new_spec.nbytes:
        return freeze(result)
    old, new = numpy_dtype(spec.dtype), numpy_dtype(new_spec.dtype)
    if not is_block_float(spec.dtype) and not is_block_float(new_spec.dtype):
        copy(stored.view(old), result.view(new))
        return freeze(result)

    # A tile is laid out as one of a single column of faces that has as many groups.
    groups = spec.page_shape[0] * spec.page_shape[1] // FACE_SIZE
    old_format, new_format = (tile_format(groups, FACE_SIZE, dtype) for dtype in (spec.dtype, new_spec.dtype))
    old_tiles, new_tiles = stored.reshape(-1, 1, spec.page_size), result.reshape(-1, 1, new_spec.page_size)
    threads = threads_for(spec.nbytes + new_spec.nbytes)
    if not is_block_float(spec.dtype):
        new_format = packed_from_bfloat16(new_format) if old == BFLOAT16 else new_format
        lost = _native.encode(stored.view(old).reshape(-1, FACE_SIZE), WRITABLE[old], new_tiles, new_format, 0, threads)
    elif not is_block_float(new_spec.dtype):
        lost = _native.decode(
            old_tiles, old_format, result.view(new).reshape(-1, FACE_SIZE), WRITABLE[new], threads, (0, 0)
        )
    else:
        lost = _native.repack(old_tiles, format_of(spec), new_tiles, format_of(new_spec), threads)
    if lost:
        losses.report(lost, lambda: decode(stored, spec, padded=True), new)
    return freeze(result)
