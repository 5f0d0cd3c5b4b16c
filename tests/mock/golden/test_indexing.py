import pytest
import torch

import tt_tensor as tt
from support.goldens import assert_close, held, randn
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden import indexing

X = randn(2, 1, 6, 8)


@pytest.mark.parametrize("layout", [tt.ROW_MAJOR_LAYOUT, tt.TILE_LAYOUT])
def test_an_embedding_looks_up_rows(layout):
    table, tokens = randn(50, 8), torch.tensor([[49, 0, 7], [7, 7, 1]])
    weight = held(table[None, None], layout=layout)
    assert_close(indexing.embedding(tokens, weight, result_shapes=[(2, 3, 8)]), torch.embedding(table, tokens))
    for beyond in (-1, 50):
        with pytest.raises(NoValues, match="beyond the 50"):
            indexing.embedding(torch.tensor([beyond]), weight, result_shapes=[(1, 8)])


def test_a_slice_of_the_rows_goes_out_and_comes_back():
    assert_close(indexing.interleaved_to_sharded_partial(X, 4, 2), X[1, 0, :3])
    whole, wanted = X.clone(), X.clone()
    indexing.sharded_to_interleaved_partial(torch.ones(1, 1, 3, 8), whole, 4, 1)
    wanted[0, 0, 3:] = 1
    assert_close(whole, wanted)


def test_a_window_is_written():
    whole, wanted, part = X.clone(), X.clone(), randn(2, 1, 2, 8)
    indexing.slice_write(part.reshape(1, 1, 4, 8), whole, [0, 0, 1, 0], [2, 1, 5, 8], [1, 1, 2, 1])
    wanted[:, :, [1, 3]] = part
    assert_close(whole, wanted)


def test_nonzero_counts_and_lists():
    count, found = indexing.nonzero(torch.tensor([[[[0.0, 2, 0, 3]]]]), result_shapes=[(1, 1, 1, 8), (1, 1, 1, 16)])
    assert count[0] == 2 and found[:8].tolist() == [0, 0, 0, 1, 0, 0, 0, 3]


def test_batches_are_summed():
    found = indexing.fast_reduce_nc(X, dims=[0], result_shapes=[(1, 1, 32, 32)])
    assert found.shape == (1, 1, 32, 32) and found.count_nonzero() <= 48
    assert_close(found[0, :, :6, :8], X[0] + X[1])


def test_a_slice_takes_its_bounds_from_tensors():
    x = randn(32, 96)
    assert_close(indexing.slice_by_tensors(held(x), torch.tensor([0, 32]), torch.tensor([32, 64])), x[:, 32:64])
    with pytest.raises(NoValues, match="inside a tile"):
        indexing.slice_by_tensors(held(x), torch.tensor([0, 8]), torch.tensor([32, 40]))
