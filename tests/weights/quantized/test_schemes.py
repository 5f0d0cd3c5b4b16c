import pickle
import warnings
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of
from support.quantized import compressed_config, random_bytes, write_tensors
from tt_tensor.checkpoint import Checkpoint, Output, apply, compare, convert, verify
from tt_tensor.native import _native
from tt_tensor.weights.nodes import Tiles
from tt_tensor.weights.quantized.scheme import Decoder

E4M3 = ml_dtypes.float8_e4m3fn
FP8_DTYPES = [E4M3, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]
RANDOM = np.random.default_rng(0)


def window(weight, index, out=None):
    box = tuple(range(size)[part] for size, part in zip(weight.shape, index, strict=True))
    out = np.empty([len(span) for span in box], np.float32) if out is None else out
    Decoder(weight.node).decode(box, out)
    return out


def assert_same(found, wanted):
    """Equal bit for bit, but for which NaN."""
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    found, wanted = found.astype(np.float32), wanted.astype(np.float32)
    assert np.array_equal(found, wanted, equal_nan=True)
    assert np.array_equal(*(np.signbit(each) & ~np.isnan(each) for each in (found, wanted)))


def times(codes, scales):
    with np.errstate(all="ignore"):
        return codes.astype(np.float32) * scales.astype(np.float32)


@pytest.mark.parametrize("scale_dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("dtype", FP8_DTYPES)
def test_every_fp8_code_under_ordinary_and_extreme_scales(model, dtype, scale_dtype):
    scales = np.array([[0.3], [-7], [0], [6e4], [1e-7], [np.inf], [np.nan]]).astype(scale_dtype)
    codes = np.tile(np.arange(256 + 7).astype(np.uint8), (len(scales), 1)).view(dtype)
    weight = Checkpoint(write_tensors(model, {"p.weight": codes, "p.weight_scale": scales}))["p.weight"]
    assert_same(weight.read(), times(codes, scales))
    with np.errstate(all="ignore"):
        rounded = times(codes, scales).astype(ml_dtypes.bfloat16)
    assert_same(window(weight, np.s_[:, :], np.empty_like(rounded)), rounded)


@pytest.mark.parametrize("name", ["weight_scale", "weight_scale_inv", "scale", "qscale_weight", "scale_weight"])
def test_each_name_of_a_scale(model, name):
    codes = random_bytes((3, 5), E4M3, high=120)
    checkpoint = Checkpoint(write_tensors(model, {"p.weight": codes, f"p.{name}": np.array(0.3, np.float32)}))
    assert list(checkpoint) == ["p.weight"]
    assert_same(checkpoint["p.weight"].read(), times(codes, checkpoint[f"p.{name}"].read()))


@pytest.mark.parametrize("block", [None, [2, 2]])
@pytest.mark.parametrize(
    ("shape", "stored", "spread"),
    [
        ((), (), ()),
        ((5,), (1,), (1,)),
        ((0, 4), (), ()),
        ((6, 6), (6,), (6, 1)),
        ((6, 40), (1, 40), (1, 40)),
        ((3, 6, 40), (3,), (3, 1, 1)),
        ((3, 6, 40), (3, 6), (3, 6, 1)),
        ((3, 6, 40), (3, 1, 40), (3, 1, 40)),
        ((4, 5, 3, 3), (4, 1, 1, 1), (4, 1, 1, 1)),
    ],
)
def test_each_shape_of_scales(model, shape, stored, spread, block):
    codes, scales = random_bytes(shape, E4M3, high=120), RANDOM.random(stored, np.float32)
    write_tensors(model, {"w": codes, "w_scale": scales}, {"quant_method": "fp8", "weight_block_size": block})
    assert_same(Checkpoint(model)["w"].read(), np.asarray(times(codes, scales.reshape(spread))))


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.float8_e8m0fnu])
def test_mxfp8_with_every_exponent_and_a_partial_group(model, dtype):
    codes, exponents = random_bytes((85, 70), E4M3), np.arange(255, dtype=np.uint8).reshape(85, 3)
    write_tensors(model, {"p.weight": codes, "p.weight_scale_inv": exponents.view(dtype)}, {"quant_method": "mxfp8"})
    assert_same(Checkpoint(model)["p.weight"].read(), times(codes, (2.0 ** (exponents - 127.0)).repeat(32, 1)[:, :70]))


def write_experts(model, shape=(3, 40, 3)):
    blocks, scales = random_bytes((*shape, 16)), random_bytes(shape, low=100, high=140)
    write_tensors(model, {"up_blocks": blocks, "up_scales": scales}, {"quant_method": "mxfp4"})
    return blocks, scales


def test_gpt_oss_decodes_as_transformers_does(model, out):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch, theirs = pytest.importorskip("torch"), pytest.importorskip("transformers.integrations.mxfp4")
    wanted = theirs.convert_moe_packed_tensors(*map(torch.from_numpy, write_experts(model))).float().numpy()
    assert list(Checkpoint(model)) == ["up"]
    assert_same(Checkpoint(model)["up"].read(), wanted)
    convert(model, out, dtype="bfloat16", sync=False)
    assert np.array_equal(tt.to_numpy(tt.load_tensor(file_of(out, "up"))), wanted)


def test_a_decoded_weight_can_be_sent_to_a_worker(model):
    write_experts(model)
    weight = Checkpoint(model)["up"]
    assert_same(pickle.loads(pickle.dumps(weight)).read(), weight.read())


def test_a_large_weight_is_shared_among_threads(model):
    codes, scales = random_bytes((2, 1025, 512), E4M3, high=120), RANDOM.random((2, 9, 4), np.float32)
    write_tensors(model, {"w": codes, "w_scale_inv": scales})
    assert_same(Checkpoint(model)["w"].read(), times(codes, scales.repeat(128, 1)[:, :1025].repeat(128, 2)))


WINDOWED = {
    "fp8": ({"weight": random_bytes((2, 9, 100), E4M3, high=120)}, 8, "float", "float"),
    "int8": ({"weight": random_bytes((2, 9, 100), np.int8)}, 8, "int", "int"),
    "packed int8": ({"weight_packed": random_bytes((2, 9, 100), np.int32)}, 8, "int", "pack"),
    "int4": ({"weight_packed": random_bytes((2, 9, 52), np.int32)}, 4, "int", "pack"),
    "int5": ({"weight_packed": random_bytes((2, 9, 64), np.int32)}, 5, "int", "pack"),
    "fp4": ({"weight_packed": random_bytes((2, 9, 50))}, 4, "float", "mxfp4-pack"),
}


@pytest.mark.parametrize("group", [16, 32])
@pytest.mark.parametrize("name", WINDOWED)
def test_any_window_is_that_part_of_the_whole(model, name, group):
    """Windows of one column go through the plain decoder, and wide ones through the vector code."""
    codes, bits, kind, format = WINDOWED[name]
    tensors = codes | {
        "weight_scale": RANDOM.random((2, 9, 100 // group + 1), np.float32),
        "weight_shape": np.array([2, 9, 100]),
    }
    write_tensors(model, tensors, compressed_config(f"{format}-quantized", num_bits=bits, type=kind, group_size=group))
    weight = Checkpoint(model)["weight"]
    whole = np.concatenate([window(weight, np.s_[:, :, at : at + 1]) for at in range(100)], -1)
    edges = [0, 1, 15, 16, 17, 31, 32, 33, 64, 99, 100]
    for box in (np.s_[1:2, 3:8, left:right] for left in edges for right in edges):
        assert_same(window(weight, box), whole[box])
        frame = np.zeros(whole.shape, ml_dtypes.bfloat16)
        assert_same(window(weight, box, frame[box]), whole[box].astype(frame.dtype))
        frame[box] = 0
        assert not frame.any()


@pytest.mark.parametrize(
    "change",
    [
        {"corner": (1, 0)},
        {"corner": (0, 1)},
        {"corner": (-1, 0)},
        {"block": (0, 4)},
        {"block": (1, 4)},
        {"block": (2, 3)},
        {"groups": np.array([0, 0, 0, 1], np.int32)},
        {"groups": np.zeros(3, np.int32)},
        {"codes": (np.zeros((2, 4), np.uint8), np.zeros(3, np.float32))},
        {"codes": (np.zeros((2, 8), np.uint8)[:, ::2], np.zeros(256, np.float32))},
        {"zero_points": (np.zeros((1, 1), np.uint16), np.zeros(256, np.float32))},
        {"out": np.zeros((2, 2, 4), np.float32)},
        {"out": np.zeros((2, 4), np.uint8)},
        {"out": np.zeros((4, 2), np.float32).T},
    ],
)
def test_the_native_decoder_stays_within_its_arrays(change):
    table, out = np.ones(256, np.float32), np.zeros((2, 4), np.float32)
    good = {"codes": (np.zeros((2, 4), np.uint8), table), "scales": (np.full((1, 1), 3, np.float32), table)}
    good |= {"kind": "", "zero_points": None, "global_scale": 1, "groups": None, "block": (2, 4), "corner": (0, 0)}
    _native.decode_scaled(**good, out=out)
    assert (out == 3).all()
    with pytest.raises(ValueError, match="decode: "):
        _native.decode_scaled(**good | {"out": out} | change)


def test_a_python_recipe_can_decode_the_parts_itself(model, out):
    blocks, _ = write_experts(model)
    convert(model, out, recipe=lambda source, target: [Output("codes", source["up_blocks"])], sync=False)
    assert np.array_equal(tt.to_numpy(tt.load_tensor(file_of(out, "codes"))), blocks)


@pytest.mark.parametrize("zero", [0, 2])
def test_fp8_zero_points_are_recorded_only_if_they_matter(model, zero):
    codes, scales = random_bytes((4, 8), E4M3, high=120), RANDOM.random((4, 1), np.float32)
    tensors = {"p.weight": codes, "p.weight_scale": scales, "p.weight_zero_point": np.full((4, 1), zero, E4M3)}
    write_tensors(model, tensors, compressed_config("float-quantized", type="float", strategy="channel"))
    weight = Checkpoint(model)["p.weight"]
    assert_same(weight.read(), times(codes.astype(np.float32) - zero, scales))
    assert ("p.weight_zero_point" in weight.node.sources()) == bool(zero)


def test_an_fp8_part_is_widened(model):
    tensors = {"p.weight_packed": random_bytes((4, 16)), "p.weight_scale": random_bytes((4, 2), E4M3, high=120)}
    write_tensors(model, tensors, compressed_config("nvfp4-pack-quantized", type="float", num_bits=4, group_size=16))
    scales = Checkpoint(model)["p.weight_scale"]
    assert_same(scales.read(), tensors["p.weight_scale"].astype(np.float32))


@pytest.mark.parametrize(("dtype", "name"), [(np.int8, "p.weight_scale"), (E4M3, "p.scale")])
@pytest.mark.parametrize("opens_its_own", [False, True])
def test_a_recipe_that_applies_the_scales_itself_needs_raw(model, out, dtype, name, opens_its_own):
    def recipe(source, target):
        source = Checkpoint(model, raw=raw) if opens_its_own else source
        yield Output("own", apply(times, source["p.weight"], source[name], dtype=np.float32), tt.float32)

    codes, scales = random_bytes((4, 8), dtype, high=120), RANDOM.random((4, 1), np.float32)
    config = compressed_config("int-quantized", strategy="channel") if dtype is np.int8 else None
    write_tensors(model, {"p.weight": codes, name: scales}, config)
    raw = False
    with pytest.raises(tt.SpecError, match=r"both 'p\.weight' and its scales.*--raw"):
        convert(model, out, recipe=recipe, sync=False)
    assert not out.exists()
    raw = True
    convert(model, out, recipe=recipe, raw=True, sync=False)
    assert_same(tt.to_numpy(tt.load_tensor(file_of(out, "own"))), times(codes, scales))


@pytest.fixture
def int8(model):
    codes, scales = random_bytes((4, 8), np.int8), RANDOM.random((4, 1), np.float32)
    write_tensors(
        model, {"p.weight": codes, "p.weight_scale": scales}, compressed_config("int-quantized", strategy="channel")
    )
    return codes, scales


@pytest.mark.parametrize("way", ["read at once", "read later", "stored apart"])
def test_a_recipe_that_takes_the_scales_out_of_sight_needs_raw(model, out, int8, way):
    def recipe(source, target):
        weight, scales = source["p.weight"], source["p.weight_scale"]
        if way == "read at once":
            product = times(weight.read(), scales.read())
            weight = apply(lambda: product, shape=product.shape, dtype=np.float32)
        elif way == "read later":
            weight = apply(lambda codes: times(codes, scales.read()), weight, dtype=np.float32)
        else:
            yield Output("scales", scales, tt.float32)
        yield Output("own", weight, tt.float32)

    with pytest.raises(tt.SpecError, match=r"both 'p\.weight' and its scales.*--raw"):
        convert(model, out, recipe=recipe, sync=False)
    assert not out.exists()
    wanted = int8[0].astype(np.float32) if way == "stored apart" else times(*int8)
    convert(model, out, recipe=recipe, raw=True, sync=False)
    assert_same(tt.to_numpy(tt.load_tensor(file_of(out, "own"))), wanted)


def test_scales_that_are_looked_up_only_while_the_file_is_written_are_refused(model, out, int8):
    def recipe(source, target):
        yield Output("own", apply(lambda weight: weight * source["p.weight_scale"].read(), source["p.weight"]))

    with pytest.raises(tt.Error, match=r"has had them applied already.*--raw"):
        convert(model, out, recipe=recipe, sync=False)
    assert not list(out.iterdir())


def test_a_recipe_that_leaves_the_scales_alone_gets_the_weight_decoded(model, out, int8):
    def recipe(source, target):
        assert "p.weight_scale" in source
        yield Output("own", source["p.weight"], tt.float32)

    convert(model, out, recipe=recipe, sync=False)
    assert_same(tt.to_numpy(tt.load_tensor(file_of(out, "own"))), times(*int8))


def test_fp8_keeps_its_usual_scales_when_a_recipe_takes_its_zero_points(model, out):
    def recipe(source, target):
        return [Output(key, source[f"p.{key}"], tt.float32) for key in ("weight", "weight_zero_point")]

    codes, scales = random_bytes((4, 8), E4M3, high=120), RANDOM.random((4, 1), np.float32)
    tensors = {"p.weight": codes, "p.weight_scale": scales, "p.weight_zero_point": np.zeros((4, 1), E4M3)}
    write_tensors(model, tensors, compressed_config("float-quantized", type="float", strategy="channel"))
    convert(model, out, recipe=recipe, sync=False)
    assert_same(tt.to_numpy(tt.load_tensor(file_of(out, "weight"))), times(codes, scales))


def test_a_recipe_gets_a_subclass_of_checkpoint_as_it_is(model, out, int8):
    class Prefixed(Checkpoint):
        def __getitem__(self, key):
            return super().__getitem__(f"p.{key}")

    def recipe(source, target):
        yield Output("own", apply(times, source["weight"], source["weight_scale"], dtype=np.float32), tt.float32)

    with pytest.raises(tt.SpecError, match="--raw"):
        convert(Prefixed(model), out, recipe=recipe, sync=False)
    convert(Prefixed(model), out, recipe=recipe, raw=True, sync=False)
    assert_same(tt.to_numpy(tt.load_tensor(file_of(out, "own"))), times(*int8))


def test_a_changed_scale_or_block_makes_a_cache_stale(model, out):
    tensors = {"w": random_bytes((6, 6), E4M3, high=120), "w_scale": RANDOM.random((2, 2), np.float32)}
    convert(write_tensors(model, tensors, {"weight_block_size": [3, 3]}), out, sync=False)
    assert verify(out, model).ok
    assert not verify(out, write_tensors(model, tensors, {"weight_block_size": [4, 4]})).ok
    tensors["w_scale"] *= 2
    assert not verify(out, write_tensors(model, tensors, {"weight_block_size": [3, 3]})).ok


@pytest.mark.parametrize("rule", ["", "shard = -1", 'shard = 1\nlayout = "row_major"', 'dtype = "bfloat4_b"'])
def test_compare_measures_in_bands_what_it_would_measure_whole(tmp_path, model, out, recipe_file, monkeypatch, rule):
    monkeypatch.setattr("tt_tensor.checkpoint.fresh_file.BAND_VOLUME", 2048)
    codes, scales = random_bytes((2, 70, 100), E4M3, high=120), RANDOM.random((2, 70, 1), np.float32)
    options = {"recipe": recipe_file(f'[[rule]]\nmatch = "w"\n{rule}'), "mesh": "1x2"}
    (wanted,) = compare(write_tensors(tmp_path / "plain", {"w": times(codes, scales)}), **options)
    convert(write_tensors(model, {"w": codes, "w_scale": scales}), out, sync=False, **options)
    monkeypatch.setattr(_native, "decode_scaled", limited(_native.decode_scaled, 2048))
    for (found,) in (compare(model, out), compare(model, **options)):
        assert found.max_error == wanted.max_error > 0
        assert found.relative_error == pytest.approx(wanted.relative_error)


@pytest.mark.parametrize("rule", ["", "shard = -1", 'shard = 1\nlayout = "row_major"'])
def test_verify_compares_a_file_with_no_trailer_in_bands(model, out, recipe_file, monkeypatch, rule):
    monkeypatch.setattr("tt_tensor.checkpoint.fresh_file.BAND_VOLUME", 2048)
    tensors = {"w": random_bytes((2, 70, 100), E4M3, high=120), "w_scale": RANDOM.random((2, 70, 1), np.float32)}
    options = {"recipe": recipe_file(f'[[rule]]\nmatch = "w"\n{rule}'), "mesh": "1x2"}
    convert(write_tensors(model, tensors), out, sync=False, **options)
    file_of(out, "w").write_bytes(file_of(out, "w").read_bytes().partition(b"TTCACHE\n")[0])
    with monkeypatch.context() as patch:
        patch.setattr(_native, "decode_scaled", limited(_native.decode_scaled, 2048))
        assert [file.status for file in verify(out, model, **options).files] == ["ok"]
    tensors["w_scale"][-1, -1] *= 2
    assert [file.status for file in verify(out, write_tensors(model, tensors), **options).files] == ["stale"]


@pytest.mark.parametrize("rounding", ["ttnn", "search"])
@pytest.mark.parametrize("rule", ["", "shard = -1", "shard = -2", 'dtype = "bfloat4_b"'])
@pytest.mark.parametrize("shape", [(3, 192, 128), (20, 64, 64), (320, 200)], ids=str)
@pytest.mark.parametrize("scale_dtype", [np.float32, ml_dtypes.float8_e8m0fnu])
def test_scales_that_are_applied_while_packing_give_the_bytes_of_the_products(
    tmp_path, model, out, recipe_file, monkeypatch, scale_dtype, shape, rule, rounding
):
    monkeypatch.setattr("tt_tensor.checkpoint.fresh_file.BAND_VOLUME", 768)
    codes, scales = random_bytes(shape, E4M3, high=120), (RANDOM.random((*shape[:-1], 1)) + 0.1).astype(scale_dtype)
    recipe = recipe_file(f'[[rule]]\nmatch = "w"\ntranspose = true\n{rule}')
    options = {"recipe": recipe, "mesh": "1x2", "rounding": rounding, "sync": False}
    convert(write_tensors(tmp_path / "plain", {"w": times(codes, scales)}), tmp_path / "wanted", **options)
    packer = mock.Mock(wraps=_native.pack_scaled_transposed)
    monkeypatch.setattr(_native, "pack_scaled_transposed", packer)
    convert(write_tensors(model, {"w": codes, "w_scale": scales}), out, **options)
    found, wanted = (file_of(each, "w").read_bytes().partition(b"TTCACHE\n")[0] for each in (out, tmp_path / "wanted"))
    assert found == wanted
    assert packer.called


@pytest.mark.parametrize(
    ("shape", "code_bits", "complaint"),
    [
        ((1, 3, 1, 1088), 8, "outside"),
        ((1, 2, 2, 1088), 8, "outside"),
        ((2, 2, 1, 1088), 8, "stacks differ"),
        ((1, 2, 1, 576), 8, "another size"),
        ((2, 1, 1088), 8, "another size"),
        ((1, 2, 1, 64), 0, "no block float"),
    ],
)
def test_the_packer_refuses_tiles_that_the_codes_do_not_fill(model, shape, code_bits, complaint):
    tensors = {"w": np.ones((32, 64), E4M3), "w_scale": np.ones((32, 1), np.float32)}
    decoder = Decoder(Checkpoint(write_tensors(model, tensors))["w"].node)
    with pytest.raises(ValueError, match=complaint):
        decoder.pack_transposed((range(32), range(64)), Tiles(np.empty(shape, np.uint8), code_bits, "ttnn"), False)


def test_a_nan_that_would_flatten_is_refused_while_packing(model, out, recipe_file, monkeypatch):
    monkeypatch.setattr("tt_tensor.checkpoint.fresh_file.BAND_VOLUME", 2048)
    codes = np.ones((128, 128), E4M3)
    codes[70, 100] = np.nan
    source = write_tensors(model, {"w": codes, "w_scale": np.ones((128, 1), np.float32)})
    with pytest.raises(tt.ConversionError, match="NaN"):
        convert(source, out, recipe=recipe_file('[[rule]]\nmatch = "w"\ntranspose = true'), sync=False)


def limited(decode, most):
    def checked(*arguments):
        assert arguments[-1].size <= most
        decode(*arguments)

    return checked
