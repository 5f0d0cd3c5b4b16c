"""Ops that make, move or convert values, against torch."""

import pytest

from support.mock_board import ROWS, TILE, mesh, on_two_cores, put, put_halves, randn, read, torch, ttnn

X = randn(2, 2, 40, 64)
INDEX = torch.randint(0, 64, (2, 2, 40, 32), generator=torch.Generator().manual_seed(0), dtype=torch.int32)
pad = torch.nn.functional.pad

CASES = {
    "chunk": (lambda t: ttnn.chunk(t, 2, 3)[1], X[..., 32:]),
    "clone": (lambda t: ttnn.clone(t, memory_config=ttnn.L1_MEMORY_CONFIG), X),
    "concat": (lambda t: ttnn.concat([t, t], dim=2, memory_config=ttnn.L1_MEMORY_CONFIG), torch.cat([X, X], 2)),
    "copy": (lambda t: ttnn.copy(input_b=ttnn.empty_like(t), input_a=t), X),
    "expand": (lambda t: ttnn.expand(t[:1], [3, 2, 40, 64]), X[:1].expand(3, 2, 40, 64)),
    "fill": (lambda t: ttnn.fill(t, 2.5), torch.full_like(X, 2.5)),
    "full_like": (lambda t: ttnn.full_like(t, fill_value=-3.0), torch.full_like(X, -3)),
    "gather": (lambda t: ttnn.gather(t, 3, put(INDEX, ttnn.uint32, t.layout)), X.gather(3, INDEX.long())),
    "index": (lambda t: t[1, :, 3:37], X[1, :, 3:37]),
    "pad to a shape": (
        lambda t: ttnn.pad(t, [*X.shape[:2], 96, 128], [0, 0, 0, 0], 1.5),
        pad(X, (0, 128 - X.shape[3], 0, 56), value=1.5),
    ),
    "pad": (lambda t: ttnn.pad(t, [(0, 0), (0, 1), (0, 30), (0, 0)], 1.5), pad(X, (0, 0, 0, 30, 0, 1), value=1.5)),
    "permute": (lambda t: ttnn.permute(t, (3, 0, 2, 1)), X.permute(3, 0, 2, 1)),
    "repeat": (lambda t: ttnn.repeat(t, ttnn.Shape([2, 1, 1, 2])), X.repeat(2, 1, 1, 2)),
    "repeat_interleave": (lambda t: ttnn.repeat_interleave(t, 2, 1), X.repeat_interleave(2, 1)),
    "reshape": (lambda t: ttnn.reshape(t, (-1, 20, 128)), X.reshape(-1, 20, 128)),
    "reshape as a method": (lambda t: t.reshape((4, 40, 64)), X.reshape(4, 40, 64)),
    "roll": (lambda t: ttnn.roll(t, 3, 2), X.roll(3, 2)),
    "slice": (lambda t: ttnn.slice(t, (0, 1, 0, 0), (2, 2, 40, 64), (1, 1, 2, 1)), X[:, 1:, ::2]),
    "slice of all": (lambda t: t[:], X),
    "split": (lambda t: ttnn.split(t, 1, 1)[1], X[:, 1:]),
    "squeeze": (lambda t: ttnn.squeeze(ttnn.unsqueeze(t, 1), 1), X),
    "stack": (lambda t: ttnn.stack([t, t], 1), torch.stack([X, X], 1)),
    "to rows": (lambda t: ttnn.to_layout(t, ROWS), X),
    "to tiles": (lambda t: ttnn.to_layout(t, TILE), X),
    "transpose": (lambda t: ttnn.transpose(t, -2, -1), X.mT),
    "typecast": (lambda t: ttnn.typecast(t, ttnn.float32), X.float()),
    "zeros_like": (ttnn.zeros_like, torch.zeros_like(X)),
}


@pytest.mark.parametrize("layout", [TILE, ROWS], ids=["tiles", "rows"])
@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_torchs_values_exactly(name, layout, events):
    op, expected = CASES[name]
    result = op(put(X, layout=layout))
    ttnn.dump_tensor("result.tensorbin", result)
    assert events["no values"] == events["withheld"] == []
    assert torch.equal(read(ttnn.load_tensor("result.tensorbin"), 1), expected)


def test_tensors_are_made_on_a_device():
    assert read(ttnn.arange(2, 11, 3, dtype=ttnn.int32, device=mesh())).tolist() == [2, 5, 8]
    assert read(ttnn.full([1, 2], 0.5, ttnn.bfloat16, TILE, mesh())).tolist() == [[0.5, 0.5]]
    assert read(ttnn.ones([2], device=mesh()), 1).tolist() == [1, 1]


def test_values_survive_sharding_over_cores():
    values = randn(128, 64)
    sharded = ttnn.to_memory_config(put(values), on_two_cores(128, 64))
    assert torch.equal(read(sharded), values) and torch.equal(read(ttnn.sharded_to_interleaved(sharded)), values)


def test_each_chip_moves_its_own_shard():
    assert torch.equal(read(ttnn.transpose(put_halves(X), 2, 3), 1), X[1:].mT)
    assert torch.equal(read(ttnn.mesh_partition(put(X), 3), 1), X[..., 32:])


def test_tilizing_pads_with_the_value():
    tiled = ttnn.to_layout(put(X, layout=ROWS), TILE, pad_value=7.0)
    assert (ttnn.get_device_tensors(tiled)[0].to_torch_with_padded_shape()[:, :, 40:] == 7).all()


def test_block_floats_that_are_cut_keep_their_values():
    packed = put(X, ttnn.bfloat8_b)
    assert torch.equal(read(packed[:, :, 3:, 5:]).float(), read(packed)[:, :, 3:, 5:])


def stored(tensor):
    ttnn.dump_tensor("result.tensorbin", tensor)
    return read(ttnn.load_tensor("result.tensorbin"), 1)


def in_a_tile(*values):
    tile = torch.zeros(32, 32)
    tile[0, : len(values)] = torch.tensor(values)
    return tile


FOUR_BITS = in_a_tile(7, 1.875, 0.875, -2.75).bfloat16()


# The expected values are those of the simulated chip.
@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda: ttnn.typecast(put(FOUR_BITS), ttnn.bfloat4_b), [7, 1, 0, -2]),
        (lambda: ttnn.to_layout(put(FOUR_BITS, layout=ROWS), TILE, ttnn.bfloat4_b), [7, 1, 0, -2]),
        (lambda: ttnn.typecast(put(in_a_tile(100, 0.5, 2.5).bfloat16()), ttnn.bfloat8_b), [100, 1, 3]),
        (lambda: ttnn.clone(put(in_a_tile(1 + 3 / 512)), dtype=ttnn.bfloat16), [1]),
        (lambda: ttnn.typecast(put(in_a_tile(1 + 3 / 512)), ttnn.bfloat16), [1 + 4 / 512]),
    ],
)
def test_a_conversion_is_stored_with_the_chips_rounding(convert, expected):
    assert stored(convert())[0, : len(expected)].tolist() == expected


def test_weights_that_are_quantized_via_the_host_have_its_rounding():
    options = {"dtype": ttnn.bfloat4_b, "memory_config": ttnn.DRAM_MEMORY_CONFIG}
    assert stored(ttnn.experimental.quantize_weights_via_host(put(FOUR_BITS), **options))[0, :4].tolist() == [
        7,
        2,
        1,
        -3,
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [7, 2, 1, -3]),
        ({"enable_bfloat_opt": True}, [7, 1, 0, -2]),
        ({"enable_bfloat_opt": True, "preserve_nan_values": True}, [7, 2, 1, -3]),
    ],
)
def test_from_torch_rounds_as_the_chip_where_ttnn_converts_there(options, expected):
    tensor = put_halves(torch.cat([-FOUR_BITS, FOUR_BITS]), dtype=ttnn.bfloat4_b, **options)
    assert stored(tensor)[0, :4].tolist() == expected


@pytest.mark.parametrize("layout", [TILE, ROWS], ids=["tiles", "rows"])
@pytest.mark.parametrize("dtype", [None, ttnn.bfloat16, ttnn.float32, ttnn.int32])
def test_a_large_upload_has_the_bytes_of_ttnns_own_conversion(dtype, layout):
    values = (randn(300, 260).float() * 100.3).T
    options = {"layout": layout, "mesh_mapper": ttnn.ShardTensorToMesh(mesh(), 1)}
    assert torch.equal(read(put(values, dtype, **options), 1), read(ttnn.from_torch(values, dtype, **options), 1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ttnn.reshape(put(X, ttnn.bfloat8_b), (2, 2, 64, 40)),
        lambda: ttnn.repeat_interleave(put(X, ttnn.bfloat8_b), 2, 3),
        lambda: ttnn.typecast(put(X)[..., :40], ttnn.bfloat8_b),
    ],
    ids=["regrouped", "transposed on the way", "grouped with padding"],
)
def test_a_rounding_that_is_not_known_to_the_bit_is_not_stored(make, events):
    ttnn.dump_tensor("result.tensorbin", make())
    assert "approximate" in events["withheld"][0]["why"]
