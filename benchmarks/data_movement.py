"""The ops that only move data, on 4096 x 14336 values, each beside a NumPy copy of its larger side.

Usage: python data_movement.py [WORD]      With WORD, only the cases whose names contain it.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from cliffs import COLUMNS, ROWS, SHAPE, TILE, measure, tensor
from measuring import header

import tt_tensor as tt

HEIGHT, WIDTH = SHAPE
SHARDS = tt.create_sharded_memory_config(SHAPE, tt.CoreGrid(x=8, y=8), tt.ShardStrategy.BLOCK)
WIDE_SHARDS = tt.create_sharded_memory_config(SHAPE, tt.CoreGrid(x=8, y=8), tt.ShardStrategy.WIDTH)


def calls(x: tt.Tensor) -> Iterator[tuple[str, Callable[[tt.Tensor], Any]]]:
    yield "split", lambda t: tt.split(t, WIDTH // 4, 1)
    yield "split within tiles", lambda t: tt.split(t, 5001, 1)
    yield "chunk", lambda t: tt.chunk(t, 4, 1)
    yield "narrow within tiles", lambda t: tt.narrow(t, 1, 5, WIDTH - 5)
    yield "stack", lambda t: tt.stack([t, t], 0)
    yield "concat in groups", lambda t: tt.concat([t, t], 1, groups=4)
    yield "repeat", lambda t: tt.repeat(t, [1, 2])
    yield "expand", lambda t: tt.expand(t, [2, -1, -1])
    yield "repeat_interleave of rows", lambda t: tt.repeat_interleave(t, 2, 0)
    yield "roll", lambda t: tt.roll(t, [64, 64], [0, 1])
    yield "roll within tiles", lambda t: tt.roll(t, [3, 5], [0, 1])
    yield "roll of the flat order", lambda t: tt.roll(t, 5)
    yield "flip of rows", lambda t: tt.flip(t, 0)
    yield "view", lambda t: tt.view(t, [2, -1, WIDTH])
    yield "copy", partial(tt.copy, input_b=tt.clone(x))
    yield "assign", tt.assign
    yield "move", tt.move
    yield "fill", lambda t: tt.fill(t, 1.0)
    yield "fill_implicit_tile_padding", lambda _, odd=x[:-3, :-5]: tt.fill_implicit_tile_padding(odd, 0)
    yield "untilize_with_unpadding", lambda t: tt.untilize_with_unpadding(t, [HEIGHT - 4, WIDTH - 6])
    yield "interleaved_to_sharded", lambda t: tt.interleaved_to_sharded(t, SHARDS)
    sharded = tt.to_memory_config(x, SHARDS)
    yield "reshard", lambda _: tt.reshard(sharded, WIDE_SHARDS)
    yield "sharded_to_interleaved", lambda _: tt.sharded_to_interleaved(sharded)
    replicas = tt.distribute_tensor(x, tt.ReplicateTensorToMesh(tt.MeshShape(1, 4)))
    yield "mesh_partition", lambda _: tt.mesh_partition(replicas, 1)
    if x.dtype is tt.bfloat16:
        yield "bitcast", lambda t: tt.bitcast(t, tt.uint16)
    if x.layout is ROWS:
        yield "tilize_with_val_padding", lambda t: tt.tilize_with_val_padding(t, [HEIGHT + 32, WIDTH], 1.0)
        yield "tilize_with_zero_padding", tt.tilize_with_zero_padding
    index = tt.from_numpy(np.random.default_rng(0).integers(0, WIDTH, SHAPE, np.uint16), layout=x.layout)
    yield "single values: gather", lambda t: tt.gather(t, 1, index)
    yield "single values: scatter", lambda t: tt.scatter(t, 1, index, t)
    yield "single values: repeat_interleave", lambda t: tt.repeat_interleave(t, 2, 1)


def main(word: str = "") -> None:
    warnings.simplefilter("ignore", tt.PrecisionWarning)
    header("Data movement", *COLUMNS)
    forms = {"rows": (tt.bfloat16, ROWS), "bfloat16 tiles": (tt.bfloat16, TILE), "bfloat8_b": (tt.bfloat8_b, TILE)}
    for kind, form in forms.items():
        source = tensor(*form)()
        for name, call in calls(source):
            if word in f"{name}, {kind}":
                measure(f"{name}, {kind}", source, call)


if __name__ == "__main__":
    main(*sys.argv[1:])
