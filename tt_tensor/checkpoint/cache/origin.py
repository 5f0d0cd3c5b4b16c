"""What `convert` records in the three texts of a trailer's provenance."""

import json
from typing import NamedTuple

from tt_tensor.checkpoint.recipes.loading import Recipe
from tt_tensor.checkpoint.target import Target, mesh_text
from tt_tensor.serialization import Provenance


class Origin(NamedTuple):
    """The part of a record that all files of one conversion share."""

    recipe: str
    recipe_kind: str
    board: str
    mesh: str
    dtype: str

    @staticmethod
    def of(recipe: Recipe, target: Target) -> "Origin":
        return Origin(recipe.text, recipe.kind, target.board or "", mesh_text(target.mesh), target.dtype.name.lower())


class Record(NamedTuple):
    origin: Origin
    sources: dict[str, str]  # a fingerprint for each key
    steps: str  # a fingerprint of what the recipe did to them
    earlier_steps: str | None = None  # what the first release may have recorded in its place; never stored

    def provenance(self) -> Provenance:
        target = {**self.origin._asdict(), "steps": self.steps}
        recipe = target.pop("recipe")
        return Provenance(json.dumps(self.sources, sort_keys=True), recipe, json.dumps(target, sort_keys=True))

    @staticmethod
    def read(provenance: Provenance | None) -> "Record | None":
        """Return the record in a provenance, or None if `convert` did not write it."""
        if provenance is None:
            return None
        try:
            sources, target = json.loads(provenance.source), json.loads(provenance.target)
            origin = Origin(provenance.recipe, *(target[name] for name in Origin._fields[1:]))
            texts = [*origin, *sources.values(), target["steps"]]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
        return Record(origin, sources, target["steps"]) if all(isinstance(text, str) for text in texts) else None

    def difference(self, wanted: "Record") -> str:
        """Say how this record differs from the `wanted` one, or nothing."""
        for name, found, expected in zip(Origin._fields, self.origin, wanted.origin, strict=True):
            if found != expected:
                return "it was made by another recipe" if "recipe" in name else f"its {name} is {found}, not {expected}"
        for key in sorted(self.sources.keys() | wanted.sources.keys()):
            if self.sources.get(key) != wanted.sources.get(key):
                return f"{key} has changed"
        return "" if self.steps in (wanted.steps, wanted.earlier_steps) else "the recipe now makes it differently"
