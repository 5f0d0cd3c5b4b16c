from types import SimpleNamespace

import pytest
import torch

import tt_tensor as tt
from support.goldens import assert_close, held, randn
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden import norms

X, RESIDUAL, WEIGHT, BIAS = randn(1, 1, 5, 128) + 1, randn(1, 1, 5, 128, seed=1), randn(128), randn(128, seed=1)
X = X.bfloat16().float()


def standardized(x, dims=-1):
    return (x - x.mean(dims, keepdim=True)) / (x.var(dims, correction=0, keepdim=True) + 0.1).sqrt()


def rms_normed(x):
    return x / (x.square().mean(-1, keepdim=True) + 0.1).sqrt()


@pytest.mark.parametrize("stored", [lambda w: w, lambda w: w.reshape(1, 1, 4, 32), lambda w: torch.stack([w, 0 * w])])
def test_a_weight_is_a_vector_or_rows_of_32_or_a_first_row(stored):
    options = {"epsilon": 0.1, "weight": stored(WEIGHT), "bias": stored(BIAS), "residual_input_tensor": RESIDUAL}
    assert_close(norms.layer_norm(X, **options), standardized(X + RESIDUAL) * WEIGHT + BIAS)
    wanted = (rms_normed(X + RESIDUAL) * WEIGHT + BIAS).relu()
    assert_close(norms.rms_norm_with_activation(X, activation="relu", **options), wanted)


def test_batch_norm_is_torchs():
    x, (mean, variance, weight, bias) = randn(2, 3, 4, 5), randn(4, 1, 3, 1, 1).abs()
    found = norms.batch_norm(x, running_mean=mean, running_var=variance, eps=0.1, weight=weight, bias=bias)
    assert_close(
        found, torch.nn.functional.batch_norm(x, *(each.flatten() for each in (mean, variance, weight, bias)), eps=0.1)
    )


@pytest.mark.parametrize("cores", [None, 2])
def test_group_norm_unpacks_each_cores_weights(cores):
    x, weight = randn(2, 1, 6, 48), randn(48)
    packed = torch.nn.functional.pad(weight.reshape(cores or 1, -1), (0, 8 if cores else 16)).reshape(1, 1, -1, 32)
    rows = tt.ROW_MAJOR_LAYOUT
    found = norms.group_norm(
        held(x, layout=rows, cores=cores), num_groups=4, epsilon=0.1, weight=held(packed, layout=rows)
    )
    assert_close(found, standardized(x.reshape(2, 1, 6, 4, 12), (2, 4)).reshape(x.shape) * weight)


@pytest.mark.parametrize("cores", [None, 2])
@pytest.mark.parametrize(
    ("before", "after", "model"),
    [
        (norms.rms_norm_pre_all_gather, norms.rms_norm_post_all_gather, rms_normed),
        (norms.layer_norm_pre_all_gather, norms.layer_norm_post_all_gather, standardized),
    ],
)
def test_two_chips_norm_a_row_between_them(before, after, model, cores):
    halves = [held(half, cores=cores) for half in X.chunk(2, -1)]
    stats = torch.cat([before(half) for half in halves], -1)
    found = [after(half, stats, epsilon=0.1, weight=w) for half, w in zip(halves, WEIGHT.chunk(2), strict=True)]
    assert_close(torch.cat(found, -1), model(X) * WEIGHT)


def test_the_statistics_lie_as_each_kernel_leaves_them():
    ones = torch.ones(1, 1, 1, 64)
    interleaved, sharded = held(ones), held(ones, cores=2)
    assert norms.layer_norm_pre_all_gather(interleaved, residual_input_tensor=ones)[0, 0, 0, ::32].tolist() == [
        256,
        128,
    ]
    assert norms.layer_norm_pre_all_gather(sharded, residual_input_tensor=ones)[0, 0, 0, ::32].tolist() == [2, 4]
    assert interleaved.values().equal(ones) and sharded.values().equal(2 * ones)


def test_welfords_statistics_are_a_mean_and_a_variance():
    config, halves = SimpleNamespace(use_welford=True), X.chunk(2, -1)
    stats = torch.cat([norms.layer_norm_pre_all_gather(held(half), program_config=config) for half in halves], -1)
    wanted = standardized(X)[..., 64:]
    assert_close(norms.layer_norm_post_all_gather(held(halves[1]), stats, epsilon=0.1, program_config=config), wanted)
    found = norms.layer_norm_by_variances(halves[1], stats, epsilon=0.1, weight=WEIGHT[None, 64:], bias=BIAS[None, 64:])
    assert_close(found, wanted * WEIGHT[64:] + BIAS[64:])


def test_a_norm_may_split_heads_and_turn_them():
    x, ones = held(X), torch.ones(1, 1, 5, 64)
    options = {"num_heads_per_device": 2, "transformation_mat": torch.eye(32), "rope_cos": ones, "rope_sin": 2 * ones}
    found = norms.rms_norm_into_heads(x, norms.rms_norm_pre_all_gather(x), epsilon=0.1, weight=WEIGHT, **options)
    assert_close(found[:, 1], 3 * (rms_normed(X) * WEIGHT)[:, 0, :, 64:])


def test_a_fused_norm_leaves_its_sum_in_the_residual():
    residual = RESIDUAL.clone()
    options = {"epsilon": 0.1, "weight": WEIGHT.chunk(2), "residual_input_tensor": residual.chunk(2, -1)}
    assert_close(
        torch.cat(norms.rms_norm_across_chips(X.chunk(2, -1), **options), -1), rms_normed(X + RESIDUAL) * WEIGHT
    )
    assert_close(residual, X + RESIDUAL)


def softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


SCORES = randn(2, 3, 64, 64)


def test_a_mask_that_is_not_causal_is_one_row_for_each_batch():
    row = randn(2, 1, 1, 64)
    tile, in_rows = torch.cat([row, randn(2, 1, 31, 64)], 2), row.reshape(2, 1, 2, 32)
    for mask in (held(row), held(tile), held(in_rows, layout=tt.ROW_MAJOR_LAYOUT)):
        assert_close(norms.scale_mask_softmax(SCORES, 0.5, mask), softmax(SCORES / 2 + row))
    with pytest.raises(NoValues, match="not causal"):
        norms.scale_mask_softmax(SCORES, 0.5, held(randn(2, 1, 64, 64)))


def test_a_causal_mask_serves_each_head():
    mask = randn(2, 1, 64, 64)
    wanted = softmax(SCORES / 4 + mask)
    assert_close(norms.attention_softmax(SCORES, head_size=16, attention_mask=held(mask), causal_mask=True), wanted)
    stacked = SCORES[0].reshape(1, 1, 192, 64)
    assert_close(norms.scale_causal_mask_softmax(stacked, 0.25, held(mask[:1])), wanted[0].reshape(stacked.shape))
    assert_close(norms.attention_softmax(SCORES), softmax(SCORES))
