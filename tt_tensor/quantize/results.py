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
import torch

from tt_tensor.arguments import naming, show
from tt_tensor.errors import CacheError, Error
from tt_tensor.quantize.config import without_storage
from tt_tensor.quantize.families import Layer
from tt_tensor.quantize.groups import GROUPS, Precision
from tt_tensor.quantize.loaders import PRECISION, RECIPES, XLA_DTYPES
from tt_tensor.quantize.model import Model, layer_key
from tt_tensor.quantize.workspace import Workspace, is_complete, save_tensors
from tt_tensor.serialization.atomic import sweep_leftovers, write_atomically
from tt_tensor.serialization.paths import access_error, make_folder
from tt_tensor.weights.documents import is_whole, read_json_object
from tt_tensor.weights.formats.stored import AnyFile

_WORK = ".quantizing"
_SETTINGS = "settings.json"
_REPORT = "quantization.json"
_CONFIG = "config.json"
_INDEX = "model.safetensors.index.json"
_BITS = {"bfloat4_b": 4, "bfloat8_b": 8}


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


def tokens_of_an_earlier_run(path: Path) -> int:
    """How many tokens the run in this folder was given, or 0."""
    for name in (_REPORT, f"{_WORK}/{_SETTINGS}"):
        with contextlib.suppress(Error, KeyError, TypeError):  # a `ResultFolder` says what is wrong
            tokens = read_json_object(str(path / name))["settings"]["number of tokens"]
            return tokens if is_whole(tokens, 1) else 0
    return 0


def _refuse_other_files(path: Path, own: Iterable[str]) -> None:
    try:
        others = set(os.listdir(path)) - {*own, _WORK, ".DS_Store", "lost+found"}
    except OSError as error:
        raise access_error("read", str(path), error) from None
    if others:
        raise CacheError(f"{path} holds something else, such as {show(min(others))}; name a new or empty folder")


class ResultFolder:
    """The folder that a run writes, or goes on writing."""

    def __init__(self, path: Path, model: Model, settings: dict[str, Any], companions: dict[str, AnyFile]) -> None:
        """`settings` is all that the result depends on. Only a run with the same may go on in the folder."""
        self._path = path
        self._model = model
        self._settings = settings
        self.recipe = RECIPES[settings["rope"]]
        self._essentials = {*map(self._shard, range(model.depth + 1)), _INDEX, PRECISION, self.recipe, _REPORT, _CONFIG}
        written = {*self._essentials, XLA_DTYPES, *RECIPES.values()}
        self._companions = {name: file for name, file in companions.items() if name not in written}
        self._extras = sorted([XLA_DTYPES, *self._companions])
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

    def earlier_report(self) -> Quantization | None:
        if not (self._path / _REPORT).exists():
            return None
        saved = self._read_own(self._path / _REPORT)
        saved.pop("files", None)
        with self._refusing_an_edited_report():
            scores = [Score(**_with_nans(fields)) for fields in saved.pop("scores")]
            tensors = [QuantizedTensor(**_with_nans(fields)) for fields in saved.pop("tensors")]
            return Quantization(scores, tensors, **saved)

    def restore(self) -> bool:
        """Give a finished folder back its lost files, if all of them are copies. Tell whether it is now whole."""
        with self._refusing_an_edited_report():
            names = {*self._essentials, *self._read_own(self._path / _REPORT).get("files", ())}
            lost = {name for name in names if not (self._path / name).exists()}
        if lost - self._companions.keys() or not all(map(self.has_layer, range(self._model.depth + 1))):
            return False
        for name in lost:
            self._copy(name)
        shutil.rmtree(self._path / _WORK, ignore_errors=True)
        return True

    def begin(self) -> None:
        settings = self._path / _WORK / _SETTINGS
        if settings.exists():
            self._read_own(settings)
        sweep_leftovers(self._path)
        own = self._essentials | {Path(name).parts[0] for name in self._extras}
        # We write the config after the report, so a config with no report is someone else's.
        _refuse_other_files(self._path, own if (self._path / _REPORT).exists() else own - {_CONFIG})
        make_folder(str(settings.parent))
        self._write_json(f"{_WORK}/{_SETTINGS}", {"settings": self._settings})

    def keep_layers(self, report: Quantization) -> Precision:
        """Note a finished run's layers as done, so that only lost ones are made again. Return that run's bits."""
        reported = {tensor.key: tensor for tensor in report.tensors}
        precision = []
        with self._refusing_an_edited_report():
            for index, storage in enumerate(self._model.as_stored):
                bits, errors = {}, {}
                for group in GROUPS:
                    for key in storage.stored_keys(group):
                        tensor = reported[layer_key(index, key)]
                        bits[group.name] = _BITS[tensor.dtype]
                        errors[key] = torch.tensor(float(tensor.error))
                self.work.save(f"errors-{index}", errors)
                precision.append(bits)
        return precision

    def has_layer(self, index: int) -> bool:
        return is_complete(self._path / self._shard(index))

    def read_layer(self, index: int) -> Layer:
        tensors = safetensors.torch.load_file(self._path / self._shard(index))
        storage = self._model.as_stored[index]
        return storage.split({name: tensors[layer_key(index, name)] for name in storage.shapes})

    def write_layer(self, layer: Layer) -> None:
        stored = self._model.as_stored[layer.number].join(layer)
        save_tensors(
            self._path / self._shard(layer.number), {layer_key(layer.number, key): stored[key] for key in stored}
        )

    def write_loader_files(self, texts: dict[str, str]) -> None:
        """Call this before rounding, so that a finished folder never gets a layer of other dtypes than it names."""
        if self._is_kept(PRECISION) and read_json_object(str(self._path / PRECISION)) != json.loads(texts[PRECISION]):
            raise CacheError(
                f"{self._path} lacks a file, and its {PRECISION} is not what this run would write; name another folder"
            )
        for name, text in texts.items():
            if not self._is_kept(name):
                write_atomically(self._path / name, [text.encode()])

    def finish(self, report: Quantization) -> None:
        """Write everything but the layers, and delete the work."""
        model = self._model
        if not self.has_layer(model.depth):
            save_tensors(self._path / self._shard(model.depth), {key: model.read(key) for key in model.other_keys()})
        shards = {layer_key(n, name): self._shard(n) for n, each in enumerate(model.as_stored) for name in each.shapes}
        shards |= dict.fromkeys(model.other_keys(), self._shard(model.depth))
        size = sum((self._path / name).stat().st_size for name in set(shards.values()))
        if not self._is_kept(_INDEX):
            self._write_json(_INDEX, {"metadata": {"total_size": size}, "weight_map": shards})
        for name in self._companions:
            if not self._is_kept(name):
                self._copy(name)
        fields = asdict(report, dict_factory=_without_nans)
        self._write_json(_REPORT, {"settings": self._settings, **fields, "files": self._extras})
        if not self._is_kept(_CONFIG):
            self._write_json(_CONFIG, without_storage(model.source.config))
        shutil.rmtree(self._path / _WORK)

    def _is_kept(self, name: str) -> bool:
        """Once a run has finished, the user may have edited any text in the folder."""
        return (self._path / _REPORT).exists() and (self._path / name).exists()

    def _copy(self, name: str) -> None:
        """A private file stays private. It gets its mode while it is empty, so it is made among the work."""
        file = self._companions[name]
        path = self._path / name
        draft = self._path / _WORK / "copy"
        make_folder(str(draft.parent))
        make_folder(str(path.parent))
        try:
            draft.unlink(missing_ok=True)
            draft.touch(os.stat(file.path).st_mode & 0o666 | 0o600)
            write_atomically(draft, [file.map().data])
            draft.replace(path)
        except Error:
            raise
        except OSError as error:
            raise access_error("write", str(path), error) from None

    @contextlib.contextmanager
    def _refusing_an_edited_report(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, AttributeError):
            raise CacheError(f"{self._path / _REPORT} was edited; name another folder") from None

    def _shard(self, index: int) -> str:
        return f"model-{index + 1:05}-of-{self._model.depth + 1:05}.safetensors"

    def _write_json(self, name: str, document: dict[str, Any]) -> None:
        write_atomically(self._path / name, [json.dumps(document, indent=2).encode(), b"\n"])

    def _read_own(self, path: Path) -> dict[str, Any]:
        with naming(str(path)):
            saved = read_json_object(str(path))
        settings = saved.pop("settings", None)
        if not isinstance(settings, dict):
            raise CacheError(f"{self._path} holds something else, such as {path.name}; name a new or empty folder")
        for name in self._settings | settings:
            if settings.get(name) != self._settings.get(name):
                raise CacheError(f"{self._path} is from a run with another {name}; delete it, or name another folder")
        return saved


def _without_nans(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in fields}


def _with_nans(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: math.nan if value is None else value for name, value in fields.items()}
