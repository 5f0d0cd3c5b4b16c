"""The manifest of a folder: which files belong in it, their checksums, and what they were made for.

A change is made under a lock on the manifest itself, and then replaces it whole. So a kill leaves the old one or the
new one, and writers take turns. Equal contents give equal bytes.
"""

import contextlib
import errno
import fcntl
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tt_tensor.arguments import naming, show
from tt_tensor.errors import CacheError, FormatError
from tt_tensor.serialization import FileAccessError, UnsupportedError, write_atomically
from tt_tensor.serialization.paths import SUFFIX, access_error
from tt_tensor.weights.documents import is_whole, parse_json_object, read_bytes

T = TypeVar("T")

NAME = "tt-tensor-manifest.json"
MAX_SIZE = 64 << 20

_VERSION_KEY = "tt_tensor_manifest"
_VERSION = 1
_CHECKSUM = re.compile("[0-9a-f]{32}")
# Python spells a byte of a name that is no UTF-8 as one of the surrogates that are left out here.
_PLAIN_NAME = re.compile("[^/\0\ud800-\udc7f\udd00-\udfff]{1,255}")


class Label(NamedTuple):
    """What some files were made for, and from. A field is empty where that is not known."""

    board: str = ""
    model: str = ""  # its name on the hub
    commit: str = ""
    subfolder: str = ""
    keys: str = ""  # a hash of the names in the checkpoint, which tells apart two that share a folder


class Entry(NamedTuple):
    checksum: str | None  # of the file's body; None until the conversion that is to write it has ended
    label: Label


@dataclass
class Manifest:
    files: dict[str, Entry] = field(default_factory=dict)  # by name
    folders: set[str] = field(default_factory=set)  # those directly within, each with a manifest of its own
    is_cut_short: bool = False  # whether the last run that wrote here has not ended well

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.folders or self.is_cut_short)

    def copy(self) -> "Manifest":
        return Manifest(dict(self.files), set(self.folders), self.is_cut_short)

    def encode(self) -> bytes:
        groups: dict[Label, dict[str, str | None]] = {}
        for name in sorted(self.files):
            checksum, label = self.files[name]
            groups.setdefault(label, {})[name] = checksum
        document = {
            _VERSION_KEY: _VERSION,
            "cut_short": self.is_cut_short,
            "folders": sorted(self.folders),
            "groups": [{**label._asdict(), "files": files} for label, files in sorted(groups.items())],
        }
        return json.dumps(document, indent=1).encode() + b"\n"


def parse_manifest(data: bytes) -> Manifest:
    document = parse_json_object(data, MAX_SIZE)
    version = document.get(_VERSION_KEY)
    if not is_whole(version, 1):
        raise FormatError("it is no manifest of tt_tensor's")
    if version != _VERSION:
        raise UnsupportedError(f"it has version {version}, and this tt_tensor reads {_VERSION}; upgrade it")

    folders = set(map(_plain_name, _field(document, "folders", list)))
    manifest = Manifest({}, folders, _field(document, "cut_short", bool))
    for group in _field(document, "groups", list):
        label = Label(*(_field(group, name, str) for name in Label._fields))
        for name, checksum in _field(group, "files", dict).items():
            if not _plain_name(name).endswith(SUFFIX):
                raise FormatError(f"it lists {show(name)}, which is no {SUFFIX} file")
            if name in manifest.files:
                raise FormatError(f"it lists {show(name)} twice")
            if checksum is not None and not (isinstance(checksum, str) and _CHECKSUM.fullmatch(checksum)):
                raise FormatError(f"it has {show(checksum)} in place of the checksum of {show(name)}")
            manifest.files[name] = Entry(checksum, label)
    return manifest


def _field(table: Any, name: str, kind: type[T]) -> T:
    value = table.get(name) if isinstance(table, dict) else None
    if not isinstance(value, kind):
        raise FormatError(f"it has {show(value)} in place of its {show(name)}")
    return value


def _plain_name(name: object) -> str:
    if not isinstance(name, str) or name in (os.curdir, os.pardir) or not _PLAIN_NAME.fullmatch(name):
        raise FormatError(f"it lists {show(name)}, which is no name within its folder")
    return name


def read_manifest(folder: str) -> Manifest | None:
    """Return None if the folder has none."""
    path = os.path.join(folder, NAME)
    try:
        data = read_bytes(path, MAX_SIZE)
    except FileAccessError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            return None
        raise
    with naming(path):
        return parse_manifest(data)


def sound_manifest(folder: str) -> Manifest | None:
    """As `read_manifest`, for a caller that can do without one that cannot be read."""
    try:
        return read_manifest(folder)
    except (FormatError, FileAccessError):
        return None


def update_manifest(
    folder: str, change: Callable[[Manifest | None], Manifest], *, sync: bool = True, mend: bool = False
) -> Manifest:
    """Store what `change` makes of the manifest, or of None if that is absent. It may be called again.

    An unchanged manifest is not written, and an empty one is deleted. With `mend`, a damaged one counts as absent.
    """
    path = os.path.join(folder, NAME)
    while True:
        with _locked(path) as exists:
            before = _replaceable(folder, mend) if exists else None
            manifest = change(before and before.copy())
            new_bytes = manifest.encode()
            if len(new_bytes) > MAX_SIZE:
                raise CacheError(f"{path} would be over the limit of {MAX_SIZE >> 20} MiB; use several folders")
            try:
                if manifest.is_empty and exists:
                    _delete(path)
                elif not manifest.is_empty and manifest != before:
                    write_atomically(path, [new_bytes], sync=sync, replace=exists)
                return manifest
            except FileAccessError as error:
                if exists or error.errno != errno.EEXIST:  # otherwise another writer made it first
                    raise


def damage_error(cause: FormatError) -> CacheError:
    """A new manifest would vouch for whatever is there, and forget what is missing. That is for the user to decide."""
    return CacheError(f"{cause}. Copy it again, or list the folder as it is now with `tt-tensor verify --accept`")


def _replaceable(folder: str, mend: bool) -> Manifest | None:
    try:
        return read_manifest(folder)
    except UnsupportedError:
        raise
    except FormatError as error:
        if mend:
            return None
        raise damage_error(error) from None


def _delete(path: str) -> None:
    try:
        os.unlink(path)
    except OSError as error:
        raise access_error("delete", path, error) from None


@contextlib.contextmanager
def _locked(path: str) -> Iterator[bool]:
    """Lock the file that is at `path` now, and yield whether there is one."""
    while (descriptor := _open_to_lock(path)) is not None:
        try:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_at(descriptor, path):  # whoever held the lock may have replaced it
                yield True
                return
        finally:
            with contextlib.suppress(OSError):  # closing is not enough if a fork has the descriptor too
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
    yield False


def _open_to_lock(path: str) -> int | None:
    """NFS locks only a file that is open for writing. A local disk also locks one that belongs to somebody else."""
    mode = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
    try:
        return os.open(path, mode | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise access_error("open", path, error) from None


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False
