"""Any bytes give a FormatError, or a manifest whose names stay in their folder and that survives being written."""

import os
from collections.abc import Iterator

import tt_tensor as tt
from tt_tensor.checkpoint.manifest import Entry, Label, Manifest, parse_manifest


def seeds() -> Iterator[bytes]:
    label = Label("t3k", "some/model", "1" * 40, "unet", "0123456789abcdef")
    files = {"w.tensorbin": Entry("0f" * 16, label), "größe\udcff.tensorbin": Entry(None, Label())}
    yield Manifest().encode()
    yield Manifest(files, {"layer_0", "layer_1"}, is_cut_short=True).encode()


def check(data: bytes) -> bool:
    """Return whether `data` was accepted."""
    try:
        manifest = parse_manifest(data)
    except tt.FormatError as error:
        assert "\x1b" not in str(error)
        return False
    for name in (*manifest.files, *manifest.folders):
        assert b"\0" not in os.fsencode(name)
        assert os.path.dirname(os.path.normpath(os.path.join("/cache", name))) == "/cache"
    assert parse_manifest(manifest.encode()) == manifest
    return True
