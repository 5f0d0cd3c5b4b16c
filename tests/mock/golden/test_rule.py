"""Goldens as rules, on calls that are made up here. `real/test_goldens.py` has ttnn's own."""

import functools
import sys
from types import SimpleNamespace

import pytest
import torch

import tt_tensor as tt
from support.goldens import assert_close, randn
from tt_tensor.mock.calls import Call, Operand, operands_in
from tt_tensor.mock.golden import golden, table
from tt_tensor.mock.golden.held import decoded, encoded
from tt_tensor.mock.golden.rule import compute
from tt_tensor.mock.golden.signatures import Signature
from tt_tensor.mock.golden.table import OURS, Golden
from tt_tensor.mock.memory import Allocation, Buffer, Grade, Shard, Site

MESH = tt.MeshShape(2, 2)
CHIPS = tuple(tt.MeshCoordinateRange(MESH))
X = randn(3, 40)
OPTIONS = r"*, alpha: float = \0, sizes: tuple[int, int] = \1, memory_config: ttnn.MemoryConfig | None = \2"
OPTIONS += r", cluster_axis: int | None = \3, activations: Sequence[Unary] = \4"
SIGNATURES = [
    (f"def __call__(self, a: ttnn.Tensor, {second}, {OPTIONS}) -> ttnn.Tensor", None, (2.0, [1, 1], None, None, []))
    for second in ("buffer: ttnn.Tensor | None, dim: int", "dim: int, other: int", "b: ttnn.Tensor | float")
]


def operand(*values, shape=None, dtype=tt.bfloat16):
    """One value is a replica, and none an unwritten tensor."""
    spec = tt.TensorSpec(list(shape or values[0].shape), dtype, tt.TILE_LAYOUT)
    shards = [Shard(encoded(each, spec)) for each in values] * (4 if len(values) == 1 else 1)
    return Operand(Buffer(Allocation(Site(0, "DRAM", 1)), 0, dict(zip(CHIPS, shards, strict=False))), CHIPS, MESH, spec)


def run(entry, *args, result=None, **keywords):
    """Return the result, and why it has no values."""
    result = result or operand(shape=X.shape)
    call = Call("ttnn.op", "model.py:1", args, keywords, operands_in([args, *keywords.values()]), [result])
    entry = entry if isinstance(entry, Golden) else Golden(entry)
    return result, call.compute(functools.partial(compute, entry, Signature(SIGNATURES)))


def values(tensor):
    return [decoded(shard.stored, tensor.spec) for shard in tensor.shards().values()]


def grade(tensor):
    return tensor.buffer.shard(CHIPS[0]).grade


def test_arguments_come_by_name_or_by_position_with_ttnns_defaults():
    seen = []

    def function(first, dim, *, alpha=99):
        seen.append((dim, alpha))
        return first

    run(function, operand(X), None, 3)
    run(Golden(function, ignores=["other"]), operand(X), 4, 5, alpha=6.0)
    run(Golden(function, ignores=["buffer"]), dim=7, buffer=operand(shape=[1]), a=operand(X))
    assert seen == [(3, 2), (4, 6), (7, 2)]


def test_an_argument_that_is_not_honoured_gives_unknown_even_for_an_unknown_input():
    def swallowing(a, b, **keywords):
        return a * b

    result, lack = run(swallowing, operand(X), 2.0, alpha=2.0, sizes=(1, 1), memory_config="anywhere")
    assert lack is None and values(result)[0].equal(2 * X) and grade(result) is Grade.APPROXIMATE
    for given in (operand(X), operand(shape=X.shape)):
        result, lack = run(swallowing, given, 2.0, alpha=3.0)
        assert lack == "whose golden does not honour the argument alpha" and grade(result) is Grade.UNKNOWN


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda a, b: a.T, "has the shape [3, 40], but its golden's [40, 3]"),
        (lambda a, b: (a, a), "gave 2 results"),
        (lambda a, b: a.numpy(), "no torch tensor"),
        (lambda a, b: 1 / 0, "ZeroDivisionError"),
        (lambda a, b: None, "gave nothing"),
    ],
)
def test_a_golden_that_goes_wrong_gives_unknown(function, why):
    result, lack = run(function, operand(X), 1.0)
    assert why in lack and grade(result) is Grade.UNKNOWN


def test_a_replica_is_computed_once():
    calls = []
    halves = operand(X, X, -X, -X)
    for chip, twin in ((1, 0), (3, 2)):
        halves.buffer.shards[CHIPS[chip]] = halves.buffer.shards[CHIPS[twin]]
    result, _ = run(lambda a, b: calls.append(1) or a + b, halves, operand(X))
    assert len(calls) == len({id(shard.stored) for shard in result.shards().values()}) == 2
    assert_close(values(result), [2 * X, 2 * X, 0 * X, 0 * X])


@pytest.mark.parametrize(
    ("axis", "wanted"), [(0, ["02", "13", "02", "13"]), (1, ["01", "01", "23", "23"]), (None, ["0123"] * 4)]
)
def test_a_collective_follows_its_axis(axis, wanted):
    parts = operand(*(torch.full([1, 1], float(chip)) for chip in range(4)))
    result = operand(shape=[1, len(wanted[0])])
    run(OURS["ttnn.all_gather"], parts, None, 1, cluster_axis=axis, result=result)
    assert ["".join(map(str, each[0].int().tolist())) for each in values(result)] == wanted
    assert grade(result) is Grade.EXACT_BUT_PADDING


def test_moved_values_are_exact_only_if_they_survive():
    narrow = operand(shape=X.shape, dtype=tt.bfloat8_b)
    run(Golden(lambda a, b: a, moves=True), operand(X), 0.0, result=narrow)
    assert grade(narrow) is Grade.APPROXIMATE


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode, functools.partial(torch.autocast, "cpu")])
def test_a_change_in_place_is_written_whatever_mode_torch_is_in(mode):
    def function(a, b):
        b[0] = 5
        assert (a @ a.T).dtype is torch.float32
        return a

    kept, changed, threads = operand(X), operand(X), torch.get_num_threads()
    with mode():
        assert run(function, kept, changed)[1] is None
    assert grade(kept) is Grade.EXACT and values(changed)[3][:2, 0].tolist() == [5, X[1, 0]]
    assert torch.get_num_threads() == threads


def test_results_are_rounded_as_on_a_chip_and_integers_wrap():
    four_bits, unsigned = operand(shape=[1, 4], dtype=tt.bfloat4_b), operand(shape=[1, 2], dtype=tt.uint32)
    run(lambda a, b: a, operand(torch.tensor([[7, 1.875, 0.875, -2.75]])), 0.0, result=four_bits)
    assert values(four_bits)[0].tolist() == [[7, 1, 0, -2]]
    run(lambda a, b: a - 1, operand(torch.tensor([[0, 2**32 - 1]]), dtype=tt.uint32), 0.0, result=unsigned)
    assert values(unsigned)[0].tolist() == [[2**32 - 1, 2**32 - 2]]


def test_a_binary_op_borrows_ttnns_golden_and_applies_activations_itself(monkeypatch):
    fake = SimpleNamespace(gt=SimpleNamespace(golden_function=lambda a, b, **swallowed: a > b))
    monkeypatch.setitem(sys.modules, "ttnn", fake)
    result, _ = run(OURS["ttnn.gt"], operand(X), 0.0, activations=[SimpleNamespace(name="NEG")])
    assert_close(values(result)[0], torch.where(X > 0, -1.0, 0.0))


def test_a_placeholder_of_ttnn_gives_unknown(monkeypatch):
    def placeholder(a, b):
        zeros = torch.zeros_like(a)
        zeros._ttnn_comparison_config = SimpleNamespace(method="skip", scope="all")
        return zeros

    monkeypatch.setitem(sys.modules, "ttnn", SimpleNamespace(hypot=SimpleNamespace(golden_function=placeholder)))
    result, lack = run(OURS["ttnn.hypot"], operand(X), operand(X))
    assert "placeholder" in lack and grade(result) is Grade.UNKNOWN


def test_the_decorator_takes_only_ttnns_kernels(monkeypatch):
    monkeypatch.setattr(table, "USERS", {})
    assert golden(SimpleNamespace(python_fully_qualified_name="ttnn.erf", function=object()))(values) is values
    assert table.USERS["ttnn.erf"].function is values
    in_python = SimpleNamespace(python_fully_qualified_name="ttnn.from_torch", function=values)
    for operations in [(), ("ttnn.erf",), (values,), (in_python,)]:
        with pytest.raises(tt.Error, match="golden: "):
            golden(*operations)
