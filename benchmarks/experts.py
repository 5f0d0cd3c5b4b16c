"""How the time to convert each expert of a lazy stack grows. Arguments: the counts of experts, by default 12 and 120.

The time covers making the stack from the state dict, and `from_torch` of each expert.
"""

import functools
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from measuring import header, median_ms, row, seconds
from safetensors.torch import load_file, save_file

import tt_tensor as tt
from tt_tensor.checkpoint import Checkpoint

SHAPE = (512, 1024)

State = dict[str, torch.Tensor]
Stack = Callable[[State], Iterable[torch.Tensor]]


def experts(state: State) -> list[torch.Tensor]:
    return [weight for key, weight in state.items() if key != "stack"]


STACKS: dict[str, Stack] = {
    "`stack` of a key for each": lambda state: torch.stack(experts(state)),
    "the same, transposed and cast": lambda state: torch.stack(experts(state)).mT.contiguous().float(),
    "one key, transposed and scaled": lambda state: state["stack"].mT.contiguous() * 0.5,
    "one key, padded": lambda state: torch.nn.functional.pad(state["stack"], (0, 32)),
}


def convert(stack: Stack, state: State) -> None:
    for expert in stack(state):
        tt.from_torch(expert, tt.bfloat8_b)


def write(path: Path, count: int) -> Path:
    stack = torch.randn(count, *SHAPE, generator=torch.Generator().manual_seed(0)).bfloat16()
    save_file({"stack": stack} | {f"experts.{n}": expert.clone() for n, expert in enumerate(stack)}, path)
    return path


def main() -> None:
    few, many = [int(count) for count in sys.argv[1:]] or [12, 120]
    header("Experts of a lazy stack, ms", "", f"{few} experts", f"{many} experts", "Growth", f"{many}, eager")
    with tempfile.TemporaryDirectory() as folder:
        paths = [write(Path(folder, f"{count}.safetensors"), count) for count in (few, many)]
        states = [*(Checkpoint(path).state_dict() for path in paths), load_file(paths[1])]
        for name, stack in STACKS.items():
            timers = (functools.partial(seconds, functools.partial(convert, stack, state)) for state in states)
            small, large, eager = median_ms(*timers, runs=5)
            row(name, f"{small:.0f}", f"{large:.0f}", f"{large / small:.1f}", f"{eager:.0f}")


if __name__ == "__main__":
    main()
