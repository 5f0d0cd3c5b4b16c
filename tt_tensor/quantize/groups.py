"""The four groups of a layer's projections, to each of which `tt_transformers` gives one dtype."""

from typing import NamedTuple


class Group(NamedTuple):
    """Projections that read the same input."""

    name: str  # as in precision.json
    projections: tuple[str, ...]


class Block(NamedTuple):
    """Half of a layer: it adds last(mix(first(norm(x)))) to x."""

    norm: str
    first: Group
    last: Group


QKV = Group("WQKV", ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"))
OUTPUT = Group("WO", ("self_attn.o_proj",))
GATE_UP = Group("FF1_FF3", ("mlp.gate_proj", "mlp.up_proj"))
DOWN = Group("FF2", ("mlp.down_proj",))
GROUPS = (QKV, OUTPUT, GATE_UP, DOWN)

ATTENTION = Block("input_layernorm", QKV, OUTPUT)
MLP = Block("post_attention_layernorm", GATE_UP, DOWN)
BLOCKS = (ATTENTION, MLP)

SHARING = 16  # outputs that share an exponent

# For each layer, the bits of each group by its name: 4 or 8.
Precision = list[dict[str, int]]
