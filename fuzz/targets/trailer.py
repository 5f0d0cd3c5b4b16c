"""Any bytes after a sound payload give a FormatError, or a trailer that is written back as those very bytes."""

from collections.abc import Iterator

import numpy as np
import xxhash

import tt_tensor as tt
from tt_tensor.api.cache import once_held
from tt_tensor.api.files import parts_of, tensor_in
from tt_tensor.serialization import Provenance, Trailer
from tt_tensor.serialization.reader import parse_file
from tt_tensor.serialization.trailer import find_trailer

TENSOR = tt.from_numpy(np.arange(6, dtype=np.int32))
OTHER = tt.from_numpy(np.zeros(6, np.int32))
BODY = b"".join(parts_of(TENSOR))


def seeds() -> Iterator[bytes]:
    for provenance in (None, Provenance("", "", ""), Provenance("0123abcd", '[[rule]]\nmatch = "größe"\n', "1x2")):
        yield Trailer.of([BODY], provenance).encode()
        yield Trailer.of([BODY], provenance)._replace(axes=(0, None)).encode()


def check(data: bytes) -> bool:
    """Return whether `data` was accepted as it is."""
    # No fuzzer can guess a hash, so what lies behind the seal is reached by sealing the input again.
    _check(data[:-16] + xxhash.xxh3_64_digest(data[:-16]) + data[-8:])
    return _check(data)


def _check(tail: bytes) -> bool:
    data = np.frombuffer(BODY + tail, np.uint8)
    assert not once_held(data, OTHER)
    try:
        file = parse_file("input", data)
        file.verify()
    except tt.FormatError:
        return False
    assert (file.trailer.encode() if file.trailer else b"") == tail
    assert find_trailer(data.data) == file.trailer
    assert once_held(data, TENSOR)
    assert tensor_in(file).to_list() == TENSOR.to_list()
    return True
