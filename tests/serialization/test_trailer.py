import struct

import numpy as np
import pytest
import xxhash

import tt_tensor as tt
from support.tensorbin import counting, file_bytes
from tt_tensor.api.files import tensor_in, write_file
from tt_tensor.serialization import Provenance, Trailer, UnsupportedError, file_size, open_file, trailer
from tt_tensor.serialization.reader import parse_file, read_checked

PROVENANCE = Provenance("0123abcd", '[[rule]]\nmatch = "größe.*"\n', "")


def documented(body, texts=(), version=1, extra=b""):
    """The trailer as docs/file-format.md describes it."""
    sealed = b"TTCACHE\n" + struct.pack("<I", version) + xxhash.xxh3_128_digest(body)
    sealed += b"".join(struct.pack("<I", len(text)) + text for text in texts) + extra + struct.pack("<Q", len(body))
    return sealed + xxhash.xxh3_64_digest(sealed) + b"TTCACHE\n"


def parse(data):
    return parse_file("f", np.frombuffer(data, np.uint8))


@pytest.fixture
def tensor():
    return tt.from_numpy(counting(4, 3), mesh_mapper=tt.ShardTensor2dMesh(tt.MeshShape(2, 2), (2, 2), (0, None)))


@pytest.fixture
def body(tensor):
    return file_bytes(tensor)


@pytest.mark.parametrize("provenance", [None, PROVENANCE, Provenance("", "", "")])
def test_a_cache_file_is_the_plain_file_and_then_the_documented_trailer(tmp_path, tensor, body, provenance):
    path = tmp_path / "w.tensorbin"
    size = write_file(path, tensor, provenance)
    assert path.read_bytes() == body + documented(body, [text.encode() for text in provenance or ()])
    planned = file_size(open_file(path).header, provenance)
    assert size == planned == path.stat().st_size
    file = read_checked(path)
    loaded = tensor_in(file)
    assert (file.provenance, file.trailer.version, file_bytes(loaded)) == (provenance, 1, body)


def test_dump_tensor_writes_a_trailer_unless_it_is_told_not_to(tmp_path, tensor, body):
    tt.dump_tensor(tmp_path / "w.tensorbin", tensor)
    assert (tmp_path / "w.tensorbin").read_bytes() == body + documented(body)
    tt.dump_tensor(tmp_path / "w.tensorbin", tensor, checksum=False)
    file = open_file(tmp_path / "w.tensorbin")
    assert (file.trailer, file.provenance, file.stray_bytes) == (None, None, 0)


def test_a_change_to_any_byte_is_noticed(body):
    data = body + Trailer.of([body], PROVENANCE).encode()
    for at in range(len(data)):
        damaged = bytearray(data)
        damaged[at] ^= 0x20
        with pytest.raises(tt.FormatError):
            parse(damaged).verify()


def test_every_cut_through_the_trailer_is_noticed(body):
    tail = Trailer.of([body], PROVENANCE).encode()
    for size in range(1, len(tail)):
        with pytest.raises(tt.FormatError, match=r"trailer .* is cut short"):
            parse(body + tail[:size])


def test_bytes_after_the_trailer_are_noticed(body):
    with pytest.raises(tt.FormatError, match="trailer"):
        parse(body + documented(body) + b"\0")


def test_a_later_version_asks_for_an_upgrade(body):
    with pytest.raises(UnsupportedError, match=r"version 3.*upgrade"):
        parse(body + documented(body, version=3))


def test_a_stale_topology_is_corrected_in_the_documented_version_2(tmp_path, tensor):
    turned = tt.transpose(tensor, 0, 1)
    tt.dump_tensor(tmp_path / "w.tensorbin", turned)
    body = file_bytes(turned)
    assert (tmp_path / "w.tensorbin").read_bytes() == body + documented(body, [b"\x01\xff"], version=2)


@pytest.mark.parametrize("axes", [b"", b"\x00", b"\x00\x00", b"\x02\xff", b"\xfe\xff", b"\x00\xff\xff"])
def test_axes_that_cannot_be_true_ask_for_a_composer(body, axes):
    loaded = tensor_in(parse(body + documented(body, [axes], version=2)))
    with pytest.raises(tt.SpecError, match="composer"):
        tt.to_numpy(loaded)


@pytest.mark.parametrize("extra", [b"", b"\x01\0\0", b"\x02\0\0\0\0"])
def test_axes_that_are_cut_short_under_a_good_seal_are_refused(body, extra):
    with pytest.raises(tt.FormatError, match="axes are cut short"):
        parse(body + documented(body, version=2, extra=extra))


def test_the_trailer_of_another_file_is_refused(body):
    with pytest.raises(tt.FormatError, match="belongs to another file"):
        parse(body + documented(body[:-1]))


@pytest.mark.parametrize(
    ("texts", "extra"),
    [
        ([b"a"], b""),
        ([b"a", b"b"], b"\0\0"),
        ([b"a", b"b"], b"\xff\xff\xff\xffc"),
        ([b"a", b"b", b"c", b"d"], b""),
        ([b"a", b"\xff", b"c"], b""),
    ],
)
def test_malformed_provenance_under_a_good_seal_is_refused(body, texts, extra):
    with pytest.raises(tt.FormatError, match="provenance"):
        parse(body + documented(body, texts, extra=extra))


def test_text_that_is_no_valid_unicode_survives(body):
    provenance = Provenance("\udcff", "\ud800", "\0")
    assert parse(body + Trailer.of([body], provenance).encode()).provenance == provenance


def test_a_trailer_may_have_4_mib_and_no_more(body):
    room = 4 * 2**20 - len(documented(body, [b""] * 3))
    largest = Provenance("", "r" * room, "")
    assert parse(body + Trailer.of([body], largest).encode()).provenance == largest
    with pytest.raises(tt.SpecError, match="over the limit"):
        Trailer.of([body], largest._replace(target="t")).encode()
    with pytest.raises(tt.FormatError, match="trailer"):
        parse(body + documented(body, [b"", b"r" * room, b"t"]))


def test_a_tensor_that_holds_a_cache_file_is_not_taken_for_one(body):
    inner = np.frombuffer(body + documented(body), np.uint8)
    assert parse(file_bytes(tt.from_numpy(inner))).trailer is None


def test_the_trailer_is_found_without_the_header(body):
    data = bytes(len(body)) + documented(body)
    assert trailer.find_trailer(memoryview(data)).matches([body])
    assert [trailer.find_trailer(memoryview(data[:size])) for size in (0, 23, 24, len(data) - 1)] == [None] * 4
