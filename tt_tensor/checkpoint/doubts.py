"""Signs that a source does not speak for the files that it would have `prune` delete."""

import math
import os
from collections.abc import Collection, Iterator

from tt_tensor.checkpoint.inventory import Expected, Options
from tt_tensor.checkpoint.listing import Seal
from tt_tensor.checkpoint.manifest import Manifest, sound_manifest
from tt_tensor.errors import Error, FormatError, collected_warnings
from tt_tensor.serialization import FileAccessError, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import stem_of
from tt_tensor.serialization.provenance import Record
from tt_tensor.weights.checkpoint import Checkpoint, location_of, stored_tensors
from tt_tensor.weights.folder import candidates, require_every_shard


def doubts_of_source(
    cache: str, source: Checkpoint, options: Options, expected: Expected, unused: Collection[str]
) -> Iterator[str]:
    """`unused` has paths directly in `cache`. Each doubt is worked out only when it is asked for."""
    yield from _numbered_shards(source)
    yield from _other_target(expected)
    if not options.given:
        yield from _no_successor(expected, unused)

    tensors = stored_tensors(source)
    strangers: dict[str, set[str]] = {}  # the keys that the source lacks, for each file that may be another's
    for path in unused:
        seal = Seal.of(path)
        if seal is None or seal.record is None:
            strangers[path] = set()
        elif lacking := seal.record.keys_lacking_in(tensors):
            strangers[path] = lacking
    if strangers:
        yield from _other_shards(source, strangers)
        yield from _other_checkpoint(sound_manifest(cache) or Manifest(), expected, strangers)


def _file_names(source: Checkpoint) -> list[str]:
    return sorted(map(os.path.basename, {stored.file.path for stored in stored_tensors(source).values()}))


def _numbered_shards(source: Checkpoint) -> Iterator[str]:
    try:
        require_every_shard(_file_names(source))
    except FormatError:
        yield "the source is only some of a model's numbered files, and its folder may have been meant"


def _other_shards(source: Checkpoint, strangers: dict[str, set[str]]) -> Iterator[str]:
    """A file beside the source that has all of its keys is another version of it. Any other may be another part."""
    folder, name = location_of(source)
    if name is None or name.lower().endswith(".json"):
        return
    own = stored_tensors(source).keys()
    for other in candidates(folder.names()):
        if other == name:
            continue
        try:
            with collected_warnings():
                keys = stored_tensors(Checkpoint(os.path.join(folder.path, other), raw=True)).keys()
        except Error:  # such as an index whose other shards are absent
            is_part = True
        else:
            has_their_keys = any(not lacking or not keys.isdisjoint(lacking) for lacking in strangers.values())
            is_part = has_their_keys and (not own <= keys or (other.endswith(".json") and own != keys))
        if is_part:
            yield f"the source may be one part of a model, with {other} beside it; its folder may have been meant"
            return


def _other_checkpoint(manifest: Manifest, expected: Expected, strangers: dict[str, set[str]]) -> Iterator[str]:
    """The source may have lost some keys. But if it makes no file of a conversion, that was of something else."""
    made = set(map(os.path.basename, expected.tasks))
    in_use = {entry.label.keys for name, entry in manifest.files.items() if name in made}
    for path, lacking in strangers.items():
        entry = manifest.files.get(os.path.basename(path))
        if lacking and entry and entry.label.keys and entry.label.keys not in in_use:
            yield f"{path} was converted from another checkpoint, which has {min(lacking)}"
            return


def _other_target(expected: Expected) -> Iterator[str]:
    """A smaller model of the same family makes the same names, but for the last layers. So does another board."""
    for path, (task, origin) in expected.tasks.items():
        try:
            with guarded():
                file = open_file(path)
        except (FormatError, FileAccessError):
            continue
        record = Record.read(file.provenance)
        if record and record.origin.board not in ("", origin.board) and not record.origin.is_code:
            yield f"the target may be the wrong one: {path} is for the board {record.origin.board}, not {origin.board}"
            return
        found, made = list(file.header.spec.shape), list(task.header.spec.shape)
        if math.prod(found) != math.prod(made):
            yield f"the source or the target may be the wrong one: {path} has the shape {found}, not {made}"
            return


def _no_successor(expected: Expected, unused: Collection[str]) -> Iterator[str]:
    """Nobody asked for another dtype or layout, so the old file may be in use until the new one is there."""
    waiting = {stem_of(path) for path in expected.tasks if not os.path.exists(path)}
    for path in unused:
        if stem_of(path) in waiting:
            yield f"the file that takes the place of {path} has not been made; convert first"
            return
