"""What a ttnn user writes in place of `tt-tensor convert`. Usage: python ttnn_convert.py FILE.safetensors OUT"""

import sys
from pathlib import Path

import ttnn
from safetensors import safe_open

source, out = sys.argv[1:]
Path(out).mkdir()
with safe_open(source, "pt") as checkpoint:
    for key in list(checkpoint.keys()):
        weight = checkpoint.get_tensor(key)
        dtype = ttnn.bfloat8_b if weight.ndim >= 2 else ttnn.bfloat16
        tensor = ttnn.from_torch(weight, dtype, layout=ttnn.TILE_LAYOUT)
        ttnn.dump_tensor(f"{out}/{key}_dtype_{dtype.name}_layout_TILE.tensorbin", tensor)
