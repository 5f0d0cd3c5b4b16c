"""Models on the Hugging Face hub. Headers are read by range, and a file is downloaded only for its values."""

import functools
import glob
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tt_tensor.arguments import naming
from tt_tensor.errors import Error, FormatError
from tt_tensor.extras import require
from tt_tensor.weights.folder import WEIGHT_SUFFIXES, Folder
from tt_tensor.weights.formats.stored import AnyFile, File

T = TypeVar("T")

_PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each further try
_PASSING_STATUSES = (500, 502, 503, 504)
_PAGE = 4096  # small reads share a request for the page that they lie in
_TIMEOUT = 60


class Snapshot(NamedTuple):
    """One commit of a model, and the folder of the hub's cache that its files go to."""

    model: str
    path: str

    @property
    def commit(self) -> str:
        return os.path.basename(self.path)

    def download(self, names: Iterable[str]) -> None:
        patterns = [glob.escape(name) for name in names]
        _ask(lambda hub: hub.snapshot_download(self.model, revision=self.commit, allow_patterns=patterns))


class HubFile(NamedTuple):
    snapshot: Snapshot
    name: str
    size: int

    @property
    def path(self) -> str:
        return os.path.join(self.snapshot.path, self.name)

    def map(self) -> NDArray[np.uint8]:
        download([self])
        file = File.at(self.path)
        if file.size != self.size:
            raise FormatError(
                f"{self.path} has {file.size} bytes and the hub's {self.size}; delete it, and start again"
            )
        return file.map()

    def read(self, start: int, size: int) -> bytes:
        end = min(start + size, self.size)
        if os.path.exists(self.path) or self.name.endswith(".json"):  # an index must be there when the hub is not
            return self.map()[start:end].tobytes()
        page = start - start % _PAGE
        if end <= page + _PAGE:
            return _page(self, page)[start - page : end - page] if start < end else b""
        return _range(self, start, end)


class HubFolder(Folder):
    def __init__(self, snapshot: Snapshot, subfolder: str, sizes: dict[str, int]) -> None:
        super().__init__(os.path.join(snapshot.path, subfolder))
        self._files = {
            posixpath.relpath(name, subfolder or "."): HubFile(snapshot, name, size) for name, size in sizes.items()
        }

    def names(self) -> list[str]:
        return [name for name in self._files if "/" not in name]

    def has(self, name: str) -> bool:
        return posixpath.normpath(name) in self._files

    def file(self, name: str) -> AnyFile:
        return super().file(name) if super().has(name) or not self.has(name) else self._files[posixpath.normpath(name)]


def could_be_model_name(name: str) -> bool:
    """A name, an owner and a name, or those and a subfolder. A longer path into a folder that is here is none."""
    is_local = name.count("/") > 1 and os.path.lexists(name.partition("/")[0])
    return not is_local and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", name, re.ASCII) is not None


def open_model(name: str, revision: str | None, subfolder: str | None) -> Folder:
    """List the model's files, or else, where the hub cannot be reached, those that its cache has."""
    parts = name.split("/")
    model = "/".join(parts[:2])
    inner = posixpath.normpath(posixpath.join(".", *parts[2:], subfolder or ""))
    if inner == ".":
        inner = ""
    with naming(f"there is no file or folder {name}, so it was taken as a Hugging Face model"):
        config = [glob.escape(posixpath.join(inner, "config.json"))]
        path = _ask(lambda hub: hub.snapshot_download(model, revision=revision, allow_patterns=config))
        snapshot = Snapshot(model, os.path.abspath(path))
        cached = Folder(os.path.join(path, inner))
        try:
            return HubFolder(snapshot, inner, _ask(functools.partial(_sizes, snapshot, inner)))
        except Error:
            if os.path.isdir(cached.path) and set(cached.names()) - {"config.json"}:
                return cached
            raise


def download(files: Iterable[AnyFile]) -> None:
    """Fetch those of `files` that are still on the hub, several at a time."""
    absent = [file for file in set(files) if isinstance(file, HubFile) and not os.path.exists(file.path)]
    for snapshot in {file.snapshot for file in absent}:
        with naming(snapshot.model):
            snapshot.download(file.name for file in absent if file.snapshot == snapshot)


def _sizes(snapshot: Snapshot, subfolder: str, hub: Any) -> dict[str, int]:
    entries = hub.list_repo_tree(snapshot.model, revision=snapshot.commit, recursive=True)
    sizes = {entry.path: entry.size for entry in entries if hasattr(entry, "size")}
    within = {name: size for name, size in sizes.items() if not subfolder or name.startswith(f"{subfolder}/")}
    if not any(name.endswith(WEIGHT_SUFFIXES) for name in within):
        raise FormatError(f"it has no safetensors or PyTorch weights{f' in {subfolder}' if subfolder else ''}")
    return within


@functools.lru_cache(maxsize=256)
def _page(file: HubFile, start: int) -> bytes:
    return _range(file, start, min(start + _PAGE, file.size))


def _range(file: HubFile, start: int, end: int) -> bytes:
    def get(hub: Any) -> bytes:
        url = hub.hf_hub_url(file.snapshot.model, file.name, revision=file.snapshot.commit)
        headers = {**hub.utils.build_hf_headers(), "Range": f"bytes={start}-{end - 1}"}
        response = hub.utils.get_session().get(url, headers=headers, timeout=_TIMEOUT)
        hub.utils.hf_raise_for_status(response)
        return bytes(response.content if response.status_code == 206 else response.content[start:end])

    data = _ask(get)
    if len(data) != end - start:
        raise Error(f"the hub sent {len(data)} bytes of it in place of {end - start}; try again")
    return data


def _ask(call: Callable[[Any], T]) -> T:
    """The library tries again when it asks about a file, but not when it lists a model or fetches a file's bytes."""
    hub = require("huggingface_hub", extra="hub")
    pauses = list(_PAUSES)
    while True:
        try:
            return call(hub)
        except Error:
            raise
        except Exception as error:  # from the hub, or from whichever HTTP library it uses
            responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
            if not pauses or not any(getattr(each, "status_code", None) in _PASSING_STATUSES for each in responses):
                raise Error(f"cannot download it: {' '.join(str(error).split())[:400]}") from None
            time.sleep(pauses.pop(0))
