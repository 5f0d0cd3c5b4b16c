"""A cursor over MLIR text that knows its tokens, brackets and aliases, and nothing of tensors."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from tt_tensor.arguments import expect, show
from tt_tensor.errors import Error, FormatError

T = TypeVar("T")

_MAX_ALIAS_DEPTH = 64

# No pattern here can backtrack far: a string's closing quote is optional, so that a missing one is not sought twice.
STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_COMMENT = r"//[^\r\n]*"
_SPACE = re.compile(rf"[\s\ufeff]*(?:{_COMMENT}[\s\ufeff]*)*")
_WORD = re.compile(r"[#!%@]?[\w$.]+")
_ALIAS = re.compile(r"[#!][A-Za-z_][\w$]*(?![\w$.<])")
_INTEGER = re.compile(r"[0-9]{1,19}(?![0-9])")
_LANDMARK = re.compile(rf"{STRING}|{_COMMENT}|(?P<alias>[#!][A-Za-z_][\w$]*)\s*=|(?P<function>\bfunc\.func\b(?!\.))")
_BRACKET = re.compile(rf"{STRING}|{_COMMENT}|->|[][<>(){{}},]")
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}


class Scanner:
    """Reads `text` from `at` onwards. `outer` lends the aliases that `text` does not define."""

    def __init__(self, text: str, name: str, outer: "Scanner | None" = None) -> None:
        self.text = expect(text, str, name)
        self.name = name
        self.outer = outer
        self.at = 0
        self.functions: list[int] = []
        self._aliases: dict[str, list[int]] = {}
        self._resolving: list[str] = outer._resolving if outer else []
        self._resolved: dict[tuple[str, object, int], Any] = {}
        for found in _LANDMARK.finditer(text):
            if found["alias"]:
                self._aliases.setdefault(found["alias"], []).append(found.end())
            elif found["function"]:
                self.functions.append(found.end())

    def fail(self, problem: str, at: int | None = None, kind: type[Error] = FormatError) -> NoReturn:
        at = self.position() if at is None else at
        line = self.text.count("\n", 0, at) + 1
        column = at - self.text.rfind("\n", 0, at)
        where = " of the aliases" if self.name == "aliases" else ""
        raise kind(f"line {line}, column {column}{where}: {problem}") from None

    def expected(self, what: str) -> NoReturn:
        if self.at_end():
            self.fail(f"expected {what}, found the end of the text")
        self.fail(f"expected {what}, found {show(self._peek_word() or self.text[self.at])}")

    def position(self) -> int:
        """Move past spaces and comments, and return where the next token starts."""
        if space := _SPACE.match(self.text, self.at):
            self.at = space.end()
        return self.at

    def at_end(self) -> bool:
        return self.position() == len(self.text)

    def sees(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.position())

    def take(self, text: str) -> bool:
        if seen := self.sees(text):
            self.at += len(text)
        return seen

    def need(self, text: str) -> None:
        if not self.take(text):
            self.expected(repr(text))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position()):
            self.at = found.end()
        return found

    def _peek_word(self) -> str:
        word = _WORD.match(self.text, self.position())
        return word[0] if word else ""

    def take_word(self, *words: str) -> str | None:
        """Take the next word if it is one of `words`, or if none are given."""
        word = self._peek_word()
        if not word or (words and word not in words):
            return None
        self.at += len(word)
        return word

    def choice(self, meanings: Mapping[str, T]) -> T:
        word = self.take_word(*meanings) or self.expected(f"one of {', '.join(meanings)}")
        return meanings[word]

    def integer(self) -> int:
        digits = self.match(_INTEGER) or self.expected("a number below 10**19")
        return int(digits[0])

    def skip_until(self, *ends: str) -> None:
        """Move to the first of `ends` that is outside all brackets."""
        waiting: list[str] = []
        for found in _BRACKET.finditer(self.text, self.at):
            mark = found[0]
            self.at = found.start()
            if not waiting and mark in ends:
                return
            if mark in _CLOSERS:
                waiting.append(_CLOSERS[mark])
            elif waiting and mark == waiting[-1]:
                waiting.pop()
            elif mark in _CLOSERS.values():
                break
        else:
            self.at = len(self.text)
        self.expected(" or ".join(map(repr, waiting[-1:] or ends)))

    def skip_group(self) -> bool:
        """Move past a pair of brackets and all within them, if one comes next."""
        for opener, closer in _CLOSERS.items():
            if self.take(opener):
                self.skip_until(closer)
                return self.take(closer)
        return False

    def aliased(self, rule: Callable[["Scanner"], T]) -> T:
        """Apply `rule` here; or, if an alias stands here, to what it stands for."""
        start = self.position()
        alias = self.match(_ALIAS)
        if alias is None:
            return rule(self)
        name = alias[0]
        chain = self._resolving
        if name in chain:
            self.fail(f"the aliases form a cycle: {' -> '.join([*chain[chain.index(name) :], name])}", start)
        if len(chain) == _MAX_ALIAS_DEPTH:
            self.fail(f"the aliases nest more than {_MAX_ALIAS_DEPTH} deep, from {chain[0]}; write some out", start)
        home = self if name in self._aliases or self.outer is None else self.outer
        if name not in home._aliases:
            self.fail(f"the alias {show(name)} is not defined; include the line that defines it", start)
        return home._definition(name, rule)

    def _definition(self, name: str, rule: Callable[["Scanner"], T]) -> T:
        first, *others = self._aliases[name]
        if others:
            self.fail(f"the alias {show(name)} is defined a second time; pass one module at a time", others[0])
        # A model's thousand arguments share a few layouts. The depth is in the key so that the limit holds for each.
        key = name, rule, len(self._resolving)
        if key not in self._resolved:
            resume = self.at
            self.at = first
            self._resolving.append(name)
            self._resolved[key] = self.aliased(rule)
            self._resolving.pop()
            self.at = resume
        value: T = self._resolved[key]
        return value
