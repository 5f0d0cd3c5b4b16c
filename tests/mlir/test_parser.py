import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from tt_tensor.mlir import TensorType, argument_types, format_type, parse_type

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


MODULE = """\
// func.func @commented_out(%arg0: tensor<1xf16>)
#dram = #ttnn.buffer_type<dram>
#host = #ttnn.buffer_type<system_memory>
#loc = loc("func.func #dram = (")
#rows = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<1x784xf32, #host>>
#tiles = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<25x8x!ttcore.tile<32x32, bfp_bf8>, #dram>, <interleaved>>
#half = #ttnn.ttnn_layout<(d0) -> (0, d0), <1x1>, memref<1x4xf16, #host>>
module @net attributes {note = "a > b"} {
  func.func private @prepare(%arg0: tensor<4xf16, #half>) { return }
  func.func private @declared(tensor<1x784xf32, #rows>, i32)
  func.func @run(%arg0: tensor<1x784xf32, #rows> loc(#loc), %device: !ttnn.device,
                 %arg2: tensor<784x256xbf16, #tiles> {kind = #ttcore.argument_type<parameter>, ttir.name = "fc1.weight"}
                ) -> tensor<1x784xf32, #rows> {
    return %arg0 : tensor<1x784xf32, #rows>
  }
}
"""


@pytest.mark.parametrize(
    "text", [MODULE, "\ufeff" + MODULE.replace("\n", "\r\n"), MODULE.replace("\n", "\r")], ids=range(3)
)
def test_the_public_functions_tensors_come_with_names_and_places(text):
    assert [(each.name, each.index, each.on_host, each.spec) for each in argument_types(text)] == [
        ("%arg0", 0, True, tt.TensorSpec([1, 784], tt.float32, tt.ROW_MAJOR_LAYOUT)),
        ("fc1.weight", 2, False, tt.default_spec([784, 256], tt.bfloat8_b)),
    ]


def test_a_name_is_unescaped():
    assert argument_types(MODULE.replace("fc1.weight", r"\22caf\C3\A9\"\\41"))[1].name == '"caf\u00e9"\\41'


def test_a_public_helper_for_constants_is_not_the_entry():
    assert len(argument_types(MODULE + "func.func @run_const_eval_0() {}")) == 2


def test_a_function_is_chosen_by_name():
    assert argument_types(MODULE, "declared") == [parse_type("tensor<1x784xf32, #rows>", aliases=MODULE)]
    assert argument_types(MODULE + "func.func @main() {}") == []


@pytest.mark.parametrize(
    ("text", "function", "message"),
    [
        (MODULE, "prepare", "line 9, column 46: ttnn has no dtype"),
        (MODULE, "absent", "0 functions are 'absent'"),
        (MODULE + "func.func @other() {}", None, "pass function="),
        (MODULE.replace("#loc), ", "#loc) "), None, "line 11, column 60: expected ',' or"),
        (MODULE.replace("%device: !ttnn.device", "%all: tuple<tensor<1xf32>>"), None, "found 'tuple'"),
        (MODULE[: MODULE.index("ttir.name")], None, "found the end of the text"),
        ("module {}", None, "no func.func"),
    ],
    ids=range(7),
)
def test_refusals(text, function, message):
    with pytest.raises(tt.Error, match=message):
        argument_types(text, function)
