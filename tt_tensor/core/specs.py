"""The spec of an op's result, from that of its input."""

from collections.abc import Sequence

from tt_tensor.spec import DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG, BufferType, MemoryConfig, TensorSpec
from tt_tensor.spec.tensor_spec import make_spec


def interleaved(spec: TensorSpec) -> MemoryConfig:
    """Return the config of a result that the shards of `spec` do not fit."""
    return DRAM_MEMORY_CONFIG if spec.memory_config.buffer_type is BufferType.DRAM else L1_MEMORY_CONFIG


def resized(spec: TensorSpec, shape: Sequence[int], padded_shape: Sequence[int] | None = None) -> TensorSpec:
    """Return an interleaved spec of another shape."""
    return make_spec(shape, spec.dtype, spec.layout, interleaved(spec), spec.tile, padded_shape)


def in_dram(spec: TensorSpec) -> TensorSpec:
    """Return a spec that reads the same bytes and has the default memory config."""
    if spec.memory_config == DRAM_MEMORY_CONFIG:
        return spec
    return make_spec(spec.shape, spec.dtype, spec.layout, None, spec.tile, spec.padded_shape)
