"""From a path or a model's name to its config and where each of its tensors lies."""

import os
import posixpath
from typing import Any, NamedTuple

from tt_tensor.arguments import naming, show
from tt_tensor.errors import FormatError, SpecError, warn
from tt_tensor.threads import run_on_threads
from tt_tensor.weights import hub, ranks
from tt_tensor.weights.documents import MAX_JSON_SIZE, is_whole, parse_json_object
from tt_tensor.weights.folder import ADAPTER, TORCH_SUFFIXES, WEIGHT_SUFFIXES, Folder, adapters, candidates, choose
from tt_tensor.weights.formats.safetensors_file import read_safetensors
from tt_tensor.weights.formats.stored import AnyFile, File, StoredTensor
from tt_tensor.weights.quantized.detection import adapted_modules

_CONFIG = "config.json"
_PARAMS = "params.json"
_PIPELINE = "model_index.json"
_MOST_NAMED = 10
_REQUESTS_AT_ONCE = 8


class Location(NamedTuple):
    folder: Folder
    name: str | None  # of the one file that was asked for

    @property
    def path(self) -> str:
        return os.path.join(self.folder.path, self.name) if self.name else self.folder.path

    def read_config(self, name: str = _CONFIG) -> dict[str, Any]:
        """A JSON file beside the weights, or an empty dictionary if there is none."""
        path = os.path.join(self.folder.path, name)
        with naming(path):
            is_there = self.folder.has(name) or os.path.lexists(path)
            return parse_json_object(self.folder.file(name).read(0, MAX_JSON_SIZE + 1)) if is_there else {}


def locate(source: str, revision: str | None = None, subfolder: str | None = None) -> Location:
    if subfolder is not None and not _is_within(subfolder):
        raise SpecError(f"got subfolder={show(subfolder)}; name a folder within the model, such as 'unet'")
    if hub.is_address(source) and not os.path.lexists(source):
        return _locate_address(hub.parse_address(source), revision, subfolder)
    is_file_name = source.lower().endswith((*WEIGHT_SUFFIXES, ".json"))
    if not (os.path.lexists(source) or is_file_name) and hub.could_be_model_name(source):
        with naming(f"there is no file or folder {source}, so it was taken as a Hugging Face model"):
            return Location(hub.open_model(source, revision, subfolder), None)
    path = os.path.abspath(File.at(os.path.join(source, subfolder) if subfolder else source).path)
    if revision is not None:
        raise SpecError(f"{source} is on this machine, so it has no revision; name the model as the hub does")
    if os.path.isdir(path):
        return Location(Folder(path), None)
    return Location(Folder(os.path.dirname(path)), os.path.basename(path))


def _locate_address(address: hub.Address, revision: str | None, subfolder: str | None) -> Location:
    if revision is not None and address.revision not in (None, revision):
        raise SpecError(f"the address has the revision {show(address.revision)}, and not {show(revision)}; give one")
    if not _is_within(address.folder):
        raise SpecError(f"the address leads to {show(address.folder)}, which is no folder within the model")
    inner = posixpath.join(address.folder, subfolder or "")
    with naming(f"the Hugging Face model {address.model}"):
        return Location(hub.open_model(address.model, revision or address.revision, inner), address.file)


def read_tensors(location: Location, stated: object = None) -> dict[str, StoredTensor]:
    """Read the headers of a file, of the files that an index names, or of the model in a folder.

    `stated` is the `transformers_weights` of the config, which goes before a folder's other files.
    """
    folder = location.folder
    names = [location.name] if location.name else _chosen(folder, stated)
    tensors: dict[str, StoredTensor] = {}
    used: set[str] = set()
    for name in names:
        path = os.path.join(folder.path, name)
        with naming(path):
            found = _read_index(folder, name) if name.lower().endswith(".json") else _read_file(folder.file(name))
        if repeated := found.keys() & tensors.keys():
            key = min(repeated)
            first = tensors[key].file.path
            advice = ranks.why_repeated(os.path.basename(first), os.path.basename(found[key].file.path))
            raise FormatError(f"{show(key)} is in both {first} and {path}; {advice}")
        tensors |= found
        used |= {path, *(tensor.file.path for tensor in found.values())}
    if not tensors:
        raise FormatError(f"{location.path} holds no tensors")
    if not location.name:
        _name_the_rest(folder, used)
    return tensors


def refuse_adapter_beside(location: Location, tensors: dict[str, StoredTensor]) -> None:
    """transformers applies an adapter that it finds in a model's folder, so the other files alone are another model."""
    taken = _file_names(tensors)
    if location.name or adapters(taken) == taken:
        return
    with_pairs = _file_names({key: tensor for key, tensor in tensors.items() if adapted_modules([key])})
    found = [name for name in adapters(location.folder.names()) if name not in taken or name in with_pairs]
    if found:
        raise FormatError(
            f"{location.path}: the adapter {show(found[0])} lies beside the model, and would be left out; merge the "
            "two, as peft's merge_and_unload does, or take the model alone by its own file or with --raw (raw=True)"
        )


def why_no_model(location: Location, tensors: dict[str, StoredTensor]) -> str:
    """Say why files that could be read are still not a model, or nothing."""
    folder = location.folder
    taken = _file_names(tensors)
    name = taken[0]
    if name.startswith(ADAPTER):
        return "it is an adapter, without the model that it adapts; merge the two, or take it with --raw (raw=True)"
    if name.startswith("consolidated.") and ranks.is_slice(name, folder.names()):
        return f"this and its numbered neighbours {ranks.SLICES}"
    if name.startswith("consolidated.00.") and _lacks_heads(location, tensors):
        return f"{name} has fewer heads than {_PARAMS} gives, so it and its absent neighbours {ranks.SLICES}"
    if reason := ranks.why_not_gathered(tensors):
        return reason
    if ranks.has_rank(name) and ranks.lacks_ranks(taken, folder.names()):
        return ranks.one_of_many(name)
    above, own = os.path.split(folder.path)
    if ranks.is_rank_folder(own) and ranks.lacks_ranks([own], Folder(above).names()):
        return ranks.one_of_many(own)
    return ""


def _file_names(tensors: dict[str, StoredTensor]) -> list[str]:
    return sorted(map(os.path.basename, {tensor.file.path for tensor in tensors.values()}))


def _lacks_heads(location: Location, tensors: dict[str, StoredTensor]) -> bool:
    """Whether Meta's first file is a slice, which its name alone does not tell."""
    queries = tensors.get("layers.0.attention.wq.weight")
    if queries is None or len(queries.shape) != 2:
        return False
    params = location.read_config(_PARAMS)
    heads, head_size, dim = (params.get(name, 0) for name in ("n_heads", "head_dim", "dim"))
    rows = heads * head_size if is_whole(heads, 1) and is_whole(head_size, 1) else dim
    return is_whole(rows) and queries.shape[0] < rows


def parse_index(data: bytes) -> dict[str, str]:
    """Return the name of the file that holds each key."""
    weight_map = parse_json_object(data).get("weight_map")
    if not isinstance(weight_map, dict):
        raise FormatError('it has no "weight_map" object, so it is no checkpoint index')
    for key, name in weight_map.items():
        if not _is_within(name):
            raise FormatError(f"it puts {show(key)} in {show(name)}, which is no file within the checkpoint's folder")
    return weight_map


def _is_within(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and not os.path.isabs(name) and ".." not in name.split("/")


def _chosen(folder: Folder, stated: object) -> list[str]:
    names = folder.names()
    with naming(folder.path):
        if stated is None:
            _refuse_folder_of_models(folder, names)
            chosen = choose(names)
            folder.require_whole(chosen)
            return chosen
        if not _is_within(stated) or not folder.has(str(stated)):
            raise FormatError(f"{_CONFIG} has the transformers_weights {show(stated)}, which is no file in the folder")
        return [str(stated)]


def _refuse_folder_of_models(folder: Folder, names: list[str]) -> None:
    """A diffusers pipeline has a folder for each of its models, whatever lies beside them."""
    has_weights = bool(candidates(names))
    if has_weights and _PIPELINE not in names:
        return
    subfolders = folder.subfolders()
    if parts := list(filter(ranks.is_rank_folder, subfolders)):
        raise FormatError(ranks.one_of_many(parts[0]))
    if subfolders:
        otherwise = ", or give one of its own files as the source" if has_weights else ""
        raise FormatError(
            f"its models are in the folders {_listed(subfolders)}; choose one with --subfolder (subfolder=){otherwise}"
        )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(show, names[:_MOST_NAMED])) + more


def _name_the_rest(folder: Folder, used: set[str]) -> None:
    names = candidates(folder.names())
    if rest := [name for name in names if os.path.join(folder.path, name) not in used]:
        taken = min(used, key=lambda path: (not path.endswith(".json"), path))
        warn(f"took {taken} as the model, and passed over {_listed(rest)}", UserWarning)


def _read_index(folder: Folder, index: str) -> dict[str, StoredTensor]:
    weight_map = parse_index(folder.file(index).read(0, MAX_JSON_SIZE + 1))
    paths = {name: os.path.join(os.path.dirname(index), name) for name in sorted(set(weight_map.values()))}
    absent = {name for name, path in paths.items() if not folder.has(path)}
    for key, name in weight_map.items():
        if name in absent:
            raise FormatError(f"the shard {show(name)}, which holds {show(key)}, is missing; download it")
    shards: dict[str, dict[str, StoredTensor]] = {name: {} for name in paths}

    def read_shard(name: str) -> None:
        with naming(name):
            shards[name] = _read_file(folder.file(paths[name]))

    is_slow = isinstance(folder, hub.HubFolder) and all(name.endswith(".safetensors") for name in paths)
    run_on_threads(read_shard, list(paths), _REQUESTS_AT_ONCE if is_slow else 1)
    for key, name in weight_map.items():
        if key not in shards[name]:
            raise FormatError(f"it puts {show(key)} in {name}, which lacks it; download both again")
    # A tensor that the index forgot is still a weight of the model.
    unlisted = {key: tensor for shard in shards.values() for key, tensor in shard.items()}
    return unlisted | {key: shards[name][key] for key, name in weight_map.items()}


def _read_file(file: AnyFile) -> dict[str, StoredTensor]:
    start = file.read(0, 24)
    if start == b"version https://git-lfs.":
        raise FormatError("it is a Git LFS pointer; run `git lfs pull` to get the weights")
    if start.startswith(b"GGUF"):
        raise FormatError("it is a GGUF file, which is not read; use the model's safetensors")
    if not file.path.lower().endswith(TORCH_SUFFIXES):
        return read_safetensors(file)
    from tt_tensor.weights.formats.torch_file import read_torch_file

    return read_torch_file(file)
