"""Checks of the numbers that callers pass."""

import numbers

from tt_tensor.errors import DeviceError
from tt_tensor.spec.value import show


def whole_number(value: object, name: str, call: str, low: int = 0, high: int = 2**62) -> int:
    """Return `value` as an int, if it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}, below 2**62" if high == 2**62 else f"from {low} to {high}"
        raise DeviceError(f"{call}: {name} is {show(value)}; pass a whole number {limits}")
    return int(value)
