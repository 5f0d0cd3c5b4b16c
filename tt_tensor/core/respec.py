"""The same values on the host, under another spec."""

from tt_tensor import codec
from tt_tensor.arguments import expect
from tt_tensor.codec import Stored
from tt_tensor.core.tensor import BaseTensor, T
from tt_tensor.errors import SpecError
from tt_tensor.spec import Layout, MemoryConfig, TensorLayout, TensorSpec
from tt_tensor.spec.tensor_spec import make_spec


def with_spec(host: T, spec: TensorSpec) -> T:
    """Return `host` stored as `spec`, which has its shape. The bytes are shared if they need not change."""
    old, storage = host.spec, host._host()
    if old == spec:
        return host

    def convert(stored: Stored) -> Stored:
        if _arrangement(old) != _arrangement(spec):
            return codec.encode(codec.values(stored, old), spec)
        return stored if old.dtype is spec.dtype else codec.recode(stored, old, spec)

    return host._with(storage.map(convert), spec)


def in_memory(spec: TensorSpec, memory_config: MemoryConfig, *, trim: bool = True) -> TensorSpec:
    """Return `spec` with another memory config. With `trim`, padding that only the old shards needed is dropped."""
    if expect(memory_config, MemoryConfig, "memory_config") == spec.memory_config:
        return spec
    least = TensorLayout(spec.dtype, spec.tensor_layout.page_config, spec.memory_config).alignment._pad(spec.shape)
    padded = None if trim and least == spec.padded_shape else spec.padded_shape
    return make_spec(spec.shape, spec.dtype, spec.layout, memory_config, spec.tile, padded)


def check_same_kind(source: BaseTensor, target: BaseTensor, name: str) -> None:
    """Refuse to fill `target` from a tensor of another shape, dtype, layout or tile."""
    given, wanted = _kind(target.spec), _kind(source.spec)
    if given != wanted:
        raise SpecError(f"{name} is {given}, but the data is {wanted}; allocate it to match")


def _arrangement(spec: TensorSpec) -> tuple[object, ...]:
    return spec.layout, spec.padded_shape, spec.tile if spec.layout is Layout.TILE else None


def _kind(spec: TensorSpec) -> str:
    return f"{list(spec.shape)} {spec.dtype.name} in {spec.tile if spec.layout is Layout.TILE else 'rows'}"
