"""Matching a call's arguments with a golden's parameters, by the signatures that ttnn's bindings carry."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tt_tensor.mock.calls import NoValues, operands_in
from tt_tensor.mock.golden.table import Golden

# nanobind's: the text, the docstring, and the defaults that the text refers to by number.
NativeSignature = tuple[str, str | None, Sequence[Any] | None]

_BRACKETS = re.compile(r"\[[^\[\]]*\]")
_PARAMETER = re.compile(r"(?P<name>\w+): (?P<type>.*?)(?: = \\=?(?P<default>\d+))?")
_TENSOR = re.compile(r"\bTensor\b")
_NUMBER = re.compile(r"\b(int|float)\b")


@dataclass(eq=False)
class Overload:
    names: list[str]
    positional: int  # how many of the names may be given by position
    types: dict[str, str]
    defaults: dict[str, Any]

    def named(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self.names, args, strict=False)), **keywords}

    def takes(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
        given = self.named(args, keywords)
        if len(args) > self.positional or len(given) < len(args) + len(keywords):
            return False
        if given.keys() | self.defaults.keys() != self.types.keys():
            return False
        return all(_could_be(value, self.types[name]) for name, value in given.items())


def _could_be(value: Any, kind: str) -> bool:
    """ttnn has accepted the call, so this only has to tell its overloads apart."""
    if value is None:
        return "None" in kind
    if operands_in(value):
        return bool(_TENSOR.search(kind))
    return not _TENSOR.search(kind) or bool(_NUMBER.search(kind)) or value == []


class Signature:
    """All the ways to call one kernel."""

    def __init__(self, native: Sequence[NativeSignature]) -> None:
        self.overloads = [_parsed(text, defaults or ()) for text, _, defaults in native]
        self._chosen: dict[tuple[Any, ...], Overload] = {}  # by the keywords and the types of a call

    def overload_for(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Overload:
        if len(self.overloads) == 1:
            return self.overloads[0]
        kind = (*map(type, args), *keywords, *map(type, keywords.values()))
        if kind not in self._chosen:
            fitting = [overload for overload in self.overloads if overload.takes(args, keywords)]
            if not fitting:
                raise NoValues("whose arguments fit none of the signatures that ttnn gives it")
            self._chosen[kind] = fitting[0]
        return self._chosen[kind]


def _parsed(text: str, defaults: Sequence[Any]) -> Overload:
    inside = text[text.index("(") + 1 : text.rindex(") -> ")]
    while _BRACKETS.search(inside):  # the commas in a type do not end its parameter
        inside = _BRACKETS.sub(lambda found: f"<{found[0][1:-1].replace(',', '')}>", inside)
    parts = inside.split(", ")
    found = [match for part in parts if (match := _PARAMETER.fullmatch(part))]
    by_position = parts[: parts.index("*")] if "*" in parts else parts
    return Overload(
        names=[each["name"] for each in found],
        positional=sum(1 for part in by_position if _PARAMETER.fullmatch(part)),
        types={each["name"]: each["type"] for each in found},
        defaults={each["name"]: defaults[int(each["default"])] for each in found if each["default"]},
    )


@dataclass
class Arguments:
    """What a golden is called with. Each value comes with the name of the golden's parameter."""

    leading: list[tuple[str, Any]]
    keywords: dict[str, Any]
    given: dict[str, Any]  # all that the program passed, by ttnn's names


def arguments_for(golden: Golden, signature: Signature, args: Sequence[Any], keywords: Mapping[str, Any]) -> Arguments:
    """ttnn's defaults stand in for what the program left out. Whatever the golden would not honour is refused."""
    overload = signature.overload_for(args, keywords)
    given = overload.named(args, keywords)
    leading, by_keyword, accepted = _sources(golden, overload)
    for name, value in given.items():
        if name not in accepted and not _is_default(value, overload.defaults.get(name, ...)):
            raise NoValues(f"whose golden does not honour the argument {name}")
    every = overload.defaults | given
    return Arguments(
        [(ours, every[theirs]) for ours, theirs in leading], {name: every[name] for name in by_keyword}, given
    )


@functools.cache
def _sources(golden: Golden, overload: Overload) -> tuple[list[tuple[str, str]], list[str], frozenset[str]]:
    """Return ttnn's name for each leading parameter, the keywords to pass, and all names that a call may set."""
    names = overload.names
    if len(golden.leading) > len(names):
        raise NoValues(f"whose golden takes {len(golden.leading)} arguments, where ttnn has {len(names)}")
    leading = [(ours, ours if ours in names else theirs) for ours, theirs in zip(golden.leading, names, strict=False)]
    by_keyword = [name for name in golden.keywords if name in names]
    if golden.takes_the_rest:
        spoken_for = {*(theirs for _, theirs in leading), *by_keyword, *overload.defaults, *golden.ignores}
        leading += [("", name) for name in names if name not in spoken_for]
    return leading, by_keyword, golden.ignores.union(by_keyword, (theirs for _, theirs in leading))


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return list(value) == list(default)
    return value is None or (type(value) is type(default) and bool(value == default))
