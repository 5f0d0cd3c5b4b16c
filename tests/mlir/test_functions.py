import pytest

import tt_tensor as tt
from tt_tensor.mlir import argument_types, parse_type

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
