"""TOML recipes."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from support.caches import assert_holds, file_of
from support.llama import write_checkpoint, write_llama
from tt_tensor.checkpoint import Checkpoint, convert, plan
from tt_tensor.checkpoint.recipes.rules import _RULE_FIELDS

RULES = """
# The first rule that matches a key takes it.
[[rule]]
match = "*norm.weight"
skip = true

[[rule]]
match = "model.layers.*.mlp.*_proj.weight"
rename = "mlp.*.*"
transpose = true
pad = [96]
dtype = "bfloat4_b"
shard = -1
memory_config = "dram_width_sharded"

[[rule]]
match = "*q_proj.weight"
shard = ["replicate", 0]
head_size = 32
memory_config = { buffer = "l1", strategy = "height", grid = [4, 1], shard_shape = [32, 256] }

[[rule]]
match = "model.embed_tokens.weight"
op = "embedding"
operand = "weight"
shard = "replicate"
"""
Q = "model.layers.0.self_attn.q_proj.weight"


def sharded(layout, buffer, cores, shape):
    grid = tt.CoreRangeSet({tt.CoreRange(tt.CoreCoord(0, 0), tt.CoreCoord(cores - 1, 0))})
    return tt.MemoryConfig(layout, buffer, tt.ShardSpec(grid, shape, tt.ShardOrientation.ROW_MAJOR))


def test_rules(model, weights, out, recipe_file):
    result = convert(model, out, recipe=recipe_file(RULES), board="n300", sync=False)
    assert sorted(result.unused_keys) == sorted(key for key in weights if "norm" in key)
    assert len(result.written) == len(weights) - 3
    mesh = tt.MeshShape(1, 2)

    up = np.pad(weights["model.layers.0.mlp.up_proj.weight"].T, [(0, 0), (0, 32)])
    config = sharded(tt.TensorMemoryLayout.WIDTH_SHARDED, tt.BufferType.DRAM, 12, (256, 32))
    expected = tt.from_numpy(up, tt.bfloat4_b, mesh_mapper=tt.ShardTensorToMesh(mesh, -1), memory_config=config)
    assert_holds(file_of(out, "mlp.0.up"), expected)

    config = sharded(tt.TensorMemoryLayout.HEIGHT_SHARDED, tt.BufferType.L1, 4, (32, 256))
    mapper = tt.ShardTensor2dMesh(mesh, mesh, (None, 0))
    assert_holds(file_of(out, Q), tt.from_numpy(weights[Q], tt.bfloat8_b, mesh_mapper=mapper, memory_config=config))

    embedding = "model.embed_tokens.weight"
    assert_holds(file_of(out, embedding), tt.from_numpy(weights[embedding], tt.bfloat16, layout=tt.ROW_MAJOR_LAYOUT))
    assert_holds(file_of(out, "lm_head.weight"), tt.from_numpy(weights["lm_head.weight"], tt.bfloat8_b))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_recipe_gives_the_same_files_however_it_was_saved(model, weights, out, recipe_file, encoding, newline):
    convert(model, out, recipe=recipe_file(RULES), mesh="1x2", sync=False)
    other = recipe_file(RULES.replace("\n", newline).encode(encoding), "other.toml")
    assert convert(model, out, recipe=other, mesh="1x2").written == []


def test_a_rule_that_names_a_tied_weight_gets_it(model, out, recipe_file):
    embedding = write_llama(model, layers=1, tied=True)["model.embed_tokens.weight"]
    convert(model, out, recipe=recipe_file('[[rule]]\nmatch = "lm_head.weight"\ntranspose = [1, 0]'), sync=False)
    assert_holds(file_of(out, "lm_head.weight"), tt.from_numpy(embedding.T, tt.bfloat8_b))


def test_an_optional_rule_may_match_nothing(model, weights, recipe_file):
    recipe = recipe_file('[[rule]]\nmatch = "*.inv_freq"\nskip = true\noptional = true')
    assert len(plan(model, recipe=recipe).files) == len(weights)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('dtype = "bfloat8"', "did you mean 'bfloat8_b'"),
        ("dtype = 8", "no dtype 8"),
        ("transpoze = true", "did you mean 'transpose'"),
        ('layout = "tiles"', "did you mean 'tile'"),
        ('transpose = "false"', "true or false"),
        ("transpose = [0, 0]", "q_proj.weight.*cannot transpose"),
        ("pad = [0]", "positive"),
        ("pad = [1, 1, 1]", "more entries"),
        ("shard = true", "number of a dimension"),
        ("shard = [0]", "rows and one for the columns"),
        ("shard = 2", "q_proj.weight.*no dim 2"),
        ("shard = [0, -2]", "twice"),
        ("pad = [257, 1]\nshard = 0", "q_proj.weight.*size 257, which 8 devices do not divide; pad it to 264"),
        ("shard = 0\nhead_size = 64", "q_proj.weight.*splits heads of 64"),
        ("head_size = 64", "no shard"),
        ('skip = true\ndtype = "float32"', "dtype would do nothing"),
        ('rename = "*.*"', r"more \*"),
        ('rename = "a "', "no space"),
        ('dtype = "bfloat8_b"\nlayout = "row_major"', "tiles only"),
        ('op = "embedding"\nlayout = "tile"', "either"),
        ('op = "embeding"\noperand = "weight"', "embeding"),
        ('memory_config = { buffer = "l1" }', "needs a strategy"),
        ('[[rule]]\nmatch = "*.q_proj.*"', "comes first"),
    ],
)
def test_a_bad_rule_is_named_and_nothing_is_written(model, weights, out, recipe_file, settings, message):
    with pytest.raises(tt.Error, match=rf"recipe.toml: .*rule 1 \('\*q_proj.weight'\).*{message}"):
        convert(model, out, recipe=recipe_file(f'[[rule]]\nmatch = "*q_proj.weight"\n{settings}'), mesh="1x8")
    assert not out.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rules"),
        ('[rule]\nmatch = "*"', "double brackets"),
        ('[[rules]]\nmatch = "*"', "'rules' stands outside"),
        ("[[rule]]\nskip = true", "rule 1: it needs a match"),
        ("[[rule]]\nmatch = *", "not valid TOML.*line 2"),
        ("[[rule]]\nskip =\xa0true", r"line 2.*'skip =\\xa0true'"),
        (b'[[rule]]\nmatch = "\xe9"', "line 2 is not valid utf-8"),
        ('[[rule]]\nmatch = "model.nrom.weight"', "did you mean 'model.norm.weight'"),
        ('[[rule]]\nmatch = "*"\nskip = true', "no output"),
        ('[[rule]]\nmatch = "*"\ntranspose = true', "layernorm.weight: .* no two dimensions"),
        ('[[rule]]\nmatch = "*_proj.*"\nrename = "w"', "down_proj.weight and .*gate_proj.weight would both be"),
        ('[[rule]]\nmatch = "lm*"\ndtype = "fp8_e4m3"', "lm_head.weight: .*(?i:fp8_e4m3)"),
        (
            '[[rule]]\nmatch = "lm*"\nmemory_config = {buffer="l1",strategy="width",grid=[9,1],shard_shape=[256,32]}',
            "lm_head.weight: .*off the chip",
        ),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("a." * 100_000 + "a = 1", "over 100 dots", id="dotted"),
        pytest.param("[[rule]]\nmatch = 0x" + "f" * 9000, "match: got", id="huge"),
        pytest.param('[[rule]]\nmatch = "' + "*e" * 5000 + '"', "matches no key", id="starry"),
    ],
)
def test_bad_recipe(model, weights, out, recipe_file, text, message):
    with pytest.raises(tt.Error, match=message):
        convert(model, out, recipe=recipe_file(text))
    assert not out.exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("recipe.toml", '[[rule]]\nmatch = "*"\n#'),
        ("recipe.py", "import tt_tensor as tt\ndef recipe(s, t): yield tt.checkpoint.Output('w', s['w'])\n#"),
    ],
)
def test_the_size_limit_from_both_sides(model, out, recipe_file, name, text):
    write_checkpoint(model, {"w": np.ones(3, np.float32)})
    assert len(convert(model, out, recipe=recipe_file(text.ljust(1 << 20), name)).written) == 1
    assert tt.checkpoint.verify(out, model).ok
    with pytest.raises(tt.FormatError, match="over the limit of 1 MiB"):
        convert(model, out, recipe=recipe_file(text.ljust((1 << 20) + 1), name))


def test_a_line_may_have_100_dots_and_no_more(model, out, recipe_file):
    write_checkpoint(model, {"w": np.ones(3, np.float32)})
    rule = '[[rule]]\nmatch = "*"\n# '
    assert len(convert(model, out, recipe=recipe_file(rule + "a." * 100)).written) == 1
    with pytest.raises(tt.FormatError, match="line 3 has over 100 dots"):
        convert(model, out, recipe=recipe_file(rule + "a." * 101))


def test_any_value_for_any_setting_raises_only_our_errors(model, recipe_file):
    source = Checkpoint(write_checkpoint(model, {"w": np.ones((4, 6), np.float32), "e": np.ones((0, 2), np.int32)}))
    words = ["*", "", "tile", "row_major", "dram_width_sharded", "l1", "int8", "replicate", "embedding", r"\u0000"]
    atoms = [*(f'"{word}"' for word in words), "true", "nan", "1979-05-27", "{}", "0", "1", "-1", "2", "4294967295"]
    values = st.sampled_from(atoms) | st.lists(st.sampled_from(atoms), max_size=3).map(lambda v: f"[{','.join(v)}]")

    @settings(max_examples=200, derandomize=True, database=None, deadline=None)
    @given(st.dictionaries(st.sampled_from(list(_RULE_FIELDS)), values, max_size=2))
    def check(fields):
        text = "[[rule]]\n" + "".join(f"{name} = {value}\n" for name, value in ({"match": '"*"'} | fields).items())
        with contextlib.suppress(tt.Error):
            assert plan(source, recipe=recipe_file(text), mesh="1x2").files

    check()
