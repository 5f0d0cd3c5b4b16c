"""The table of goldens, and what each says about the arguments that it honours."""

import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tt_tensor.arguments import show
from tt_tensor.errors import SpecError
from tt_tensor.mock.golden.held import Held

F = TypeVar("F", bound=Callable[..., Any])

# ttnn has acted on these already. They say where a result goes, or how a kernel shares out its work and how precisely
# it computes. A golden gets one only by naming it.
SETTLED = frozenset(
    """
    dtype output_dtype layout output_layout output_tile memory_config intermediate_memory_config device mesh_device
    out output output_tensor output_tensors optional_output_tensor
    compute_config compute_kernel_config config program_config math_fidelity fast_and_approximate_mode numeric_stable
    core_grid compute_with_storage_grid_size sub_core_grids sub_device_id subdevice_id global_cb prefetcher_pipes
    """.split()  # noqa: SIM905
)


class Golden:
    """A function of one chip's values. Its parameters are the arguments that it honours.

    - A parameter has one of ttnn's names. If it has another, it takes ttnn's argument at the same position.
    - `*args` takes the other arguments that ttnn requires, and `**keywords` those in `honours`.
    - A tensor comes as torch's, or as `Held` if the parameter's type says so. Changing either writes the tensor.
    - `result_shapes` gets the shapes that ttnn gave the results, and `chips` the coordinates of the chips at work.

    `ignores` names arguments that change no value. A golden that `moves` computes nothing, so its results can be exact.
    One that works `across_chips` gets a list of each tensor over a group of chips, and returns a list too.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        honours: Iterable[str] = (),
        ignores: Iterable[str] = (),
        moves: bool = False,
        across_chips: bool = False,
    ) -> None:
        self.function = function
        self.ignores = SETTLED.union(ignores)
        self.moves = moves
        self.across_chips = across_chips
        parameters = inspect.signature(function).parameters.values()
        self.leading = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self.keywords = [*(each.name for each in parameters if each.kind is each.KEYWORD_ONLY), *honours]
        self.takes_the_rest = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        self.takes_held = {each.name for each in parameters if _mentions_held(each.annotation)}


def _mentions_held(annotation: Any) -> bool:
    return annotation is Held or any(map(_mentions_held, typing.get_args(annotation)))


OURS: dict[str, Golden] = {}
USERS: dict[str, Golden] = {}


def gives(*kernels: str, ignores: str = "", moves: bool = False, across_chips: bool = False) -> Callable[[F], F]:
    """Make a function our golden of those kernels, whose names lack the leading "ttnn."."""

    def register(function: F) -> F:
        entry = Golden(function, ignores=ignores.split(), moves=moves, across_chips=across_chips)
        OURS.update({f"ttnn.{kernel}": entry for kernel in kernels})
        return function

    return register


def golden(*operations: Any, ignores: Iterable[str] = (), across_chips: bool = False) -> Callable[[F], F]:
    """Make a function give the values of ttnn's `operations` under `tt-tensor run --mock`. Elsewhere it does nothing.

    The function gets one chip's tensors as torch's, in float32 or int64, and returns the values of the op's results.
    Its parameters have ttnn's names, but for the leading ones, which may go by position. A call that sets any other
    argument gives unknown values, unless that is in `ignores`, or only places the result or the work. Changing a tensor
    in place writes it on the chip. With `across_chips`, each tensor is a list over the chips along the call's
    `cluster_axis`, and the function returns a list with each chip's results.

    It replaces tt_tensor's own golden, if there is one.
    """
    if not operations:
        raise SpecError("golden: name at least one op, as in @golden(ttnn.erf)")
    names = [_name_of(operation) for operation in operations]
    ignored = ignores.split() if isinstance(ignores, str) else list(ignores)

    def register(function: F) -> F:
        USERS.update(dict.fromkeys(names, Golden(function, ignores=ignored, across_chips=across_chips)))
        return function

    return register


def _name_of(operation: Any) -> str:
    name = getattr(operation, "python_fully_qualified_name", None)
    if not isinstance(name, str):
        raise SpecError(f"golden: {show(operation)} is not one of ttnn's ops; pass the op itself, as in ttnn.erf")
    if inspect.isfunction(operation.function):
        raise SpecError(f"golden: {name} is a Python function, and no kernel; name the ops that it calls")
    return name
