"""The tensors in a torch file's pickle. torch loads it with `weights_only`, so none of its code runs.

Trainers save plain data beside a model: NumPy's numbers, dates, paths and arguments. Each such name in the pickle gets
a stand-in of ours, which only holds what it is given. So not even NumPy's own unpickling sees the file.
"""

import argparse
import contextlib
import io
import pickle
import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.weights.formats.stored import Array

_WRAPPERS = ("state_dict", "model_state_dict", "model")
_MOST_CONTAINERS = 1 << 20  # a small pickle can hold each list twice in the next
_DISTRIBUTED = (
    "it holds distributed tensors (DTensor or ShardedTensor), of which each rank saves only its own part; "
    "gather the full state dict, and save that"
)


def load(torch: Any, source: io.BytesIO | str, device: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the tensors and arrays of the model, and those that stand beside it, such as an optimizer's."""
    try:
        state = _unpickled(torch, source, device)
    except pickle.UnpicklingError as error:
        raise FormatError(_why_refused(str(error))) from None
    except Exception as error:  # the unpickler raises all kinds on a damaged file
        raise FormatError(f"torch cannot load it: {show(error)}") from None
    if isinstance(state, Mapping):
        for name in _WRAPPERS:
            if isinstance(state.get(name), Mapping) and (model := _tensors_in(torch, state[name])):
                return model, _tensors_in(torch, {key: value for key, value in state.items() if key != name})
    if model := _tensors_in(torch, state):
        return model, {}
    raise FormatError("it holds no dictionary of tensors; save the model's state_dict")


def _unpickled(torch: Any, source: io.BytesIO | str, device: str) -> object:
    def attempt() -> object:
        if isinstance(source, io.BytesIO):
            source.seek(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(source, map_location=device, weights_only=True)

    try:
        return attempt()
    except pickle.UnpicklingError:
        if torch.__version__ < "2.6":  # which takes no stand-ins
            raise
    with _standing_in(torch.serialization):
        return attempt()


def _why_refused(complaint: str) -> str:
    if re.search("DTensor|ShardedTensor", complaint):
        return _DISTRIBUTED
    objects = "it is damaged, has a pickle_protocol other than 2, or holds objects"
    if name := re.search(r"GLOBAL (\S+)", complaint):
        objects = f"it holds objects, such as {show(name[1])},"
    return f"{objects} that only running its code could load; save the state_dict alone"


def _tensors_in(torch: Any, state: object) -> dict[str, Any]:
    """Join the keys of dictionaries and the positions in lists with dots."""
    found: dict[str, Any] = {}
    waiting = [("", state)]
    visited = 0
    while waiting:
        prefix, container = waiting.pop()
        visited += 1
        if visited > _MOST_CONTAINERS or prefix.count(".") > 100:
            raise FormatError("its lists and dictionaries are too many or too deep; save the state_dict alone")
        for name, item in _items(container):
            value = item.contents if isinstance(item, _Array) else item
            if type(value).__name__ == "DTensor":  # torch allows them once the program has imported them
                raise FormatError(_DISTRIBUTED)
            if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc"):
                key = f"{prefix}{name}"
                if key in found:
                    raise FormatError(f"two of its tensors have the key {show(key)}; save a flat state_dict")
                found[key] = value
            elif isinstance(value, Mapping | list | tuple | set | argparse.Namespace | _Record):
                waiting.append((f"{prefix}{name}.", value))
    return found


def _items(container: object) -> Iterable[tuple[object, object]]:
    if isinstance(container, argparse.Namespace | _Record):
        return vars(container).items()
    if isinstance(container, Mapping):
        return container.items()
    return enumerate(container) if isinstance(container, list | tuple | set) else ()


class _Note:
    """Stands in for a value that holds no tensor, such as a date."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass

    def __str__(self) -> str:  # as part of a key
        return "?"


class _Record:
    """Stands in for an object that is only its attributes."""


class _Dtype:
    def __init__(self, name: object, *flags: object) -> None:
        self.name = name
        self.order: object = "="

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.order = state[1]

    def values(self, data: bytes) -> Array | None:
        """The numbers or strings in `data`, or None if it holds anything else."""
        spelled = f"{self.order}{self.name}"
        if not re.fullmatch(r"[<>|=][biufcU][1-9]\d*", spelled):
            return None
        values = np.frombuffer(data, spelled)
        return values.astype(values.dtype.newbyteorder("="), copy=False)


class _Array:
    """Stands in for a NumPy array. Its `contents` are an array, or the list of the objects in it."""

    contents: object = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        if isinstance(data, list):
            self.contents = data
        elif (values := dtype.values(data)) is not None:
            self.contents = values.reshape(shape, order="F" if is_fortran else "C")


def _scalar(dtype: _Dtype, data: bytes) -> object:
    """A number may be the key of a tensor, so it keeps its value."""
    values = dtype.values(data)
    return _Note() if values is None else values.item()


_NOTES = {
    "builtins": "bool dict float int list range slice str tuple",
    "datetime": "date datetime time timedelta timezone",
    "dateutil.tz.tz": "tzlocal tzoffset tzutc",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "numpy": "bool bool_ float16 float32 float64 int8 int16 int32 int64 ndarray uint8 uint16 uint32 uint64",
    "pathlib": "Path PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "pathlib._local": "Path PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "pytz": "_UTC _p",
    "torch.torch_version": "TorchVersion",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
}
_STAND_INS: dict[str, object] = {
    **{f"{module}.{name}": _Note for module, names in _NOTES.items() for name in names.split()},
    "builtins.getattr": lambda *_: _Note,  # a time zone is made by a method of its class
    "builtins.bytes": lambda: b"",  # only empty ones are pickled so
    "builtins.frozenset": tuple,
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
    "argparse.Namespace": _Record,
    "types.SimpleNamespace": _Record,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy._core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy._core.multiarray.scalar": _scalar,
}
_lock = threading.Lock()


@contextlib.contextmanager
def _standing_in(serialization: Any) -> Iterator[None]:
    """torch has one list of what is allowed. The program's own entries for our names are set aside meanwhile."""

    def allow_only(entries: list[Any]) -> None:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(entries)

    def name_of(entry: Any) -> str:
        return str(entry[1]) if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"

    with _lock:
        before = serialization.get_safe_globals()
        kept = [entry for entry in before if name_of(entry) not in _STAND_INS]
        allow_only(kept + [(stand_in, name) for name, stand_in in _STAND_INS.items()])
        try:
            yield
        finally:
            allow_only(before)
