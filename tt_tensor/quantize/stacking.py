"""A group's projections as one matrix, with its rows in the order in which the loader will pack them."""

import torch
from torch import Tensor
from torch.nn import functional

from tt_tensor.errors import SpecError
from tt_tensor.quantize.families import Tensors
from tt_tensor.quantize.groups import GATE_UP, QKV, SHARING, Group
from tt_tensor.quantize.model import Model

_PADDING = -1


class Stacking:
    """Each sixteen rows of a stacked matrix share their exponents.

    tt-metal puts a head's row i of q and k beside its row i + half, and takes gpt-oss's alternating gate and up apart.
    With `rope="hf"` all stay as they are stored. Where an expert's units are split over `devices`, each device starts
    a new group, so rows of zeros fill up the one before.
    """

    def __init__(self, model: Model, rope: str, devices: int = 1) -> None:
        self.rope = rope
        self.devices = devices
        self._head_size = model.head_size
        self._alternating = rope == "hf" and any(storage.interleaved for storage in model.as_stored)
        self.is_padded = False
        for storage in model.as_stored:
            units = len(storage.outline.experts[0][GATE_UP.keys[0]])
            self.is_padded |= units % (devices * SHARING) > 0
            if units % (devices if storage.interleaved and rope == "meta" else devices * SHARING):
                raise SpecError(f"the MLP's {units} units do not split over {devices} devices; give a smaller split")

    def join(self, group: Group, parts: list[Tensor], dim: int = 0) -> Tensor:
        """Join the projections' weights or outputs, whose channels run along `dim`."""
        order = self._order(group, [part.shape[dim] for part in parts])
        if order is None:
            return torch.cat(parts, dim)
        joined = torch.cat([*parts, torch.zeros_like(parts[0].narrow(dim, 0, 1))], dim)
        return joined.index_select(dim, (order % joined.shape[dim]).to(joined.device))

    def stack(self, tensors: Tensors, group: Group) -> Tensor:
        return self.join(group, [tensors[key] for key in group.keys])

    def unstack(self, tensors: Tensors, group: Group, matrix: Tensor) -> Tensors:
        sizes = [len(tensors[key]) for key in group.keys]
        if (order := self._order(group, sizes)) is not None:
            matrix = matrix.index_select(0, order.argsort()[-sum(sizes) :].to(matrix.device))
        return dict(zip(group.keys, torch.split(matrix, sizes), strict=True))

    def _order(self, group: Group, sizes: list[int]) -> Tensor | None:
        """Which of the joined rows comes at each place. None means that they stay as they are."""
        rows = torch.arange(sum(sizes))
        if group is QKV and self.rope == "meta":
            turned, v = torch.split(rows, [sizes[0] + sizes[1], sizes[2]])
            return torch.cat([turned.view(-1, 2, self._head_size // 2).transpose(1, 2).flatten(), v])
        if group is GATE_UP and self._alternating:
            return rows.view(2, -1).T.flatten()
        if group is GATE_UP and self.is_padded:
            shares = rows.view(2 * self.devices, -1)
            return functional.pad(shares, (0, -shares.shape[1] % SHARING), value=_PADDING).flatten()
        return None
