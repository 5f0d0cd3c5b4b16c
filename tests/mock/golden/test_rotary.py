"""The model multiplies complex numbers."""

import torch

from support.goldens import assert_close, randn
from tt_tensor.mock.golden import rotary

ANGLES = randn(1, 1, 40, 32)
TURN = torch.block_diag(*[torch.tensor([[0.0, 1], [-1, 0]])] * 16)[None, None]
PAIRS = ANGLES.repeat_interleave(2, -1)
HALVES = ANGLES.repeat(1, 1, 1, 2)


def pairs_turned(x, angles):
    return torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * torch.exp(1j * angles)).flatten(-2)


def halves_turned(x, angles):
    turned = torch.complex(x[..., :32], x[..., 32:]) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


def test_prefill_turns_each_token_by_its_own_angles():
    x, angles = randn(1, 3, 32, 64), ANGLES[:, :, :32]
    assert_close(rotary.rotary_embedding_llama(x, PAIRS.cos(), PAIRS.sin(), TURN), pairs_turned(x, angles))
    assert_close(rotary.rotary_embedding_hf(x, HALVES.cos(), HALVES.sin()), halves_turned(x, angles))
    found = rotary.rotary_embedding(x, HALVES.cos(), HALVES.sin(), None, result_shapes=[x.shape])
    assert_close(found, halves_turned(x, angles))


def test_decoding_turns_each_user_by_its_own_angles():
    q, k = randn(1, 20, 3, 64), randn(1, 20, 1, 64)
    angles, pairs, halves = (each.transpose(1, 2) for each in (ANGLES, PAIRS, HALVES))
    found = rotary.rotary_embedding_llama_fused_qk(q, k, pairs.cos(), pairs.sin(), TURN.repeat(1, 1, 40, 1))
    assert_close(found, (pairs_turned(q, angles[:, :20]), pairs_turned(k, angles[:, 20:])))
    found = rotary.rotary_embedding_hf(q, halves.cos(), halves.sin(), is_decode_mode=True)
    assert_close(found, halves_turned(q, angles[:, :20]))


def test_a_token_index_turns_all_rows_alike():
    x = randn(1, 3, 2, 64)
    found = rotary.rotary_embedding(x, HALVES.cos(), HALVES.sin(), 7, result_shapes=[(1, 3, 32, 64)])
    assert_close(found, torch.cat([halves_turned(x, ANGLES[0, 0, 7]), torch.zeros(1, 3, 30, 64)], 2))
