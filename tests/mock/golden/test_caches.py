import pytest
import torch

import tt_tensor as tt
from support.goldens import assert_close, held, randn
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden import caches

PLAIN, PAGED = randn(3, 2, 128, 32), randn(6, 2, 64, 32)
TABLE = torch.tensor([[4, 1], [0, 5], [3, 2]])
NEW = randn(1, 3, 2, 32)


@pytest.mark.parametrize("dtype", [tt.bfloat16, tt.bfloat8_b])
def test_an_update_changes_one_row_for_each_user_and_leaves_the_old_bytes_alone(dtype):
    cache, new = held(PAGED, dtype), held(NEW, dtype).values()
    before, wanted = caches.Held(cache.stored, cache.spec), cache.values()
    caches.paged_update_cache(cache, new, update_idxs_tensor=torch.tensor([100, -1, 3]), page_table=TABLE)
    assert_close(before.values(), wanted)
    wanted[1, :, 36], wanted[3, :, 3] = new[0, 0], new[0, 2]
    assert_close(cache.values(), wanted)


def test_keys_and_values_are_updated_together_in_a_plain_cache():
    keys, values, wanted = held(PLAIN), held(-PLAIN), PLAIN.clone()
    caches.paged_fused_update_cache(keys, NEW, values, -NEW, update_idxs=[5, 127, 0xFFFFFFFF])
    wanted[0, :, 5], wanted[1, :, 127] = NEW[0, 0], NEW[0, 1]
    assert_close((keys.values(), values.values()), (wanted, -wanted))


def test_users_may_share_a_cache():
    cache, wanted = held(PLAIN[:1]), PLAIN[:1].clone()
    caches.paged_update_cache(cache, NEW, update_idxs=[4, 5, 6], share_cache=True)
    wanted[0, :, 4:7] = NEW[0].transpose(0, 1)
    assert_close(cache.values(), wanted)


def test_a_cache_may_be_written_in_another_shape():
    cache, new = held(torch.zeros(6, 2, 64, 32)), randn(1, 1, 1, 64)
    caches.paged_update_cache(cache, new, update_idxs=[33], page_table=TABLE, block_size=64, num_kv_heads=1)
    wanted = torch.zeros(6, 2, 64, 32)
    wanted[4, 1, 1], wanted[4, 1, 33] = new.reshape(2, 32)  # the third and fourth tiles of the block
    assert_close(cache.values(), wanted)


@pytest.mark.parametrize("options", [{"update_idxs": [0, 0, 128]}, {"update_idxs": [0] * 3, "page_table": TABLE}])
def test_a_write_beyond_the_cache_has_no_values(options):
    with pytest.raises(NoValues, match="beyond"):
        caches.paged_update_cache(held(PLAIN), NEW, **options)


def test_a_prompt_fills_its_users_blocks():
    cache, prompt, wanted = held(PAGED), randn(2, 2, 96, 32), PAGED.clone()
    table = torch.tensor([[4, -1], [0, 5], [3, 2]])
    caches.paged_fill_cache(cache, held(prompt), table, batch_idx_tensor=torch.tensor([2, 0]))
    wanted[3], wanted[2, :, :32], wanted[4] = prompt[0, :, :64], prompt[0, :, 64:], prompt[1, :, :64]
    assert_close(cache.values(), wanted)


def test_a_ring_keeps_the_last_tokens():
    cache, prompt, wanted = held(PAGED), randn(1, 2, 160, 32), PAGED.clone()
    options = {"cache_position_modulo": 64, "valid_seq_len_tensor": torch.tensor([96])}
    caches.paged_fill_cache(cache, held(prompt), TABLE, batch_idx=1, **options)
    caches.paged_update_cache(cache, NEW, update_idxs=[-1, 96, -1], page_table=TABLE, cache_position_modulo=64)
    wanted[0, :, :32], wanted[0, :, 32:] = prompt[0, :, 64:96], prompt[0, :, 32:64]
    wanted[0, :, 32] = NEW[0, 1]
    assert_close(cache.values(), wanted)


def test_the_older_kernels_write_a_plain_cache():
    cache, prompt, new, wanted = held(PLAIN), randn(1, 2, 32, 32), randn(1, 2, 32, 32, seed=1), PLAIN.clone()
    caches.fill_cache(cache, held(prompt), 1, update_idx=64)
    caches.update_cache(cache, new, 70, batch_offset=4)
    wanted[1, :, 64:96] = prompt[0]
    wanted[:, :, 70] = new[0, :, 4:7].transpose(0, 1)
    assert_close(cache.values(), wanted)
    assert_close(caches.load_slice(wanted, seq_len_start=64, seq_len_end=96)[1, :, :6], prompt[0, :, :6])
