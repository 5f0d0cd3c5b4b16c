"""Which files make up a checkpoint."""

import fnmatch
import os
import re

from tt_tensor.arguments import naming, show
from tt_tensor.checkpoint.documents import MAX_JSON_SIZE, parse_json_object, read_bytes
from tt_tensor.checkpoint.sources import hub
from tt_tensor.checkpoint.sources.safetensors_file import read_safetensors
from tt_tensor.checkpoint.sources.stored import File, Stored
from tt_tensor.errors import FormatError
from tt_tensor.serialization.paths import access_error

_TORCH_SUFFIXES = (".bin", ".pth", ".pt")
_SUFFIXES = (".safetensors", ".json", *_TORCH_SUFFIXES)
# In a folder, the first of these that matches anything is the checkpoint.
_PATTERNS = (
    "model.safetensors.index.json",
    "model.safetensors",
    "*.safetensors.index.json",
    "*.safetensors",
    "*.bin.index.json",
    "pytorch_model*.bin",
    "*.pth",
    "*.pt",
    "*.bin",
)


def locate(source: str) -> str:
    """Return the absolute path of `source`, having downloaded it if it is a model's name."""
    is_path = os.path.lexists(source) or source.lower().endswith(_SUFFIXES) or not hub.could_be_model_name(source)
    return os.path.abspath(File.at(source).path if is_path else hub.download(source))


def read_tensors(path: str) -> dict[str, Stored]:
    """Read the headers of a file, of the files that an index names, or of the checkpoint in a folder."""
    tensors: dict[str, Stored] = {}
    for file in _files_in(path) if os.path.isdir(path) else [path]:
        with naming(file):
            found = _read_index(file) if file.lower().endswith(".json") else _read_file(file)
        for key in sorted(found.keys() & tensors.keys()):
            raise FormatError(
                f"{show(key)} is in both {tensors[key].file.path} and {file}; name one file as the source"
            )
        tensors |= found
    if not tensors:
        raise FormatError(f"{path} holds no tensors")
    return tensors


def parse_index(data: bytes) -> dict[str, str]:
    """Return the name of the file that holds each key."""
    weight_map = parse_json_object(data).get("weight_map")
    if not isinstance(weight_map, dict):
        raise FormatError('it has no "weight_map" object, so it is no checkpoint index')
    for key, name in weight_map.items():
        if not isinstance(name, str) or not name.isprintable() or os.path.isabs(name) or ".." in name.split("/"):
            raise FormatError(f"it puts {show(key)} in {show(name)}, which is no file within the checkpoint's folder")
    return weight_map


def _read_index(path: str) -> dict[str, Stored]:
    weight_map = parse_index(read_bytes(path, MAX_JSON_SIZE))
    paths = {name: os.path.join(os.path.dirname(path), name) for name in sorted(set(weight_map.values()))}
    for key, name in weight_map.items():
        if not os.path.isfile(paths[name]):
            raise FormatError(f"the shard {show(name)}, which holds {show(key)}, is missing; download it")
    shards = {}
    for name, shard in paths.items():
        with naming(name):
            shards[name] = _read_file(shard)
    for key, name in weight_map.items():
        if key not in shards[name]:
            raise FormatError(f"it puts {show(key)} in {name}, which lacks it; download both again")
    # A tensor that the index forgot is still a weight of the model.
    unlisted = {key: tensor for shard in shards.values() for key, tensor in shard.items()}
    return unlisted | {key: shards[name][key] for key, name in weight_map.items()}


def _read_file(path: str) -> dict[str, Stored]:
    if not path.lower().endswith(_TORCH_SUFFIXES):
        return read_safetensors(File.at(path))
    from tt_tensor.checkpoint.sources.torch_file import read_torch_file

    return read_torch_file(File.at(path))


def _files_in(folder: str) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith(".") and name != "training_args.bin")
    except OSError as error:
        raise access_error("read", folder, error) from None
    for pattern in _PATTERNS:
        if found := fnmatch.filter(names, pattern):
            _require_every_shard(folder, found)
            return [os.path.join(folder, name) for name in found]
    raise FormatError(f"{folder} holds no .safetensors, .bin, .pth or .pt file")


def _require_every_shard(folder: str, names: list[str]) -> None:
    """With no index, names like model-00001-of-00003.safetensors still tell what is missing."""
    for name in names:
        if match := re.fullmatch(r"(.*-)(\d{5})(-of-(\d{5})\.\w+)", name):
            stem, number, rest, count = match.groups()
            first = 0 if f"{stem}00000{rest}" in names else 1
            for expected in (f"{stem}{n:0{len(number)}}{rest}" for n in range(first, first + int(count))):
                if expected not in names:
                    raise FormatError(f"{folder}: the shard {expected} is missing; download it")
