"""The families of models that can be quantized, and where each keeps the tensors of a layer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tt_tensor.quantize.groups import DOWN, GATE_UP, Group

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Family:
    """What transformers' modules do not tell. A layer is attention and then an MLP, each behind a norm."""

    mlp: str = "mlp"  # the module's name
    router: str | None = None  # its name within that, in a mixture of experts
    expert_names: tuple[str, ...] = ()  # of gate, up and down, where checkpoints have a tensor for each expert
    stored_as: Mapping[str, str] = field(default_factory=dict)  # parts of keys that checkpoints spell differently
    linear_up: bool = True  # whether a unit's output is in proportion to up's
    attention: str = "sdpa"


FAMILIES = {
    "llama": Family(),
    "mistral": Family(),
    "qwen2": Family(),
    "qwen3": Family(),
    "mixtral": Family(router="gate", expert_names=("w1", "w3", "w2"), stored_as={"mlp.": "block_sparse_moe."}),
    "qwen3_moe": Family(router="gate", expert_names=("gate_proj", "up_proj", "down_proj")),
    "gpt_oss": Family(router="router", linear_up=False, attention="eager"),
    "granitemoe": Family(
        mlp="block_sparse_moe",
        router="router",
        stored_as={
            "experts.gate_up_proj": "input_linear.weight",
            "experts.down_proj": "output_linear.weight",
            "router.weight": "router.layer.weight",
        },
    ),
}


class Layer(NamedTuple):
    """A layer's tensors, in one form for every family. Each projection is [output, input]."""

    number: int
    shared: Tensors  # attention, norms and router, by their keys in transformers' layer
    experts: list[Tensors]  # by keys such as "up_proj.weight". A plain MLP is one expert, which gets every token.

    def holders(self, group: Group) -> list[Tensors]:
        """Those of the dictionaries that have the group's projections."""
        return self.experts if group in (GATE_UP, DOWN) else [self.shared]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Layer":
        shared, *experts = ({key: change(each[key]) for key in each} for each in (self.shared, *self.experts))
        return Layer(self.number, shared, experts)


class _Place(NamedTuple):
    """Where a tensor of a `Layer` is stored: all of the tensor `key`, or some outputs of one matrix in that stack."""

    key: str
    matrix: int | None = None
    outputs: slice = slice(None)
    transposed: bool = False

    def view(self, stored: Tensors) -> Tensor:
        if self.matrix is None:
            return stored[self.key]
        matrix = stored[self.key][self.matrix]
        return (matrix.t() if self.transposed else matrix)[self.outputs]


class Storage:
    """The tensors of one layer as a checkpoint has them, and the way between those and a `Layer`."""

    def __init__(self, family: Family, module: Any, number: int) -> None:
        """`module` is transformers' layer. With an empty `Family` of the same `mlp`, the keys are the module's own."""
        self._number = number
        self._family = family
        self._shared: dict[str, _Place] = {}
        self._experts: list[dict[str, _Place]] = []
        self.shapes: dict[str, tuple[int, ...]] = {}
        shapes = {key: tuple(tensor.shape) for key, tensor in module.state_dict().items()}
        stack = getattr(getattr(module, family.mlp), "experts", None)
        self.has_experts = stack is not None
        stem = f"{family.mlp}.experts." if self.has_experts else f"{family.mlp}."
        inner = {key.removeprefix(stem): shape for key, shape in shapes.items() if key.startswith(stem)}
        for key, shape in shapes.items():
            if not key.startswith(stem):
                self._shared[key] = _Place(self._add(key, shape))
        if stack is None:
            self._experts.append({key: _Place(self._add(stem + key, shape)) for key, shape in inner.items()})
        elif family.expert_names:
            self._place_apart(stem, *inner["down_proj"])
        else:
            self._place_stacked(stem, inner, stack)
        self.interleaved = stack is not None and not stack.is_concatenated  # gate's and up's outputs alternate
        self.transposed = stack is not None and bool(stack.is_transposed)  # an expert's matrix is [input, output]
        self.outline = self.split({key: torch.empty(shape, device="meta") for key, shape in self.shapes.items()})

    def split(self, stored: Tensors) -> Layer:
        """The result is views of `stored`."""
        shared, *experts = ({key: place.view(stored) for key, place in each.items()} for each in self._places())
        return Layer(self._number, shared, experts)

    def join(self, layer: Layer) -> Tensors:
        stored: Tensors = {}
        for places, tensors in zip(self._places(), (layer.shared, *layer.experts), strict=True):
            for key, place in places.items():
                if place.matrix is None:
                    stored[place.key] = tensors[key]
                    continue
                if place.key not in stored:
                    stored[place.key] = tensors[key].new_empty(self.shapes[place.key])
                place.view(stored).copy_(tensors[key])
        return stored

    def stored_key(self, key: str, expert: int = 0) -> str:
        """The stored tensor that holds the `Layer`'s tensor `key`."""
        return (self._shared.get(key) or self._experts[expert][key]).key

    def stored_keys(self, group: Group) -> list[str]:
        """The stored tensors that hold the group's projections."""
        experts = range(len(self.outline.holders(group)))
        return list(dict.fromkeys(self.stored_key(key, expert) for expert in experts for key in group.keys))

    def size_of(self, group: Group) -> int:
        return sum(tensors[key].numel() for tensors in self.outline.holders(group) for key in group.keys)

    def _places(self) -> list[dict[str, _Place]]:
        return [self._shared, *self._experts]

    def _add(self, key: str, shape: tuple[int, ...]) -> str:
        for part, spelling in self._family.stored_as.items():
            key = key.replace(part, spelling)
        self.shapes[key] = shape
        return key

    def _place_apart(self, stem: str, count: int, width: int, units: int) -> None:
        shapes = (units, width), (units, width), (width, units)
        parts = list(zip([*GATE_UP.keys, *DOWN.keys], self._family.expert_names, shapes, strict=True))
        for expert in range(count):
            self._experts.append(
                {key: _Place(self._add(f"{stem}{expert}.{name}.weight", shape)) for key, name, shape in parts}
            )

    def _place_stacked(self, stem: str, shapes: dict[str, tuple[int, ...]], stack: Any) -> None:
        units = shapes["down_proj"][1 if stack.is_transposed else 2]
        gate = slice(units) if stack.is_concatenated else slice(0, None, 2)
        up = slice(units, None) if stack.is_concatenated else slice(1, None, 2)
        outputs = {"gate_up_proj": {"gate_proj": gate, "up_proj": up}, "down_proj": {"down_proj": slice(None)}}
        self._experts = [{} for _ in range(stack.num_experts)]
        for name, shape in shapes.items():
            key = self._add(stem + name, shape)
            kind = "bias" if name.endswith("_bias") else "weight"
            for projection, rows in outputs[name.removesuffix("_bias")].items():
                for expert, places in enumerate(self._experts):
                    places[f"{projection}.{kind}"] = _Place(key, expert, rows, stack.is_transposed)
