"""Building a result band by band, where boxes cannot say where its values come from."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import windows
from tt_tensor.core.roundings import Roundings
from tt_tensor.spec import TensorSpec
from tt_tensor.threads import share_out


def assemble(
    spec: TensorSpec,
    values: Callable[[Box], NDArray[Any]],
    pad_value: float = 0,
    *,
    grain: Sequence[int] | None = None,
    volume: int | None = None,
    regrouping: TensorSpec | None = None,
) -> Stored:
    """Return the stored bytes of a tensor with the least padding, asking for its `values` from several threads.

    Bands are cut at multiples of `grain`. `regrouping` is the input, if its block floats may get other neighbours.
    """
    logical, padded, out = windows.logical_box(spec), windows.padded_box(spec), codec.allocate(spec.nbytes)
    bands = boxes.bands(padded, grain or windows.cell_shape(spec, len(padded)), volume or windows.BAND_VOLUME)

    def write(band: Box) -> None:
        data = boxes.overlap(band, logical)
        found = values(data) if all(data) else windows.nothing(band)
        windows.write(out, spec, band, found, pad_value)
        if regrouping and found.size:
            roundings.count(found, out, data)

    with Roundings(regrouping or spec, spec, pad_value=pad_value) as roundings:
        share_out(write, list(bands))
    return codec.freeze(out)
