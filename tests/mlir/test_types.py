import contextlib
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from tt_tensor.mlir import TensorType, format_type, parse_type
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.testing import strategies

L1, HEIGHT = tt.BufferType.L1, tt.TensorMemoryLayout.HEIGHT_SHARDED
MAP = "(d0, d1) -> (d0, d1)"
GRID = tt.CoreRangeSet([tt.CoreRange((0, 0), (2, 1))])
TILED = tt.TensorSpec([3, 50, 70], tt.bfloat16, tt.TILE_LAYOUT, L1)
SHARDED = (
    f"tensor<320x64xbf16, #ttnn.ttnn_layout<{MAP}, <10x1>, memref<1x2x!ttcore.tile<32x32, bf16>, "
    "#ttnn.buffer_type<l1>>, <height_sharded>, "
    "core_ranges = <[#ttnn.core_range<(0,0), (7,0)>, #ttnn.core_range<(0,1), (1,1)>]>>>"
)
OLD = re.sub(r", core_ranges.*\]>", "", SHARDED).replace("!ttcore", "!tt")
SPELLINGS = {
    SHARDED: tt.TensorSpec([320, 64], tt.bfloat16, tt.TILE_LAYOUT, L1).height_sharded(
        tt.num_cores_to_corerangeset(10, (8, 8), row_wise=True)
    ),
    "tensor<3x50x70xbf16, #ttnn.ttnn_layout<(d0, d1, d2) -> (d0 * 64 + d1, d2), <8x8>, "
    "memref<1x1x!ttcore.tile<32x32, bf16>, #ttnn.buffer_type<l1>>, <interleaved>>>": TILED,
    "tensor<3x50x70xbf16, #ttnn.ttnn_layout<(d0, d1, d2) -> (d0 * 64 + d1, d2), <2x3>, "
    "memref<3x1x!ttcore.tile<32x32, bf16>, #ttnn.buffer_type<l1>>, <block_sharded>, "
    "core_ranges = <[#ttnn.core_range<(0,0), (2,1)>]>>>": TILED.block_sharded(GRID),
    "tensor<3x50x70xbf16, #ttnn.ttnn_nd_layout<<2x3>, memref<2x1x2x!ttcore.tile<32x32, bf16>, #ttnn.buffer_type<l1>>, "
    "<nd_sharded>, <row_major>, <round_robin_1d>>>": TILED.sharded([2, 32, 64], GRID),
    "tensor<ui16, #ttnn.ttnn_layout<() -> (0, 0), <1x1>, memref<1x1xui16, #ttnn.buffer_type<dram>>, "
    "<interleaved>>>": tt.default_spec([], tt.uint16),
    "tensor<40x!ttcore.tile<32x32, bfp_bf4>, #ttnn.ttnn_layout<(d0) -> (0, d0), <1x1>, "
    "memref<1x2x!ttcore.tile<32x32, bfp_bf4>, #ttnn.buffer_type<dram>>, <interleaved>>>": tt.default_spec(
        [40], tt.bfloat4_b
    ),
}


@pytest.mark.parametrize(("text", "spec"), SPELLINGS.items(), ids=range(len(SPELLINGS)))
def test_a_spec_and_its_text(text, spec):
    assert (format_type(spec), parse_type(text)) == (text, TensorType(spec, on_host=False))


@pytest.mark.parametrize(
    "text",
    [
        OLD,
        OLD.replace("<10x1>", "<10x1, (d0, d1) -> (0, d0 floordiv 8, d0 mod 8)>"),
        SHARDED.replace("core_ranges = ", "core_ranges = #ttnn.core_range_set"),
        SHARDED.replace("memref", 'mesh = <"a>,b">, memref'),
        SHARDED.replace(" ", ""),
        "\ufeff" + SHARDED.replace(",", " , // a comment, with > in it\r\n\t"),
        "#l1 = #ttnn.buffer_type<l1>\n#again = #l1 !cell = !ttcore.tile<32x32, bf16>\n"
        "#unused = dense<1> : tensor<2xf16>\n"
        + SHARDED.replace("#ttnn.buffer_type<l1>", "#again").replace("!ttcore.tile<32x32, bf16>", "!cell"),
    ],
    ids=range(7),
)
def test_other_spellings_mean_the_same(text):
    assert parse_type(text).spec == SPELLINGS[SHARDED]


def test_an_older_type_takes_its_cores_from_the_board_or_its_exact_grid():
    def corner(text, **options):
        (cores,) = parse_type(text, **options).spec.memory_config.shard_spec.grid.ranges()
        return cores.end

    assert corner(OLD, board="p150") == (9, 0)
    assert corner(OLD.replace("<l1>", "<dram>")) == (9, 0)
    assert corner(OLD.replace("<10x1>", "<5x2>").replace("sharded>", "sharded>, exactGrid = true")) == (1, 4)


def _is_spellable(spec):
    memory = spec.memory_config
    by_columns = memory.shard_spec and memory.shard_spec.orientation is tt.ShardOrientation.COL_MAJOR
    return not (
        spec.dtype in (tt.int8, tt.fp8_e4m3) or spec.tile.transpose_of_faces or (by_columns and not memory._given_as_nd)
    )


@settings(max_examples=300)
@given(strategies.specs(shape=strategies.shapes(min_size=0, max_size=300)))
def test_a_spec_comes_back_equal_or_is_refused(spec):
    if not _is_spellable(spec):
        with pytest.raises(tt.SpecError, match="cannot spell"):
            format_type(spec)
        return
    assert parse_type(format_type(spec)) == TensorType(spec)
    on_host = make_spec(spec.shape, spec.dtype, spec.layout, None, spec.tile)
    assert parse_type(format_type(spec, on_host=True)) == TensorType(on_host, on_host=True)


@given(
    strategies.shapes(max_size=300),
    st.sampled_from(["height", "width", "block"]),
    st.sampled_from(tt.Layout),
    st.sampled_from(tt.ShardOrientation),
)
def test_a_built_spec_comes_back_equal(shape, kind, layout, orientation):
    assume(0 not in shape)
    spec = getattr(tt.TensorSpec(shape, tt.float32, layout, L1), f"{kind}_sharded")(GRID, orientation)
    assert parse_type(format_type(spec)).spec == spec


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (tt.default_spec([64, 64], tt.float32).block_sharded(GRID), "block sharding in DRAM"),
        (TILED.sharded([2, 32, 64], tt.CoreRangeSet([tt.CoreRange((1, 1), (2, 2))])), "starts at core"),
        (
            TILED.sharded([1, 32, 96], GRID, shard_distribution_strategy=tt.ShardDistributionStrategy.CONTIGUOUS_1D),
            "CONTIGUOUS_1D",
        ),
        (make_spec([3, 3], tt.float32, tt.TILE_LAYOUT, padded_shape=[64, 64]), "the alignment"),
        ("tensor<1xf32>", "must be of type TensorSpec"),
    ],
)
def test_what_mlir_cannot_spell(spec, message):
    with pytest.raises(tt.SpecError, match=message):
        format_type(spec)


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("", tt.FormatError, "line 1, column 1: expected 'tensor', found the end"),
        ("\n\n  tensor<3y4xf32>", tt.FormatError, "line 3, column 11: expected 'x'"),
        (SHARDED[:-1], tt.FormatError, f"line 1, column {len(SHARDED)}: expected '>'"),
        (SHARDED + ">", tt.FormatError, "nothing after the type"),
        (SHARDED.replace("(d0, d1),", "(d0, d1],"), tt.FormatError, r"expected '\)'"),
        (SHARDED.replace("<l1>", "<l2>"), tt.FormatError, "one of dram, l1, .*found 'l2'"),
        ("tensor<4xf32, #missing>", tt.FormatError, "'#missing' is not defined"),
        ("#a = #b\n#b = #a\ntensor<4xf32, #a>", tt.FormatError, "line 2, column 6: .*cycle: #a -> #b -> #a"),
        ("#a = #b\n#a = #c\ntensor<4xf32, #a>", tt.FormatError, "line 2.*defined a second time"),
        (SHARDED.replace("bf16", "f16"), tt.SpecError, "no dtype for the element type 'f16'"),
        (SHARDED.replace("320x", "?x"), tt.SpecError, "unknown size"),
        ("tensor<4xf32>", tt.SpecError, "no layout attribute"),
        (SHARDED.replace("320x", "640x"), tt.SpecError, "20 shards for 10 cores"),
        (SHARDED.replace("32x32", "32x31"), tt.SpecError, "ttnn has no such tensor"),
        (SHARDED.replace("height_sharded", "interleaved"), tt.SpecError, "only for sharded"),
        (SHARDED.replace("<l1>", "<system_memory>"), tt.SpecError, "on the host has none"),
        (OLD.replace("sharded>", "sharded>, ignorePhysicalLayout = true"), tt.SpecError, "undecided"),
        (OLD.replace("<10x1>", "<65x1>"), tt.SpecError, "65 shards do not fit"),
        (SHARDED.replace("#ttnn.buffer_type", "#other.space"), tt.FormatError, "found '#other.space'"),
        (SHARDED.encode(), tt.SpecError, "must be of type str"),
    ],
    ids=range(20),
)
def test_bad_text_is_refused_with_its_place(text, kind, message):
    with pytest.raises(kind, match=message):
        parse_type(text)


def _aliased(levels):
    chain = "".join(f"#a{level} = #a{level - 1}\n" for level in range(2, levels + 1))
    return f"#a1 = #ttnn.buffer_type<l1>\n{chain}" + SHARDED.replace("#ttnn.buffer_type<l1>", f"#a{levels}")


def _shaped(dims):
    return f"tensor<{dims}ui8, #ttnn.ttnn_layout<{MAP}, <1x1>, memref<1x1xui8, #ttnn.buffer_type<system_memory>>>>"


@pytest.mark.parametrize(
    ("build", "most"),
    [(_aliased, 64), (lambda rank: _shaped("1x" * rank), 32), (lambda size: _shaped(f"{size}x"), 2**32 - 1)],
)
def test_a_limit_holds_from_both_sides(build, most):
    parse_type(build(most))
    with pytest.raises(tt.Error):
        parse_type(build(most + 1))


@pytest.mark.parametrize(
    "piece", ["<", "(", '"', '\\"', "9", "1x", "#a", "#a = ", "#a ", "// ", " ", "func.func ", "\0"]
)
@pytest.mark.parametrize("before", ["", "tensor<", "tensor<1xf32, #ttnn.ttnn_layout<(", "func.func @f(%a: i1 {"])
def test_long_runs_neither_recurse_nor_hang(before, piece):
    for read in (parse_type, tt.mlir.argument_types):
        with pytest.raises(tt.Error):
            read(before + piece * 20_000)


@settings(max_examples=500)
@given(st.sampled_from([*SPELLINGS, OLD, _aliased(2)]), st.data())
def test_an_edited_type_gives_a_spec_or_an_error(text, data):
    tokens = re.findall(r"\d+|[a-z_]+|.", text, re.DOTALL)
    spare = st.sampled_from([*tokens, "", "0", "9" * 19, "\u0663", "system_memory", "nd_sharded"])
    for _ in range(data.draw(st.integers(1, 3))):
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = data.draw(spare)
    with contextlib.suppress(tt.Error):
        assert isinstance(parse_type("".join(tokens)).spec, tt.TensorSpec)
