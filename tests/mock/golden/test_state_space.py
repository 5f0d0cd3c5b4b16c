import torch

from support.goldens import assert_close, randn
from tt_tensor.mock.golden import state_space


def test_each_channel_has_32_states():
    states, channels = randn(1, 1, 4, 32), randn(1, 1, 4, 3)
    product = state_space.product_for_each_state(states, channels, result_shapes=[(1, 1, 4, 96)])
    assert_close(product, torch.einsum("...c,...s->...cs", channels, states).flatten(-2))
    assert_close(state_space.sum_of_states(product), channels * states.sum(-1, keepdim=True))


def test_a_scan_carries_its_state_on():
    decay, added, state = randn(1, 1, 5, 8).sigmoid(), randn(1, 1, 5, 8, seed=1), randn(1, 1, 1, 8)
    left = decay.cumprod(2)
    wanted = left * (state + (added / left).cumsum(2))
    assert_close(state_space.prefix_scan(decay, added, state), wanted)
    assert_close(state, wanted[:, :, -1:])
