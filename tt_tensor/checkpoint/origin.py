"""What a cache file records in the three texts of its trailer's provenance."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import xxhash

from tt_tensor.checkpoint.recipes.recipe import EXCERPT, Recipe
from tt_tensor.checkpoint.target import Target, mesh_text
from tt_tensor.serialization import Provenance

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
    recipe_digest: str = ""  # of the whole recipe, where `recipe` is only an excerpt

    @staticmethod
    def of(recipe: Recipe, target: Target, raw: bool = False) -> "Origin":
        return Origin(recipe.text, recipe.kind, "", "", "", raw, recipe_digest=recipe.digest).aimed_at(target)

    @staticmethod
    def of_code() -> "Origin":
        """The origin of a file that a model's own code made."""
        return Origin("", "code", "", "", "")

    @staticmethod
    def joined(origins: Sequence["Origin"]) -> "Origin":
        """All that the files of one conversion record of it: the whole recipe, or else an excerpt on each line."""
        whole = next((origin for origin in origins if origin.recipe_kind != EXCERPT), None)
        return whole or origins[0]._replace(recipe="\n".join(dict.fromkeys(origin.recipe for origin in origins)))

    @property
    def identity(self) -> "Origin":
        """Equal for the files of one conversion, however much of the recipe each holds."""
        digest = self.recipe_digest or _digest(self.recipe_kind, self.recipe)
        return self._replace(recipe="", recipe_kind=EXCERPT, recipe_digest=digest)

    def aimed_at(self, target: Target) -> "Origin":
        board, mesh, dtype = target.board or "", mesh_text(target.mesh), target.dtype.name.lower()
        return self._replace(board=board, mesh=mesh, dtype=dtype, rounding=target.rounding)

    def for_file(self, stored_bytes: int, excerpt: str) -> "Origin":
        """Put `excerpt` in place of a long recipe, or a cache would grow with its files times its rules."""
        if len(self.recipe) <= max(_SHORT_RECIPE, stored_bytes * _RECIPE_SHARE):
            return self
        return self.identity._replace(recipe=excerpt)

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults.get(name)}


class Record(NamedTuple):
    origin: Origin
    sources: dict[str, str]  # a fingerprint for each key
    steps: str  # a fingerprint of what the recipe did to them
    earlier_steps: str | None = None  # what the first release may have recorded in its place; never stored

    def provenance(self) -> Provenance:
        target = {**self.origin.fields(), "steps": self.steps}
        recipe = target.pop("recipe")
        return Provenance(json.dumps(self.sources, sort_keys=True), recipe, json.dumps(target, sort_keys=True))

    @staticmethod
    def read(provenance: Provenance | None) -> "Record | None":
        """Return the record in a provenance, or None if it holds none that this release understands."""
        if provenance is None:
            return None
        try:
            sources, target = json.loads(provenance.source), json.loads(provenance.target)
            steps = target.pop("steps")
            origin = Origin(provenance.recipe, **target)
            texts = [*origin._replace(raw=""), *sources.values(), steps]  # type: ignore[arg-type]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
        sound = isinstance(origin.raw, bool) and all(isinstance(text, str) for text in texts)
        return Record(origin, sources, steps) if sound else None

    def difference(self, wanted: "Record") -> str:
        """Say how this record differs from the `wanted` one, or nothing."""
        ours, theirs = self.origin.identity, wanted.origin.identity
        if ours.recipe_digest != theirs.recipe_digest:
            return "it was made by another recipe"
        if ours.raw != theirs.raw:
            return f"it was made {'with' if ours.raw else 'without'} --raw"
        for name, found, expected in zip(Origin._fields, ours, theirs, strict=True):
            if found != expected:
                return f"its {name} is {found}, not {expected}"
        for key in sorted(self.sources.keys() | wanted.sources.keys()):
            if self.sources.get(key) != wanted.sources.get(key):
                return f"{key} has changed"
        return "" if self.steps in (wanted.steps, wanted.earlier_steps) else "the recipe now makes it differently"


@functools.lru_cache(maxsize=8)
def _digest(kind: str, text: str) -> str:
    return xxhash.xxh3_128_hexdigest(f"{kind}\n{text}".encode(errors="surrogatepass"))
