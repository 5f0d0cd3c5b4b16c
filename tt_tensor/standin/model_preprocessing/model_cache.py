"""ttnn's cache of a whole model: a folder for each layer, a file for each tensor, and `version.txt`."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import tt_tensor as tt
from tt_tensor.arguments import show
from tt_tensor.standin.model_preprocessing.trees import ParameterDict, ParameterList
from tt_tensor.standin.settings import CONFIG

_VERSION = "version.txt"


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
        (path if value is None else path.parent).mkdir(parents=True, exist_ok=True)
        if isinstance(value, tt.Tensor):
            tt.dump_tensor(f"{path}.tensorbin", value)
        elif value is not None:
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
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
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
