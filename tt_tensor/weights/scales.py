"""Seeing to it that a Python recipe leaves each quantized weight scaled exactly once.

What a recipe does with the values that it reads cannot be seen, so this also goes by the keys that it looks up.
"""

from collections.abc import Iterator, Mapping, Sequence, Set

from tt_tensor.arguments import show
from tt_tensor.errors import SpecError
from tt_tensor.weights.nodes import Node
from tt_tensor.weights.quantized import fp8
from tt_tensor.weights.quantized.scheme import Quantized, Tensors


class ScaleWatch:
    """The lookups of one run of a recipe. `outside` holds those through the caller's own Checkpoint."""

    def __init__(self, tensors: Tensors, weights: Mapping[str, Quantized], is_raw: bool, outside: Set[str]) -> None:
        self._is_raw = is_raw
        self._outside = outside
        self._seen: set[str] = set()
        # A packed weight cannot be taken for its codes, since they have another key.
        self._scales = {key: weight.parts[1:] for key, weight in weights.items() if key in tensors and weight.parts[1:]}
        self._pairs: dict[str, list[tuple[str, str]]] = {}  # each weight and scale, under the keys of both
        self._excused: set[str] = set()  # the scales that a recipe may look up, unless it could apply them
        for key, scales in self._scales.items():
            for scale in scales:
                self._pairs.setdefault(key, []).append((key, scale))
                self._pairs.setdefault(scale, []).append((key, scale))
            if _has_usual_fp8_scales(key, tensors):
                self._excused.update(scales)

    def note(self, key: str) -> None:
        """Refuse to give both a decoded weight and its scales, even to code that runs while a file is written."""
        self._seen.add(key)
        if not self._is_raw:
            self._require_apart(key, self._seen)

    def require_scaled_once(self, outputs: Sequence[Node]) -> None:
        for output in outputs:
            self._require_not_combined(output)
        looked_up = self._seen | self._outside
        if self._is_raw:
            self._require_all_scaled(outputs, looked_up)
            return
        if any(output.runs_user_code() for output in outputs):
            self._excused &= {key for output in outputs for key in _plain_keys(output)}
        for key in sorted(self._outside):
            self._require_apart(key, looked_up, ", and open the checkpoint anew, since earlier lookups count too")
        for key in sorted(self._seen):
            self._require_apart(key, self._seen)
        self._excused.clear()  # a later lookup comes from a function that computes a weight

    def _require_apart(self, key: str, looked_up: Set[str], advice: str = "") -> None:
        for weight, scale in self._pairs.get(key, ()):
            if weight in looked_up and scale in looked_up and scale not in self._excused:
                raise _scaled_twice(weight, advice)

    def _require_not_combined(self, output: Node) -> None:
        """This holds however the weight and its scales were looked up."""
        plain = _plain_keys(output)
        for key in sorted(key for node in _leaves(output) if node.decodes for key in node.sources()):
            if any(weight == key and scale in plain for weight, scale in self._pairs.get(key, ())):
                raise _scaled_twice(key)

    def _require_all_scaled(self, outputs: Sequence[Node], looked_up: Set[str]) -> None:
        """A recipe that scales some weights itself may expect the others decoded, as they are without `raw`."""
        stored = {key for output in outputs for key in output.sources()}
        scales = {parts[0] for parts in self._scales.values()}
        if scales.isdisjoint(stored) and not any(output.runs_user_code() for output in outputs):
            return  # it copies codes, and nothing else
        may_look_later = scales.isdisjoint(looked_up)
        for output in outputs:
            for key in sorted(key for key in _plain_keys(output) if key in self._scales):
                scale = self._scales[key][0]
                may_apply = output.runs_user_code() and (may_look_later or scale in looked_up)
                if scale not in stored and not may_apply:
                    raise SpecError(
                        f"the recipe takes the codes of {show(key)} without {show(scale)}, and with --raw (raw=True) "
                        "no weight comes decoded; apply or store the scales of every weight, or of none without --raw"
                    )


def _has_usual_fp8_scales(key: str, tensors: Tensors) -> bool:
    """Such a weight is known to come decoded, so a recipe may store its scales too."""
    return fp8.is_fp8(tensors[key]) and any(key + suffix in tensors for suffix in fp8.SUFFIXES)


def _leaves(output: Node) -> Iterator[Node]:
    """The decoded weights and the stored tensors that `output` is made from."""
    waiting = [output]
    visited = set()
    while waiting:
        node = waiting.pop()
        if id(node) in visited:
            continue
        visited.add(id(node))
        if node.decodes or not node.inputs:
            yield node
        else:
            waiting += node.inputs


def _plain_keys(output: Node) -> set[str]:
    return {key for node in _leaves(output) if not node.decodes for key in node.sources()}


def _scaled_twice(key: str, advice: str = "") -> SpecError:
    return SpecError(
        f"the recipe takes both {show(key)} and its scales, but the weight has had them applied already; leave the "
        f"scales alone{advice}, or pass --raw (raw=True) and scale every quantized weight yourself"
    )
