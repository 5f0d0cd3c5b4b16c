"""Load cached weights once, and run two programs on them. The second moves no weight byte.

    python examples/reuse_weights.py

A program says which spec it wants for each argument, as a compiled one does. The runner brings each argument to that
spec with `to_spec`, which does nothing for one that is there already. The programs are made of host ops, which stand
in for kernels on the emulated device.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tt_tensor as tt

HIDDEN = 256
WEIGHT_SPECS = {
    "embedding": tt.default_spec([1024, HIDDEN], tt.bfloat16),
    "soft_prompt": tt.default_spec([32, HIDDEN], tt.bfloat16),
}


@dataclass
class Program:
    name: str
    input_spec: tt.TensorSpec
    body: Callable[..., tt.Tensor]


def prefill(image: tt.Tensor, embedding: tt.Tensor, soft_prompt: tt.Tensor) -> tt.Tensor:
    """The sequence starts with the soft prompt, the image's patches, and the embedding of token 1."""
    return tt.concat([soft_prompt, image, embedding[1:2]], dim=0)


def decode(state: tt.Tensor, embedding: tt.Tensor, soft_prompt: tt.Tensor) -> tt.Tensor:
    """The next step sees the end of the soft prompt, the last state, and the embedding of token 7."""
    return tt.concat([soft_prompt[-1:], state, embedding[7:8]], dim=0)


PROGRAMS = [
    Program("prefill", tt.default_spec([64, HIDDEN], tt.bfloat16), prefill),
    Program("decode", tt.default_spec([1, HIDDEN], tt.bfloat16), decode),
]


def write_caches(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, spec in WEIGHT_SPECS.items():
        tt.dump_tensor(folder / f"{name}.tensorbin", tt.from_numpy(random.normal(size=spec.shape), spec=spec))


def run(program: Program, weights: dict[str, tt.Tensor], device: tt.MeshDevice) -> None:
    start = device.transfer_stats()
    # Keeping what to_spec returns is what leaves the weights on the device for the next program.
    weights.update({name: tt.to_spec(weights[name], spec, device) for name, spec in WEIGHT_SPECS.items()})
    for_weights = device.transfer_stats() - start

    given = tt.to_spec(tt.from_numpy(np.ones(program.input_spec.shape, np.float32)), program.input_spec, device)
    result = tt.to_host(program.body(given, **weights), untilize=True)
    in_all = device.transfer_stats() - start
    print(
        f"{program.name}: {for_weights.bytes_written} weight bytes written, {in_all.bytes_written} in all; "
        f"{in_all.bytes_read} read for a result of shape {list(result.shape)}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, tt.manage_device(device_id=0) as device:
        folder = Path(scratch)
        write_caches(folder)
        weights = {name: tt.load_tensor(folder / f"{name}.tensorbin") for name in WEIGHT_SPECS}
        for program in PROGRAMS:
            run(program, weights, device)


if __name__ == "__main__":
    main()
