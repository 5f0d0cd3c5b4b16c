import pytest
import torch

from support.goldens import assert_close, held, randn
from tt_tensor.mock.golden import heads

Q, K, V = randn(2, 8, 5, 32), randn(2, 4, 5, 32), randn(2, 4, 5, 32, seed=1)
COUNTS = {"num_heads": 8, "num_kv_heads": 4}


def fused(*kinds, groups=1):
    """Put heads side by side: a share of each kind, and that once for each group."""
    columns = []
    for group in range(groups):
        for kind in kinds:
            share = kind.shape[1] // groups
            columns += [kind[:, head] for head in range(group * share, (group + 1) * share)]
    return torch.cat(columns, -1)[:, None]


@pytest.mark.parametrize("cores", [None, 2, 4])
def test_each_core_has_its_own_heads(cores):
    groups = cores or 1
    x = held(fused(Q, K, V, groups=groups), cores=cores)
    assert_close(heads.nlp_create_qkv_heads(x, None, **COUNTS), (Q, K.mT, V))
    found = heads.nlp_create_qkv_heads(
        held(fused(Q), cores=cores), fused(K, V, groups=groups), **COUNTS, transpose_k_heads=False
    )
    assert_close(found, (Q, K, V))
    assert_close(heads.split_bert_heads(held(fused(-K, K, V, groups=groups), cores=cores), num_heads=4), (-K, K.mT, V))


def test_there_may_be_only_q():
    q, k, v = heads.nlp_create_qkv_heads(held(fused(Q)), None, num_heads=8, num_kv_heads=0)
    assert q.equal(Q) and k.shape == (2, 0, 32, 5) and v.shape == (2, 0, 5, 32)


def test_some_kernels_read_head_by_head():
    assert_close(heads.create_qkv_heads(fused(Q, K, V, groups=4), **COUNTS), (Q, K.mT, V))
    assert_close(heads.create_qkv_heads_from_separate_tensors(fused(Q), fused(K, V, groups=4), **COUNTS), (Q, K.mT, V))


@pytest.mark.parametrize(("cores", "groups"), [(None, 1), (2, 4)])
def test_only_a_sharded_input_is_read_head_by_head(cores, groups):
    x = held(fused(Q, K, V, groups=groups)[:, 0], cores=cores)
    assert_close(heads.split_query_key_value_and_split_heads(x, None, **COUNTS), (Q, K.mT, V))


def test_kernels_for_one_model_have_its_counts_of_heads():
    shapes = [Q.shape, K.shape, V.shape]
    assert_close(heads.split_fixed_heads(fused(Q, K, V), result_shapes=shapes), (Q, K, V))
    assert_close(heads.split_segformer_heads(fused(Q), result_shapes=shapes), (Q, None, None))


def test_decoding_puts_users_before_heads():
    x, wanted = fused(Q, K, V)[:1], [each[:1].transpose(1, 2) for each in (Q, K, V)]
    assert_close(heads.nlp_create_qkv_heads_decode(x, **COUNTS), wanted)
    found = heads.nlp_create_qkv_heads_decode(x, **COUNTS, batch_offset=torch.tensor([[3]]), slice_size=2)
    assert_close(found, [each[:, 3:] for each in wanted])


def test_heads_are_joined():
    assert_close(heads.concatenate_heads(Q), fused(Q)[:, 0])
    found = heads.nlp_concat_heads_decode(Q[:1].transpose(1, 2), num_heads=6, result_shapes=[(1, 1, 32, 192)])
    assert_close(found[0], torch.cat([fused(Q[:1, :6])[0, 0], torch.zeros(27, 192)]))
