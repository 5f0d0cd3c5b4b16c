"""What a run gives: its report, and a Hugging Face checkpoint with a file for each layer, its dtypes and a recipe.

Until the run is over, the folder holds a hidden one of work and no config.json, so that nothing loads it by mistake.
"""

import contextlib
import fcntl
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch

from tt_tensor.arguments import naming, show
from tt_tensor.errors import CacheError
from tt_tensor.quantize.decoder import Layer
from tt_tensor.quantize.groups import DOWN, GATE_UP, GROUPS, OUTPUT, QKV, Precision
from tt_tensor.quantize.model import Model, layer_key
from tt_tensor.quantize.workspace import Workspace, is_complete, save_tensors
from tt_tensor.serialization.atomic import sweep_leftovers, write_atomically
from tt_tensor.serialization.paths import access_error, make_folder
from tt_tensor.weights.documents import read_json_object

_WORK = ".quantizing"
_SETTINGS = "settings.json"
_REPORT = "quantization.json"
_CONFIG = "config.json"
_INDEX = "model.safetensors.index.json"
# The fields of a config that say how the source's weights were stored. They are not true of ours.
_STORAGE_FIELDS = ("quantization_config", "compression_config", "quantization", "transformers_weights")

_PRECISION = "precision.json"
_RECIPES = {"meta": "recipe.py", "hf": "recipe.toml"}  # only Python can reorder q and k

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


class ResultFolder:
    """The folder that a run writes, or goes on writing."""

    def __init__(self, path: Path, model: Model, settings: dict[str, Any], companions: dict[str, bytes]) -> None:
        """`settings` is all that the result depends on. Only a run with the same may go on in the folder."""
        self._path = path
        self._model = model
        self._settings = settings
        self._companions = companions
        self.recipe = _RECIPES[settings["rope"]]
        shards = map(self._shard, range(model.depth + 1))
        self._files = {*shards, _INDEX, *companions, _PRECISION, self.recipe, _REPORT, _CONFIG}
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
        # We write the config after the report, so a config with no report is someone else's.
        own = self._files if (self._path / _REPORT).exists() else self._files - {_CONFIG}
        _refuse_other_files(self._path, own)
        make_folder(str(settings.parent))
        self._write_json(f"{_WORK}/{_SETTINGS}", {"settings": self._settings})

    def has_layer(self, index: int) -> bool:
        return is_complete(self._path / self._shard(index))

    def read_layer(self, index: int) -> Layer:
        tensors = safetensors.torch.load_file(self._path / self._shard(index))
        return {name: tensors[layer_key(index, name)] for name in self._model.shapes}

    def write_layer(self, index: int, layer: Layer) -> None:
        save_tensors(self._path / self._shard(index), {layer_key(index, name): layer[name] for name in layer})

    def write_dtypes(self, precision: Precision) -> None:
        """Say which dtypes the weights were rounded for, both to `tt_transformers` and to `convert`."""
        self._write_json(_PRECISION, _precision_document(precision))
        self._write_text(self.recipe, _recipe_text(precision, self._settings["rope"]))

    def finish(self, report: Quantization) -> None:
        """Write everything but the layers, and delete the work."""
        model = self._model
        save_tensors(self._path / self._shard(model.depth), {key: model.read(key) for key in model.other_keys()})
        shards = {layer_key(n, name): self._shard(n) for n in range(model.depth) for name in model.shapes}
        shards |= dict.fromkeys(model.other_keys(), self._shard(model.depth))
        size = sum((self._path / name).stat().st_size for name in set(shards.values()))
        self._write_json(_INDEX, {"metadata": {"total_size": size}, "weight_map": shards})
        for name, data in self._companions.items():
            write_atomically(self._path / name, [data])
        self._write_json(_REPORT, {"settings": self._settings, **asdict(report, dict_factory=_without_nans)})
        config = {name: value for name, value in model.source.config.items() if name not in _STORAGE_FIELDS}
        self._write_json(_CONFIG, config)
        shutil.rmtree(self._path / _WORK)

    def _shard(self, index: int) -> str:
        return f"model-{index + 1:05}-of-{self._model.depth + 1:05}.safetensors"

    def _write_text(self, name: str, text: str) -> None:
        write_atomically(self._path / name, [text.encode()])

    def _write_json(self, name: str, document: dict[str, Any]) -> None:
        self._write_text(name, json.dumps(document, indent=2) + "\n")

    def _read_own(self, path: Path) -> dict[str, Any]:
        with naming(str(path)):
            saved = read_json_object(str(path))
        settings = saved.pop("settings", None)
        if not isinstance(settings, dict):
            raise CacheError(f"{self._path} holds something else, such as {path.name}; name a new or empty folder")
        for name, wanted in self._settings.items():
            if settings.get(name) != wanted:
                raise CacheError(f"{self._path} is from a run with another {name}; delete it, or name another folder")
        return saved


def _without_nans(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in fields}


def _with_nans(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: math.nan if value is None else value for name, value in fields.items()}


def _precision_document(precision: Precision) -> dict[str, Any]:
    """Left to itself, `tt_transformers` would multiply by gate and up at a fidelity that suits only four bits."""
    decoders = {
        str(index): {
            "precision_cfg": {name: f"BFP{bits}" for name, bits in layer.items()},
            "fidelity_cfg": {"LI_FF1_FF3": "LOFI" if layer[GATE_UP.name] == 4 else "HIFI2_FP16"},
        }
        for index, layer in enumerate(precision)
    }
    return {"decoders": decoders}


def _recipe_text(precision: Precision, rope: str) -> str:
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
