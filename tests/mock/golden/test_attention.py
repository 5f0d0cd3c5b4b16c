from types import SimpleNamespace

import pytest
import torch

from support.goldens import assert_close, held, randn
from tt_tensor.mock.golden import attention

K, V = randn(3, 2, 128, 32), randn(3, 2, 128, 32, seed=1)
Q = randn(1, 3, 4, 32)
TABLE = torch.tensor([[4, 1], [0, 5], [3, 2]])
SINKS = randn(4)


def paged(tokens):
    blocks = torch.empty(6, 2, 64, 32)
    for user, row in enumerate(TABLE):
        blocks[row[0]], blocks[row[1]] = tokens[user, :, :64], tokens[user, :, 64:]
    return held(blocks)


def attended(q, user, seen, scale=32**-0.5, values=V, sinks=None, mask=None):
    """One token's result, head by head."""
    result = []
    for head, query in enumerate(q):
        weights = ((K[user, head // 2, seen] @ query + (0 if mask is None else mask[head])) * scale).exp()
        total = weights.sum() + (0 if sinks is None else (sinks[head] * scale).exp())
        result.append(weights @ values[user, head // 2, seen] / total)
    return torch.stack(result)


@pytest.mark.parametrize("is_paged", [False, True])
def test_each_user_sees_its_tokens_up_to_its_position(is_paged):
    where = {"page_table_tensor": TABLE} if is_paged else {}
    store = paged if is_paged else held
    found = attention.decode(Q, store(K), store(V), cur_pos_tensor=torch.tensor([70, -1, 0]), **where)
    assert_close(found[0], torch.stack([attended(Q[0, 0], 0, slice(71)), torch.zeros(4, 32), V[2, [0, 0, 1, 1], 0]]))


def test_a_window_a_scale_and_sinks():
    sinks = torch.nn.functional.pad(SINKS[:, None], (0, 31))
    options = {"cur_pos": [100, 5, 39], "sliding_window_size": 40, "scale": 0.3, "attention_sink": sinks}
    found = attention.decode(Q, held(K), held(V), **options)
    for user, seen in enumerate([slice(61, 101), slice(6), slice(40)]):
        assert_close(found[0, user], attended(Q[0, user], user, seen, 0.3, sinks=SINKS))


def test_a_mask_replaces_the_positions():
    mask = randn(3, 1, 4, 128)
    found = attention.decode(Q, held(K), held(V), is_causal=False, attn_mask=mask)
    assert_close(found[0, 1], attended(Q[0, 1], 1, slice(None), mask=mask[1, 0]))


def test_users_may_share_a_cache():
    found = attention.decode(Q, held(K[:1]), held(V[:1]), cur_pos=[3, 4, 5], share_cache=True)
    assert_close(found[0, 2], attended(Q[0, 2], 0, slice(6)))


def test_a_ring_wraps_around():
    options = {"cur_pos": [140] * 3, "cache_position_modulo": 128, "sliding_window_size": 20}
    geometry = SimpleNamespace(num_kv_heads=2, block_size=64)
    found = attention.decode(Q, paged(K), paged(V), page_table_tensor=TABLE, paged_cache_geometry=geometry, **options)
    assert_close(found[0, 0], attended(Q[0, 0], 0, [*range(121, 128), *range(13)]))


def test_latent_attention_takes_its_values_from_its_keys():
    found = attention.decode(Q, paged(K), None, head_dim_v=16, page_table_tensor=TABLE, cur_pos=[70] * 3)
    assert_close(found[0, 1], attended(Q[0, 1], 1, slice(71), values=K[..., :16]))
    chunk = randn(1, 4, 32, 32)
    found = attention.chunked_prefill(chunk, paged(K), head_dim_v=16, page_table_tensor=TABLE, chunk_start_idx=32)
    assert_close(found[0, :, 9], attended(chunk[0, :, 9], 0, slice(42), values=K[..., :16]))


@pytest.mark.parametrize("window", [None, 50])
def test_a_chunk_sees_all_before_it(window, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES", 5000)
    chunk = randn(3, 4, 32, 32)
    options = {"chunk_start_idx_tensor": torch.tensor([64]), "sliding_window_size": window, "attention_sink": SINKS}
    found = attention.chunked_prefill(chunk, paged(K), input_tensor_v=paged(V), page_table_tensor=TABLE, **options)
    for token in range(32):
        seen = slice(65 + token - window if window else 0, 65 + token)
        assert_close(found[2, :, token], attended(chunk[2, :, token], 2, seen, sinks=SINKS))
