"""`ttnn.dot_access`: dictionaries whose keys read as attributes."""

from typing import Any

__all__ = ["DotAccessDict", "make_dot_access_dict"]


class MissingKeyError(KeyError, AttributeError):
    """ttnn raises a KeyError. As an AttributeError too, it lets such a dictionary be copied and pickled."""


class KeysAsAttributes(dict[Any, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise MissingKeyError(name)
        return self[name]

    def __delattr__(self, name: str) -> None:
        del self[name]


class DotAccessDict(KeysAsAttributes):
    pass


def make_dot_access_dict(dictionary: dict[Any, Any], *, ignore_types: type | tuple[type, ...] | None = None) -> Any:
    def convert(value: Any) -> Any:
        if not isinstance(value, dict) or isinstance(value, (DotAccessDict, ignore_types or ())):
            return value
        return DotAccessDict({key: convert(member) for key, member in value.items()})

    return convert(dictionary if isinstance(dictionary, dict) else dict(dictionary))
