"""Every way in which two tensors differ, once the judge of sameness has found that they do."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tt_tensor import api, codec
from tt_tensor.checkpoint.commands.measuring import Measures, measure
from tt_tensor.checkpoint.sources.stored import Array
from tt_tensor.checkpoint.target import mesh_text
from tt_tensor.core.sameness import cells_of, difference_from_tensor, grid_of
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.spec import MeshCoordinate


class Contrast(NamedTuple):
    details: dict[str, list[str]]  # by the kind of difference
    measures: Measures | None


def contrast(first: api.Tensor, second: api.Tensor) -> Contrast | None:
    """Return None for the same tensor."""
    # The judge lets only its first tensor have lost its placement.
    placed = first._axes is not None and second._axes is not None
    unsure, sure = (second, first) if second._axes is None else (first, second)
    if (verdict := difference_from_tensor(unsure, sure)) is None:
        return None
    shapes = [list(grid_of(tensor).whole_shape(tensor.shape) if placed else tensor.shape) for tensor in (first, second)]
    comparable = _squeezed(shapes[0]) == _squeezed(shapes[1])
    only_rank = comparable and len(shapes[0]) != len(shapes[1])
    details = {"rank": [], "spec": list(_spec_differences(first, second))}
    if shapes[0] != shapes[1]:
        details["rank" if only_rank else "spec"].insert(0, _against("shape", *shapes))
    moved = _placement_differs(first, second, shapes if placed else None, only_rank)
    details["placement"] = [f"{_placement(first)} against {_placement(second)}"] if moved else []

    measures = None
    if comparable and (placed or not moved):
        pairs = [(_whole(first), _whole(second))] if moved else _shard_values(first, second)
        measures = measure((one.squeeze(), other.squeeze()) for one, other in pairs)
        if measures.changed:
            details["values"] = [_how_far(measures)]
        elif not (moved or details["spec"] or all(same_bytes(*pair) for pair in _shard_pairs(first, second))):
            details["bytes"] = ["the values are equal, but their padding or their encoding is not"]
    return Contrast({kind: lines for kind, lines in details.items() if lines} or {"spec": [verdict]}, measures)


def _whole(tensor: api.Tensor) -> Array:
    return api.to_numpy(tensor, mesh_composer=None)  # by its own placement, whatever `distribute` says


def _spec_differences(first: api.Tensor, second: api.Tensor) -> Iterator[str]:
    one, other = first.spec, second.spec
    for name in ("dtype", "layout"):
        if getattr(one, name) != getattr(other, name):
            yield _against(name, getattr(one, name).name.lower(), getattr(other, name).name.lower())
    if one.layout == other.layout and one.tile != other.tile:
        yield _against("tile", one.tile, other.tile)
    if one.memory_config != other.memory_config:
        yield _against("memory config", one.memory_config, other.memory_config)
    # Another shape, layout or tile explains another padded shape.
    explained = (_squeezed(one.shape), one.layout, one.tile) != (_squeezed(other.shape), other.layout, other.tile)
    if not explained and _squeezed(one.padded_shape) != _squeezed(other.padded_shape):
        yield _against("padded shape", list(one.padded_shape), list(other.padded_shape))


def _placement_differs(first: api.Tensor, second: api.Tensor, wholes: list[list[int]] | None, only_rank: bool) -> bool:
    one, other = first._host(), second._host()
    if (one.mesh_shape, one.shards.keys()) != (other.mesh_shape, other.shards.keys()):
        return True
    if wholes is None:
        return False

    def parts(tensor: api.Tensor, whole: list[int]) -> dict[MeshCoordinate, list[tuple[int, int]]]:
        """Which part each device holds, with dimensions counted from the last, and not those that the other lacks."""
        dims = [dim for dim, size in enumerate(whole) if size != 1 or not only_rank][::-1]
        return {at: [(n, cell[d]) for n, d in enumerate(dims) if cell[d]] for at, cell in cells_of(tensor).items()}

    return parts(first, wholes[0]) != parts(second, wholes[1])


def _placement(tensor: api.Tensor) -> str:
    storage = tensor._host()
    if math.prod(storage.mesh_shape) == 1:
        return "one device"
    devices = f"a {mesh_text(storage.mesh_shape)} mesh"
    if len(storage.shards) < math.prod(storage.mesh_shape):
        devices = f"{len(storage.shards)} devices from {list(min(storage.shards))} of {devices}"
    if tensor._axes is None:
        return f"an unrecorded placement on {devices}"
    axes = zip(tensor._axes, tensor.tensor_topology().distribution_shape(), strict=True)
    return f"{' by '.join(f'{n} copies' if dim is None else f'dim {dim} in {n}' for dim, n in axes)} on {devices}"


def _shard_pairs(first: api.Tensor, second: api.Tensor) -> list[tuple[Array, Array]]:
    """The bytes of both at each coordinate, with replicas counted once."""
    one, other = first._host().shards, second._host().shards
    return list({(id(one[at]), id(other[at])): (one[at], other[at]) for at in one}.values())


def _shard_values(first: api.Tensor, second: api.Tensor) -> Iterator[tuple[Array, Array]]:
    for one, other in _shard_pairs(first, second):
        yield codec.values(one, first.spec), codec.values(other, second.spec)


def _how_far(measures: Measures) -> str:
    relative_error, max_error, pcc, changed = measures
    count = f"{changed} differ{'s' * (changed == 1)}"
    if math.isnan(relative_error):
        return f"{count}, and a NaN or an infinity came or went"
    return f"{count}, by at most {max_error:.3g}; relative error {100 * relative_error:.3g}%, pcc {pcc:.6f}"


def _against(name: str, one: object, other: object) -> str:
    return f"{name} {one} against {other}"


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
