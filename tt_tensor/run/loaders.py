"""Makes the usual loaders of safetensors, torch and transformers give lazy tensors: what `tt-tensor run --lazy` does.

Each loader keeps its keys, dtypes and values. A call that cannot be served lazily goes to the loader itself.
"""

import copy
import functools
import io
import os
from types import ModuleType
from typing import Any

import wrapt

from tt_tensor.errors import Error, FormatError, warn
from tt_tensor.serialization.paths import FilePath
from tt_tensor.weights.checkpoint import Checkpoint
from tt_tensor.weights.formats.safetensors_file import read_safetensors
from tt_tensor.weights.formats.stored import File, StoredTensor
from tt_tensor.weights.formats.torch_file import offset_in_file, read_torch_file, skeleton_of
from tt_tensor.weights.weight import stored_weight

_WHERE = ("revision", "subfolder")
_HUB_OPTIONS = (*_WHERE, "cache_dir", "local_files_only", "token")

_lazy_files: set[str] = set()


@functools.cache
def install() -> None:
    """Import nothing, since a script may set these libraries' environment variables before it imports them."""
    for module in ("safetensors", "safetensors.torch", "transformers.modeling_utils"):
        wrapt.register_post_import_hook(_patch_safe_open, module)
    wrapt.register_post_import_hook(_patch_torch_load, "torch")
    wrapt.register_post_import_hook(_patch_torch_save, "torch")
    wrapt.register_post_import_hook(_patch_from_pretrained, "transformers.modeling_utils")


def _lazy(stored: StoredTensor) -> Any:
    from tt_tensor.weights.lazy.lazy_tensor import lazy_tensor

    _lazy_files.add(stored.file.path)
    return lazy_tensor(stored_weight(stored))


class _Proxy:
    """Answers for an object of safetensors, but for the methods that read values."""

    def __init__(self, real: Any, stored: Any) -> None:
        self._real, self._stored = real, stored

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Slice(_Proxy):
    def __getitem__(self, index: Any) -> Any:
        return _lazy(self._stored)[index].contiguous()


class _OpenFile(_Proxy):
    def __enter__(self) -> "_OpenFile":
        return self

    def __exit__(self, *exception: object) -> None:
        self._real.__exit__(*exception)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...] if name in self._stored else self._real.get_tensor(name)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._real.offset_keys()}

    def get_slice(self, name: str) -> Any:
        real = self._real.get_slice(name)
        return _Slice(real, self._stored[name]) if name in self._stored else real


def _patch_safe_open(module: ModuleType) -> None:
    real = getattr(module, "safe_open", None)
    if not isinstance(real, type):  # The module does without it, or has ours already.
        return

    def safe_open(filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
        file = real(filename, framework, device, **options)
        if framework not in ("pt", "torch", "pytorch") or str(device or "cpu") != "cpu":
            return file
        try:
            tensors = read_safetensors(File.at(os.path.abspath(filename)))
        except Error:
            return file
        return _OpenFile(file, {key: stored for key, stored in tensors.items() if not stored.flaw})

    vars(module)["safe_open"] = safe_open


def _patch_torch_load(torch: ModuleType) -> None:
    real = torch.load

    @functools.wraps(real)
    def load(f: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
        usual = not args and options.keys() <= {"weights_only", "mmap"} and str(map_location or "cpu") == "cpu"
        state = _state_dict_in(torch, os.path.abspath(f)) if usual and isinstance(f, str | os.PathLike) else None
        return real(f, map_location, *args, **options) if state is None else state

    vars(torch)["load"] = load


def _patch_torch_save(torch: ModuleType) -> None:
    """torch empties a file before it reads the tensors to save, which would destroy the file that they come from."""
    real = torch.save

    @functools.wraps(real)
    def save(obj: Any, f: Any, *args: Any, **options: Any) -> None:
        if not (isinstance(f, str | os.PathLike) and _is_lazy_file(f)):
            real(obj, f, *args, **options)
            return
        saved = io.BytesIO()
        real(obj, saved, *args, **options)
        with open(f, "wb") as file:  # in place, as torch does, so that its links and its mode stay
            file.write(saved.getbuffer())

    vars(torch)["save"] = save


def _is_lazy_file(path: FilePath) -> bool:
    return os.path.exists(path) and any(os.path.exists(own) and os.path.samefile(own, path) for own in [*_lazy_files])


def _state_dict_in(torch: ModuleType, path: str) -> Any:
    """The lazy form of a file that holds one flat dictionary of tensors, or None for any other file."""
    try:
        skeleton = skeleton_of(File.at(path))
        state = torch.load(skeleton.data, "meta", weights_only=True) if skeleton else None
    except Exception:  # torch will say what is wrong with it, or load it under the caller's options
        return None
    if not isinstance(state, dict) or not all(type(each) is torch.Tensor for each in state.values()):
        return None
    # Tied weights are one tensor under two keys. Any other sharing of a storage is left to torch.
    places = [offset_in_file(each) for each in state.values()]
    if None in places or any(each.requires_grad for each in state.values()):
        return None
    orders = {key: sorted(range(each.ndim), key=each.stride, reverse=True) for key, each in state.items()}
    if not all(each.permute(orders[key]).is_contiguous() for key, each in state.items()):
        return None
    try:
        tensors = read_torch_file(File.at(path))
    except Error:
        return None
    views = {key: (each.offset, each.shape, each.strides, each.dtype) for key, each in tensors.items()}
    if any(each.flaw for each in tensors.values()):
        return None
    if views.keys() != state.keys() or len(set(views.values())) != len(set(places)):
        return None
    lazy = {view: _in_memory_order(_lazy(tensors[key]), orders[key]) for key, view in reversed(views.items())}
    state.update({key: lazy[view].detach() for key, view in views.items()})
    return state


def _in_memory_order(tensor: Any, order: list[int]) -> Any:
    """Keep a saved transpose's strides. They decide whether `contiguous` and `reshape` copy or share."""
    return tensor.permute(order).contiguous().permute([order.index(dim) for dim in range(tensor.ndim)])


def _patch_from_pretrained(module: ModuleType) -> None:
    """It reads plain checkpoints through the other two loaders. Its own ways with quantized ones need a GPU."""
    real = module.PreTrainedModel.from_pretrained.__func__

    @functools.wraps(real)
    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        name = pretrained_model_name_or_path
        if name is None or options.keys() & {"state_dict", "quantization_config", "gguf_file", "variant"}:
            return real(cls, name, *args, **options)
        rest = dict(options)
        if (config := _quantized_config(cls, name, rest)) is None:
            return real(cls, name, *args, **options)
        try:
            state = Checkpoint(name, **{key: rest.pop(key) for key in _WHERE if rest.get(key)}).state_dict()
        except FormatError as error:
            warn(f"{error}. So transformers loads it in its own way", UserWarning)
            return real(cls, name, *args, **options)
        return real(cls, None, *args, **rest | {"config": config, "state_dict": state})

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


def _quantized_config(model_class: Any, name: Any, options: dict[str, Any]) -> Any:
    """The model's config less its quantization, or None if it has none. Options that it takes up leave `options`."""
    config: Any = options.get("config")
    loaded = hasattr(config, "to_dict")
    if not loaded:
        hub = {key: options[key] for key in _HUB_OPTIONS if key in options}
        found, _ = model_class.config_class.get_config_dict(config or name, **hub)
        config = (
            model_class.config_class.from_pretrained(config or name, **hub) if "quantization_config" in found else None
        )
    if not getattr(config, "quantization_config", None):
        return None
    config = copy.deepcopy(config)
    del config.quantization_config
    if not loaded:
        config.update(
            {key: options.pop(key) for key in options.keys() & vars(config).keys() - {"dtype", "torch_dtype"}}
        )
    return config
