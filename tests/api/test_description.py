"""A tensor's `repr`, and the pictures of tensors and specs."""

import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings

import tt_tensor as tt
from support.ops import TILE, counting, for_all, tensors
from tt_tensor import testing
from tt_tensor.spec.cores import rectangle

SVG = "{http://www.w3.org/2000/svg}"


def on_line(shape, count):
    return counting(shape, tt.int32, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, count), dim=0))


def panels(value):
    """Each panel's caption and drawing."""
    figures = ElementTree.fromstring(value._repr_html_()).iter("figure")
    return [(" ".join(figure.find("figcaption").text.split()), figure.find(f"{SVG}svg")) for figure in figures]


def texts(drawing):
    return [text.text for text in drawing.iter(f"{SVG}text")]


@for_all
def test_repr_fits_a_screen_and_shows_what_numpy_would(data):
    tensor = data.draw(tensors())
    values = tt.to_numpy(tensor)
    values = values if values.dtype.kind in "iu" else values.astype(np.float32)
    text = repr(tensor)
    assert len(text.splitlines()) <= 25
    first_matrix = values[(0,) * (values.ndim - 2)] if "matrices" in text else values
    forms = (np.array2string(first_matrix, separator=",", threshold=threshold) for threshold in (0, 1000))
    assert any("".join(form.split()) in "".join(text.split()) for form in forms)


@pytest.mark.parametrize("shape", [[8, 3, 224, 224], [1000, 1], [4] + [2] * 14, [4, 249]])
def test_repr_of_a_batch_on_a_mesh_fits_a_screen(shape):
    assert len(repr(on_line(shape, 4)).splitlines()) <= 25


def test_print_options_can_ask_for_every_value():
    with np.printoptions(threshold=sys.maxsize):
        assert len(repr(counting([500, 4])).splitlines()) >= 500


def test_repr_of_a_mesh_tensor_names_its_placement_and_shows_the_first_shards():
    assert repr(tt.unsqueeze(on_line([6], 6), 0)).splitlines() == [
        "Tensor(shape=[1, 1], dtype=INT32, layout=ROW_MAJOR, memory_config=DRAM INTERLEAVED, mesh=[1, 6],",
        "       placements=[PlacementShard(1)], global_shape=[1, 6])",
        *(f"  [0, {at}]: [[{at + 1}]]" for at in range(4)),
        "  ... and 2 more shards",
    ]


def test_a_device_tensor_shows_itself_after_it_is_freed():
    with tt.manage_device(0) as device:
        tensor = counting([2], tt.uint8, device=device, memory_config=tt.L1_MEMORY_CONFIG)
        assert repr(tensor).startswith("Tensor([1, 2], shape=[2], dtype=UINT8, layout=ROW_MAJOR, memory_config=L1 ")
        assert "device=MeshDevice" in repr(tensor)
        tt.deallocate(tensor)
        assert repr(tensor).startswith("Tensor(<freed>, shape=[2]")
        assert len(panels(tensor)) == 1


def test_a_picture_shows_the_padding_to_scale():
    [(caption, drawing)] = panels(tt.TensorSpec([8, 16, 40], tt.bfloat16, TILE))
    assert caption.startswith("Each of 8 matrices has 16 x 40 values, in 1 x 2 tiles of 32 x 32.")
    assert "68.8%" in caption
    stored, values = ([float(box.get(side)) for side in ("height", "width")] for box in drawing.iter(f"{SVG}rect"))
    assert np.divide(values, stored) == pytest.approx([16 / 32, 40 / 64], abs=0.01)


def test_a_picture_shows_each_chips_slice():
    _, drawing = panels(on_line([4, 3], 2))[0]
    assert texts(drawing) == ["chip 0,0", "0:2", "0:3", "chip 0,1", "2:4", "0:3"]


@settings(max_examples=60)
@given(testing.specs(dtype=tt.int32, layout=TILE, board="n150").filter(lambda spec: spec.memory_config.is_sharded()))
def test_a_picture_uses_the_cores_that_a_device_does(spec):
    with tt.manage_device(0) as device:
        pages = tt.allocate_tensor_on_device(spec, device).buffer_pages()
    # Shards count as their first pages do, so cores come in the order of their first shards.
    names = [f"bank {page.bank}" if page.core is None else f"x{page.core.x} y{page.core.y}" for page in pages]
    words = texts(panels(spec)[-1][1])
    firsts = {int(word.split(",")[0]): words[at - 1] for at, word in enumerate(words) if word[0].isdigit()}
    assert [firsts[shard] for shard in sorted(firsts)] == list(dict.fromkeys(names))


@pytest.mark.parametrize(
    "spec",
    [
        tt.TensorSpec([2**20, 2**20], tt.bfloat4_b, TILE).sharded([32, 32], rectangle(1000, 1000)),
        tt.TensorSpec([2**30], tt.uint8, tt.ROW_MAJOR_LAYOUT).width_sharded(rectangle(8, 8)),
        tt.TensorSpec([0, 5], tt.uint8, TILE),
        tt.TensorSpec([], tt.uint8, tt.ROW_MAJOR_LAYOUT),
    ],
)
def test_a_picture_stays_small(spec):
    assert panels(spec)
    assert len(spec._repr_html_()) < 100_000
