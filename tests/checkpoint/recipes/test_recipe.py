"""Python recipes, the weights that they work with, and the recipe `compact`."""

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import assert_holds, file_of
from support.llama import write_checkpoint
from tt_tensor.checkpoint import Checkpoint, Output, apply, concatenate, convert, plan, verify

Q = "model.layers.0.self_attn.q_proj.weight"
PYTHON = """
import tt_tensor as tt
from tt_tensor.checkpoint import Output, apply

def recipe(source, target):
    yield Output("scaled", apply(lambda w: w + w, source["model.norm.weight"]))

def other(source, target):
    mapper = tt.ReplicateTensorToMesh(target.mesh)
    return [Output("plain", source["model.norm.weight"], tt.float32, mesh_mapper=mapper)]

def broken(source, target):
    yield 1 / 0
"""
WEIGHTS = {"conv": np.full((64, 32, 3, 3), 0.5, np.float32), "half": np.ones((16, 64), np.float32)}


@pytest.mark.parametrize(
    "steps",
    [
        lambda w: w.T,
        lambda w: w.transpose(1, 0, 2).reshape(-1, 4)[1:9:2, ::-1],
        lambda w: w.reshape((6, 4))[None, ..., 2],
        lambda w: w[1, 2, 3],
        lambda w: w.astype(np.float64)[5:],
    ],
)
def test_lazy_weights_follow_numpy(model, steps):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    weight = steps(Checkpoint(write_checkpoint(model, {"w": array}))["w"])
    assert (weight.shape, weight.dtype) == (steps(array).shape, steps(array).dtype)
    assert np.array_equal(weight.read(), steps(array))


def test_concatenate_pad_and_apply(model):
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    w = Checkpoint(write_checkpoint(model, {"w": a}))["w"]
    assert np.array_equal(concatenate([w, w[:, :0], w[::-1, :2]], -1).read(), np.hstack([a, a[::-1, :2]]))
    assert np.array_equal(w.T.pad_to(4, 4).read(), np.pad(a.T, [(0, 1), (0, 2)]))
    assert np.array_equal(apply(np.matmul, w, w.T, shape=(2, 2)).read(), a @ a.T)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda w: w.reshape(5), r"Weight\(w, .*cannot reshape"),
        (lambda w: w.reshape(1.5), "whole numbers"),
        (lambda w: w[2], "cannot index"),
        (lambda w: w[[0, 1]], "use integers and slices"),
        (lambda w: w.pad_to(1, 3), "cannot pad"),
        (lambda w: w.astype(tt.bfloat16), "no NumPy dtype"),
        (lambda w: concatenate([w, w.T]), "may differ only"),
        (lambda w: concatenate([w, w.astype(np.float16)]), "may differ only"),
        (lambda w: concatenate([]), "pass some"),
        (lambda w: concatenate([w, 1]), "pass weights"),
        (lambda w: apply(np.ones), "a shape and a dtype"),
        (lambda w: apply(np.transpose, w).read(), "transpose returned float32 of shape .3, 2."),
        (lambda w: apply(np.linalg.inv, w).read(), "inv raised LinAlgError"),
    ],
)
def test_mistakes_with_weights(model, mistake, message):
    with pytest.raises(tt.Error, match=message):
        mistake(Checkpoint(write_checkpoint(model, {"w": np.ones((2, 3), np.float32)}))["w"])


def test_python_files(model, weights, out, recipe_file):
    path, norm = recipe_file(PYTHON, "mine.py"), weights["model.norm.weight"]
    convert(model, out, recipe=path, mesh="1x2")
    convert(model, out, recipe=f"{path}:other", mesh="1x2")
    assert_holds(file_of(out, "scaled"), tt.from_numpy(norm + norm, tt.bfloat16, layout=tt.TILE_LAYOUT))
    assert_holds(file_of(out, "plain"), tt.from_numpy(norm, tt.float32, layout=tt.TILE_LAYOUT))
    with pytest.raises(tt.Error, match=r"mine.py: line 13: ZeroDivisionError"):
        plan(model, recipe=f"{path}:broken")
    with pytest.raises(tt.Error, match="no function 'absent'"):
        plan(model, recipe=f"{path}:absent")
    with pytest.raises(tt.Error, match=r"SyntaxError.*line 1"):
        plan(model, recipe=recipe_file("def (", "bad.py"))


@pytest.mark.parametrize("lazily", [True, False])
def test_a_function_whose_text_stays_but_whose_result_changes_is_not_stale(model, weights, out, lazily):
    def recipe(source, target):
        weight = source[Q]
        yield Output("w", apply(lambda array: array[::step], weight) if lazily else weight[::step])

    step = 1
    convert(model, out, recipe=recipe)
    assert convert(model, out, recipe=recipe).written == []
    step = -1
    assert convert(model, out, recipe=recipe).written == [file_of(out, "w").name]
    assert_holds(file_of(out, "w"), tt.from_numpy(weights[Q][::-1], tt.bfloat8_b))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (lambda w: [w], "yields tt_tensor.checkpoint.Output"),
        (lambda w: None, "TypeError"),
        (lambda w: [Output("a", np.ones(3))], "pass a name"),
        (lambda w: [Output("a", w, "bfloat16")], "a: Output: dtype"),
        (lambda w: [Output("a", w, mesh_mapper=0)], "a: Output: .*mapper"),
        (lambda w: [Output("a", w, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), 0))], "a: .*for a 1x2 mesh"),
        (lambda w: [Output("a", w[:12], mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 8), 0))], "a: .*pad it to 16"),
        (lambda w: [Output("a" * 230, w)], "over 255 bytes"),
    ],
)
def test_bad_outputs(model, weights, outputs, message):
    with pytest.raises(tt.Error, match=message):
        plan(model, recipe=lambda source, target: outputs(source[Q]), mesh="1x8")


@pytest.mark.parametrize(
    ("rule", "ending"),
    [
        ('match = "half"', "BFLOAT16_layout_ROW_MAJOR"),
        ('match = "*"\ndtype = "float32"', "FLOAT32_layout_ROW_MAJOR"),
        ('match = "*"\nlayout = "tile"', "BFLOAT8_B_layout_TILE"),
        ('match = "*"\ndtype = "bfloat4_b"', "BFLOAT4_B_layout_TILE"),
        ('match = "*"\nmemory_config = "dram_width_sharded"', "BFLOAT8_B_layout_TILE"),
    ],
)
@pytest.mark.filterwarnings("ignore:padding")
def test_a_convolution_is_stored_in_rows_unless_a_rule_asks_for_tiles(model, recipe_file, rule, ending):
    conv, _ = plan(write_checkpoint(model, WEIGHTS), recipe=recipe_file(f"[[rule]]\n{rule}")).files
    assert conv.name == f"conv_dtype_{ending}.tensorbin"


def test_padding_that_more_than_doubles_a_cache_is_warned_of(model, out):
    write_checkpoint(model, {"column": np.ones((64_000, 1), np.float32)})
    with pytest.warns(UserWarning, match="turns 68,000 bytes into 2,176,000.*compact"):
        plan(model)
    with pytest.warns(UserWarning, match="compact"):
        convert(model, out, sync=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(16, 80_000), (3, 3)])
def test_padding_that_only_doubles_a_cache_or_is_small_is_not(model, shape):
    assert plan(write_checkpoint(model, {"w": np.ones(shape, np.float16)})).files


def test_compact_stores_only_such_weights_row_major(model, out):
    done = convert(write_checkpoint(model, WEIGHTS | {"bias": np.ones(64)}), out, recipe="compact", sync=False)
    assert done.written == [
        "bias_dtype_BFLOAT16_layout_ROW_MAJOR.tensorbin",
        "conv_dtype_BFLOAT16_layout_ROW_MAJOR.tensorbin",
        "half_dtype_BFLOAT8_B_layout_TILE.tensorbin",
    ]
    assert np.array_equal(tt.to_numpy(tt.load_tensor(file_of(out, "conv"))), WEIGHTS["conv"])
    assert [file.status for file in verify(out, model).files] == ["ok"] * 3


SECRET = """
from tt_tensor.checkpoint import Output
TOKEN = "hf_MADEUPSECRET"
def recipe(source, target):
    yield Output("w", source["half"])
"""


@pytest.mark.parametrize("padding", [0, 5000], ids=["short", "long"])
def test_a_cache_holds_the_digest_of_a_python_recipe_and_not_its_text(model, out, recipe_file, padding):
    recipe = recipe_file(SECRET + "#" * padding, "recipe.py")
    done = convert(write_checkpoint(model, WEIGHTS), out, recipe=recipe, sync=False)
    assert not any(b"MADEUP" in path.read_bytes() for path in out.iterdir())
    assert done.bytes_written == plan(model, recipe=recipe).total_size
    assert verify(out, model, strict=True) and verify(out, model, recipe=recipe, strict=True)
    (found,) = verify(out, model, recipe=recipe_file(SECRET + "# another", "recipe.py")).files
    assert found.reason == "it was made by another recipe"


@pytest.mark.parametrize("function", ["", ":recipe"])
def test_a_recipe_s_suffix_counts_in_any_case(model, recipe_file, function):
    write_checkpoint(model, WEIGHTS)
    assert len(plan(model, recipe=f"{recipe_file(SECRET, 'recipe.PY')}{function}").files) == 1
    assert len(plan(model, recipe=recipe_file('[[rule]]\nmatch = "conv"\nskip = true', "r.TOML")).files) == 1
