"""Whether a cache is sound and whole, and whether it is still what its source gives."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tt_tensor.arguments import as_flag, naming
from tt_tensor.checkpoint import listing
from tt_tensor.checkpoint.fresh_file import FreshFile
from tt_tensor.checkpoint.inventory import (
    Expected,
    Options,
    Tree,
    expected_tasks,
    no_files,
    other_target,
    with_progress,
)
from tt_tensor.checkpoint.manifest import NAME, Label, Manifest, read_manifest
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target
from tt_tensor.codec import Rounding
from tt_tensor.errors import Error, FormatError, collected_warnings, printable
from tt_tensor.flattening import allow_flattening
from tt_tensor.serialization import FileAccessError, TensorFile, Trailer, UnsupportedError, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import SUFFIX, FilePath, as_path, stem_of
from tt_tensor.serialization.provenance import Record
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint, stored_tensors

_FAILURES = ("damaged", "stale", "missing", "foreign", "unfinished")

_Verdict = tuple[str, str]  # a status, and the reason for it
_OK = ("ok", "")


@dataclass(frozen=True)
class Finding:
    """One file's `status`, and the reason for it.

    It is "ok"; or a failure, "damaged", "stale", "missing", "foreign" or "unfinished"; or a doubt, "unchecked",
    "unsupported" or "unused". A manifest, a folder or a link has a finding only if something is wrong with it.
    """

    path: str
    status: str
    reason: str = ""


@dataclass(frozen=True)
class Verification:
    """`ok` means that a file was checked and every manifest read, with no failure, and if `strict`, no doubt.

    It is also the truth value. `checked` counts the files that were compared with a checksum or, if one was named,
    with the source. `manifests` counts those that were read. They name the `boards` that the files are for, and the
    `models` as "NAME@COMMIT".
    """

    ok: bool
    files: list[Finding]
    checked: int = 0
    manifests: int = 0
    boards: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.ok


def verify(
    cache: FilePath,
    source: FilePath | Checkpoint | None = None,
    *,
    recipe: RecipeArgument = None,
    dtype: DTypeArgument = None,
    board: str | None = None,
    mesh: MeshArgument = None,
    rounding: Rounding | None = None,
    raw: bool = False,
    revision: str | None = None,
    subfolder: str | None = None,
    strict: bool = False,
    accept: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Verification:
    """Test a file, or each in and below a folder, by its checksum, its folder's manifest, and the `source` if given.

    The recipe and target default to those that the files record. A Python recipe runs only if it is named. Of these
    arguments, only `board` needs no source. `strict` makes any file that is not "ok" a failure. `accept` first makes
    the manifests list the files as they are now, which is the only time that `verify` writes. `progress` is called
    with the bytes done and the bytes in all.
    """
    cache = as_path(cache)
    strict = as_flag(strict, "strict")
    accept = as_flag(accept, "accept")
    options = Options(recipe, dtype, board, mesh, rounding)
    options._replace(board=None).require_source(source, raw, revision, subfolder)
    wanted_board = None if board is None else Target(board).board
    if accept:
        _accept(cache)
    tree = Tree.at(cache)
    if not tree.files and not tree.listed:
        raise no_files(cache)
    is_folder = os.path.isdir(cache)
    manifests, unread = _read_manifests(tree.listed if is_folder else [os.path.dirname(cache)])
    checkpoint = None if source is None else as_checkpoint(source, raw, revision, subfolder)
    expected = Expected({}, {}, set()) if checkpoint is None else expected_tasks(tree.files, checkpoint, options)

    judge = _Judge(manifests, checkpoint, options, expected, wanted_board)
    findings = [judge.finding(path) for path in with_progress(tree.files, progress)]
    checked = sum(finding.status not in ("unchecked", "unsupported") for finding in findings)
    if is_folder:
        findings += _missing(tree, manifests, expected)
        findings += _gaps(tree, manifests)
    findings += unread

    statuses = {finding.status for finding in findings}
    is_sound = statuses <= {"ok"} if strict else statuses.isdisjoint(_FAILURES)
    labels = {entry.label for manifest in manifests.values() for entry in manifest.files.values()}
    boards = sorted({label.board for label in labels if label.board})
    models = sorted({_model_text(label) for label in labels if label.model})
    return Verification(is_sound and checked > 0 and not unread, findings, checked, len(manifests), boards, models)


def _accept(cache: str) -> None:
    tree = Tree.at(cache)
    if not os.path.isdir(cache):
        listing.accept_file(cache)
        return
    # The innermost go first, since a folder is listed only while it has a manifest.
    for folder in sorted({*tree.listed, *map(os.path.dirname, tree.files)}, reverse=True):
        listing.accept_folder(folder)


def _read_manifests(folders: list[str]) -> tuple[dict[str, Manifest], list[Finding]]:
    """Return them by what the paths of their files begin with, and a finding for each that cannot be read."""
    manifests = {}
    unread = []
    for folder in folders:
        try:
            if manifest := read_manifest(folder):
                manifests[os.path.join(folder, "")] = manifest
        except (FormatError, FileAccessError) as error:
            unread.append(_unreadable(os.path.join(folder, NAME), error))
    return manifests, unread


def _unreadable(path: str, error: Error) -> Finding:
    status = "unsupported" if isinstance(error, UnsupportedError) else "damaged"
    return Finding(path, status, str(error).removeprefix(f"{printable(path)}: "))


def _model_text(label: Label) -> str:
    name = f"{label.model}/{label.subfolder}" if label.subfolder else label.model
    return f"{name}@{label.commit}"


def _missing(tree: Tree, manifests: dict[str, Manifest], expected: Expected) -> list[Finding]:
    reasons = {}
    for prefix, manifest in manifests.items():
        for name, entry in manifest.files.items():
            unfinished = "the conversion that was to write it has not ended; run it again"
            reasons[prefix + name] = "the manifest lists it" if entry.checksum else unfinished
        for name in manifest.folders:
            reasons[os.path.join(prefix + name, NAME)] = "the manifest above lists its folder"
    reasons |= dict.fromkeys(expected.tasks, "the recipe makes it")
    present = {*tree.files, *(os.path.join(folder, NAME) for folder in tree.listed)}
    return [Finding(path, "missing", reasons[path]) for path in sorted(reasons.keys() - present)]


def _gaps(tree: Tree, manifests: dict[str, Manifest]) -> Iterator[Finding]:
    """The places where files may be missing that nothing lists."""
    for link in tree.dead_links:
        yield Finding(link, "unchecked", "it is a link that leads nowhere")
    for prefix, manifest in manifests.items():
        if manifest.is_cut_short:
            yield Finding(prefix + NAME, "unfinished", "the run that wrote here has not ended well; run it again")


@dataclass(frozen=True)
class _Judge:
    """All that a file is held against."""

    manifests: dict[str, Manifest]
    source: Checkpoint | None
    options: Options
    expected: Expected
    board: str | None

    @guarded()
    def finding(self, path: str) -> Finding:
        try:
            file = open_file(path)
            file.verify()
        except (FormatError, FileAccessError) as error:
            return _unreadable(path, error)
        name = os.path.basename(path)
        manifest = self.manifests.get(path.removesuffix(name)) if name.endswith(SUFFIX) else None
        status, reason = self._verdict(file, manifest)
        if status not in _FAILURES and self.board:
            made_for = _board_of(file, manifest)
            if made_for not in ("", self.board):
                status, reason = "stale", f"its board is {made_for}, not {self.board}"
        return Finding(path, status, printable(reason))

    def _verdict(self, file: TensorFile, manifest: Manifest | None) -> _Verdict:
        """A recipe knows best what a file should be. A record only tells what the file was made from."""
        if self.source is None:
            return _by_manifest(file, manifest)
        if file.path in self.expected.tasks:
            task, origin = self.expected.tasks[file.path]
            with naming(task.weight.node.name), allow_flattening(), collected_warnings() as warnings:
                reason = FreshFile(task, origin).difference(file)
            task.give_warnings(warnings)
            return ("stale", reason) if reason else _OK
        recorded = self._by_record(file, self.source)
        if recorded[0] in ("stale", "unused"):
            return recorded
        listed = _by_manifest(file, manifest)
        return listed if listed[0] in _FAILURES else recorded

    def _by_record(self, file: TensorFile, source: Checkpoint) -> _Verdict:
        record = Record.read(file.provenance)
        if record is None:
            return "unchecked", "it records no source, and the recipe does not make it"
        if reason := _changed_source(record, source) or str(self.expected.failures.get(file.path, "")):
            return "stale", reason
        if file.path in self.expected.dropped:
            return "unused", "the recipe no longer makes it"
        if reason := other_target(record.origin, source, self.options):
            return "stale", reason
        if record.untraced:
            return "unchecked", "values that cannot be traced to the source went into it"
        return _OK


def _by_manifest(file: TensorFile, manifest: Manifest | None) -> _Verdict:
    """Judge a file that has passed its own checksum, if it has one."""
    if manifest is None:
        return _OK if file.trailer else ("unchecked", "it has no checksum; name its source to check it")
    name = os.path.basename(file.path)
    entry = manifest.files.get(name)
    if entry is None and file.trailer is None and stem_of(name) != name:
        return "unchecked", "it has no checksum and is not in the manifest, as if ttnn had added it"
    if entry is None:
        return "foreign", "the manifest does not list it"
    if entry.checksum is None:
        return "unfinished", "the conversion that wrote it has not ended; run it again"
    if (file.trailer or Trailer.of([file.data.data])).checksum.hex() == entry.checksum:
        return _OK
    if file.trailer is None:
        return "foreign", "it does not match the manifest's checksum, so it was replaced or damaged"
    return "foreign", "it is sound, but is not the file that the manifest lists under this name"


def _board_of(file: TensorFile, manifest: Manifest | None) -> str:
    record = Record.read(file.provenance)
    if record and record.origin.board:
        return record.origin.board
    entry = manifest.files.get(os.path.basename(file.path)) if manifest else None
    return entry.label.board if entry else ""


def _changed_source(record: Record, source: Checkpoint) -> str:
    tensors = stored_tensors(source)
    if lost := record.keys_lacking_in(tensors):
        return f"the checkpoint no longer has {min(lost)}"
    return record.difference(record._replace(sources={key: tensors[key].fingerprint() for key in record.sources}))
