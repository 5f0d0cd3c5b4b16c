import ml_dtypes
import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of
from support.quantized import compressed_config, write_tensors
from tt_tensor.checkpoint import Checkpoint, Output, apply, convert, plan


@pytest.fixture
def int8(model):
    parts = {"weight": np.int8([[8, -4]]), "weight_scale": np.float32([[0.25]])}
    tensors = {f"{module}.{name}": array for module in ("up", "down") for name, array in parts.items()}
    return write_tensors(model, tensors, compressed_config("int-quantized", strategy="channel"))


@pytest.fixture
def fp8(model):
    codes = np.array([[8, -4]], ml_dtypes.float8_e4m3fn)
    return write_tensors(model, {"up.weight": codes, "up.weight_scale": np.float32([[0.25]])})


def times(codes, scales):
    return codes.astype(np.float32) * scales


def as_an_operand(source, key):
    return apply(times, source[key], source[f"{key}_scale"], dtype=np.float32)


def read_at_once(source, key):
    product = times(source[key].read(), source[f"{key}_scale"].read())
    return apply(lambda: product, shape=product.shape, dtype=np.float32)


def looked_up_later(source, key):
    return apply(lambda codes: times(codes, source[f"{key}_scale"].read()), source[key], dtype=np.float32)


def stored(out, stem):
    return tt.to_numpy(tt.load_tensor(file_of(out, stem))).tolist()


@pytest.mark.parametrize("scaled", [as_an_operand, read_at_once, looked_up_later])
def test_raw_does_not_replace_a_decoded_weight_with_its_codes(int8, out, scaled):
    def recipe(source, target):
        yield Output("down", dict(source)["down.weight"], tt.float32)
        yield Output("up", scaled(source, "up.weight"), tt.float32)

    convert(int8, out, recipe=lambda source, target: [Output("down", source["down.weight"], tt.float32)], sync=False)
    with pytest.raises(tt.SpecError, match=r"codes of 'down\.weight' without 'down\.weight_scale'"):
        convert(int8, out, recipe=recipe, raw=True)
    assert stored(out, "down") == [[2, -1]]


def test_a_function_of_the_codes_does_not_count_as_scaling_them(int8):
    def recipe(source, target):
        yield Output("up", as_an_operand(source, "up.weight"))
        yield Output("down", apply(np.negative, source["down.weight"]))

    with pytest.raises(tt.SpecError, match="scale every quantized weight yourself"):
        plan(int8, recipe=recipe)
    with pytest.raises(tt.SpecError, match=r"codes of 'down\.weight'"):
        plan(int8, recipe=recipe, raw=True)


@pytest.mark.parametrize("scaled", [as_an_operand, read_at_once, looked_up_later])
def test_a_raw_recipe_may_scale_every_weight(int8, out, scaled):
    def recipe(source, target):
        return [Output(module, scaled(source, f"{module}.weight"), tt.float32) for module in ("up", "down")]

    convert(int8, out, recipe=recipe, raw=True, sync=False)
    assert stored(out, "up") == stored(out, "down") == [[2, -1]]


@pytest.mark.parametrize("suffixes", [("weight",), ("weight", "scale")])
def test_a_raw_recipe_may_copy_the_codes(int8, suffixes):
    def recipe(source, target):
        return [Output(key, weight, tt.float32) for key, weight in source.items() if key.endswith(suffixes)]

    assert len(plan(int8, recipe=recipe, raw=True).files) == 2 * len(suffixes)


@pytest.mark.parametrize("is_early", [True, False], ids=["before the recipe", "within it"])
def test_scales_that_are_read_through_the_callers_own_checkpoint(int8, is_early):
    own = Checkpoint(int8)
    early = own["up.weight_scale"].read() if is_early else None

    def recipe(source, target):
        scales = early if is_early else own["up.weight_scale"].read()
        yield Output("up", apply(lambda codes: times(codes, scales), source["up.weight"]))

    with pytest.raises(tt.SpecError, match=r"applied already.*open the checkpoint anew"):
        plan(own, recipe=recipe)
    assert plan(own, recipe=recipe, raw=True).files


@pytest.mark.parametrize("stores_scales", [False, True])
@pytest.mark.parametrize("scaled", [as_an_operand, looked_up_later])
def test_fp8_is_not_scaled_twice(fp8, out, scaled, stores_scales):
    def recipe(source, target):
        yield Output("up", scaled(source, "up.weight"), tt.float32)
        if stores_scales:
            yield Output("scales", source["up.weight_scale"], tt.float32)

    with pytest.raises(tt.Error, match="applied already"):
        convert(fp8, out, recipe=recipe, sync=False)
    convert(fp8, out, recipe=recipe, raw=True, sync=False)
    assert stored(out, "up") == [[2, -1]]


def test_fp8_is_not_scaled_twice_out_of_sight(fp8):
    with pytest.raises(tt.SpecError, match="applied already"):
        plan(fp8, recipe=lambda source, target: [Output("up", read_at_once(source, "up.weight"))])


def test_a_refused_recipe_does_not_count_against_the_next(int8):
    own = Checkpoint(int8)
    with pytest.raises(tt.SpecError, match="applied already"):
        plan(own, recipe=lambda source, target: [Output("up", as_an_operand(source, "up.weight"))])
    assert plan(own, recipe=lambda source, target: [Output("up", source["up.weight"])]).files
