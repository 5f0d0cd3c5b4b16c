"""Goldens inside the real ttnn. `../golden/` tests each of ours against a plain model, and needs no ttnn."""

import inspect
import operator
import sys

import pytest

from support.mock_board import ROWS, mesh, mode, put, put_halves, randn, read, torch, ttnn, unwritten
from tt_tensor.mock.golden import golden, table
from tt_tensor.mock.golden.signatures import Signature

functional = torch.nn.functional
X, Y, W = randn(1, 1, 64, 96), randn(1, 1, 64, 96, seed=1), randn(96, 32, seed=2)
BINDINGS = {binding.name: binding for binding in mode.hooks.handlers}


def assert_near(tensor, wanted, chip=0):
    found = read(tensor, chip).float()
    torch.testing.assert_close(found, wanted.float().reshape(found.shape), rtol=0.02, atol=0.02 * wanted.abs().max())


def test_each_golden_has_a_kernel_and_only_keywords_that_ttnn_has():
    taken, offered = {}, {}
    for name, entry in table.OURS.items():
        assert name in BINDINGS
        taken[entry] = set(entry.keywords) - {"result_shapes", "chips"}
        for overload in Signature(BINDINGS[name].real.__nb_signature__).overloads:
            offered.setdefault(entry, set()).update(overload.names)
    assert {entry.function: strange for entry in taken if (strange := taken[entry] - offered[entry])} == {}


def test_ttnns_goldens_name_each_keyword_that_we_trust_them_with():
    for name, entry in table.OURS.items():
        if getattr(entry.function, "func", None) and "activations" not in entry.keywords:
            theirs = operator.attrgetter(name.removeprefix("ttnn."))(ttnn).golden_function
            assert set(entry.keywords) <= inspect.signature(theirs).parameters.keys(), name


SOFTPLUS = ttnn.UnaryWithParam(ttnn.UnaryOpType.SOFTPLUS, 2.0, 20.0)
CASES = {
    "a number first": (lambda: ttnn.pow(2.0, put(X)), 2**X),
    "activations that ttnn drops": (lambda: ttnn.gt(put(X), put(Y), activations=[ttnn.UnaryOpType.NEG]), -1 * (X > Y)),
    "an activation's parameters": (
        lambda: ttnn.mul(put(X), put(Y), input_tensor_a_activations=[SOFTPLUS]),
        functional.softplus(X, 2) * Y,
    ),
    "in place": (lambda: ttnn.sub_(put(X), 1.5), X - 1.5),
    "an option by position": (lambda: ttnn.leaky_relu(put(X), 0.5), functional.leaky_relu(X, 0.5)),
    "a fast mode": (lambda: ttnn.gelu(put(X), fast_and_approximate_mode=True), functional.gelu(X)),
    "a reduction": (lambda: ttnn.sum(put(X), -1, True, scalar=2.0), 2 * X.float().sum(-1)),
    "a negative scale before a maximum": (lambda: ttnn.max(put(X), -1, scalar=-2.0), (-2 * X).amax(-1)),
    "a number that is rounded first": (lambda: ttnn.eq(put(X * 0 + 0.1), 0.1), torch.ones_like(X)),
    "a comparison in place": (lambda: ttnn.ge_(put(X), put(Y)), 1 * (X >= Y)),
    "a product": (lambda: ttnn.linear(put(X), put(W, ttnn.bfloat8_b), activation="relu"), (X @ W).relu()),
    "no heads of k and v": (
        lambda: ttnn.experimental.nlp_create_qkv_heads(put(X), num_heads=3, num_kv_heads=0)[0],
        X.reshape(64, 3, 32).transpose(0, 1),
    ),
    "a gather": (lambda: ttnn.all_gather(put_halves(X, 2), 2), X),
    "a sum of chips": (lambda: ttnn.all_reduce(put_halves(torch.cat([X, Y]))), X + Y),
}


@pytest.mark.parametrize(("compute", "wanted"), CASES.values(), ids=CASES)
def test_a_call_reaches_its_golden(compute, wanted, events):
    assert_near(compute(), wanted, chip=1)
    assert events["no values"] == []


def test_the_report_hears_how_the_values_were_computed(events):
    ttnn.exp(put(X))
    assert all(words in events["caveat"][0]["text"] for words in ("float32", "padding", "hang"))


def test_each_chip_may_slice_by_its_own_bounds():
    starts, ends = (put_halves(torch.tensor(bounds).int(), layout=ROWS) for bounds in ([0, 0, 0, 32], [32, 32, 32, 64]))
    sliced = ttnn.slice(put(X[0, 0, :32, :64]), starts, ends, slice_dim=1, num_devices=2)
    assert read(sliced, 1).equal(X[0, 0, :32, 32:64])


def test_one_run_lists_each_kernel_that_lacks_values(events):
    drawn = ttnn.rand([1, 1, 64, 96], device=mesh())
    ttnn.batch_norm(ttnn.nextafter(drawn, drawn), training=True)
    assert [(event["name"], event["why"]) for event in events["no values"]] == [
        ("ttnn.rand", "which has no values"),
        ("ttnn.nextafter", "which has no values"),
        ("ttnn.batch_norm", "whose golden does not honour the argument training"),
    ]


def test_a_user_gives_a_kernel_its_values(monkeypatch, events):
    monkeypatch.setattr(table, "USERS", {})

    @golden(ttnn.experimental.dropout, ignores=["seed"])
    def dropout(x, *, probability, scale):
        return x * scale * (1 - probability)

    assert_near(ttnn.experimental.dropout(put(X), probability=0.5, scale=6.0, seed=1), 3 * X)
    other = ttnn.experimental.dropout(put(X), probability=0.5, scale=6.0, seed=1, use_per_device_seed=False)
    assert read(other).isnan().all() and "use_per_device_seed" in events["no values"][0]["why"]


IMAGE, KERNEL, BIAS = randn(1, 8, 8, 32), randn(32, 32, 3, 3), randn(1, 1, 1, 32)
CONVOLVED = functional.conv2d(IMAGE.permute(0, 3, 1, 2), KERNEL, BIAS.flatten(), padding=1).permute(0, 2, 3, 1)


def convolve(image, weight, bias, config):
    sizes = {"in_channels": 32, "out_channels": 32, "batch_size": 1, "input_height": 8, "input_width": 8}
    tensors = {"input_tensor": image, "weight_tensor": weight, "bias_tensor": bias}
    options = {"kernel_size": (3, 3), "padding": (1, 1), "conv_config": config, "return_weights_and_bias": True}
    return ttnn.conv2d(**tensors, **sizes, **options, device=mesh())


def test_prepared_weights_stand_for_their_source_after_a_warm_up_with_no_values():
    config = ttnn.Conv2dConfig()
    _, (weight, bias) = convolve(unwritten(1, 8, 8, 32), ttnn.from_torch(KERNEL), ttnn.from_torch(BIAS), config)
    assert_near(convolve(put(IMAGE), weight, bias, config)[0], CONVOLVED)
    assert read(weight).isnan().all()


def test_a_replay_keeps_the_config_of_its_capture():
    image, config = put(IMAGE), ttnn.Conv2dConfig(activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU))
    _, prepared = convolve(image, ttnn.from_torch(KERNEL), ttnn.from_torch(BIAS), config)
    trace = ttnn.begin_trace_capture(mesh())
    result, _ = convolve(image, *prepared, config)
    ttnn.end_trace_capture(mesh(), trace)
    config.activation = ttnn.UnaryWithParam(ttnn.UnaryOpType.TANH)
    ttnn.execute_trace(mesh(), trace)
    ttnn.release_trace(mesh(), trace)
    assert_near(result, CONVOLVED.relu())


def test_a_remembered_spec_keeps_no_tensor_alive_and_tells_tiles_apart():
    tensor = put(randn(96, 160))
    references = sys.getrefcount(tensor)
    mode.hooks.shadow._specs.clear()
    ttnn.neg(tensor)
    assert sys.getrefcount(tensor) == references
    transposed = put(randn(96, 160), tile=ttnn.Tile((32, 32), transpose_tile=True))
    assert mode.hooks.shadow.operand(transposed).spec.tile.transpose_of_faces
