"""A mapper or composer for a whole block of code."""

import contextlib
import functools
import sys
from collections.abc import Iterator

from tt_tensor.arguments import named, show
from tt_tensor.distributed import MeshToTensor, TensorToMesh
from tt_tensor.errors import SpecError


@contextlib.contextmanager
@named
def distribute(default: TensorToMesh | MeshToTensor) -> Iterator[None]:
    """Within the block, make a mapper the default of `from_torch` and `from_numpy`, or a composer of their inverses.

    As ttnn does, this swaps the package's attributes: all threads see it, and names imported earlier do not.

    >>> with tt.distribute(tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=0)):
    ...     tt.from_numpy(np.ones((4, 3))).shape
    Shape([2, 3])
    """
    if isinstance(default, TensorToMesh):
        keyword, names = "mesh_mapper", ("from_numpy", "from_torch")
    elif isinstance(default, MeshToTensor):
        keyword, names = "mesh_composer", ("to_numpy", "to_torch")
    else:
        raise SpecError(f"got {show(default)}; pass a mapper or a composer")
    package = vars(sys.modules["tt_tensor"])
    originals = {name: package[name] for name in names}
    package.update({name: functools.partial(original, **{keyword: default}) for name, original in originals.items()})
    try:
        yield
    finally:
        package.update(originals)
