"""ttnn's byte rules in plain NumPy, sharing nothing with the package."""

import ml_dtypes
import numpy as np

import tt_tensor as tt

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
WIDTHS = {tt.bfloat8_b: 7, tt.bfloat4_b: 3}
PLAIN = {
    tt.bfloat16: BFLOAT16,
    tt.float32: np.float32,
    tt.uint8: np.uint8,
    tt.int8: np.int8,
    tt.uint16: np.uint16,
    tt.int32: np.int32,
    tt.uint32: np.uint32,
}


def stored_bytes(tensor):
    return np.from_dlpack(tensor.host_buffer().get_shard(tt.MeshCoordinate(0, 0)))


def in_tile_order(array, height, width, transposed, pad):
    """Return `[tiles, groups, 16]`."""
    array = np.atleast_2d(array)
    rows, columns = array.shape[-2:]
    padded = np.full((*array.shape[:-2], rows + -rows % height, columns + -columns % width), pad, array.dtype)
    padded[..., :rows, :columns] = array
    face = min(height, 16)
    cut = padded.reshape(-1, height // face, face, padded.shape[-1] // width, width // 16, 16)
    order = (0, 3, 4, 1, 5, 2) if transposed else (0, 3, 1, 4, 2, 5)
    return cut.transpose(order).reshape(-1, height * width // 16, 16)


def pack(groups, width):
    bits = groups.astype(np.float32).view(np.uint32).astype(np.int64)
    exponents = bits >> 23 & 255
    shared = exponents.max(-1, keepdims=True)
    aligned = np.where(exponents > 0, bits & 0x7FFFFF | 0x800000, 0) >> np.minimum(shared - exponents, 40)
    magnitudes = np.minimum(np.rint(aligned / 2 ** (24 - width)).astype(np.int64), 2**width - 1)
    codes = np.where(magnitudes > 0, bits >> 31 << width | magnitudes, 0).reshape(len(groups), -1)
    if width == 3:
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    header = np.pad(shared[..., 0], [(0, 0), (0, -groups.shape[1] % 16)])
    return np.concatenate([header, codes], axis=1).astype(np.uint8).ravel()


def searched(groups, width):
    """Clip each group to just below its highest power of two, if that makes it pack with a smaller squared error."""
    shared = (groups.view(np.uint32).astype(np.int64) >> 23 & 255).max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        steps = np.floor(np.abs(groups.astype(np.float64)) * 2.0 ** (126 + width - shared) * 512) / 512
        coarse, fine = (np.minimum(np.rint(steps * scale), 2**width - 1) / scale - steps for scale in (1, 2))
        better = (fine**2).sum(-1, keepdims=True) < (coarse**2).sum(-1, keepdims=True)
        limit = np.nextafter((2.0 ** (shared - 127)).astype(np.float32), np.float32(0))
        return np.where(better & (shared > 8) & (shared < 255), np.clip(groups, -limit, limit), groups)


def tiled_bytes(array, dtype, tile=(32, 32), transposed=False, pad=0, rounding="ttnn"):
    if dtype in WIDTHS:
        groups = in_tile_order(array.astype(np.float32), *tile, transposed, pad)
        return pack(searched(groups, WIDTHS[dtype]) if rounding == "search" else groups, WIDTHS[dtype])
    return in_tile_order(array.astype(PLAIN[dtype]), *tile, transposed, pad).ravel().view(np.uint8)
