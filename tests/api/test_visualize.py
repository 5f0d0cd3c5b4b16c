import re

import pytest
import rich.console
import rich.jupyter

import tt_tensor as tt
from support.devices import DRAM, L1, cores, counting, sharded


@pytest.fixture
def rows(capsys, monkeypatch):
    """What was printed, as the cells of each line of a table."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return lambda: [
        [cell.strip() for cell in line.strip("│ ").split("│")] for line in capsys.readouterr().out.splitlines()
    ]


def test_a_picture_gives_the_slice_of_each_chip_and_core(rows):
    mesh, config = tt.open_mesh_device(tt.MeshShape(1, 2)), sharded("BLOCK", cores(1, 0, 2, 1), [32, 64])
    options = {"layout": tt.TILE_LAYOUT, "memory_config": config, "mesh_mapper": tt.ShardTensorToMesh(mesh, -1)}
    tt.visualize_tensor(tt.from_numpy(counting(64, 192), device=mesh, **options))
    shown = rows()
    assert shown[shown.index(["chip 0,0", "chip 0,1"]) + 1] == ["[0:64, 0:96]", "[0:64, 96:192]"]
    assert shown[shown.index(["x1 y1", "x2 y1"]) + 1] == ["[32:64, 0:64]", "[32:64, 64:96]"]
    assert mesh.transfer_stats().bytes_read == 0


def test_a_whole_row_of_cores_fits_a_terminal(rows, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    config = sharded("WIDTH", cores(0, 0, 7, 0), [2, 128])
    tt.visualize_tensor(tt.from_numpy(counting(2, 1024), memory_config=config, device=tt.open_device(0)))
    assert [f"{start}:{start + 128}" for start in range(0, 1024, 128)] in rows()


def test_a_picture_gives_the_pages_of_each_bank(rows):
    tt.visualize_tensor(tt.from_numpy(counting(13, 2), device=tt.open_device(0)))
    assert ["pages 0::12", "page 1", "page 2", "page 3"] in rows()


def test_a_picture_counts_the_shards_that_it_leaves_out(rows):
    config = tt.MemoryConfig(DRAM, tt.NdShardSpec([1, 2, 4], cores(3, 0, 3, 0)))
    tt.visualize_tensor(tt.from_numpy(counting(5, 2, 4), memory_config=config, device=tt.open_device(0)))
    shown = rows()
    assert shown[shown.index(["bank 3"]) + 1 :][:3] == [["[0:1, 0:2, 0:4]"], ["[1:2, 0:2, 0:4]"], ["+3 more"]]


def test_a_picture_does_not_guess(rows):
    tt.visualize_tensor(tt.from_host_shards([tt.ones([2]), tt.zeros([2])], tt.MeshShape(1, 2)))
    tt.visualize_tensor(tt.zeros([0, 2], device=tt.open_device(0)))
    shown = rows()
    assert ["?", "?"] in shown and ["[0:0, 0:2]"] in shown


def test_the_picture_of_a_submesh_names_its_chips(rows):
    tt.visualize_mesh_device(tt.open_mesh_device(board="t3k").create_submeshes(tt.MeshShape(1, 2))[3])
    assert ["id 6", "id 7"] in rows()


def test_the_memory_report_shows_use_and_fragmentation(rows):
    device = tt.open_device(0, worker_l1_size=6400)
    held = [tt.allocate_buffer(device, num_pages=1, page_size=size, buffer_type=L1) for size in (800, 1600, 832)]
    held[1].deallocate()
    tt.visualize_memory(device)
    shown = rows()
    assert ["L1", "64", "1,632", "4,768", "3,168", "34%"] in shown
    assert ["L1       " + "." * 31 + "+" + "#" * 8 + "." * 16 + "#" * 8] in shown


def test_a_notebook_gets_html(monkeypatch, capsys):
    displayed = []
    monkeypatch.setattr(rich.console, "_is_jupyter", lambda: True)
    monkeypatch.setattr(
        rich.jupyter, "display", lambda segments, _: displayed.append(rich.jupyter._render_segments(segments))
    )
    tt.visualize_tensor(tt.ones([2]))
    assert re.search(r"<pre.*<span style=.*\[0:2\]", "".join(displayed), re.DOTALL)
    assert not capsys.readouterr().out
