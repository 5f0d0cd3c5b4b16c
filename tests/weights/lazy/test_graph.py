"""A part of a lazy tensor costs as much as that part."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from tt_tensor.checkpoint import Checkpoint
from tt_tensor.codec import boxes
from tt_tensor.weights.lazy import graph
from tt_tensor.weights.lazy.geometry import Geometry, locate
from tt_tensor.weights.lazy.trace import trace_of

EXPERTS = 24


@pytest.fixture
def both(tmp_path):
    weights = {f"e{n}": torch.arange(48.0).reshape(6, 8) / 7 + n for n in range(EXPERTS)}
    weights["stack"] = torch.stack(list(weights.values()))
    save_file(weights, tmp_path / "model.safetensors")
    return Checkpoint(tmp_path).state_dict(), weights


@pytest.fixture
def made(monkeypatch):
    """The count of values in each part that is made."""
    counts, packed = [], graph._packed
    monkeypatch.setattr(graph, "_packed", lambda part, values: counts.append(values.numel()) or packed(part, values))
    return counts


def experts(w):
    return [w[f"e{n}"] for n in range(EXPERTS)]


ONE_AT_A_TIME = [
    lambda w: torch.stack(experts(w)),
    lambda w: torch.stack(experts(w), -1).unbind(-1),
    lambda w: torch.cat(experts(w)).bfloat16().reshape(EXPERTS, -1),
    lambda w: torch.cat(experts(w), 1).chunk(EXPERTS, 1),
    lambda w: torch.stack(experts(w)).permute(1, 2, 0).contiguous().movedim(-1, 0),
    lambda w: w["stack"].transpose(1, 2).contiguous().to(torch.bfloat16)[:, ::2],
    lambda w: torch.cat([w["stack"], -w["stack"]], -1) * w["stack"][:, :1, :1] + 1,
    lambda w: w["stack"].half().view(torch.uint8) >> 4,
    lambda w: F.pad(torch.stack(experts(w)), (-1, 3, 1, 0, 2, 1), value=5).bfloat16(),
]
ONCE_FOR_ALL = [
    lambda w: w["stack"].flip(0).roll(1, 0).sigmoid(),
    lambda w: w["stack"][torch.arange(EXPERTS).flip(0)],
    lambda w: w["stack"].mul_(2).add_(1),
]


@pytest.mark.parametrize("make", ONE_AT_A_TIME + ONCE_FOR_ALL)
def test_all_the_experts_of_a_stack_cost_a_few_times_the_stack(both, made, make):
    lazy, eager = both
    assert [expert.tolist() for expert in make(lazy)] == [expert.tolist() for expert in make(eager)]
    assert sum(made) <= 12 * eager["stack"].numel()
    assert make in ONCE_FOR_ALL or max(made) <= 2 * eager["e0"].numel()
    assert not graph._spares._kept


def test_an_expert_is_traced_to_its_own_key(both):
    stack = torch.stack(experts(both[0])).transpose(1, 2).contiguous()
    assert [source.key for source in trace_of(F.pad(stack[5], (0, 2))).sources] == ["e5"]


def test_only_a_few_whole_results_are_kept(both):
    stacks = [both[0]["stack"].flip(0) for _ in range(9)]
    assert [stack[0, 0, 0].item() for stack in stacks] == [EXPERTS - 1] * 9
    assert len(graph._spares._kept) == 4
    del stacks
    assert not graph._spares._kept


@settings(max_examples=300, deadline=None, database=None, derandomize=True)
@given(st.data())
def test_any_view_finds_its_values_in_the_box_that_it_is_given(data):
    shape = data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    whole = torch.arange(torch.Size(shape).numel(), dtype=torch.int16).reshape(shape)
    whole = whole.permute(data.draw(st.permutations(range(len(shape)))))
    dtype = data.draw(st.sampled_from([torch.int16, torch.uint8, torch.int32][: 3 if whole.numel() > 1 else 2]))
    room = whole.nbytes // dtype.itemsize - 1
    offset = data.draw(st.integers(0, room))
    room -= offset
    sizes, strides = [], []
    for _ in range(data.draw(st.integers(0, 3))):
        strides.append(data.draw(st.integers(0, room)))
        sizes.append(data.draw(st.integers(1, 1 + room // max(strides[-1], 1))))
        room -= (sizes[-1] - 1) * strides[-1]
    view = Geometry(dtype, tuple(sizes), tuple(strides), offset)
    box, moved = locate(view, Geometry.of(whole))
    part = Geometry.of(whole).packed(box).allocate().copy_(whole[boxes.slices(box)])
    assert moved.over(part.untyped_storage()).tolist() == view.over(whole.untyped_storage()).tolist()
