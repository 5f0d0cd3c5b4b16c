"""A spec as SVG, for notebooks: its tiles, its padding and its shards. A picture stays small, whatever the tensor."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from tt_tensor.spec.cores import corerange_to_cores
from tt_tensor.spec.memory_config import (
    BufferType,
    MemoryConfig,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
)
from tt_tensor.spec.shape import Shape, as_matrix
from tt_tensor.spec.tensor_layout import TensorLayout
from tt_tensor.spec.tile import Layout
from tt_tensor.spec.value import ceil_div

# Every shape has a pale fill of its own and dark text, so a picture reads the same on a light page and a dark one.
_COLOURS = ("#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6", "#fb9a99", "#ffed6f", "#8dd3c7")
_UNUSED = "#e4e4e4"
_INK = "#333"

# Lengths are in pixels.
_LONGEST_SIDE = 288
_SHORTEST_SIDE = 48
_MOST_PER_VALUE = 6
_LEAST_GAP = 6  # between two lines
_LINE_HEIGHT = 13
_LETTER_WIDTH = 6.7
_MARGIN = 4

_MOST_CELLS = 256


class Label(NamedTuple):
    """The text in a box, and the number of its colour. A box that holds nothing has none."""

    lines: Sequence[str]
    colour: int | None


def memory_name(config: MemoryConfig) -> str:
    return f"{config.buffer_type.name} {config.memory_layout.name}"


def page(text: str, panels: Sequence[str]) -> str:
    """Put panels side by side, below a text."""
    return (
        f'<div><pre style="white-space:pre-wrap">{escape(text)}</pre>'
        f'<div style="display:flex;flex-wrap:wrap;gap:8px 24px;align-items:flex-start">{"".join(panels)}</div></div>'
    )


def panels_of(shape: Shape, padded_shape: Shape, layout: TensorLayout) -> list[str]:
    if 0 in shape:
        return [table("No values", {(0, 0): Label([_by(shape)], None)})]
    panels = [_padding(shape, padded_shape, layout)]
    config = layout.memory_config
    if config.is_sharded() and config.nd_shard_spec is not None:
        panels += _sharding(padded_shape, config.nd_shard_spec, config.buffer_type)
    return panels


def table(caption: str, cells: Mapping[tuple[int, int], Label]) -> str:
    """Draw a box at each (column, row), all of one size."""
    if len(cells) > _MOST_CELLS:
        caption += f". These are the first {_MOST_CELLS}."
        cells = dict(itertools.islice(cells.items(), _MOST_CELLS))
    width = max(len(line) for label in cells.values() for line in label.lines) * _LETTER_WIDTH + 2 * _MARGIN
    height = max(len(label.lines) for label in cells.values()) * _LINE_HEIGHT + 2 * _MARGIN
    columns, rows = (sorted(set(axis)) for axis in zip(*cells, strict=True))
    boxes = [
        _box(columns.index(column) * width, rows.index(row) * height, width, height, label)
        for (column, row), label in cells.items()
    ]
    return _panel(caption, len(columns) * width, len(rows) * height, boxes)


def _padding(shape: Shape, padded_shape: Shape, layout: TensorLayout) -> str:
    """Draw one matrix, which is the last two dimensions, with its padding and its tiles."""
    rank = max(len(padded_shape), 2)
    *_, rows, columns = shape.to_rank(rank)
    *outer, padded_rows, padded_columns = padded_shape.to_rank(rank)
    width, height = _size(padded_rows, padded_columns)
    shapes = [
        _box(0, 0, width, height, Label([], None)),
        _box(0, 0, width * columns / padded_columns, height * rows / padded_rows, Label([], 0)),
    ]
    subject = f"Each of {math.prod(outer):,} matrices" if math.prod(outer) > 1 else "The matrix"
    caption = f"{subject} has {_by([rows, columns])} values"
    if layout.layout is Layout.TILE:
        tile_rows, tile_columns = layout.tile.tile_shape
        face_rows, face_columns = layout.tile.face_shape
        down, across = padded_rows // tile_rows, padded_columns // tile_columns
        caption += f", in {_by([down, across])} tiles of {_by(layout.tile.tile_shape)}."
        # Lines that would merge are thinned out.
        steps = math.ceil(down * _LEAST_GAP / height), math.ceil(across * _LEAST_GAP / width)
        if steps == (1, 1):
            shapes.append(_grid(width, height, padded_rows / face_rows, padded_columns / face_columns, opacity=0.2))
        else:
            caption += f" A cell is {_by(steps)} tiles."
        shapes.append(_grid(width, height, down / steps[0], across / steps[1], opacity=0.8))
    else:
        shapes.append(_grid(width, height, padded_rows, 1, opacity=0.4))
        caption += ", row by row."
    padding = 1 - math.prod(shape) / math.prod(padded_shape)
    if padding:
        caption += f" Padding, in grey, is {100 * padding:.3g}% of all that is stored."
    return _panel(caption, width, height, shapes)


def _sharding(padded_shape: Shape, shards: NdShardSpec, memory: BufferType) -> Iterator[str]:
    """Draw the tensor cut into numbered shards, if they are boxes of its matrix, and the cores that hold them."""
    rank = len(shards.shard_shape)
    sizes = padded_shape.to_rank(max(rank, len(padded_shape)))
    extra = len(sizes) - rank
    folded = [math.prod(sizes[: extra + 1]), *sizes[extra + 1 :]]
    counts = list(map(ceil_div, folded, shards.shard_shape))
    held = _dealt(shards, counts)
    if not held:
        return
    colours = {core: number for number, core in enumerate(held)}
    if rank <= 2 and math.prod(counts) <= _MOST_CELLS:
        colour_of = {shard: colours[core] for core, numbers in held.items() for shard in numbers}
        yield _cut(as_matrix(padded_shape), as_matrix(shards.shard_shape), colour_of)

    def label(x: int, y: int) -> Label:
        name = f"bank {x}" if memory is BufferType.DRAM else f"x{x} y{y}"
        numbers = held[x, y]
        if not numbers:
            return Label([name], None)
        listed = ",".join(map(str, numbers)) if len(numbers) <= 2 else f"{numbers[0]},{numbers[1]}..{numbers[-1]}"
        return Label([name, listed], colours[x, y])

    holder = "bank" if memory is BufferType.DRAM else "core"
    caption = f"Which {holder} holds which of the {math.prod(counts):,} shards of {_by(shards.shard_shape)}"
    yield table(caption, {core: label(*core) for core in held})


def _dealt(shards: NdShardSpec, counts: Sequence[int]) -> dict[tuple[int, int], range]:
    """The numbers of the shards on each core of the grid. `counts` says how many lie along each dimension."""
    by_rows = shards.orientation is ShardOrientation.ROW_MAJOR
    # One core more than a table shows lets it say that there are more.
    listed = corerange_to_cores(shards.grid, _MOST_CELLS + 1, by_rows)
    cores = [(core.x, core.y) for core in listed]
    total = math.prod(counts)
    strategy = shards.shard_distribution_strategy
    if strategy is ShardDistributionStrategy.ROUND_ROBIN_1D:
        return {core: range(number, total, shards.num_cores()) for number, core in enumerate(cores)}
    if strategy is ShardDistributionStrategy.CONTIGUOUS_1D:
        each = ceil_div(total, shards.num_cores() or 1)
        return {core: range(total)[number * each :][:each] for number, core in enumerate(cores)}
    held = {}
    for x, y in cores:
        offset = (y - cores[0][1], x - cores[0][0])
        row, column = offset if by_rows else offset[::-1]
        held[x, y] = range(total)[row * counts[-1] + column :][:1] if column < counts[-1] else range(0)
    return held


def _cut(matrix: tuple[int, int], shard: tuple[int, int], colour_of: Mapping[int, int]) -> str:
    rows, columns = matrix
    width, height = _size(rows, columns)
    corners = itertools.product(range(0, rows, shard[0]), range(0, columns, shard[1]))
    boxes = []
    for number, (row, column) in enumerate(corners):
        across = min(shard[1], columns - column) / columns * width
        down = min(shard[0], rows - row) / rows * height
        fits = across >= len(str(number)) * _LETTER_WIDTH + 2 and down >= _LINE_HEIGHT
        label = Label([str(number)] if fits else [], colour_of.get(number))
        boxes.append(_box(column / columns * width, row / rows * height, across, down, label))
    return _panel(f"All {_by(matrix)} stored values, in shards that count row by row", width, height, boxes)


def _size(rows: int, columns: int) -> tuple[float, float]:
    """The width and height to draw a matrix at. It is to scale, unless a side would be too short to see."""
    scale = min(_LONGEST_SIDE / max(rows, columns), _MOST_PER_VALUE)
    return max(columns * scale, _SHORTEST_SIDE), max(rows * scale, _SHORTEST_SIDE)


def _by(sizes: Sequence[int]) -> str:
    return "\N{NO-BREAK SPACE}x\N{NO-BREAK SPACE}".join(map(str, sizes))


def _panel(caption: str, width: float, height: float, shapes: Sequence[str]) -> str:
    size = f"{width + 2:.0f}", f"{height + 2:.0f}"
    return (
        f'<figure style="margin:0;width:{max(width + 2, 200):.0f}px;max-width:100%">'
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{size[0]}" viewBox="-1 -1 {" ".join(size)}" '
        f'style="max-width:100%" font-family="monospace" font-size="11" text-anchor="middle">{"".join(shapes)}</svg>'
        f'<figcaption style="font:12px sans-serif">{escape(caption)}</figcaption></figure>'
    )


def _box(x: float, y: float, width: float, height: float, label: Label) -> str:
    fill = _UNUSED if label.colour is None else _COLOURS[label.colour % len(_COLOURS)]
    parts = [
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{fill}" '
        f'stroke="{_INK}" stroke-width="0.5"/>'
    ]
    top = y + (height - len(label.lines) * _LINE_HEIGHT) / 2
    for number, line in enumerate(label.lines, 1):
        baseline = top + number * _LINE_HEIGHT - 3
        parts.append(f'<text x="{x + width / 2:.1f}" y="{baseline:.1f}" fill="{_INK}">{escape(line)}</text>')
    return "".join(parts)


def _grid(width: float, height: float, down: float, across: float, opacity: float) -> str:
    """Rule a rectangle into equal cells. Lines that would merge are left out."""
    path = []
    if down * _LEAST_GAP <= height + 1:
        path += [f"M0 {height * row / down:.1f}h{width:.1f}" for row in range(int(down) + 1)]
    if across * _LEAST_GAP <= width + 1:
        path += [f"M{width * column / across:.1f} 0v{height:.1f}" for column in range(int(across) + 1)]
    return f'<path d="{"".join(path)}" stroke="{_INK}" stroke-opacity="{opacity}"/>'
