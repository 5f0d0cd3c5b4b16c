"""The files that tell loaders which dtypes the weights were rounded for: `tt_transformers`, tt-xla and `convert`."""

import json
from collections.abc import Iterator

from tt_tensor.quantize.families import Storage
from tt_tensor.quantize.groups import DOWN, GATE_UP, GROUPS, OUTPUT, QKV, Group, Precision
from tt_tensor.quantize.model import Model, layer_key
from tt_tensor.quantize.stacking import Stacking

PRECISION, XLA_DTYPES = "precision.json", "weight_dtypes.json"
RECIPES = {"meta": "recipe.py", "hf": "recipe.toml"}  # only Python can reorder q and k

_TURNED = QKV.keys[:2]
# The files of the llama recipe that hold each group.
_STEMS = {
    QKV: ("attention.wqkv_sharded_2d",),
    OUTPUT: ("attention.wo", "attention.wo_width_sharded_2d"),
    GATE_UP: ("feed_forward.w1_sharded", "feed_forward.w3_sharded"),
    DOWN: ("feed_forward.w2_sharded",),
}
_LLAMA_RECIPE = '''\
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
_EXPERTS_RECIPE = '''\
"""The projections alone, as [input, output], in the order and the dtypes for which they were rounded."""

from tt_tensor import bfloat4_b, bfloat8_b
from tt_tensor.checkpoint import Output

HEAD_SIZE = {head_size}
DTYPES = {{
{entries}}}


def recipe(source, target):
    for key, dtype in DTYPES.items():
        weight = source[key]
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            weight = weight.reshape(-1, 2, HEAD_SIZE // 2, weight.shape[1]).transpose(0, 2, 1, 3).reshape(weight.shape)
        if len(weight.shape) == 2:
            yield Output(key, weight.T, dtype)
{stacks}'''
_STACKS = """\
        else:
            yield Output(key, weight.transpose(0, 2, 1), dtype)
"""
_INTERLEAVED_STACKS = """\
        elif key.endswith("down_proj"):
            yield Output(key, weight, dtype)
        else:  # each becomes [device, expert, input, output]
            gate_and_up = weight.reshape(*weight.shape[:2], {devices}, -1, 2).transpose(4, 2, 0, 1, 3)
            yield Output(key.replace("gate_up", "gate"), gate_and_up[0], dtype)
            yield Output(key.replace("gate_up", "up"), gate_and_up[1], dtype)
"""


def loader_files(model: Model, stacking: Stacking, precision: Precision) -> dict[str, str]:
    """The text of each file, by its name."""
    if stacking.rope == "hf":
        recipe = _toml_recipe(model, precision)
    elif model.family.router:
        recipe = _experts_recipe(model, stacking, precision)
    else:
        recipe = _llama_recipe(precision)
    return {
        PRECISION: json.dumps({"decoders": _decoders(precision)}, indent=2) + "\n",
        XLA_DTYPES: json.dumps(_xla_dtypes(model, stacking, precision), indent=2) + "\n",
        RECIPES[stacking.rope]: recipe,
    }


def _decoders(precision: Precision) -> dict[str, dict[str, dict[str, str]]]:
    """Left to itself, `tt_transformers` would multiply by gate and up at a fidelity that suits only four bits."""
    return {
        str(index): {
            "precision_cfg": {name: f"BFP{bits}" for name, bits in layer.items()},
            "fidelity_cfg": {"LI_FF1_FF3": "LOFI" if layer[GATE_UP.name] == 4 else "HIFI2_FP16"},
        }
        for index, layer in enumerate(precision)
    }


def _xla_dtypes(model: Model, stacking: Stacking, precision: Precision) -> dict[str, str]:
    """tt-xla reorders nothing. A matrix that was rounded in another order gets eight bits, which lose little."""
    dtypes = {}
    for index, group, key, bits in _projections(model.as_loaded, precision):
        is_reordered = key in _TURNED or (group is GATE_UP and model.as_loaded[index].interleaved)
        dtypes[layer_key(index, key)] = f"bfp_bf{8 if is_reordered and stacking.rope == 'meta' else bits}"
    return dtypes


def _llama_recipe(precision: Precision) -> str:
    entries = (
        f'    "layers.{index}.{stem}": bfloat{bits[group.name]}_b,\n'
        for index, bits in enumerate(precision)
        for group in GROUPS
        for stem in _STEMS[group]
    )
    return _LLAMA_RECIPE.format(entries="".join(entries))


def _experts_recipe(model: Model, stacking: Stacking, precision: Precision) -> str:
    projections = _projections(model.as_stored, precision)
    entries = (f'    "{layer_key(index, key)}": bfloat{bits}_b,\n' for index, _, key, bits in projections)
    stacks = _INTERLEAVED_STACKS.format(devices=stacking.devices) if model.as_stored[0].interleaved else _STACKS
    return _EXPERTS_RECIPE.format(head_size=model.head_size, entries="".join(entries), stacks=stacks)


def _toml_recipe(model: Model, precision: Precision) -> str:
    rules = []
    for index, group, key, bits in _projections(model.as_stored, precision):
        is_ready = group in (GATE_UP, DOWN) and model.as_stored[index].transposed
        transpose = "" if is_ready else "transpose = true\n"
        rules.append(f'[[rule]]\nmatch = "{layer_key(index, key)}"\n{transpose}dtype = "bfloat{bits}_b"\n')
    return "\n".join(rules)


def _projections(storages: list[Storage], precision: Precision) -> Iterator[tuple[int, Group, str, int]]:
    """For each tensor that holds projections: its layer, its group, its key within the layer, and its bits."""
    for index, (storage, bits) in enumerate(zip(storages, precision, strict=True)):
        for group in GROUPS:
            for key in storage.stored_keys(group):
                yield index, group, key, bits[group.name]
