"""ttnn's enums, each made from the table on first use. Those that tt_tensor has are tt_tensor's."""

import functools
from typing import Any

import tt_tensor
from tt_tensor.spec.value import Choice
from tt_tensor.standin.table import ENUMS


def __getattr__(name: str) -> Any:
    if name not in ENUMS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _enum(name)


@functools.cache
def _enum(name: str) -> Any:
    if name in tt_tensor.__all__:  # type: ignore[attr-defined]
        return getattr(tt_tensor, name)
    members = {key: int(value) for key, value in (member.split("=") for member in ENUMS[name])}
    return Choice(name, members, module=__name__)  # type: ignore[call-arg]
