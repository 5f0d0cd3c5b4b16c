"""A call of one of ttnn's kernels, as a rule sees it, and what becomes of its results.

ttnn has already run the call, so it is valid and each result has its spec. A rule gives only the values:

    def negate(call: Call) -> None:
        (source,), (result,) = call.operands, call.results
        values = {chip: -codec.values(stored, source.spec) for chip, stored in call.read(source).items()}
        call.store(result, {chip: codec.encode(each, result.spec) for chip, each in values.items()})

Whatever a rule does not store, or would have stored if it had not raised, is unknown.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tt_tensor.codec import Stored
from tt_tensor.errors import collected_warnings
from tt_tensor.mock.backing import overwritten_file
from tt_tensor.mock.memory import Buffer, Chip, Grade, Shard, unknown
from tt_tensor.spec import MeshShape, TensorSpec

_RESIDUAL = "residual_input_tensor"
_NESTS = (list, tuple, set)


class NoValues(Exception):
    """A rule cannot compute this call. The text completes "ttnn.add at model.py:7, ..."."""


class _UnknownInput(Exception):
    """The text is the first cause, which is passed on as it is."""


@dataclass(eq=False)
class Operand:
    """One of ttnn's tensors in a call. It does not keep that tensor alive, which would move later addresses."""

    buffer: Buffer
    chips: tuple[Chip, ...]
    mesh_shape: MeshShape
    known_spec: TensorSpec | None
    on_host: bool = False

    @property
    def spec(self) -> TensorSpec:
        if self.known_spec is None:
            raise NoValues("which has a tensor of a kind that tt_tensor does not know")
        return self.known_spec

    def shards(self) -> dict[Chip, Shard]:
        shards = {chip: self.buffer.shard(chip) for chip in self.chips}
        owners = {id(shard.stored.base): shard.stored for shard in shards.values() if shard.stored is not None}
        for stored in owners.values():
            if path := overwritten_file(stored):
                return dict.fromkeys(shards, unknown(f"{path}, which was overwritten after it was loaded"))
        return shards


@dataclass(eq=False)
class Call:
    """`args` and `keywords` are the program's, with an `Operand` for each tensor. `operands` lists those in order."""

    name: str
    place: str
    args: Sequence[Any]
    keywords: Mapping[str, Any]
    operands: Sequence[Operand]
    results: Sequence[Operand] = ()
    returns_nothing: bool = False
    parameters: Sequence[Sequence[str]] = ()  # ttnn's names for `args`, in each of its overloads
    _worst: Shard = field(default=Shard(None), init=False)
    _stores: dict[Operand, Mapping[Chip, Shard] | None] = field(default_factory=dict, init=False)

    def __str__(self) -> str:
        return f"{self.name} at {self.place}"

    def read(self, operand: Operand) -> dict[Chip, Stored]:
        """Return each chip's stored bytes; replicas are one object. If they are unknown, the rule ends here."""
        found = {}
        for chip, shard in operand.shards().items():
            if shard.stored is None:
                raise _UnknownInput(shard.cause)
            if shard.grade > self._worst.grade:
                self._worst = shard._replace(stored=None)
            found[chip] = shard.stored
        return found

    def store(self, target: Operand, stored: Mapping[Chip, Stored], grade: Grade = Grade.APPROXIMATE) -> None:
        """Give a result, or an operand that is written in place, its bytes. They are no better than what was read."""
        if any(each.nbytes != target.spec.nbytes for each in stored.values()):
            raise NoValues("whose rule gave bytes of another size than ttnn's result")
        if self._worst.grade >= grade:
            grade, cause = self._worst.grade, self._worst.cause
        else:
            cause = f"{self}, whose result a chip would round in its own way"
        self._stores[target] = {chip: Shard(each, grade, cause) for chip, each in stored.items()}

    def keep(self, target: Operand) -> None:
        """Say that the call leaves this tensor's bytes as they are, known or not."""
        self._stores[target] = None

    def targets(self) -> list[Operand]:
        """Return all that the kernel may have written."""
        if self.returns_nothing or self.name == "ttnn.generic_op":
            return [operand for operand in self.operands if not operand.on_host]
        given = {name: value for names in self.parameters for name, value in zip(names, self.args, strict=False)}
        given.update(self.keywords)
        written = [value for name, value in given.items() if _is_written(name)]
        # These norms leave the sum with the residual in one of its terms.
        if self.name == "ttnn.fused_rms_minimal":
            written += [given.get(_RESIDUAL), given.get("stats")]
        elif self.name.endswith("_norm_pre_all_gather") and given.get(_RESIDUAL) is not None:
            x = self.operands[0]
            if x.known_spec is None or x.known_spec.memory_config.is_sharded():
                written.append(x)
        return [*self.results, *(operand for operand in operands_in(written) if not operand.on_host)]

    def compute(self, rule: "Rule | None", doubt: str = "") -> str | None:
        """Write the results. If they are unknown for want of a rule, return why.

        With a `doubt`, any number among the arguments may come from an inexact value.
        """
        self._worst = Shard(None, Grade.APPROXIMATE, doubt) if doubt else Shard(None)
        self._stores = {}
        lack = "which has no values" if rule is None else None
        cause = f"{self}, {lack or 'which has no values for one of its results'}"
        try:
            if rule is not None:
                with collected_warnings():  # a chip loses precision in silence too
                    rule(self)
        except _UnknownInput as error:
            self._stores, cause = {}, str(error)
        except Exception as error:  # the program must run on, whatever is wrong with a rule
            lack = str(error) if isinstance(error, NoValues) else f"whose rule failed ({_in_short(error)})"
            self._stores, cause = {}, f"{self}, {lack}"
        self._write(cause)
        return lack

    def _write(self, cause: str) -> None:
        settled = {target.buffer for target in self._stores}
        for target in self.targets():
            if target.buffer not in settled:
                self._stores[target] = dict.fromkeys(target.chips, unknown(cause))
        for target, shards in self._stores.items():
            if shards is not None:
                target.buffer.write(shards)
                if self.name not in MAY_VIEW:
                    target.buffer.spoil_other_parts(shards, f"{self}, which wrote to another view of the buffer")
        self._stores = {}


Rule = Callable[[Call], None]

RESHAPES = (
    "ttnn.Tensor.reshape",
    "ttnn.experimental.view",
    "ttnn.reshape",
    "ttnn.reshape_on_device",
    "ttnn.squeeze",
    "ttnn.unsqueeze",
    "ttnn.unsqueeze_to_4D",
    "ttnn.view",
)
MAY_VIEW = frozenset([*RESHAPES, "ttnn.narrow"])


def operands_in(value: Any) -> list[Operand]:
    """Return the operands in an argument, which may be a nest of lists."""
    operands: list[Operand] = found_in(value, Operand)
    return operands


def found_in(value: Any, kind: Any) -> list[Any]:
    """Return each `kind` in an argument, however deep it lies in lists, tuples and sets."""
    found = []
    for item in value if isinstance(value, _NESTS) else (value,):
        if isinstance(item, kind):
            found.append(item)
        elif isinstance(item, _NESTS):
            found += found_in(item, kind)
    return found


@functools.cache
def _is_written(parameter: str) -> bool:
    """Whether it is for a tensor which a kernel writes, though that may return another."""
    return bool(re.search(r"output|(^|_)out$|persistent|intermediate|buffer|running_", parameter))


def _in_short(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
