"""The record of where a cache file came from, which its trailer stores as the three texts of a `Provenance`."""

import functools
import json
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import xxhash

from tt_tensor.serialization.trailer import Provenance

EXCERPT = "excerpt"  # the kind of a recipe of which a trailer holds only what its own file needs
PYTHON = "python"  # the kind of a recipe of which it holds only the digest, since code may hold secrets
_CODE = "code"  # the kind where a model's own code made the file, with no recipe

# A recipe is stored whole if it is this short, or adds no more than this share to the file.
_SHORT_RECIPE = 2048
_RECIPE_SHARE = 1 / 256


class Origin(NamedTuple):
    """The part of a record that all files of one conversion share. A field that has its default is not stored."""

    recipe: str
    recipe_kind: str
    board: str
    mesh: str
    dtype: str
    raw: bool = False
    rounding: str = "ttnn"
    recipe_digest: str = ""  # of the whole recipe, where `recipe` is an excerpt or nothing

    @staticmethod
    def of_code() -> "Origin":
        """The origin of a file that a model's own code made."""
        return Origin("", _CODE, "", "", "")

    @staticmethod
    def joined(origins: Sequence["Origin"]) -> "Origin":
        """All that the files of one conversion record of it: the whole recipe, or else an excerpt on each line."""
        for origin in origins:
            if origin.recipe_kind != EXCERPT:
                return origin
        return origins[0]._replace(recipe="\n".join(dict.fromkeys(origin.recipe for origin in origins)))

    @property
    def is_code(self) -> bool:
        return self.recipe_kind == _CODE

    @property
    def identity(self) -> "Origin":
        """Equal for the files of one conversion, however much of the recipe each holds."""
        digest = self.recipe_digest or _digest(self.recipe_kind, self.recipe)
        return self._replace(recipe="", recipe_kind=EXCERPT, recipe_digest=digest)

    def for_file(self, stored_bytes: int, excerpt: str) -> "Origin":
        """Put `excerpt` in place of a long recipe, or a cache would grow with its files times its rules."""
        if self.recipe_kind == PYTHON:
            return self.identity._replace(recipe_kind=PYTHON)
        if len(self.recipe) <= max(_SHORT_RECIPE, stored_bytes * _RECIPE_SHARE):
            return self
        return self.identity._replace(recipe=excerpt)

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults.get(name)}

    def difference(self, wanted: "Origin") -> str:
        """Say how a file of this origin differs from one of the `wanted` origin, or nothing."""
        ours, theirs = self.identity, wanted.identity
        if ours.recipe_digest != theirs.recipe_digest:
            return "it was made by another recipe"
        if ours.raw != theirs.raw:
            return "it was made with --raw" if ours.raw else "it was made without --raw"
        for name, found, expected in zip(Origin._fields, ours, theirs, strict=True):
            if found != expected:
                return f"its {name} is {found}, not {expected}"
        return ""


class Record(NamedTuple):
    """What one file was made from.

    `steps` is only a shortcut: equal hashes spare a look at the bytes. A release may spell the same steps in another
    way, so different hashes say nothing.
    """

    origin: Origin
    sources: dict[str, str]  # a fingerprint for each key of the checkpoint
    steps: str  # a hash of what the recipe did to them
    untraced: bool = False  # whether values from elsewhere went in too, so that the sources cannot vouch for the file

    @staticmethod
    def read(provenance: Provenance | None) -> "Record | None":
        """Return the record in a provenance, or None if it holds none that this release understands."""
        if provenance is None:
            return None
        try:
            sources = json.loads(provenance.source)
            target = json.loads(provenance.target)
            steps = target.pop("steps")
            untraced = target.pop("untraced", False)
            origin = Origin(provenance.recipe, **target)
            texts = [steps, *sources.values(), *(value for name, value in target.items() if name != "raw")]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
        flags = origin.raw, untraced
        is_sound = all(isinstance(flag, bool) for flag in flags) and all(isinstance(text, str) for text in texts)
        return Record(origin, sources, steps, untraced) if is_sound else None

    def provenance(self) -> Provenance:
        target = {**self.origin.fields(), "steps": self.steps}
        recipe = target.pop("recipe")
        if self.untraced:
            target["untraced"] = True
        return Provenance(json.dumps(self.sources, sort_keys=True), recipe, json.dumps(target, sort_keys=True))

    def keys_lacking_in(self, checkpoint: Container[str]) -> set[str]:
        """Subtracting a dictionary's keys would walk the whole checkpoint for each file."""
        return {key for key in self.sources if key not in checkpoint}

    def difference(self, wanted: "Record") -> str:
        """Say how the origin or the sources differ from the `wanted` ones, or nothing."""
        if difference := self.origin.difference(wanted.origin):
            return difference
        for key in sorted(self.sources.keys() | wanted.sources.keys()):
            if self.sources.get(key) != wanted.sources.get(key):
                return f"{key} has changed"
        return ""


def is_outdated(recorded: Provenance | None, current: Provenance | None) -> bool:
    """Whether a file records other sources than it would now. A key can change in a part that it does not hold."""
    old, new = Record.read(recorded), Record.read(current)
    if old is None or new is None or old.origin != new.origin:
        return False
    return old.sources != new.sources or old.untraced != new.untraced


@functools.lru_cache(maxsize=8)
def _digest(kind: str, text: str) -> str:
    return xxhash.xxh3_128_hexdigest(f"{kind}\n{text}".encode(errors="surrogatepass"))
