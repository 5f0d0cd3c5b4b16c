import pytest
import torch

from support.goldens import assert_close, held, member, randn
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden import collectives

X, WEIGHT = randn(4, 64), randn(64, 6)
BY_ROWS, BY_COLUMNS = [X[:2], X[2:]], [X[:, :32], X[:, 32:]]


def test_parts_travel():
    assert_close(collectives.all_gather(BY_COLUMNS, -1), [X, X])
    assert_close(collectives.all_broadcast(BY_ROWS), [BY_ROWS, BY_ROWS])
    assert_close(collectives.all_to_all(BY_ROWS, 0, 1), BY_COLUMNS)


def test_parts_are_summed():
    assert_close(collectives.all_reduce([X, 2 * X, 4 * X], math_op=member("Sum")), [7 * X] * 3)
    assert_close(collectives.reduce_scatter([X / 4, X * 0.75], 1), BY_COLUMNS)
    with pytest.raises(NoValues, match="Max"):
        collectives.all_reduce([X, X], math_op=member("Max"))


def test_two_chips_share_a_product():
    wanted = X @ WEIGHT
    found = collectives.all_gather_matmul(BY_COLUMNS, [held(WEIGHT[:, :3]), held(WEIGHT[:, 3:])], 1, bias=[1, 2])
    assert_close(found, [(X, wanted[:, :3] + 1), (X, wanted[:, 3:] + 2)])
    found = collectives.matmul_reduce_scatter(BY_COLUMNS, [held(WEIGHT[:32]), held(WEIGHT[32:])], 1)
    assert_close(found[1], (X[:, 32:] @ WEIGHT[32:], wanted[:, 3:]))


def test_a_gathered_product_may_be_gated_and_split():
    gate, addend = randn(1, 6), randn(4, 6)
    options = {
        "scalar": 2.0,
        "addcmul_input_tensor1": [addend] * 2,
        "addcmul_input_tensor2": [gate, -gate],
        "chunks": 2,
    }
    found = collectives.all_gather_minimal_matmul(BY_COLUMNS, [held(WEIGHT)] * 2, **options)
    assert_close(torch.cat(found[1], 1), addend - 2 * gate * (X @ WEIGHT))


def test_one_chip_sends():
    chips = [(0, 0), (0, 1)]
    assert_close(collectives.broadcast(BY_ROWS, (0, 1), chips=chips), [X[2:], X[2:]])
    assert_close(collectives.point_to_point(BY_ROWS, (0, 1), (0, 0), chips=chips), [X[2:], None])
    with pytest.raises(NoValues, match="not in line"):
        collectives.broadcast(BY_ROWS, (1, 1), chips=chips)


def test_a_ring_attends_to_both_sequences_but_not_to_padding():
    q, k, v = randn(3, 1, 2, 11, 8)  # 7 tokens, one of padding, and 3 joint ones
    real = [*range(7), 8, 9, 10]
    wanted = (q @ k[:, :, real].mT / 8**0.5).softmax(-1) @ v[:, :, real]
    joint = {f"joint_tensor_{name}": [each[:, :, 8:]] * 2 for name, each in zip("qkv", (q, k, v), strict=True)}
    found = collectives.ring_attention(*(each[:, :, :8].chunk(2, 2) for each in (q, k, v)), logical_n=7, **joint)
    assert_close(found[1], (wanted[:, :, 4:8], wanted[:, :, 8:], None))
