"""`safetensors.safe_open` and `torch.load`, giving lazy tensors.

Each keeps its keys, dtypes and values. A call that cannot be served lazily goes to the loader itself. This module
imports no torch, since it runs as soon as either library has been imported.
"""

import contextlib
import functools
import os
from types import ModuleType
from typing import Any, ClassVar

from tt_tensor.errors import Error
from tt_tensor.weights.formats.safetensors_file import read_safetensors
from tt_tensor.weights.formats.stored import File, StoredTensor
from tt_tensor.weights.formats.torch_file import offset_in_file, read_torch_file, skeleton_of
from tt_tensor.weights.weight import stored_weight


def _lazy(stored: StoredTensor) -> Any:
    from tt_tensor.weights.lazy.lazy_tensor import lazy_tensor

    return lazy_tensor(stored_weight(stored))


class _Proxy:
    """Answers for an object of safetensors, but for the methods that read values."""

    _real: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Slice(_Proxy):
    def __init__(self, real: Any, stored: StoredTensor) -> None:
        self._real = real
        self._stored = stored

    def __getitem__(self, index: Any) -> Any:
        return _lazy(self._stored)[index].contiguous().clone()  # a view would hold all of the tensor


class SafeOpen(_Proxy):
    """Stands for `safe_open`, which programs also use as a type."""

    original: ClassVar[type]

    def __init__(self, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> None:
        self._real = self.original(filename, framework, device, **options)
        self._stored: dict[str, StoredTensor] = {}
        if framework in ("pt", "torch", "pytorch") and str(device or "cpu") == "cpu":
            from tt_tensor.weights.lazy.sources import hold

            with contextlib.suppress(Error):
                file = File.at(os.path.abspath(filename))
                self._held = hold(file)
                self._stored = {key: stored for key, stored in _header_of(file).items() if not stored.flaw}

    def __enter__(self) -> "SafeOpen":
        return self

    def __exit__(self, *exception: object) -> None:
        self._real.__exit__(*exception)

    def get_tensor(self, name: str) -> Any:
        if name not in self._stored:
            return self._real.get_tensor(name)
        self._real.get_slice(name)  # which raises once the file is closed
        return _lazy(self._stored[name])

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._real.offset_keys()}

    def get_slice(self, name: str) -> Any:
        real = self._real.get_slice(name)
        return _Slice(real, self._stored[name]) if name in self._stored else real


_header_of = functools.lru_cache(maxsize=4)(read_safetensors)  # some programs open a file again for each tensor


def patch_safe_open(module: ModuleType) -> None:
    found = getattr(module, "safe_open", SafeOpen)
    if found is not SafeOpen:
        SafeOpen.original = found
        vars(module)["safe_open"] = SafeOpen


def patch_torch_load(torch: ModuleType) -> None:
    real = torch.load

    @functools.wraps(real)
    def load(f: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
        usual = not args and options.keys() <= {"weights_only", "mmap"} and str(map_location or "cpu") == "cpu"
        state = _state_dict_in(torch, os.path.abspath(f)) if usual and isinstance(f, str | os.PathLike) else None
        return real(f, map_location, *args, **options) if state is None else state

    vars(torch)["load"] = vars(torch.serialization)["load"] = load


def _state_dict_in(torch: ModuleType, path: str) -> Any:
    """The lazy form of a file that holds one flat dictionary of tensors, or None for any other file."""
    try:
        file = File.at(path)
        skeleton = skeleton_of(file)
        state = torch.load(skeleton.data, "meta", weights_only=True) if skeleton else None
    except Exception:  # torch will say what is wrong with it, or load it under the caller's options
        return None
    if not isinstance(state, dict) or not all(_can_be_lazy(torch, each) for each in state.values()):
        return None
    try:
        tensors = read_torch_file(file)
    except Error:
        return None
    if tensors.keys() != state.keys() or any(each.flaw for each in tensors.values()):
        return None
    # Tied weights have the same values under two keys. Any other sharing of a storage is left to torch.
    views = {key: (each.offset, each.shape, each.strides, each.dtype) for key, each in tensors.items()}
    if len(set(views.values())) != len(set(map(offset_in_file, state.values()))):
        return None
    by_view = {view: _in_memory_order(_lazy(tensors[key]), state[key]) for key, view in reversed(views.items())}
    by_identity = {id(saved): _with_attributes(by_view[views[key]].data, saved) for key, saved in state.items()}
    state.update({key: by_identity[id(saved)] for key, saved in state.items()})
    return state


def _can_be_lazy(torch: ModuleType, saved: Any) -> bool:
    """`saved` is a value of the file, loaded on the meta device."""
    if type(saved) is not torch.Tensor or saved.requires_grad or offset_in_file(saved) is None:
        return False
    has_simple_attributes = all(isinstance(each, int | float | str | None) for each in vars(saved).values())
    return has_simple_attributes and bool(saved.permute(_memory_order(saved)).is_contiguous())


def _memory_order(tensor: Any) -> list[int]:
    return sorted(range(tensor.ndim), key=tensor.stride, reverse=True)


def _in_memory_order(tensor: Any, saved: Any) -> Any:
    """Keep a saved transpose's strides. They decide whether `contiguous` and `reshape` copy or share."""
    order = _memory_order(saved)
    return tensor.permute(order).contiguous().permute([order.index(dim) for dim in range(tensor.ndim)])


def _with_attributes(tensor: Any, saved: Any) -> Any:
    vars(tensor).update(vars(saved))
    return tensor
