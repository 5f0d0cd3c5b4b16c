import pytest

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
