"""Two caches, or two files, against each other."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from tt_tensor.api.files.tensor_files import tensor_in
from tt_tensor.arguments import named, naming
from tt_tensor.checkpoint.cache.existing import cache_files, linked_folders, with_progress
from tt_tensor.checkpoint.commands.contrasting import contrast
from tt_tensor.errors import FormatError, warn
from tt_tensor.serialization import FileAccessError, UnsupportedError
from tt_tensor.serialization.mapping import guarded, map_file
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.serialization.reader import parse_file
from tt_tensor.serialization.replicas import same_bytes

_NAME_END = re.compile(r"_dtype_\w+_layout_\w+\.tensorbin$")


@dataclass(frozen=True)
class FileDifference:
    """How two files differ. `differs` has a key for each way: "rank", "spec", "placement", "values", "bytes",
    "damaged" or "unsupported". Its text gives the details.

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
    """Compare the tensors in two files, or in and below two folders. Trailers and framing do not count.

    Files are paired by their names, and those that remain by their names less the dtype and the layout.
    `progress` is called with the bytes done and the bytes in all.

    Values are compared whenever the whole tensors have the same shape but for sizes of 1, across dtypes and meshes too.
    "bytes" means that the values are equal, but their padding or encoding is not.
    """
    pairs, only_in_first, only_in_second = _pair(as_path(first), as_path(second))
    found = {path: _difference(path, pairs[path]) for path in with_progress(sorted(pairs), progress)}
    different = [difference for difference in found.values() if difference]
    equal = [path for path, difference in found.items() if not difference]
    return Differences(
        not (only_in_first or only_in_second or different), only_in_first, only_in_second, different, equal
    )


def _pair(first: str, second: str) -> tuple[dict[str, str], list[str], list[str]]:
    """Return the second's file for each of the first's that has one, and what remains of each."""
    if not (os.path.isdir(first) and os.path.isdir(second)):  # beside a file, a folder stands for its file of that name
        one, other = (
            os.path.join(path, os.path.basename(beside)) if os.path.isdir(path) else path
            for path, beside in ((first, second), (second, first))
        )
        return {cache_files(one)[0]: cache_files(other)[0]}, [], []
    ours, theirs = (
        {path[len(os.path.join(top, "")) :]: path for path in cache_files(top, overlapped=True, may_be_empty=True)}
        for top in (first, second)
    )
    if not ours and not theirs:
        cache_files(first)  # refuses it: two wrong folders must not pass for equal caches
    for link in linked_folders(first) + linked_folders(second):
        warn(f"{link} was left out, as it is a link to a folder elsewhere; compare that by itself", UserWarning)
    pairs = {ours.pop(name): theirs.pop(name) for name in ours.keys() & theirs.keys()}
    our_stems, their_stems = _by_stem(ours), _by_stem(theirs)
    for stem in our_stems.keys() & their_stems.keys():
        pairs[ours.pop(our_stems[stem])] = theirs.pop(their_stems[stem])
    return pairs, list(ours.values()), list(theirs.values())


def _by_stem(files: dict[str, str]) -> dict[str, str]:
    """The names that are alone with their stem."""
    stems = {name: _NAME_END.sub("", name) for name in files}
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
                if file.trailer:  # ttnn allows anything else after the last shard
                    file.verify()
            with naming(first):
                found = contrast(*map(tensor_in, files))
    except (FormatError, FileAccessError) as error:
        kind = "unsupported" if isinstance(error, UnsupportedError) else "damaged"
        return FileDifference(first, second, {kind: str(error)})
    if found is None:
        return None
    differs = {kind: ", ".join(lines) for kind, lines in found.details.items()}
    measures = (found.measures.changed, *found.measures[:3]) if found.measures else ()
    return FileDifference(first, second, differs, *measures)
