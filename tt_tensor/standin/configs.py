"""ttnn's compute-kernel, program and convolution configs: plain values, each made from the table on first use."""

import enum
import functools
import json
import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tt_tensor import Arch, CoreCoord, CoreGrid, CoreRangeSet, SpecError
from tt_tensor.arguments import as_flag, as_int, as_ints, as_number, expect, named, naming, show, suggest
from tt_tensor.spec.cores import as_core
from tt_tensor.spec.json_form import JsonForm, from_plain
from tt_tensor.standin import enums
from tt_tensor.standin.table import CONFIGS

__all__ = [
    "UnaryWithParam",
    "init_device_compute_kernel_config",
    "layernorm_default_compute_config",
    "rmsnorm_default_compute_config",
]

_FIELD = re.compile(r"(\w+): (\S+)( \| None)?(?: = (.+))?")
# Fields that take another field's value when they are left out.
_FOLLOWS = {"out_block_h": "per_core_M", "out_block_w": "per_core_N"}
# The table has the first of ttnn's constructors for each config. These defaults come from a second one.
_OTHER_DEFAULTS = {"num_slices": "0"}
_EMPTY_MINIMAL_MATMUL = dict.fromkeys(("M_block_size", "K_block_size", "N_block_size", "subblock_h", "subblock_w"), 0)


class FieldError(SpecError, TypeError, AttributeError):
    """A config lacks a field, or was given one that it does not have."""


class UnaryWithParam:
    """An activation to fuse into a kernel, and its parameters."""

    __slots__ = ("op_type", "params")

    @named
    def __init__(self, op_type: Any, *params: float) -> None:
        if isinstance(op_type, tuple | list) and op_type and not params:
            params = tuple(op_type[1:])
            op_type = op_type[0]
        self.op_type: enum.Enum = expect(op_type, enums.UnaryOpType, "op_type")
        self.params = [float(np.float32(as_number(param, "each parameter"))) for param in params]

    def __repr__(self) -> str:
        params = f", params=[{', '.join(f'{param:g}' for param in self.params)}]" if self.params else ""
        return f"UnaryWithParam(op_type=UnaryOpType::{self.op_type.name}{params})"

    def _plain(self) -> object:
        return {"op_type": self.op_type, "param": self.params}

    @classmethod
    def _from_plain(cls, plain: Any) -> "UnaryWithParam":
        return cls(enums.UnaryOpType(plain["op_type"]), *plain["param"])


_NESTED: dict[str, Any] = {kind.__name__: kind for kind in (CoreCoord, CoreRangeSet, UnaryWithParam)}
_CONVERTERS: dict[str, Callable[[Any, str], Any]] = {
    "bool": as_flag,
    "int": as_int,
    "float": as_number,
    "Sequence[int]": lambda value, name: list(as_ints(value, name)),
    "CoreCoord": lambda value, name: as_core((value.x, value.y) if isinstance(value, CoreGrid) else value, name),
    "CoreRangeSet": lambda value, name: expect(value, CoreRangeSet, name),
    "UnaryWithParam": lambda value, _: value if isinstance(value, UnaryWithParam) else UnaryWithParam(value),
}


class _Field(NamedTuple):
    kind: str
    optional: str | None
    default_json: str | None

    def convert(self, value: object, name: str) -> Any:
        if value is None and self.optional:
            return None
        if self.kind in _CONVERTERS:
            return _CONVERTERS[self.kind](value, name)
        return expect(value, getattr(enums, self.kind), name)

    def default(self, name: str) -> Any:
        text = self.default_json or _OTHER_DEFAULTS.get(name)
        if text is None:
            raise FieldError(f"{name} is missing; pass it by keyword")
        value = json.loads(text)
        if isinstance(value, str):
            return getattr(enums, self.kind)[value]
        return CoreRangeSet(value) if self.kind == "CoreRangeSet" and value is not None else value


class Config:
    """Takes its fields by keyword. As in ttnn, they can be changed later, and no other can be added."""

    _fields: ClassVar[dict[str, _Field]]

    def __init__(self, **given: Any) -> None:
        if not given and type(self).__name__ == "MinimalMatmulConfig":
            given = {**_EMPTY_MINIMAL_MATMUL, "compute_with_storage_grid_size": (0, 0)}
        for name, leader in _FOLLOWS.items():
            if name in self._fields and given.get(name) is None:
                given[name] = given.get(leader)
        if "legacy_rsqrt" in self._fields:  # ttnn still takes it, and ignores it
            given.pop("legacy_rsqrt", None)
        with naming(type(self).__name__):
            defaults = {name: field.default(name) for name, field in self._fields.items() if name not in given}
        for name, value in (given | defaults).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        with naming(type(self).__name__):
            if name not in self._fields:
                raise FieldError(f"it has no field {show(name)}{suggest(name, self._fields)}")
            vars(self)[name] = self._fields[name].convert(value, name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"


class _MatmulConfig(Config, JsonForm):
    def _plain(self) -> object:
        return vars(self)

    @classmethod
    def _from_plain(cls, plain: Any) -> "_MatmulConfig":
        return cls(**{name: cls._read(name, value) for name, value in plain.items()})

    @classmethod
    def _read(cls, name: str, value: object) -> object:
        kind = _NESTED.get(cls._fields[name].kind) if name in cls._fields else None
        return value if kind is None or value is None else from_plain(kind, value)


def __getattr__(name: str) -> Any:
    if name not in CONFIGS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return config_named(name)


@functools.cache
def config_named(name: str) -> Any:
    fields = {field: _Field(*rest) for field, *rest in _FIELD.findall("\n".join(CONFIGS[name]))}
    members: dict[str, object] = {"_fields": fields, "__module__": __name__}
    if name == "Op2DSliceConfig":
        members["SliceTypeEnum"] = enums.SliceTypeEnum
    return type(name, (_MatmulConfig if name.startswith("MatmulMultiCore") else Config,), members)


@named
def init_device_compute_kernel_config(arch: Arch, device_kernel_config: Config | None = None, **fields: Any) -> Any:
    """Return a copy of `device_kernel_config`, or else a config of `fields`. Both families of chips take the same."""
    expect(arch, Arch, "arch")
    kind = config_named("WormholeComputeKernelConfig")
    if device_kernel_config is not None:
        return kind(**vars(expect(device_kernel_config, kind, "device_kernel_config")))
    return kind(**{"math_fidelity": enums.MathFidelity.LoFi, **fields})


@named
def layernorm_default_compute_config(arch: Arch) -> Any:
    return init_device_compute_kernel_config(
        arch, math_fidelity=enums.MathFidelity.HiFi4, math_approx_mode=False, fp32_dest_acc_en=True
    )


@named
def rmsnorm_default_compute_config(arch: Arch) -> Any:
    return init_device_compute_kernel_config(arch, math_fidelity=enums.MathFidelity.HiFi4)
