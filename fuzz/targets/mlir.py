"""Any text gives the MLIR readers an Error, or types whose specs survive being printed and read again."""

from collections.abc import Iterator

import tt_tensor as tt
from tt_tensor import mlir

MODULE = """
#dram = #ttnn.buffer_type<dram>
#host = #ttnn.buffer_type<system_memory>
#tiles = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<1x2x!ttcore.tile<32x32, bf16>, #dram>, <interleaved>>
#rows = #ttnn.ttnn_layout<(d0) -> (0, d0), <1x1>, memref<1x10xf32, #host>>
module {  // two arguments
  func.func @forward(%arg0: tensor<32x64xbf16, #tiles> {ttir.name = "x"}, %arg1: tensor<10xf32, #rows>) {
    return
  }
}
"""


def seeds() -> Iterator[bytes]:
    grid = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 1))])
    tiled = tt.TensorSpec([2, 64, 128], tt.bfloat8_b, tt.TILE_LAYOUT, tt.BufferType.L1)
    for spec in (
        tt.TensorSpec([], tt.float32, tt.ROW_MAJOR_LAYOUT),
        tt.TensorSpec([3, 5], tt.uint16, tt.ROW_MAJOR_LAYOUT),
        tiled,
        tiled.height_sharded(grid),
        tiled.block_sharded(grid),
        tiled.sharded([2, 32, 32], grid),
    ):
        yield mlir.format_type(spec).encode()
    yield MODULE.encode()


def check(data: bytes) -> bool:
    """Return whether `data` was accepted, as a type or as a module."""
    text = data.decode(errors="surrogateescape")
    types = []
    for read in (lambda: [mlir.parse_type(text)], lambda: mlir.argument_types(text)):
        try:
            types += read()
        except tt.Error:
            continue
    for parsed in types:
        try:
            printed = mlir.format_type(parsed.spec)
        except tt.Error:
            continue
        assert mlir.parse_type(printed).spec == parsed.spec
    return bool(types)
