"""What a run keeps on disk: its finished steps, its report, and a checkpoint with a file for each layer."""

import contextlib
import fcntl
import json
import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from tt_tensor.arguments import naming, show
from tt_tensor.errors import CacheError, Error
from tt_tensor.quantize.decoder import Layer
from tt_tensor.quantize.groups import DOWN, GATE_UP, GROUPS, OUTPUT, QKV, Precision
from tt_tensor.quantize.model import Model, layer_key
from tt_tensor.serialization.atomic import sweep_leftovers, write_atomically
from tt_tensor.serialization.paths import access_error, make_folder
from tt_tensor.weights.documents import read_json_object
from tt_tensor.weights.formats.safetensors_file import read_safetensors
from tt_tensor.weights.formats.stored import File


@dataclass(frozen=True)
class Score:
    """How one way of storing the weights predicts text that was not used to choose them."""

    name: str
    bits: float  # for a weight of a projection, exponents included
    divergence: float  # Kullback-Leibler, from the original model, in nats for a token
    agreement: float  # the share of tokens at which the likeliest next one is the original's
    perplexity: float


@dataclass(frozen=True)
class QuantizedTensor:
    key: str
    dtype: str
    error: float  # what rounding changed in its outputs on the calibration text, over their size (root mean squares)


@dataclass(frozen=True)
class Quantization:
    """`scores` are for the result, ttnn's rounding to the same dtypes, all in `bfloat8_b`, and the original."""

    scores: list[Score]
    tensors: list[QuantizedTensor]
    calibration_tokens: int
    scoring_tokens: int
    recipe: str  # the file in the folder that gives `convert` these dtypes


PRECISION = "precision.json"
RECIPES = {"meta": "recipe.py", "hf": "recipe.toml"}  # only Python can reorder q and k

# The files of the llama recipe that hold each group.
_STEMS = {
    QKV: ("attention.wqkv_sharded_2d",),
    OUTPUT: ("attention.wo", "attention.wo_width_sharded_2d"),
    GATE_UP: ("feed_forward.w1_sharded", "feed_forward.w3_sharded"),
    DOWN: ("feed_forward.w2_sharded",),
}
_PYTHON_RECIPE = '''\
"""The llama recipe, with the dtypes for which these weights were rounded."""

from dataclasses import replace

from tt_tensor import bfloat4_b, bfloat8_b
from tt_tensor.checkpoint import llama

DTYPES = {{
{entries}}}


def recipe(source, target):
    for output in llama(source, target):
        yield replace(output, dtype=DTYPES.get(output.name.partition(".hidden_dim_")[0], output.dtype))
'''


def precision_document(precision: Precision) -> dict[str, Any]:
    """Left to itself, `tt_transformers` would multiply by gate and up at a fidelity that suits only four bits."""
    decoders = {
        str(index): {
            "precision_cfg": {name: f"BFP{bits}" for name, bits in layer.items()},
            "fidelity_cfg": {"LI_FF1_FF3": "LOFI" if layer[GATE_UP.name] == 4 else "HIFI2_FP16"},
        }
        for index, layer in enumerate(precision)
    }
    return {"decoders": decoders}


def recipe_text(precision: Precision, rope: str) -> str:
    groups = [(index, group, f"bfloat{bits[group.name]}_b") for index, bits in enumerate(precision) for group in GROUPS]
    if rope == "meta":
        entries = (f'    "layers.{n}.{stem}": {dtype},\n' for n, group, dtype in groups for stem in _STEMS[group])
        return _PYTHON_RECIPE.format(entries="".join(entries))
    rules = (
        f'[[rule]]\nmatch = "model.layers.{n}.{name}.weight"\ntranspose = true\ndtype = "{dtype}"\n'
        for n, group, dtype in groups
        for name in group.projections
    )
    return "\n".join(rules)


Tensors = dict[str, Tensor]


class Workspace:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, name: str) -> bool:
        return is_complete(self._path(name))

    def load(self, name: str) -> Tensors:
        return safetensors.torch.load_file(self._path(name))

    def save(self, name: str, tensors: Tensors) -> None:
        save_tensors(self._path(name), tensors)

    def remember(self, name: str, make: Callable[[], Tensors]) -> Tensors:
        """Return what `make` returned, in this run or in one that was killed."""
        if not self.has(name):
            self.save(name, make())
        return self.load(name)

    def scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """An array in a nameless file, which the system can page out, and deletes when the array is dropped."""
        size = math.prod(shape) * dtype.itemsize
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                if hasattr(os, "posix_fallocate"):  # so that a full disk is an error here, and no SIGBUS later
                    os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)
                return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=dtype).view(*shape)
        except OSError as error:
            raise access_error(f"keep {size:,} bytes of work in", str(self._folder), error) from None

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"


def is_complete(path: Path) -> bool:
    """Whether a file of tensors is there in full. One that a failed copy cut short is made again."""
    try:
        return bool(read_safetensors(File.at(str(path))))
    except Error:
        return False


def save_tensors(path: Path, tensors: Tensors) -> None:
    plain = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
    # Some releases of safetensors refuse two names for the same memory, as a pickled tied pair has.
    owners = {tensor.data_ptr(): key for key, tensor in plain.items()}
    plain |= {key: tensor.clone() for key, tensor in plain.items() if owners[tensor.data_ptr()] != key}
    write_atomically(path, [safetensors.torch.save(plain, metadata={"format": "pt"})])


# The folder that a run writes: a Hugging Face checkpoint with a file for each layer.
#
# Until the run is over, it holds a hidden folder of work and no config.json, so that nothing loads it by mistake.


_WORK, _SETTINGS, _REPORT = ".quantizing", "settings.json", "quantization.json"
_CONFIG, _INDEX = "config.json", "model.safetensors.index.json"
# What a config says of how its weights were stored, which no longer holds.
_STORAGE_FIELDS = ("quantization_config", "compression_config", "quantization", "transformers_weights")


def refuse_a_foreign_folder(path: Path) -> None:
    if os.path.lexists(path) and not os.path.isdir(path):
        raise CacheError(f"{path} is not a folder; name a new or empty one")
    if os.path.isdir(path) and not (os.path.exists(path / _WORK / _SETTINGS) or os.path.exists(path / _REPORT)):
        _refuse_other_files(path, ())


def _refuse_other_files(path: Path, own: Iterable[str]) -> None:
    try:
        others = set(os.listdir(path)) - {*own, _WORK, ".DS_Store", "lost+found"}
    except OSError as error:
        raise access_error("read", str(path), error) from None
    if others:
        raise CacheError(f"{path} holds something else, such as {show(min(others))}; name a new or empty folder")


class Folder:
    def __init__(self, path: Path, model: Model, settings: dict[str, Any], companions: dict[str, bytes]) -> None:
        """`settings` is all that the result depends on. Only a run with the same may go on in the folder."""
        self._path, self._model, self._settings, self._companions = path, model, settings, companions
        shards = map(self._shard, range(model.depth + 1))
        self._files = {*shards, _INDEX, *companions, PRECISION, RECIPES[settings["rope"]], _REPORT, _CONFIG}
        self.work = Workspace(path / _WORK)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        make_folder(str(self._path))
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise CacheError(f"another run is writing {self._path}; wait for it, or name another") from None
            yield
        finally:
            os.close(descriptor)

    def finished(self) -> Quantization | None:
        """Return the report of an earlier run that left nothing to do."""
        if not (self._path / _REPORT).exists():
            return None
        saved = self._read_own(self._path / _REPORT)
        if (self._path / _WORK).exists() or not all((self._path / name).exists() for name in self._files):
            return None
        if not all(map(self.has_layer, range(self._model.depth + 1))):
            return None
        try:
            scores = [Score(**_with_nans(fields)) for fields in saved.pop("scores")]
            tensors = [QuantizedTensor(**_with_nans(fields)) for fields in saved.pop("tensors")]
            return Quantization(scores, tensors, **saved)
        except (KeyError, TypeError, AttributeError):
            raise CacheError(f"{self._path / _REPORT} was edited; name another folder") from None

    def begin(self) -> None:
        settings = self._path / _WORK / _SETTINGS
        if settings.exists():
            self._read_own(settings)
        sweep_leftovers(self._path)
        # The config comes after the report, so without that it is someone else's.
        _refuse_other_files(self._path, self._files if (self._path / _REPORT).exists() else self._files - {_CONFIG})
        make_folder(str(settings.parent))
        self.write_json(f"{_WORK}/{_SETTINGS}", {"settings": self._settings})

    def has_layer(self, index: int) -> bool:
        return is_complete(self._path / self._shard(index))

    def read_layer(self, index: int) -> Layer:
        tensors = safetensors.torch.load_file(self._path / self._shard(index))
        return {name: tensors[layer_key(index, name)] for name in self._model.shapes}

    def write_layer(self, index: int, layer: Layer) -> None:
        save_tensors(self._path / self._shard(index), {layer_key(index, name): layer[name] for name in layer})

    def write_text(self, name: str, text: str) -> None:
        write_atomically(self._path / name, [text.encode()])

    def write_json(self, name: str, document: dict[str, Any]) -> None:
        self.write_text(name, json.dumps(document, indent=2) + "\n")

    def finish(self, report: Quantization) -> None:
        """Add all but the layers."""
        model = self._model
        save_tensors(self._path / self._shard(model.depth), {key: model.read(key) for key in model.other_keys()})
        shards = {layer_key(n, name): self._shard(n) for n in range(model.depth) for name in model.shapes}
        shards |= dict.fromkeys(model.other_keys(), self._shard(model.depth))
        size = sum((self._path / name).stat().st_size for name in set(shards.values()))
        self.write_json(_INDEX, {"metadata": {"total_size": size}, "weight_map": shards})
        for name, data in self._companions.items():
            write_atomically(self._path / name, [data])
        self.write_json(_REPORT, {"settings": self._settings, **asdict(report, dict_factory=_without_nans)})
        config = {name: value for name, value in model.source.config.items() if name not in _STORAGE_FIELDS}
        self.write_json(_CONFIG, config)
        shutil.rmtree(self._path / _WORK)

    def _shard(self, index: int) -> str:
        return f"model-{index + 1:05}-of-{self._model.depth + 1:05}.safetensors"

    def _read_own(self, path: Path) -> dict[str, Any]:
        with naming(str(path)):
            saved = read_json_object(str(path))
        if not isinstance(settings := saved.pop("settings", None), dict):
            raise CacheError(f"{self._path} holds something else, such as {path.name}; name a new or empty folder")
        for name, wanted in self._settings.items():
            if settings.get(name) != wanted:
                raise CacheError(f"{self._path} is from a run with another {name}; delete it, or name another folder")
        return saved


def _without_nans(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in fields}


def _with_nans(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: math.nan if value is None else value for name, value in fields.items()}
