"""Models on the Hugging Face hub. Headers are read by range, and a file is downloaded only for its values."""

import functools
import glob
import os
import posixpath
import re
import time
import urllib.parse
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tt_tensor.arguments import naming, show
from tt_tensor.errors import Error, FormatError, SpecError
from tt_tensor.extras import require
from tt_tensor.weights.folder import USUAL_NAMES, WEIGHT_SUFFIXES, Folder
from tt_tensor.weights.formats.stored import AnyFile, File

if TYPE_CHECKING:
    import logging

T = TypeVar("T")

_PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each further try
_PASSING_STATUSES = (500, 502, 503, 504)
_PAGE = 4096  # small reads share a request for the page that they lie in
_TIMEOUT = 60
_IN_CACHE = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{40})(?:/(.*))?")
_HOSTS = ("huggingface.co", "hf.co")
_PAGE_OF_MODEL = r"/(\w[\w.-]*?(?:/\w[\w.-]*?)?)(?:\.git|/(tree|blob|resolve)/(refs/pr/\d+|[^/]+)(?:/(.+?))?)?/?"
# An index, a shard that says how many there are, or the one file of a model.
_SELF_CONTAINED = re.compile(r".*\.json|.*\d[-_]of[-_]\d.*|((diffusion_)?pytorch_)?model\..*|consolidated\..*")
# The query of an address, the user and password in one, and a token.
_SECRET = re.compile(r"""(?<=\?)[\w%.-]+=[^\s'"]*|(?<=://)[^\s/]+(?=@)|(?<=Bearer )[^'"]+|\bhf_\w*[A-Za-z0-9]{20,}""")


class HubModel(NamedTuple):
    name: str
    commit: str
    subfolder: str


class Address(NamedTuple):
    """What a link to the hub points at: a model, one of its folders, or a file in that folder."""

    model: str
    revision: str | None
    folder: str
    file: str | None


class Snapshot(NamedTuple):
    """One commit of a model, and the folder of the hub's cache that its files go to."""

    model: str
    path: str

    @property
    def commit(self) -> str:
        return os.path.basename(self.path)

    def download(self, names: Iterable[str]) -> None:
        _download(self.model, self.commit, names, shows_progress=True)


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

    def names_in(self, subfolder: str) -> list[str]:
        return [name for name in self._files if posixpath.dirname(name) == subfolder]

    def subfolders(self) -> list[str]:
        weights = (name for name in self._files if name.count("/") == 1 and name.endswith(WEIGHT_SUFFIXES))
        return sorted(set(map(posixpath.dirname, weights)))

    def has(self, name: str) -> bool:
        return posixpath.normpath(name) in self._files

    def file(self, name: str) -> AnyFile:
        return super().file(name) if super().has(name) or not self.has(name) else self._files[posixpath.normpath(name)]


class UnlistedFolder(Folder):
    """What the cache has of a model, where neither the hub nor the cache can tell what else there is."""

    def require_whole(self, chosen: list[str]) -> None:
        if not all(map(_SELF_CONTAINED.fullmatch, chosen)):
            raise FormatError(
                f"without the hub, nothing tells whether the model has more files than those in its cache, such as "
                f"{show(chosen[0])}; reach the hub or, if these are all, give this folder as the source"
            )


def model_at(path: str) -> HubModel | None:
    """The model that a file or folder of the hub's cache belongs to, or None for any other path."""
    path = os.path.abspath(path)
    is_file = os.path.isfile(path) or path.endswith((*WEIGHT_SUFFIXES, ".json"))  # it may not be downloaded yet
    match = _IN_CACHE.fullmatch(os.path.dirname(path) if is_file else path)
    return HubModel(match[1].replace("--", "/"), match[2], match[3] or "") if match else None


def could_be_model_name(name: str) -> bool:
    """A name, an owner and a name, or those and a subfolder. A longer path into a folder that is here is none."""
    is_local = name.count("/") > 1 and os.path.lexists(name.partition("/")[0])
    return not is_local and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", name, re.ASCII) is not None


def is_address(source: str) -> bool:
    """Browsers show an address without its scheme, and so it gets typed that way."""
    return re.match(r"\w+://", source) is not None or source.lower().removeprefix("www.").partition("/")[0] in _HOSTS


def parse_address(url: str) -> Address:
    """Only the path is used, so no request and no token goes to a host that `url` names."""
    host, _, rest = re.sub("(?is)^https?://|[?#].*", "", url).partition("/")
    match = re.fullmatch(_PAGE_OF_MODEL, f"/{rest}", re.ASCII)
    if not (match and _is_hub(host)):
        raise SpecError(
            f"{_SECRET.sub('...', url)} is not the address of a Hugging Face model; "
            "give the model's name as OWNER/NAME, or download it and give its folder"
        )
    model, kind, revision, path = (urllib.parse.unquote(part) for part in match.groups(""))
    folder, file = (path, "") if kind == "tree" else posixpath.split(path)
    return Address(model, revision or None, folder, file or None)


def _is_hub(host: str) -> bool:
    mirror = urllib.parse.urlsplit(require("huggingface_hub.constants", extra="hub").ENDPOINT).netloc
    return host.lower().removeprefix("www.") in (*_HOSTS, mirror)


def open_model(name: str, revision: str | None, subfolder: str | None) -> Folder:
    """List the model's files as the hub does, or else as its cache does."""
    parts = name.split("/")
    model = "/".join(parts[:2])
    inner = posixpath.normpath(posixpath.join(".", *parts[2:], subfolder or ""))
    if inner == ".":
        inner = ""
    path = _download(model, revision, [posixpath.join(inner, "config.json")], shows_progress=False)
    snapshot = Snapshot(model, os.path.abspath(path))
    try:
        listing = _ask(lambda hub: list(hub.list_repo_tree(model, revision=snapshot.commit, recursive=True)))
    except Error:
        if cached := _cached_folder(snapshot, inner):
            return cached
        raise
    sizes = _sizes(listing, inner)
    if not any(name.endswith(WEIGHT_SUFFIXES) for name in sizes):
        raise FormatError(f"it has no safetensors or PyTorch weights{f' in {inner}' if inner else ''}")
    return HubFolder(snapshot, inner, sizes)


def download(files: Iterable[AnyFile]) -> None:
    """Fetch those of `files` that are still on the hub, several at a time."""
    absent = [file for file in set(files) if isinstance(file, HubFile) and not os.path.exists(file.path)]
    for snapshot in {file.snapshot for file in absent}:
        with naming(snapshot.model):
            snapshot.download(file.name for file in absent if file.snapshot == snapshot)


def _download(model: str, revision: str | None, names: Iterable[str], *, shows_progress: bool) -> str:
    """Return the folder of the snapshot."""
    patterns = [glob.escape(name) for name in names]

    def fetch(hub: Any) -> Any:
        bar = None if shows_progress else _hidden(require("huggingface_hub.utils", extra="hub").tqdm)
        return hub.snapshot_download(model, revision=revision, allow_patterns=patterns, tqdm_class=bar)

    return str(_ask(fetch))


def _hidden(bar: Any) -> type:
    """The library draws its bars even when it has nothing to fetch, and its own switch is for the whole process."""

    class Hidden(bar):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "disable": True})

    return Hidden


def _sizes(listing: list[Any], subfolder: str) -> dict[str, int]:
    prefix = f"{subfolder}/" if subfolder else ""
    return {entry.path: entry.size for entry in listing if hasattr(entry, "size") and entry.path.startswith(prefix)}


def _cached_folder(snapshot: Snapshot, subfolder: str) -> Folder | None:
    """The cache's own listing also names the files that it lacks, so that half a model is not taken for a whole one."""
    cached = UnlistedFolder(os.path.join(snapshot.path, subfolder))
    if not os.path.isdir(cached.path) or set(cached.names()) <= {"config.json"}:
        return None
    try:
        sizes = _sizes(_ask(lambda hub: hub.get_cached_repo_tree(snapshot.model, revision=snapshot.commit)), subfolder)
    except Error:  # older releases of the library keep none, and nor does a download of single files
        return cached
    if any(map(cached.has, USUAL_NAMES)):  # these are forms of one model, so the one at hand will do
        absent = {posixpath.join(subfolder, name) for name in USUAL_NAMES if not cached.has(name)}
        sizes = {name: size for name, size in sizes.items() if name not in absent}
    return HubFolder(snapshot, subfolder, sizes)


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
    import logging  # a conversion of local files starts sooner without it

    hub = require("huggingface_hub", extra="hub")
    for handler in logging.getLogger("huggingface_hub").handlers:
        handler.addFilter(_log_without_secrets)
    pauses = list(_PAUSES)
    while True:
        try:
            return call(hub)
        except Error:
            raise
        except Exception as error:  # from the hub, or from whichever HTTP library it uses
            responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
            response = next((each for each in responses if each is not None), None)
            if not pauses or getattr(response, "status_code", None) not in _PASSING_STATUSES:
                raise Error(f"cannot download it: {_complaint(error, response)}") from None
            time.sleep(pauses.pop(0))


def _complaint(error: Exception, response: Any) -> str:
    """Files come from signed addresses, which give anyone the file. A server's refusal may quote the signature."""
    address, _, query = str(getattr(response, "url", "")).partition("?")
    is_signed = query and "/api/models/" not in address
    text = f"status {response.status_code} from {address}" if is_signed else str(error)
    return _SECRET.sub("...", " ".join(text.split()))[:400]


def _log_without_secrets(record: "logging.LogRecord") -> bool:
    """The library logs the address of each request that it tries again."""
    record.msg = _SECRET.sub("...", record.getMessage())
    record.args = ()
    return True
