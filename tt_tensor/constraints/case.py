"""One call of an op, and what its rules find."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tt_tensor.device.boards import Board
from tt_tensor.errors import SpecError
from tt_tensor.spec import DataType, Layout, MemoryConfig, TensorSpec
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
