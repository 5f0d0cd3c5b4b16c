"""A NumPy model of changing the layout, which changes no value."""

from tt_tensor.host_ops.cases import Case, Given
from tt_tensor.spec import DataType, Layout, Tile


def to_layout(given: Given) -> Case | None:
    return Case(given.x, given.x, given.random.choice(list(Layout))) if _can_be_tiled(given) else None


def tilize(given: Given) -> Case | None:
    tile = Tile(given.random.choice([[32, 32], [16, 16], [16, 32]]), given.random.random() < 0.2)
    return Case(given.x, given.x, tile=tile) if _can_be_tiled(given) else None


def untilize(given: Given) -> Case:
    return Case(given.x, given.x)


def _can_be_tiled(given: Given) -> bool:
    return given.spec.dtype is not DataType.FP8_E4M3
