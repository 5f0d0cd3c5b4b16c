"""The files that tell a loader which dtype each projection was rounded for."""

from typing import Any

from tt_tensor.quantize.groups import DOWN, GATE_UP, GROUPS, OUTPUT, QKV, Precision

PRECISION = "precision.json"
RECIPES = {"meta": "recipe.py", "hf": "recipe.toml"}  # only Python can reorder q and k

# The files of the llama recipe that hold each group.
_STEMS = {
    QKV: ("attention.wqkv_sharded_2d",),
    OUTPUT: ("attention.wo", "attention.wo_width_sharded_2d"),
    GATE_UP: ("feed_forward.w1_sharded", "feed_forward.w3_sharded"),
    DOWN: ("feed_forward.w2_sharded",),
}
_PYTHON_RECIPE = '''\
"""The llama recipe, with the dtypes for which these weights were rounded."""

from dataclasses import replace

from tt_tensor import bfloat4_b, bfloat8_b
from tt_tensor.checkpoint import llama

DTYPES = {{
{entries}}}


def recipe(source, target):
    for output in llama(source, target):
        yield replace(output, dtype=DTYPES.get(output.name.partition(".hidden_dim_")[0], output.dtype))
'''


def precision_document(precision: Precision) -> dict[str, Any]:
    """Left to itself, `tt_transformers` would multiply by gate and up at a fidelity that suits only four bits."""
    decoders = {
        str(index): {
            "precision_cfg": {name: f"BFP{bits}" for name, bits in layer.items()},
            "fidelity_cfg": {"LI_FF1_FF3": "LOFI" if layer[GATE_UP.name] == 4 else "HIFI2_FP16"},
        }
        for index, layer in enumerate(precision)
    }
    return {"decoders": decoders}


def recipe_text(precision: Precision, rope: str) -> str:
    groups = [(index, group, f"bfloat{bits[group.name]}_b") for index, bits in enumerate(precision) for group in GROUPS]
    if rope == "meta":
        entries = (f'    "layers.{n}.{stem}": {dtype},\n' for n, group, dtype in groups for stem in _STEMS[group])
        return _PYTHON_RECIPE.format(entries="".join(entries))
    rules = (
        f'[[rule]]\nmatch = "model.layers.{n}.{name}.weight"\ntranspose = true\ndtype = "{dtype}"\n'
        for n, group, dtype in groups
        for name in group.projections
    )
    return "\n".join(rules)
