"""`diff`: two caches, or two files, against each other. It pairs their files, and says how each pair differs."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tt_tensor import api, codec
from tt_tensor.api.files import tensor_in
from tt_tensor.arguments import named, naming
from tt_tensor.checkpoint.comparison import Measures, measure
from tt_tensor.checkpoint.inventory import Tree, cache_files, no_files, with_progress
from tt_tensor.checkpoint.target import mesh_text
from tt_tensor.core.sameness import cells_of, difference_from_tensor, grid_of
from tt_tensor.core.tensor import axes_of, host_storage
from tt_tensor.errors import CacheError, FormatError
from tt_tensor.serialization import FileAccessError, UnsupportedError
from tt_tensor.serialization.mapping import guarded, map_file
from tt_tensor.serialization.paths import FilePath, as_path, stem_of
from tt_tensor.serialization.reader import parse_file
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.spec import MeshCoordinate, MeshShape
from tt_tensor.weights.formats.stored import Array, File


@dataclass(frozen=True)
class FileDifference:
    """How two files differ. `differs` has a key for each way: "name", "rank", "spec", "placement", "values",
    "bytes", "damaged" or "unsupported". Its text gives the details.

    The measures are those of `Comparison`, of the second against the first, and None if the values were not compared.
    """

    first: str
    second: str
    differs: dict[str, str]
    changed_values: int | None = None
    relative_error: float | None = None
    max_error: float | None = None
    pcc: float | None = None


@dataclass(frozen=True)
class Differences:
    """What `diff` found. `equal` has the first cache's paths, and `same` means that nothing else was found."""

    same: bool
    only_in_first: list[str]
    only_in_second: list[str]
    different: list[FileDifference]
    equal: list[str]


@named
def diff(first: FilePath, second: FilePath, *, progress: Callable[[int, int], object] | None = None) -> Differences:
    """Compare the tensors in two files, or in and below two folders. Trailers, framing and manifests do not count.

    Files are paired by their names, and those that remain by their names less the dtype and the layout. Such a pair
    is never equal, since ttnn finds a file by its whole name. Links are followed.
    `progress` is called with the bytes done and the bytes in all.

    Values are compared whenever the whole tensors have the same shape but for sizes of 1, across dtypes and meshes too.
    "bytes" means that the values are equal, but their padding or encoding is not.
    """
    first, second = as_path(first), as_path(second)
    for path in (first, second):
        File.at(path)  # refuses what is not there
    names_count = os.path.isdir(first) and os.path.isdir(second)
    pairs, only_in_first, only_in_second = _pair(first, second)
    different = []
    equal = []
    for path in with_progress(sorted(pairs), progress):
        difference = _difference(path, pairs[path])
        names = os.path.basename(path), os.path.basename(pairs[path])
        if names_count and names[0] != names[1]:
            difference = difference or FileDifference(path, pairs[path], {}, 0, 0.0, 0.0, 1.0)
            if "spec" not in difference.differs:  # which would explain the names
                difference.differs["name"] = f"{names[0]} against {names[1]}"
        if difference:
            different.append(difference)
        else:
            equal.append(path)
    same = not (only_in_first or only_in_second or different)
    return Differences(same, only_in_first, only_in_second, different, equal)


def _pair(first: str, second: str) -> tuple[dict[str, str], list[str], list[str]]:
    """Return the second's file for each of the first's that has one, and what remains of each."""
    if not (os.path.isdir(first) and os.path.isdir(second)):
        return {_file_beside(first, second): _file_beside(second, first)}, [], []
    ours, theirs = _by_name(first), _by_name(second)
    if not ours and not theirs:
        raise no_files(first)  # two wrong folders must not pass for equal caches
    pairs = {ours.pop(name): theirs.pop(name) for name in ours.keys() & theirs.keys()}
    our_stems, their_stems = _by_stem(ours), _by_stem(theirs)
    for stem in our_stems.keys() & their_stems.keys():
        pairs[ours.pop(our_stems[stem])] = theirs.pop(their_stems[stem])
    return pairs, list(ours.values()), list(theirs.values())


def _file_beside(path: str, other: str) -> str:
    """Beside a file, a folder stands for its own file of that name."""
    if os.path.isdir(path):
        name = os.path.basename(cache_files(other)[0])
        if not os.path.lexists(os.path.join(path, name)):
            raise CacheError(f"the folder {path} has no {name} to compare {other} with; name two files or two folders")
        path = os.path.join(path, name)
    return cache_files(path)[0]


def _by_name(folder: str) -> dict[str, str]:
    prefix = os.path.join(folder, "")
    tree = Tree.at(folder)
    if tree.dead_links:
        raise CacheError(f"{tree.dead_links[0]} is a link that leads nowhere, and may hide files; mend or delete it")
    return {path.removeprefix(prefix): path for path in tree.files}


def _by_stem(files: dict[str, str]) -> dict[str, str]:
    """The names that are alone with their stem."""
    stems = {name: stem_of(name) for name in files}
    counts = Counter(stems.values())
    return {stem: name for name, stem in stems.items() if counts[stem] == 1}


def _difference(first: str, second: str) -> FileDifference | None:
    try:
        with guarded():
            contents = {path: map_file(path) for path in (first, second)}
            if same_bytes(contents[first], contents[second]):
                return None
            files = [parse_file(path, data) for path, data in contents.items()]
            for file in files:
                file.verify()
            with naming(first):
                found = _contrast(*map(tensor_in, files))
    except (FormatError, FileAccessError) as error:
        kind = "unsupported" if isinstance(error, UnsupportedError) else "damaged"
        return FileDifference(first, second, {kind: str(error)})
    if found is None:
        return None
    differs = {kind: ", ".join(lines) for kind, lines in found.details.items()}
    if found.measures is None:
        return FileDifference(first, second, differs)
    relative_error, max_error, pcc, changed = found.measures
    return FileDifference(first, second, differs, changed, relative_error, max_error, pcc)


class _Contrast(NamedTuple):
    details: dict[str, list[str]]  # by the kind of difference
    measures: Measures | None


def _contrast(first: api.Tensor, second: api.Tensor) -> _Contrast | None:
    """Return None for the same tensor."""
    # Only the first tensor that `difference_from_tensor` gets may have lost its placement.
    unsure, sure = (second, first) if axes_of(second) is None else (first, second)
    verdict = difference_from_tensor(unsure, sure)
    if verdict is None:
        return None
    placed = axes_of(first) is not None and axes_of(second) is not None
    shapes = [list(grid_of(tensor).whole_shape(tensor.shape) if placed else tensor.shape) for tensor in (first, second)]
    comparable = _squeezed(shapes[0]) == _squeezed(shapes[1])
    only_rank = comparable and len(shapes[0]) != len(shapes[1])
    moved = _devices(first) != _devices(second)
    if placed and not moved:
        moved = _parts(first, shapes[0], only_rank) != _parts(second, shapes[1], only_rank)

    details: dict[str, list[str]] = {}
    if shapes[0] != shapes[1]:
        details["rank" if only_rank else "spec"] = [_against("shape", *shapes)]
    for line in _spec_differences(first, second):
        details.setdefault("spec", []).append(line)
    if moved:
        details["placement"] = [f"{_placement(first)} against {_placement(second)}"]

    measures = None
    if comparable and (placed or not moved):
        pairs = [(_whole(first), _whole(second))] if moved else _shard_values(first, second)
        measures = measure((one.squeeze(), other.squeeze()) for one, other in pairs)
        is_stored_alike = not moved and "spec" not in details
        if measures.changed:
            details["values"] = [_how_far(measures)]
        elif is_stored_alike and not all(same_bytes(*pair) for pair in _shard_pairs(first, second)):
            details["bytes"] = ["the values are equal, but their padding or their encoding is not"]
    return _Contrast(details or {"spec": [verdict]}, measures)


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


def _devices(tensor: api.Tensor) -> tuple[MeshShape, set[MeshCoordinate]]:
    storage = host_storage(tensor)
    return storage.mesh_shape, set(storage.shards)


def _parts(tensor: api.Tensor, whole: list[int], squeezed: bool) -> dict[MeshCoordinate, list[tuple[int, int]]]:
    """Which part each device holds. Dimensions count from the last, and if `squeezed` those of size 1 do not count."""
    dims = [dim for dim in reversed(range(len(whole))) if not (squeezed and whole[dim] == 1)]
    return {at: [(n, cell[dim]) for n, dim in enumerate(dims) if cell[dim]] for at, cell in cells_of(tensor).items()}


def _placement(tensor: api.Tensor) -> str:
    storage = host_storage(tensor)
    if math.prod(storage.mesh_shape) == 1:
        return "one device"
    devices = f"a {mesh_text(storage.mesh_shape)} mesh"
    if len(storage.shards) < math.prod(storage.mesh_shape):
        devices = f"{len(storage.shards)} devices from {list(min(storage.shards))} of {devices}"
    dims = axes_of(tensor)
    if dims is None:
        return f"an unrecorded placement on {devices}"
    axes = zip(dims, tensor.tensor_topology().distribution_shape(), strict=True)
    splits = " by ".join(f"{n} copies" if dim is None else f"dim {dim} in {n}" for dim, n in axes)
    return f"{splits} on {devices}"


def _shard_pairs(first: api.Tensor, second: api.Tensor) -> list[tuple[Array, Array]]:
    """The bytes of both at each coordinate, with replicas counted once."""
    one, other = host_storage(first).shards, host_storage(second).shards
    return list({(id(one[at]), id(other[at])): (one[at], other[at]) for at in one}.values())


def _shard_values(first: api.Tensor, second: api.Tensor) -> Iterator[tuple[Array, Array]]:
    for one, other in _shard_pairs(first, second):
        yield codec.values(one, first.spec), codec.values(other, second.spec)


def _how_far(measures: Measures) -> str:
    relative_error, max_error, pcc, changed = measures
    count = "1 differs" if changed == 1 else f"{changed} differ"
    if math.isnan(relative_error):
        return f"{count}, and a NaN or an infinity came or went"
    return f"{count}, by at most {max_error:.3g}; relative error {100 * relative_error:.3g}%, pcc {pcc:.6f}"


def _against(name: str, one: object, other: object) -> str:
    return f"{name} {one} against {other}"


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
