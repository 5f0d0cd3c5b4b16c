"""A golden as a rule: each chip's bytes are decoded for it, and what it gives is stored in ttnn's specs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from tt_tensor.codec import Stored
from tt_tensor.mock.calls import Call, NoValues, Operand, operands_in
from tt_tensor.mock.findings import note_once
from tt_tensor.mock.golden.held import Held, decoded, encoded
from tt_tensor.mock.golden.signatures import Arguments, Signature, arguments_for
from tt_tensor.mock.golden.table import Golden
from tt_tensor.mock.memory import Chip, Grade
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import is_block_float

# Below this, torch's other threads would spend more time waiting for work than they save.
_THREADS_FROM_BYTES = 4 << 20
_CAVEAT = (
    "kernels were computed in float32, which is kinder than a chip; "
    "padding was not modelled, and nothing was timed or checked for hangs"
)

T = TypeVar("T")
Written = dict[Operand, Stored]  # on one chip


def compute(golden: Golden, signature: Signature, call: Call) -> None:
    arguments = arguments_for(golden, signature, call.args, call.keywords)
    if "result_shapes" in golden.keywords:
        arguments.keywords["result_shapes"] = [tuple(result.spec.shape) for result in call.results]
    evaluation = _Evaluation(golden, call, arguments)
    is_large = sum(result.spec.nbytes for result in call.results) >= _THREADS_FROM_BYTES
    with contextlib.nullcontext() if _is_torch_plain() else _plain_torch():
        written = evaluation.on_all_chips() if is_large else _on_one_thread(evaluation.on_all_chips)

    targets = dict.fromkeys(target for each in written.values() for target in each)
    if call.results and not targets and not evaluation.has_returned:
        raise NoValues("whose golden gave nothing")
    if not evaluation.is_exact:
        note_once("caveat", text=_CAVEAT)
    for target in targets:
        stored = {chip: each[target] for chip, each in written.items() if target in each}
        call.store(target, stored, Grade.EXACT_BUT_PADDING if evaluation.is_exact else Grade.APPROXIMATE)
    for operand in evaluation.inputs:
        if operand not in targets:
            call.keep(operand)


class _Evaluation:
    def __init__(self, golden: Golden, call: Call, arguments: Arguments) -> None:
        self._golden, self._call, self._arguments = golden, call, arguments
        taken = operands_in([[value for _, value in arguments.leading], *arguments.keywords.values()])
        self._chips = next(each.chips for each in (*call.results, *call.operands) if not each.on_host)
        self.inputs = {operand: self._on_each_chip(operand) for operand in taken}
        self.has_returned = False
        self.is_exact = golden.moves and all(
            shard.grade < Grade.APPROXIMATE for operand in taken for shard in operand.buffer.shards.values()
        )

    def _on_each_chip(self, operand: Operand) -> dict[Chip, Stored]:
        stored = self._call.read(operand)
        if not operand.on_host:
            return stored
        if len(stored) == 1:
            return dict.fromkeys(self._chips, *stored.values())
        return dict(zip(self._chips, stored.values(), strict=True))

    def on_all_chips(self) -> dict[Chip, Written]:
        """Chips that hold the same bytes share one computation, and so its results."""
        done: dict[tuple[int, ...], list[Written]] = {}
        written: dict[Chip, Written] = {}
        for group in self._groups():
            key = tuple(id(stored[chip]) for stored in self.inputs.values() for chip in group)
            if key not in done:
                done[key] = self._on_group(group)
            written.update(zip(group, done[key], strict=True))
        return written

    def _groups(self) -> list[list[Chip]]:
        given = self._arguments.given
        if not self._golden.across_chips:
            if (only := given.get("mesh_coords")) is None:
                return [[chip] for chip in self._chips]
            return [[Chip(list(at))] for at in only]
        if (axis := given.get("cluster_axis")) is None:
            return [list(self._chips)]
        lines: dict[tuple[int, ...], list[Chip]] = {}
        for chip in self._chips:
            lines.setdefault(tuple(at for dim, at in enumerate(chip) if dim != axis), []).append(chip)
        return list(lines.values())

    def _on_group(self, group: list[Chip]) -> list[Written]:
        golden, arguments = self._golden, self._arguments
        handed: list[tuple[int, Operand, Tensor | Held]] = []  # with the chip's place in the group

        def given_as(name: str, value: Any) -> Any:
            if not isinstance(value, Operand):
                is_nest = isinstance(value, (list, tuple)) and operands_in(value)
                return [given_as(name, item) for item in value] if is_nest else value
            opened: Callable[[Stored, TensorSpec], Tensor | Held] = Held if name in golden.takes_held else decoded
            tensors = [opened(self.inputs[value][chip], value.spec) for chip in group]
            handed.extend((place, value, tensor) for place, tensor in enumerate(tensors))
            return tensors if golden.across_chips else tensors[0]

        if "chips" in golden.keywords:
            arguments.keywords["chips"] = [tuple(chip) for chip in group]
        returned = golden.function(
            *(given_as(name, value) for name, value in arguments.leading),
            **{name: given_as(name, value) for name, value in arguments.keywords.items()},
        )
        written = self._results(returned if golden.across_chips else [returned])
        for place, operand, tensor in handed:
            if isinstance(tensor, Held) and tensor.stored is not self.inputs[operand][group[place]]:
                written[place][operand] = tensor.stored
                self.is_exact = False
            elif isinstance(tensor, Tensor) and tensor._version:
                written[place][operand] = self._stored(tensor, operand.spec)
        return written

    def _results(self, by_chip: Sequence[Any]) -> list[Written]:
        """A golden returns None if it has written its results in place. In a tuple, None is a result left unset."""
        results = self._call.results
        done: dict[tuple[int, Operand], Stored] = {}
        written: list[Written] = []
        for returned in by_chip:
            self.has_returned |= returned is not None
            tensors = returned if isinstance(returned, list | tuple) else [returned]
            if returned is not None and len(tensors) != len(results):
                raise NoValues(f"whose golden gave {len(tensors)} results, where ttnn has {len(results)}")
            pairs = [(tensor, result) for tensor, result in zip(tensors, results, strict=False) if tensor is not None]
            for tensor, result in pairs:
                if (id(tensor), result) not in done:
                    done[id(tensor), result] = self._stored(tensor, result.spec)
            written.append({result: done[id(tensor), result] for tensor, result in pairs})
        return written

    def _stored(self, values: Tensor, spec: TensorSpec) -> Stored:
        if not isinstance(values, Tensor):
            raise NoValues(f"whose golden gave a {type(values).__name__}, and no torch tensor")
        if [size for size in values.shape if size != 1] != [size for size in spec.shape if size != 1]:
            raise NoValues(f"whose result has the shape {list(spec.shape)}, but its golden's {list(values.shape)}")
        stored = encoded(values.detach(), spec)
        if self.is_exact and (is_block_float(spec.dtype) or any(each.spec.dtype != spec.dtype for each in self.inputs)):
            self.is_exact = bool((decoded(stored, spec).flatten() == values.flatten()).all())
        return stored


def _on_one_thread(work: Callable[[], T]) -> T:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return work()
    finally:
        torch.set_num_threads(threads)


def _is_torch_plain() -> bool:
    has_mode = torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu")
    return not has_mode and torch.get_default_dtype() is torch.float32


@contextlib.contextmanager
def _plain_torch() -> Iterator[None]:
    """Undo what the program has asked of torch. In inference mode, a tensor would not count its changes."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)
