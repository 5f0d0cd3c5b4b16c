"""The JSON that ttnn writes for cores, shard specs, memory configs and program configs."""

import enum
import json
from typing import Any, TypeVar

from tt_tensor.arguments import expect, naming
from tt_tensor.errors import FormatError
from tt_tensor.spec.value import Value

T = TypeVar("T", bound="JsonForm")


class JsonForm:
    """What ttnn can write as JSON. Each kind has `_plain`, its fields, and the inverse, `_from_plain`."""

    _plain: Any
    _from_plain: Any

    def to_json(self) -> str:
        return json.dumps(self, default=_plain, sort_keys=True, separators=(",", ":"))

    @classmethod
    def from_json(cls: type[T], text: str) -> T:
        with naming(f"{cls.__name__}.from_json"):
            expect(text, str, "the text")
            try:
                return from_plain(cls, json.loads(text))
            except KeyError as error:
                problem = f"the key {error} is missing"
            except (TypeError, AttributeError):
                problem = "a field is missing, unknown or of the wrong type"
            except (ValueError, RecursionError) as error:
                problem = str(error)
            raise FormatError(f"{problem}; pass a text that {cls.__name__}.to_json wrote")


class JsonValue(Value, JsonForm):
    """An immutable value with such a form."""


def from_plain(kind: type[T], plain: object) -> T:
    """Return the value whose JSON text parses to `plain`."""
    value: T = kind._from_plain(plain)
    return value


def _plain(value: enum.Enum | JsonForm) -> object:
    return value.value if isinstance(value, enum.Enum) else value._plain()
