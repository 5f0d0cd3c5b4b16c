"""How an op's rules are written, and the table of the ops that have rules."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tt_tensor.api import StorageType
from tt_tensor.arguments import named, show
from tt_tensor.constraints.choices import Call, Choices
from tt_tensor.device.boards import Board
from tt_tensor.errors import SpecError
from tt_tensor.spec import (
    DataType,
    Layout,
    MemoryConfig,
    TensorSpec,
)
from tt_tensor.spec.tensor_spec import make_spec


@dataclass(eq=False)
class Case:
    """What an op's rules read, and where they report."""

    inputs: tuple[TensorSpec, ...]
    output_memory_config: MemoryConfig | None
    program_config: object
    _board: Board
    _broken: list[str] = field(default_factory=list)
    _doubts: list[str] = field(default_factory=list)

    @property
    def board(self) -> str:
        return self._board.name

    @property
    def compute_grid(self) -> tuple[int, int]:
        """The columns and rows of cores on the chip."""
        return self._board.compute_grid

    def require(self, holds: object, reason: str) -> bool:
        """Refuse the case for `reason` unless the rule `holds`. Return whether it does."""
        if not holds:
            self._broken.append(reason)
        return bool(holds)

    def doubt(self, reason: str) -> None:
        """Report that the rules do not cover this case. The verdict is then unknown, whatever else they find."""
        self._doubts.append(reason)

    def output(self, shape: Sequence[int], dtype: DataType, layout: Layout, memory: MemoryConfig) -> TensorSpec | None:
        """Return the output's spec; or refuse the case and return None, if no such tensor can exist."""
        try:
            return make_spec(shape, dtype, layout, memory)
        except SpecError as error:
            self.require(False, f"the output is no valid tensor ({error})")
            return None


class Op:
    """The rules of one op. Subclass it, and pass an instance to `register_op`.

    `check_formats` sees shapes, dtypes and layouts, and `legal_specs` skips all memory configs of a format that fails
    there. `check_memory` applies the other rules and returns the output's spec.
    """

    name: str
    operands: tuple[str, ...] = ("input",)
    storage: tuple[StorageType, ...] = (StorageType.DEVICE,)

    # Operands that a single sharding, given to legal_specs for all inputs, leaves free.
    _weights: tuple[str, ...] = ()

    def check_formats(self, case: Case) -> None:
        """Apply the rules on shapes, dtypes and layouts. `legal_specs` tries no memory for formats that fail here."""

    def check_memory(self, case: Case) -> TensorSpec | None:
        """Apply the other rules, and return the output's spec. By default that is the first input's."""
        first = case.inputs[0]
        return case.output(first.shape, first.dtype, first.layout, case.output_memory_config or first.memory_config)

    def _calls(self, placed: list[list[TensorSpec]], choices: Choices) -> Iterator[Iterable[Call]]:
        """Yield groups of calls to try, given the specs that each input may have. One call of each group is kept."""
        for inputs in itertools.product(*placed):
            yield [(inputs, choices.output, None)]


_OPS: dict[str, Op] = {}


@named
def register_op(op: Op, *, replace: bool = False) -> None:
    """Make `op` known to `check` and `legal_specs` under its name."""
    if not isinstance(op, Op) or not isinstance(getattr(op, "name", None), str):
        raise SpecError(f"expected an instance of an Op subclass that has a name, got {show(op)}")
    if not isinstance(op.operands, tuple | list) or not op.operands:
        raise SpecError(f"the operands of {op.name} must be a tuple of names, got {show(op.operands)}")
    if not isinstance(op.storage, tuple | list) or not all(isinstance(kind, StorageType) for kind in op.storage):
        raise SpecError(f"the storage of {op.name} must be a tuple of StorageType, got {show(op.storage)}")
    if op.name in _OPS and not replace:
        raise SpecError(f"{op.name} has rules already; pass replace=True, or choose another name")
    _OPS[op.name] = op


def registered_ops() -> list[str]:
    """Return the names of the ops that `check` knows."""
    return sorted(_OPS)


@named
def get_op(name: str) -> Op:
    """Return the rules registered under `name`."""
    return op_named(name)


def op_named(name: object) -> Op:
    if not isinstance(name, str) or name not in _OPS:
        raise SpecError(
            f"there are no rules for {show(name)}; choose one of {', '.join(registered_ops())}, "
            "or add rules with register_op"
        )
    return _OPS[name]
