"""`from_pretrained` of transformers, loading a quantized model as `Checkpoint` reads it.

transformers reads a plain checkpoint through the file loaders. Its own ways with a quantized one need a GPU, or drop
the scales. So it finds and fetches the files, and is then given their decoded weights as a state dict.
"""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from tt_tensor.errors import Error, FormatError, warn
from tt_tensor.weights.checkpoint import Checkpoint, stored_tensors
from tt_tensor.weights.quantized.fp8 import is_fp8

_HUB_OPTIONS = ("revision", "subfolder", "cache_dir", "local_files_only", "token", "proxies", "force_download")
_OWN_WAYS = ("state_dict", "quantization_config", "gguf_file")  # the caller has said how to get the weights
# In transformers' order. The gap is for a variant, such as ".fp16".
_SAFETENSORS = ("model{}.safetensors", "model.safetensors.index{}.json")
_TORCH_FILES = ("pytorch_model{}.bin", "pytorch_model.bin.index{}.json")
_MODELOPT = "hf_quant_config.json"
_ADAPTER = "adapter_config.json"


def patch_from_pretrained(module: ModuleType) -> None:
    real = module.PreTrainedModel.from_pretrained.__func__

    @functools.wraps(real)
    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        name = pretrained_model_name_or_path
        loaded = None
        if name is not None and all(options.get(option) is None for option in _OWN_WAYS):
            loaded = _Request(cls, os.fspath(name), options).load(functools.partial(real, cls, None, *args))
        return real(cls, name, *args, **options) if loaded is None else loaded

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


class _Request:
    """One call of `from_pretrained`."""

    def __init__(self, model_class: Any, name: str, options: dict[str, Any]) -> None:
        self._model_class = model_class
        self._name = name
        self._options = options
        self._hub = {key: options[key] for key in _HUB_OPTIONS if options.get(key) is not None}
        self._parts: set[str] = set()  # the keys of codes and scales

    def load(self, from_pretrained: Any) -> Any:
        """Return the quantized model, or None if transformers is to load it as usual.

        transformers takes a state dict only without a name, so what it would find by the name is added here.
        """
        state = self._decoded_weights()
        if state is None:
            return None
        config, rest = self._config()
        for level in _quantized_levels(config):
            del level.quantization_config
        given = {"config": config, "state_dict": state, "output_loading_info": True}
        model, report = from_pretrained(**rest | given)
        if not self._parts.isdisjoint(report["missing_keys"]):  # The model's own code applies the scales.
            return None
        model.config.name_or_path = self._name
        for part in model.modules():
            if getattr(part, "config", None) is model.config and hasattr(part, "name_or_path"):
                part.name_or_path = self._name
        if model.can_generate() and self._options.get("generation_config") is None:
            self._add_generation(model)
        return (model, report) if self._options.get("output_loading_info") else model

    def _decoded_weights(self) -> dict[str, Any] | None:
        """The state dict of a quantized model, or None if transformers is to read the files."""
        try:
            config, _ = self._config()
            path = self._fetch_weights(config)
        except (OSError, ValueError):  # transformers will say what is wrong
            return None
        if path is None:
            return None
        stated = [level.quantization_config for level in _quantized_levels(config)]
        is_quantized = bool(stated) or self._fetch(_MODELOPT) is not None
        try:
            source = Checkpoint(path)
            stored = stored_tensors(source)
            self._parts = {key for key, each in stored.items() if not each.beside_model} - set(source)
            is_quantized = is_quantized or bool(self._parts) or any(map(is_fp8, stored.values()))
            state = source.state_dict() if is_quantized else None
        except Error as error:
            if is_quantized and not any(map(_transformers_decodes, stated)):
                raise
            if is_quantized:
                warn(f"{error}. So transformers loads it in its own way", UserWarning)
            return None
        if state and (self._fetch(_ADAPTER) or (self._options.get("adapter_kwargs") or {}).get("_adapter_model_path")):
            raise FormatError(
                f"--lazy cannot apply an adapter to the quantized model {self._name}; merge the two first"
            )
        return state

    def _config(self) -> tuple[Any, dict[str, Any]]:
        """A config of our own, and the options that it has not taken up."""
        given: Any = self._options.get("config")
        rest = {key: value for key, value in self._options.items() if key not in ("config", *_HUB_OPTIONS)}
        if hasattr(given, "to_dict"):
            return copy.deepcopy(given), rest
        if self._model_class.config_class is None:
            raise ValueError("the model has no class of config")
        dtypes = {key: rest.pop(key) for key in ("dtype", "torch_dtype") if key in rest}  # the model needs them too
        config, unused = self._model_class.config_class.from_pretrained(
            given or self._name, return_unused_kwargs=True, **self._hub, **rest
        )
        return config, unused | dtypes

    def _fetch(self, file_name: str) -> str | None:
        from transformers.utils.hub import cached_file

        with contextlib.suppress(OSError):
            return cached_file(self._name, file_name, _raise_exceptions_for_missing_entries=False, **self._hub)
        return None

    def _fetch_weights(self, config: Any) -> str | None:
        """The path of the model's file, or of the index of its files."""
        from transformers.utils.hub import get_checkpoint_shard_files

        path = next(filter(None, map(self._fetch, self._file_names(config))), None)
        if path is not None and path.endswith(".json"):
            get_checkpoint_shard_files(self._name, path, **self._hub)  # type: ignore[no-untyped-call]
        return path

    def _file_names(self, config: Any) -> Iterator[str]:
        if stated := getattr(config, "transformers_weights", None):
            yield stated
            return
        variant, use_safetensors = self._options.get("variant"), self._options.get("use_safetensors")
        for is_safetensors, names in ((True, _SAFETENSORS), (False, _TORCH_FILES)):
            if use_safetensors in (None, is_safetensors):
                yield from (name.format(f".{variant}" if variant else "") for name in names)

    def _add_generation(self, model: Any) -> None:
        from transformers import GenerationConfig

        settings = {key: value for key, value in self._options.items() if key in vars(model.generation_config)}
        with contextlib.suppress(OSError):  # without that file, what the model took from its config stays
            model.generation_config = GenerationConfig.from_pretrained(self._name, **self._hub, **settings)
        if self._options.get("trust_remote_code"):
            with contextlib.suppress(OSError):  # few models have their own
                generate = model.load_custom_generate(self._name, trust_remote_code=True, **self._hub)
                model.generate = functools.partial(generate, model=model)


def _quantized_levels(config: Any) -> list[Any]:
    """The config, and those within it, that state a quantization."""
    inner = [value for value in vars(config).values() if hasattr(value, "sub_configs")]
    own = [config] if vars(config).get("quantization_config") else []
    return own + [level for each in inner for level in _quantized_levels(each)]


def _transformers_decodes(quantization: Any) -> bool:
    """It passes over a method that it does not know, and would then take the codes for the weights."""
    from transformers.quantizers.auto import AutoHfQuantizer

    settings = quantization if isinstance(quantization, dict) else quantization.to_dict()
    return bool(AutoHfQuantizer.supports_quant_method(settings))  # type: ignore[no-untyped-call]
