"""tt-mlir's words for ttnn's enums."""

from tt_tensor.spec import BufferType, DataType, ShardDistributionStrategy, ShardOrientation, TensorMemoryLayout

IN_TILES = {
    DataType.FLOAT32: "f32",
    DataType.BFLOAT16: "bf16",
    DataType.BFLOAT8_B: "bfp_bf8",
    DataType.BFLOAT4_B: "bfp_bf4",
    DataType.INT32: "si32",
    DataType.UINT32: "u32",
    DataType.UINT16: "u16",
    DataType.UINT8: "u8",
}
SCALARS = IN_TILES | {DataType.UINT32: "ui32", DataType.UINT16: "ui16", DataType.UINT8: "ui8"}
DTYPES = {word: dtype for words in (IN_TILES, SCALARS) for dtype, word in words.items()} | {"i32": DataType.INT32}

HOST = "system_memory"
BUFFERS: dict[str, BufferType | None] = {buffer.name.lower(): buffer for buffer in BufferType} | {HOST: None}
MEMORY_LAYOUTS = {layout.name.lower(): layout for layout in TensorMemoryLayout}
ORIENTATIONS = {orientation.name.lower(): orientation for orientation in ShardOrientation}
STRATEGIES = {"round_robin_1d": ShardDistributionStrategy.ROUND_ROBIN_1D, "grid_2d": ShardDistributionStrategy.GRID_2D}
