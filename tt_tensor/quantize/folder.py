"""The folder that a run writes: a Hugging Face checkpoint with a file for each layer.

Until the run is over, it holds a hidden folder of work and no config.json, so that nothing loads it by mistake.
"""

import contextlib
import fcntl
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch

from tt_tensor.arguments import naming, show
from tt_tensor.checkpoint.documents import read_json_object
from tt_tensor.errors import CacheError
from tt_tensor.quantize.decoder import Layer
from tt_tensor.quantize.model import Model, layer_key
from tt_tensor.quantize.report import Quantization, QuantizedTensor, Score
from tt_tensor.quantize.settings_files import PRECISION, RECIPES
from tt_tensor.quantize.workspace import Workspace, is_complete, save_tensors
from tt_tensor.serialization.atomic import sweep_leftovers, write_atomically
from tt_tensor.serialization.paths import access_error, make_folder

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
