"""ttnn's registry of ops, which models use while they are imported or built."""

from collections.abc import Callable
from typing import Any

from tt_tensor.standin.stops import Absent

__all__ = ["get_fallback_function", "get_golden_function", "register_python_operation"]


def get_golden_function(operation: Any) -> Absent:
    """ttnn gives a twin of the kernel in torch. Like the kernel, this one may only be stored."""
    return Absent(f"the torch twin of {getattr(operation, 'python_fully_qualified_name', operation)}", is_kernel=True)


get_fallback_function = get_golden_function


def register_python_operation(*, name: str, **options: object) -> Callable[[Any], Any]:
    """Leave the decorated function as it is: nothing here traces ops."""
    return lambda function: function
