"""A group's projections as one matrix, with its rows in the order in which the loader will store them."""

import torch
from torch import Tensor

from tt_tensor.quantize.decoder import Layer
from tt_tensor.quantize.groups import QKV, Group
from tt_tensor.quantize.model import Model


class Stacking:
    def __init__(self, model: Model, rope: str) -> None:
        q, k, v = (model.shapes[f"{name}.weight"][0] for name in QKV.projections)
        turned = torch.arange(q + k)
        if rope == "meta":  # a head's row i goes beside its row i + half
            turned = turned.view(-1, 2, model.head_size // 2).transpose(1, 2).flatten()
        self._qkv_order = torch.cat([turned, torch.arange(q + k, q + k + v)])

    def join(self, group: Group, parts: list[Tensor], dim: int) -> Tensor:
        """Join the projections' weights or outputs, whose channels run along `dim`."""
        joined = torch.cat(parts, dim)
        return joined.index_select(dim, self._qkv_order.to(joined.device)) if group is QKV else joined

    def stack(self, layer: Layer, group: Group) -> Tensor:
        return self.join(group, [layer[f"{name}.weight"] for name in group.projections], 0).float()

    def unstack(self, layer: Layer, group: Group, matrix: Tensor) -> Layer:
        keys = [f"{name}.weight" for name in group.projections]
        ordered = matrix[self._qkv_order.argsort()] if group is QKV else matrix
        parts = torch.split(ordered, [len(layer[key]) for key in keys])
        return {key: part.contiguous() for key, part in zip(keys, parts, strict=True)}
