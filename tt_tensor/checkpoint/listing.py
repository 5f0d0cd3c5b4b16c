"""Keeping a manifest true: what `convert`, `run`, `prune` and `verify --accept` each enter in it."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import xxhash

from tt_tensor.checkpoint.manifest import (
    NAME,
    Entry,
    Label,
    Manifest,
    damage_error,
    read_manifest,
    sound_manifest,
    update_manifest,
)
from tt_tensor.checkpoint.markers import is_preprocessings
from tt_tensor.device.boards import BOARDS, board_named
from tt_tensor.errors import CacheError, Error, FormatError, warn
from tt_tensor.serialization import FileAccessError, Trailer, UnsupportedError
from tt_tensor.serialization.mapping import guarded, map_file
from tt_tensor.serialization.paths import SUFFIX, stem_of
from tt_tensor.serialization.provenance import Record
from tt_tensor.serialization.trailer import find_trailer
from tt_tensor.weights.checkpoint import Checkpoint, hub_model_of, stored_tensors
from tt_tensor.weights.hub import model_at


class Seal(NamedTuple):
    """What a file says of itself."""

    checksum: str
    record: Record | None

    @staticmethod
    def of(path: str, *, or_hash: bool = False) -> "Seal | None":
        """Return None if the file cannot be read, or if it has no trailer and is not to be hashed."""
        try:
            with guarded():
                data = map_file(path).data
                trailer = find_trailer(data) or (Trailer.of([data]) if or_hash else None)
        except (FormatError, FileAccessError):
            return None
        return Seal(trailer.checksum.hex(), Record.read(trailer.provenance)) if trailer else None

    def entry(self, label: Label) -> Entry:
        """A board that the file records goes before the label's."""
        board = self.record.origin.board if self.record else ""
        return Entry(self.checksum, label._replace(board=board or label.board))


def label_of(source: Checkpoint, board: str) -> Label:
    keys = xxhash.xxh3_64_hexdigest("\n".join(sorted(stored_tensors(source))).encode(errors="surrogatepass"))
    return Label(board, *hub_model_of(source) or ())._replace(keys=keys)


def tensor_names(folder: str) -> list[str]:
    """The cache files directly in a folder, which need not exist."""
    try:
        return sorted(name for name in os.listdir(folder or ".") if name.endswith(SUFFIX))
    except OSError:
        return []


def _edit(folder: str, change: Callable[[Manifest], object], *, sync: bool = True, mend: bool = False) -> None:
    """A folder's first manifest starts from the files that are there, so that none of them turns foreign."""

    def changed(manifest: Manifest | None) -> Manifest:
        if manifest is None:
            seals = {name: Seal.of(os.path.join(folder, name)) for name in tensor_names(folder)}
            manifest = Manifest({name: seal.entry(Label()) for name, seal in seals.items() if seal})
        change(manifest)
        return manifest

    if not is_preprocessings(folder):
        update_manifest(folder, changed, sync=sync, mend=mend)


def manifest_before_writing(folder: str, names: Collection[str]) -> Manifest:
    """Refuse one of a later release, and a damaged one that may have listed more than the conversion of `names`."""
    try:
        return read_manifest(folder) or Manifest()
    except UnsupportedError as error:
        raise CacheError(f"{error}, or choose another folder") from None
    except FormatError as error:
        if set(tensor_names(folder)).difference(names):
            raise damage_error(error) from None
        warn(f"{error}; writing it again", UserWarning)
        return Manifest()


@contextlib.contextmanager
def announcing(folder: str, names: Collection[str], label: Label, *, sync: bool) -> Iterator[None]:
    """List a conversion's new files before it writes them, so that a cache which it leaves unfinished says so."""
    announced: set[str] = set()

    def announce(manifest: Manifest) -> None:
        announced.update(name for name in names if name not in manifest.files)
        manifest.files.update(dict.fromkeys(announced, Entry(None, label)))

    def withdraw(manifest: Manifest) -> None:
        for name in announced:
            if manifest.files.get(name) == Entry(None, label):
                del manifest.files[name]

    with contextlib.suppress(FileAccessError):  # writing a file will tell, if one has to be written
        _edit(folder, announce, sync=sync, mend=True)
    before = _inodes(folder)
    try:
        yield
    except BaseException:
        if announced and _inodes(folder) == before:
            with contextlib.suppress(Error):
                _edit(folder, withdraw, sync=sync)
        raise


def _inodes(folder: str) -> dict[str, int]:
    """A file that is replaced keeps its name, but not its inode."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.inode() for entry in entries if entry.name.endswith(SUFFIX)}
    except OSError:
        return {}


def list_conversion(folder: str, sources: Mapping[str, Mapping[str, str]], label: Label, *, sync: bool) -> None:
    """Enter the files of a conversion that has ended. `sources` has the fingerprints that each must record."""

    def enter(manifest: Manifest) -> None:
        for name, fingerprints in sources.items():
            path = os.path.join(folder, name)
            seal = Seal.of(path)
            if seal is None or seal.record is None or seal.record.sources != fingerprints:
                raise CacheError(f"another writer deleted or replaced {path} meanwhile; give each model its own folder")
            manifest.files[name] = _renewed(manifest.files.get(name), seal.entry(label))
        # An attempt with another dtype or layout is over, now that the same weights have been stored.
        stems = set(map(stem_of, sources))
        abandoned = [name for name, entry in manifest.files.items() if not entry.checksum and stem_of(name) in stems]
        for name in abandoned:
            its_label = manifest.files.pop(name).label
            if seal := Seal.of(os.path.join(folder, name)):
                manifest.files[name] = seal.entry(its_label)

    _edit(folder, enter, sync=sync, mend=True)


def _renewed(old: Entry | None, new: Entry) -> Entry:
    """A file that is as it was keeps what was known of it, such as the hub's name for a model that is now a copy."""
    if old is None or old.checksum != new.checksum:
        return new
    label = new.label if new.label.model else old.label
    board, keys = new.label.board or old.label.board, old.label.keys or new.label.keys
    return Entry(new.checksum, label._replace(board=board, keys=keys))


class RunRecord(NamedTuple):
    """What a program did with cache files."""

    files: Mapping[str, str]  # the outcome for each absolute path
    read_only: Collection[str]  # the folders that it was told not to write to
    label: Label
    started: float  # in seconds since 1970
    ended_well: bool
    announced: Collection[str] = ()  # the folders that `announce_run` was given


def announce_run(folder: str) -> None:
    """Call a folder unfinished before a run writes in it, since a run that is killed cannot say so afterwards."""

    def announce(manifest: Manifest) -> None:
        manifest.is_cut_short = True

    with contextlib.suppress(Error):  # `list_run` will tell, if a file does get written
        _edit(folder, announce)


def board_holding(devices: Collection[tuple[str, int, int]]) -> str:
    """Name the smallest board for devices of ttnn's, each an architecture, its DRAM banks and a number of chips."""
    kinds = {(arch, dram_banks) for arch, dram_banks, _ in devices}
    most = max((chips for _, _, chips in devices), default=0)
    fitting = [board for board in BOARDS.values() if kinds == {(board.arch.name, board.dram_banks)}]
    return next((board.name for board in fitting if board.chips >= most), "")


def run_label(board: str, hub_files: Iterable[str]) -> Label:
    """A program's files are from a model of the hub if it opened the config or the weights of that one alone."""
    label = Label(board_named(board).name if board else "")
    models = set(filter(None, map(model_at, hub_files)))
    if len({(model.name, model.commit) for model in models}) != 1:
        return label
    name, commit, subfolder = models.pop()
    return label._replace(model=name, commit=commit, subfolder="" if models else subfolder)


def list_run(run: RunRecord) -> list[Error]:
    """Enter a run's files, folder by folder. Return why that failed for any folder in which it wrote."""
    real_path = functools.cache(os.path.realpath)
    outcomes: dict[str, dict[str, str]] = {real_path(folder): {} for folder in run.announced}
    for path, outcome in run.files.items():
        folder, name = os.path.split(path)
        if name.endswith(SUFFIX) and outcome != "refused" and os.path.isfile(path):
            own = outcomes.setdefault(real_path(folder), {})
            if own.get(name) != "written":  # one folder may have two spellings
                own[name] = outcome

    failures = []
    read_only = set(map(real_path, run.read_only)).difference(map(real_path, run.announced))
    listed = []
    for folder, own in outcomes.items():
        has_written = "written" in own.values()
        if folder in read_only and not has_written:
            continue
        try:
            _edit(folder, functools.partial(_enter_run, folder, own, run))
        except Error as error:
            if has_written:
                failures.append(error)
        if os.path.exists(os.path.join(folder, NAME)):
            listed.append(folder)
    _tie_together(listed)
    return failures


def _enter_run(folder: str, outcomes: Mapping[str, str], run: RunRecord, manifest: Manifest) -> None:
    """Loading a file says nothing of whether it is the right one, so a hit never changes a checksum."""
    has_written = "written" in outcomes.values()
    for name in tensor_names(folder):
        path = os.path.join(folder, name)
        old = manifest.files.get(name)
        if outcomes.get(name) == "written":
            seal = Seal.of(path, or_hash=True)
        elif old is None and (name in outcomes or _is_newer(path, run.started)):  # a program may rename what it wrote
            seal = Seal.of(path, or_hash=has_written)
        else:
            continue
        if seal:
            manifest.files[name] = _renewed(old, seal.entry(run.label))
    if run.ended_well or has_written:
        manifest.is_cut_short = not run.ended_well


def _is_newer(path: str, time: float) -> bool:
    try:
        return os.path.getmtime(path) >= time
    except OSError:
        return False


def _tie_together(folders: list[str]) -> None:
    """Have the folders above those of one cache list them, or a whole layer's folder could be lost unnoticed.

    A program does not say where its cache begins. A folder counts as part of it if it has a manifest, or else if
    all folders in it are the run's, and it is not the current folder or above that.
    """
    top = Path(os.path.commonpath(folders or [os.sep]))
    levels: dict[int, set[Path]] = {}
    for path in map(Path, folders):
        levels.setdefault(len(path.parts), set()).add(path)
    for depth in range(max(levels, default=0), len(top.parts), -1):
        children: dict[Path, set[str]] = {}
        for path in levels.get(depth, ()):
            children.setdefault(path.parent, set()).add(path.name)
        for parent, names in children.items():
            with contextlib.suppress(Error, OSError):
                if (parent / NAME).exists() or _holds_only(parent, names):
                    _edit(str(parent), functools.partial(_enter_folders, names))
                    levels.setdefault(depth - 1, set()).add(parent)


def _holds_only(parent: Path, names: set[str]) -> bool:
    return not Path.cwd().is_relative_to(parent) and {path.name for path in parent.iterdir() if path.is_dir()} == names


def _enter_folders(names: set[str], manifest: Manifest) -> None:
    manifest.folders |= names


@contextlib.contextmanager
def unlisting(paths: Iterable[str]) -> Iterator[None]:
    """Take files out of their manifests while the block deletes them, and put back any that stay.

    In this order, a kill leaves files that are foreign, and that the same command deletes when it is run again.
    """
    doomed: dict[str, set[str]] = {}
    for path in paths:
        doomed.setdefault(os.path.dirname(path), set()).add(os.path.basename(path))
    taken: dict[str, dict[str, Entry]] = {}

    def take(folder: str, manifest: Manifest | None) -> Manifest:
        manifest = manifest or Manifest()
        taken[folder] = {name: manifest.files.pop(name) for name in doomed[folder] if name in manifest.files}
        return manifest

    def put_back(entries: dict[str, Entry], manifest: Manifest | None) -> Manifest:
        manifest = manifest or Manifest()
        manifest.files = entries | manifest.files
        return manifest

    try:
        for folder in filter(sound_manifest, doomed):
            update_manifest(folder, functools.partial(take, folder))
        yield
    finally:
        for folder, entries in taken.items():
            staying = {name: entry for name, entry in entries.items() if os.path.lexists(os.path.join(folder, name))}
            if staying:
                update_manifest(folder, functools.partial(put_back, staying))
            elif not os.path.exists(os.path.join(folder, NAME)):
                _untie(folder)


def _untie(folder: str) -> None:
    """Take a folder whose manifest is gone out of the one above."""
    parent, name = os.path.split(os.path.realpath(folder))
    above = sound_manifest(parent)
    if above and name in above.folders:
        _edit(parent, lambda manifest: manifest.folders.discard(name))
        if sound_manifest(parent) is None:
            _untie(parent)


def accept_folder(folder: str) -> None:
    """Make the manifest list what the folder holds now."""

    def enter(manifest: Manifest) -> None:
        names = tensor_names(folder)
        manifest.files = {name: manifest.files[name] for name in manifest.files.keys() & names}
        for name in names:
            _accept(folder, name, manifest)
        manifest.folders = {name for name in manifest.folders if os.path.exists(os.path.join(folder, name, NAME))}
        manifest.is_cut_short = False

    _edit(folder, enter, mend=True)


def accept_file(path: str) -> None:
    folder, name = os.path.split(path)
    if name.endswith(SUFFIX):
        _edit(folder, functools.partial(_accept, folder, name))


def _accept(folder: str, name: str, manifest: Manifest) -> None:
    if seal := Seal.of(os.path.join(folder, name), or_hash=True):
        manifest.files[name] = _renewed(manifest.files.get(name), seal.entry(Label()))
