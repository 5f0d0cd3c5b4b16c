"""Any TOML recipe gives an Error, or a plan."""

from collections.abc import Iterator
from pathlib import Path

from targets.checkpoint import framed, safetensors

import tt_tensor as tt
from tt_tensor.checkpoint import plan

SOURCE, RECIPE = Path("model.safetensors"), Path("recipe.toml")
WEIGHTS = {"0.w": ("F32", [4, 8]), "1.w": ("BF16", [2, 4, 8]), "bias": ("F16", [8]), "n": ("I64", [])}
RULES = [
    'match = "*.w"\nrename = "layer.*"\ntranspose = true\npad = [32, 64]\ndtype = "bfloat4_b"\nshard = -1\n',
    'match = "1.w"\ntranspose = [1, 0, 2]\nlayout = "row_major"\nshard = ["replicate", 2]\nhead_size = 4\n',
    'match = "n"\nskip = true\n\n[[rule]] # größe\nmatch = "absent"\noptional = true\nmemory_config = "l1"\n',
    'match = "0.w"\nop = "matmul"\noperand = "b"\nmemory_config = "dram_width_sharded"\n',
    'match = "bias"\nmemory_config = { buffer = "l1", strategy = "block", grid = [2, 1], shard_shape = [32, 32], '
    'orientation = "col_major" }\n',
]


def seeds() -> Iterator[bytes]:
    for rule in RULES:
        yield f"[[rule]]\n{rule}".encode()
    yield f"[[rule]]\n{RULES[0]}".replace("\n", "\r\n").encode("utf-16")


def check(data: bytes) -> bool:
    """Return whether `data` was accepted."""
    if not SOURCE.exists():
        SOURCE.write_bytes(framed(safetensors(WEIGHTS)))
    RECIPE.unlink(missing_ok=True)
    RECIPE.write_bytes(data)
    try:
        plan(SOURCE, recipe=RECIPE, board="n300")
    except tt.Error as error:
        # Whatever a recipe raises is reported as an Error, but TOML runs no code that could be to blame.
        if error.__cause__ and not isinstance(error.__cause__, tt.Error):
            raise
        return False
    return True
