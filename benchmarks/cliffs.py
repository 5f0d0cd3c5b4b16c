"""Awkward conversions and every host op, each beside a NumPy copy of its larger side.

Usage: python cliffs.py [WORD]      With WORD, only the cases whose names contain it.
"""

import sys
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from measuring import header, median_ms, row, seconds, seconds_on_fresh_pages

import tt_tensor as tt

BFLOAT16, TILE, ROWS = np.dtype(ml_dtypes.bfloat16), tt.TILE_LAYOUT, tt.ROW_MAJOR_LAYOUT
SHAPE, ODD, BATCHED = (4096, 14336), (50257, 768), (8, 16, 512, 896)
COLUMNS = ("Case", "tt_tensor", "Copy", "Copies", "Temporary memory")
MESH = tt.MeshShape(2, 4)
NOISE = np.random.default_rng(0).standard_normal(1_000_003, np.float32)

# A name, what makes the input, and the call on it.
Case = tuple[str, Callable[[], Any], Callable[[Any], Any]]


def array(shape: tuple[int, ...] = SHAPE, dtype: Any = BFLOAT16) -> Any:
    return np.resize((abs(NOISE) if np.dtype(dtype).kind == "i" else NOISE).astype(dtype), shape)


def encode(dtype: tt.DataType = tt.bfloat8_b, layout: tt.Layout = TILE, **options: Any) -> Callable[[Any], Any]:
    return partial(tt.from_numpy, dtype=dtype, layout=layout, **options)


def tensor(dtype: tt.DataType, layout: tt.Layout = TILE, shape: tuple[int, ...] = SHAPE, **options: Any) -> Any:
    return lambda: tt.from_numpy(array(shape), dtype, layout=layout, **options)


def conversions() -> Iterator[Case]:
    grid = tt.ShardTensor2dMesh(MESH, (2, 4), (0, 1))
    yield "float16 to bfloat8_b", partial(array, SHAPE, np.float16), encode()
    yield "float16 to tiled bfloat16", partial(array, SHAPE, np.float16), encode(tt.bfloat16)
    yield "transposed float16 to bfloat8_b", lambda: array(SHAPE, np.float16).T, encode()
    yield "transposed float32 to bfloat8_b", lambda: array(SHAPE, np.float32).T, encode()
    yield "float64 to bfloat8_b", partial(array, ODD, np.float64), encode()
    yield "float8_e5m2 to bfloat8_b", partial(array, SHAPE, ml_dtypes.float8_e5m2), encode()
    yield "int64 to tiled uint32", partial(array, ODD, np.int64), encode(tt.uint32)
    yield "float32 to fp8_e4m3", partial(array, SHAPE, np.float32), encode(tt.fp8_e4m3, ROWS)
    yield "50257 x 768 to bfloat8_b", partial(array, ODD), encode()
    yield "50257 x 768, transposed, to bfloat8_b", lambda: array(ODD).T, encode()
    yield "50257 x 768 from bfloat8_b", tensor(tt.bfloat8_b, shape=ODD), tt.to_numpy
    yield "1x16 tiles of bfloat8_b", array, encode(tile=tt.Tile([1, 16]))
    yield "2x32 tiles of bfloat16", array, encode(tt.bfloat16, tile=tt.Tile([2, 32]))
    yield "16x16 tiles of bfloat4_b", array, encode(tt.bfloat4_b, tile=tt.Tile([16, 16]))
    yield "transposed tiles of bfloat8_b", array, encode(tile=tt.Tile([32, 32], True))
    yield "1x16 tiles, decoded", tensor(tt.bfloat8_b, tile=tt.Tile([1, 16])), tt.to_numpy
    yield "50,000 batches of 32 x 32 to bfloat8_b", partial(array, (50_000, 32, 32)), encode()
    yield "50,000 batches of 7 x 20 to bfloat8_b", partial(array, (50_000, 7, 20)), encode()
    yield "50,000 batches of 7 x 20 from bfloat8_b", tensor(tt.bfloat8_b, shape=(50_000, 7, 20)), tt.to_numpy
    yield (
        "2,000,000 batches of 3 x 3, transposed, to rows",
        lambda: array((2_000_000, 3, 3), np.float32).swapaxes(1, 2),
        encode(tt.bfloat16, ROWS),
    )
    yield "float32 to bfloat16 rows", partial(array, SHAPE, np.float32), encode(tt.bfloat16, ROWS)
    yield "transposed bfloat16 to rows", lambda: array().T, encode(tt.bfloat16, ROWS)
    yield "sharding over a 2x4 mesh", array, encode(mesh_mapper=grid)
    yield "sharding transposed over a 2x4 mesh", lambda: array().T, encode(mesh_mapper=grid)
    yield "composing bfloat8_b from a 2x4 mesh", tensor(tt.bfloat8_b, mesh_mapper=grid), tt.to_numpy
    yield "composing bfloat16 from a 2x4 mesh", tensor(tt.bfloat16, mesh_mapper=grid), tt.to_numpy
    yield (
        "redistributing 2x4 to 1x8",
        tensor(tt.bfloat8_b, mesh_mapper=grid),
        lambda t: tt.redistribute(t, tt.ShardTensorToMesh(tt.MeshShape(1, 8), 1)),
    )


def host_ops() -> Iterator[Case]:
    rows, tiles, odd_rows = tensor(tt.bfloat16, ROWS), tensor(tt.bfloat16), tensor(tt.bfloat16, ROWS, (4090, 14330))
    yield "tilize", rows, tt.tilize
    yield "untilize", tiles, tt.untilize
    yield "to_layout, bfloat8_b to rows", tensor(tt.bfloat8_b), lambda t: tt.to_layout(t, ROWS)
    yield "to_dtype, bfloat16 to bfloat8_b", tiles, lambda t: tt.to_dtype(t, tt.bfloat8_b)
    yield "to_dtype, bfloat8_b to bfloat4_b", tensor(tt.bfloat8_b), lambda t: tt.to_dtype(t, tt.bfloat4_b)
    yield "typecast, bfloat8_b to bfloat16", tensor(tt.bfloat8_b), lambda t: tt.typecast(t, tt.bfloat16)
    yield "Tensor.pad", rows, lambda t: t.pad([4100, 14400], [1, 3], 0)
    yield "unpad", rows, lambda t: t.unpad([1, 3], [4090, 14330])
    yield "pad_to_tile", odd_rows, lambda t: t.pad_to_tile(0)
    yield "unpad_from_tile", lambda: odd_rows().pad_to_tile(0), lambda t: t.unpad_from_tile([4090, 14330])
    for kind, dtype, layout in (
        ("rows", tt.bfloat16, ROWS),
        ("bfloat16 tiles", tt.bfloat16, TILE),
        ("bfloat8_b", tt.bfloat8_b, TILE),
    ):
        whole, batched = tensor(dtype, layout), tensor(dtype, layout, BATCHED)
        yield f"pad, {kind}", whole, lambda t: tt.pad(t, [(0, 5), (0, 70)], 0)
        yield f"reshape, {kind}", whole, lambda t: tt.reshape(t, [-1, 4096])
        yield f"slicing whole tiles, {kind}", whole, lambda t: t[32:, 64:]
        yield f"slicing within tiles, {kind}", whole, lambda t: t[3:, 5:]
        yield f"transpose, {kind}", whole, lambda t: tt.transpose(t, 0, 1)
        yield (
            f"permute (0, 2, 1, 3), {kind}",
            tensor(dtype, layout, (2, 1024, 32, 896)),
            lambda t: tt.permute(t, (0, 2, 1, 3)),
        )
        yield f"permute (1, 0, 3, 2), {kind}", batched, lambda t: tt.permute(t, (1, 0, 3, 2))
        yield f"concat, {kind}", whole, lambda t: tt.concat([t, t], -1)
        yield f"concat within tiles, {kind}", tensor(dtype, layout, (4090, 7000)), lambda t: tt.concat([t, t], -1)
    yield "clone", tiles, tt.clone
    yield "unsqueeze, unsqueeze_to_4D, squeeze", tiles, lambda t: tt.squeeze(tt.unsqueeze_to_4D(tt.unsqueeze(t, 0)), 0)


def nbytes(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(nbytes, value))
    if isinstance(value, tt.Tensor):
        return sum(shard.spec.nbytes for shard in tt.get_device_tensors(value))
    return value.nbytes


def measure(name: str, source: Any, call: Callable[[Any], Any]) -> None:
    tracemalloc.start()
    result = call(source)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    larger = np.ones(max(nbytes(source), nbytes(result)), np.uint8)
    del result
    ours, copy = median_ms(partial(seconds_on_fresh_pages, partial(call, source)), partial(seconds, larger.copy))
    row(name, f"{ours:.1f} ms", f"{copy:.1f} ms", f"{ours / copy:.1f}", f"{(peak - kept) / 1e6:.0f} MB")


def main(word: str = "") -> None:
    warnings.simplefilter("ignore", tt.PrecisionWarning)
    for title, cases in (("Awkward conversions", conversions()), ("Host ops", host_ops())):
        header(title, *COLUMNS)
        for name, make, call in cases:
            if word in name:
                measure(name, make(), call)


if __name__ == "__main__":
    main(*sys.argv[1:])
