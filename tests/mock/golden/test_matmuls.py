import tracemalloc
from types import SimpleNamespace

import pytest
import torch

import tt_tensor as tt
from support.goldens import activation, assert_close, held, randn
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden import matmuls

A, B, BIAS = randn(2, 5, 40), randn(40, 72), randn(1, 72)


@pytest.mark.parametrize("dtype", [tt.bfloat16, tt.bfloat8_b, tt.bfloat4_b, tt.float32])
@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 1, 1), (3, 300, 1100), (130, 70, 33), (33, 4200, 40)])
def test_bands_add_up_to_the_whole_product(rows, depth, width, dtype):
    x, weight = randn(rows, depth) / 8, held(randn(1, depth, width), dtype)
    assert_close(matmuls.linear(x, weight), (x.double() @ weight.values()[0].double()).float())


def test_a_weight_is_never_decoded_whole():
    x, weight = randn(2, 2048), held(randn(2048, 2048), tt.bfloat8_b)
    tracemalloc.start()
    try:
        matmuls.linear(x, weight)
        assert tracemalloc.get_traced_memory()[1] < weight.spec.nbytes / 2
    finally:
        tracemalloc.stop()


def test_repeated_rows_keep_their_places():
    x = randn(4, 40)[[0, 1, 1, 1, 2, 1, 3, 3]]
    assert_close(matmuls.linear(x, held(B)), x @ B)


def test_batches_vectors_and_transposes():
    batched = randn(2, 40, 7)
    assert_close(matmuls.linear(A, held(batched)), torch.einsum("bik,bkj->bij", A, batched))
    assert_close(matmuls.linear(A, held(B[:, 0])), (A * B[:, 0]).sum(-1))
    assert_close(matmuls.linear(A.mT, held(B.T), transpose_a=True, transpose_b=True), A @ B)


def test_the_bias_comes_before_an_activation_wherever_that_is_named():
    wanted, relu = (A @ B + BIAS).relu(), activation("RELU")
    assert_close(matmuls.linear(A, held(B), bias=BIAS, activation="relu"), wanted)
    assert_close(matmuls.linear(A, held(B), bias=BIAS, program_config=SimpleNamespace(fused_activation=relu)), wanted)
    assert_close(matmuls.minimal_matmul(A, held(B), bias_tensor=BIAS, fused_activation=relu), wanted)
    parts = matmuls.minimal_matmul_split(A, held(B), chunks=3, bias_tensor=BIAS, fused_activation=relu)
    assert_close(parts, (wanted[..., :24], wanted[..., 24:48], wanted[..., 48:]))


def test_a_product_over_padding_has_no_values():
    with pytest.raises(NoValues, match="padding"):
        matmuls.linear(randn(2, 64), held(B))


def test_fused_sums():
    addend, gate = randn(5, 72), randn(1, 72, seed=1)
    assert_close(matmuls.addmm(addend, A[0], held(B), alpha=2, beta=3), torch.addmm(addend, A[0], B, alpha=2, beta=3))
    assert_close(matmuls.addmm(addend * torch.nan, A[0], held(B), beta=0), A[0] @ B)
    found = matmuls.matmul_addcmul(A, held(B), 0.5, addend, gate, bias_tensor=BIAS)
    assert_close(found, torch.addcmul(addend, A @ B + BIAS, gate, value=0.5))
    assert_close(matmuls.matmul_batched_weights(A, [held(B), held(-B)]), [A @ B, -A @ B])


def test_sparse_products_leave_out_what_is_not_marked():
    experts, marks = randn(1, 4, 40, 8), torch.tensor([[0.0, 0.5, 0, 1], [0, 0, 0, 2]])
    shared, own = randn(1, 2, 3, 40), randn(2, 4, 3, 40)
    found = matmuls.sparse_matmul(shared, held(experts), sparsity=marks.reshape(1, 2, 1, 4), nnz=3)
    assert_close(found[0, :, 0], torch.einsum("bik,ekj,be->beij", shared[0], experts[0], marks.sign()))
    found = matmuls.sparse_matmul(own, held(experts), sparsity=marks, is_input_a_sparse=True, is_input_b_sparse=False)
    assert_close(found, torch.einsum("beik,ekj,be->beij", own, experts[0], marks.sign()))
    with pytest.raises(NoValues, match="would hang"):
        matmuls.sparse_matmul(shared, held(experts), sparsity=marks, nnz=2)


def test_each_user_has_its_own_keys():
    q, keys = randn(1, 4, 3, 16), randn(3, 2, 96, 16)
    wanted = torch.einsum("ohud,uhtd->ohut", q, keys.repeat_interleave(2, 1))
    assert_close(matmuls.attention_matmul(q, keys.mT), wanted)
    assert_close(matmuls.attention_matmul_from_cache(q, keys, num_tokens=40, transpose_hw=True), wanted[..., :64])
