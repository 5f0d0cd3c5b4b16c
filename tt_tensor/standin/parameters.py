"""The trees that hold a model's parameters, and ttnn's cache of a whole tree.

That cache has a folder for each layer, a file for each tensor, and `version.txt`.
"""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import tt_tensor as tt
from tt_tensor.arguments import show
from tt_tensor.standin.dot_access import KeysAsAttributes
from tt_tensor.standin.settings import CONFIG

_VERSION = "version.txt"


class ParameterDict(KeysAsAttributes):
    def __repr__(self) -> str:
        return _outline(self)


class ParameterList(list[Any]):
    def __contains__(self, index: Any) -> bool:
        """As in ttnn, `in` asks about an index, as it asks a dictionary about a key."""
        return bool(index < len(self))

    def __repr__(self) -> str:
        return _outline(self)


class ModuleArgs(KeysAsAttributes):
    """A layer's settings and the size of its input."""


class Conv2dArgs(ModuleArgs):
    pass


class ConvTranspose2dArgs(ModuleArgs):
    pass


class MaxPool2dArgs(ModuleArgs):
    pass


class GroupNormArgs(ModuleArgs):
    pass


def make_parameter_dict(dictionary: dict[Any, Any]) -> ParameterDict:
    def is_plain(value: object) -> bool:
        return isinstance(value, dict) and not isinstance(value, ModuleArgs)

    if isinstance(dictionary, ParameterDict):
        return dictionary
    return ParameterDict({key: make_parameter_dict(v) if is_plain(v) else v for key, v in dictionary.items()})


def move_to_device(object: Any, device: tt.MeshDevice) -> Any:
    """Move a tree's tensors in place. As in ttnn, those in a plain list or tuple stay on the host."""
    if isinstance(object, tt.Tensor):
        return tt.to_device(object, device)
    if isinstance(object, ParameterDict | ParameterList):
        for key, member in _members(object):
            object[key] = move_to_device(member, device)
    return object


def _members(tree: ParameterDict | ParameterList) -> list[tuple[Any, Any]]:
    return list(tree.items() if isinstance(tree, dict) else enumerate(tree))


def _outline(value: Any) -> str:
    """A tree with one entry on each line, and no values of tensors."""
    if isinstance(value, ParameterDict):
        return _bracketed("{", [f"{key}: {_outline(member)}" for key, member in value.items()], "}")
    if isinstance(value, ParameterList):
        return _bracketed("[", [_outline(member) for member in value], "]")
    if isinstance(value, tt.Tensor):
        return f"ttnn.Tensor(shape={value.shape}, layout={value.layout}, dtype={value.dtype})"
    if isinstance(value, torch.Tensor):
        return f"torch.Tensor(shape={value.shape}, dtype={value.dtype})"
    return repr(value)


def _bracketed(opening: str, entries: list[str], closing: str) -> str:
    if not entries:
        return opening + closing
    body = ",\n".join(entries).replace("\n", "\n  ")
    return f"{opening}\n  {body}\n{closing}"


def through_cache(model_name: str, version: str | None, convert: Callable[[], ParameterDict]) -> ParameterDict:
    """Load the model if its folder has this version. If not, convert it, and replace the folder."""
    if model_name in ("", ".", ".."):
        raise tt.CacheError(f"model_name is {show(model_name)}; give a name for the model's folder")
    folder = Path(CONFIG.model_cache_path, model_name.replace("/", "_"))
    stamp = (_commit() if version is None else version).encode()
    if (folder / _VERSION).is_file() and (folder / _VERSION).read_bytes() == stamp:
        return _load(folder)
    parameters = convert()
    files = dict(_files(folder, parameters))
    if folder.exists():
        (folder / _VERSION).unlink(missing_ok=True)
        shutil.rmtree(folder)
    for path, value in files.items():
        if value is None:
            path.mkdir(parents=True, exist_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(value, tt.Tensor):
            tt.dump_tensor(f"{path}.tensorbin", value)
        else:
            torch.save(value, f"{path}.pt")
    (folder / _VERSION).write_bytes(stamp)  # last, so that a folder which was cut short is never loaded
    return parameters


def _commit() -> str:
    try:
        return subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        raise tt.CacheError("the model cache has no git commit to take as its version; pass version") from None


def _files(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    """Each folder with None, and each tensor with its path less the suffix."""
    if isinstance(value, ParameterDict | ParameterList):
        yield path, None
        for key, member in _members(value):
            yield from _files(path / str(key), member)
    elif isinstance(value, tt.Tensor | torch.Tensor):
        yield path, value
    else:
        raise tt.CacheError(f"{path.name} is {show(value)}, and the model cache holds tensors only; turn it off")


def _load(folder: Path) -> ParameterDict:
    found = ParameterDict()
    for path in folder.iterdir():
        key = int(path.stem) if path.stem.isdigit() else path.stem
        if path.is_dir():
            inner = _load(path)
            is_list = all(isinstance(index, int) for index in inner)
            found[key] = ParameterList(inner[index] for index in sorted(inner)) if is_list else inner
        elif path.suffix == ".tensorbin":
            found[key] = tt.load_tensor(path)
        elif path.suffix == ".pt":
            found[key] = torch.load(path, weights_only=True)
        elif path.name != _VERSION:
            raise tt.CacheError(f"{path} is no part of a model cache that the stand-in reads; pass another version")
    return found
