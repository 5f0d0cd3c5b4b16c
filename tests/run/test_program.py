"""`tt-tensor run`: how it starts a program, how that ends, and what the report says."""

import os
from pathlib import Path

import pytest

CACHING = """
    import sys, numpy as np, ttnn
    mesh = ttnn.open_mesh_device()
    def place(name, value):
        values = np.full((384, 1024), value, np.float32)
        options = dict(layout=ttnn.TILE_LAYOUT, device=mesh, memory_config=ttnn.DRAM_MEMORY_CONFIG)
        return ttnn.as_tensor(values, ttnn.bfloat16, cache_file_name=name, **options)
    held = [place(*pair.split("=")) for pair in sys.argv[1:]]
    ttnn.close_mesh_device(mesh)
"""


def test_a_script_starts_as_under_python(run, tmp_path):
    Path("inner").mkdir()
    Path("inner/sibling.py").write_text("VALUE = 7")
    Path("inner/main.py").write_text("import sys, sibling; print(__name__, sys.argv[1:], sibling.VALUE, __file__)")
    printed = run("inner/main.py", "--board", "x", "-m", "--help").stdout
    assert printed == f"__main__ ['--board', 'x', '-m', '--help'] 7 {tmp_path / 'inner/main.py'}\n"


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit('enough')", 1, "enough"),
        ("raise OSError('mine')", 1, 'Traceback (most recent call last):\n  File "{script}", line 1'),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
        ("def (", 1, "SyntaxError"),
        ("import warnings; warnings.warn('mind')", 0, "script.py:1: UserWarning: mind"),
    ],
)
def test_the_scripts_own_ending_is_kept(run, tmp_path, ending, status, said):
    report = run(code=ending, status=status).stderr
    assert said.format(script=tmp_path / "script.py") in report
    assert "0 files" in report


def test_a_bad_command_line_is_one_line(run):
    assert "no script 'pytest'" in run("pytest", status=2).stderr
    assert "t3k" in run("--board", "t3000", "script.py", code="", status=1).stderr
    assert "No module named absent" in run("-m", "absent", status=1).stderr


def test_the_report_counts_files_by_folder_and_dram_by_chip(run, tmp_path):
    run("script.py", "a/kept=1", "a/stale=1", code=CACHING)
    lines = run("--board", "n300", "script.py", "a/kept=1", "b/new=1", "b/new=1", "a/stale=2", status=1).stderr
    assert [line for line in lines.splitlines() if line.startswith("tt-tensor: ")] == [
        "tt-tensor: 3 files: 1 written, 1 hit, 1 refused",
        f"tt-tensor:   {tmp_path}/a: 0 written, 1 hit, 1 refused",
        f"tt-tensor:   {tmp_path}/b: 1 written, 0 hit, 0 refused",
        f"tt-tensor:   refused: {tmp_path}/a/stale_dtype_BFLOAT16_layout_TILE.tensorbin",
        # Three tensors of 384 tiles of 2048 bytes, and 12 banks of 1072693184 bytes.
        "tt-tensor: DRAM of each of chips 0-1: 2.4 MB of 12.9 GB in use at the most (0.0%)",
    ]


def test_a_chip_holds_the_buffers_of_each_mesh_that_it_is_in(run):
    code = """
        import ttnn
        mesh = ttnn.open_mesh_device(ttnn.MeshShape(1, 2))
        _, second = mesh.create_submeshes(ttnn.MeshShape(1, 1))
        held = [ttnn.allocate_buffer(device, num_pages=12, page_size=10**8) for device in (mesh, second)]
    """
    report = run("--board", "n300", "script.py", code=code).stderr
    assert "chip 0: 1.2 GB of 12.9 GB" in report
    assert "chip 1: 2.4 GB of 12.9 GB" in report


def test_files_of_the_low_level_calls_and_of_late_threads_are_reported(run):
    code = """
        import threading, ttnn
        def work():
            threading.main_thread().join()
            ttnn._ttnn.tensor.dump_tensor_flatbuffer("weight.part", ttnn.arange(0, 5))
            print(ttnn._ttnn.tensor.load_tensor_flatbuffer("weight.part").to_list())
        threading.Thread(target=work).start()
    """
    done = run(code=code)
    assert done.stdout == "[0.0, 1.0, 2.0, 3.0, 4.0]\n"
    assert "1 file: 1 written" in done.stderr


FALLING_BACK = """
    import pytest, ttnn  # models import pytest outside tests too
    try:
        weight = ttnn.{call}
    except {caught}:
        weight = ttnn.zeros([2, 2])
    ttnn.dump_tensor("weight.tensorbin", weight)
"""


def test_a_kernel_fails_the_run_and_no_fallback_reaches_a_file(run, tmp_path):
    report = run(code=FALLING_BACK.format(call="matmul(1, 2)", caught="Exception"), status=1).stderr
    assert (
        f"error: ttnn.matmul is a kernel, and the stand-in runs none; it was called at {tmp_path}/script.py:3" in report
    )
    run("--until-compute", "script.py")
    assert not os.path.exists("weight.tensorbin")


def test_a_swallowed_kernel_still_fails_the_run(run):
    assert "ttnn.gelu" in run(code=FALLING_BACK.format(call="gelu(1)", caught="BaseException"), status=1).stderr
    assert "weight.tensorbin was not written" in run("--until-compute", "script.py", status=1).stderr
    assert not os.path.exists("weight.tensorbin")


def test_under_pytest_a_fallback_is_denied_and_the_next_test_is_not(run):
    Path("test_demo.py").write_text(
        "import concurrent.futures, contextlib, numpy, ttnn\n"
        "def cache(name):\n"
        "    ttnn.as_tensor(numpy.ones(2, 'f'), ttnn.float32, cache_file_name=name)\n"
        "def test_falling_back():\n"
        "    with contextlib.suppress(BaseException):\n"
        "        ttnn.gelu(1)\n"
        "    cache('wrong')\n"
        "def test_next():\n"
        "    concurrent.futures.ThreadPoolExecutor().submit(cache, 'right').result()\n"
    )
    assert "1 failed, 1 passed" in run("--until-compute", "-m", "pytest", "-q", "test_demo.py", status=1).stdout
    assert [path.name for path in Path().glob("*.tensorbin")] == ["right_dtype_FLOAT32_layout_ROW_MAJOR.tensorbin"]


def test_only_a_kernel_is_the_normal_end(run):
    code = FALLING_BACK.format(call="get_forwarding_link_indices()", caught="Exception")
    assert "needs the real ttnn" in run("--until-compute", "script.py", code=code, status=1).stderr


def test_under_pytest_each_test_runs_until_its_first_kernel(run):
    Path("test_demo.py").write_text(
        "import pytest, ttnn\n"
        "@pytest.mark.parametrize('name', 'ab')\n"
        "def test_demo(name):\n"
        "    ttnn.dump_tensor(f'{name}.tensorbin', ttnn.ones([2]))\n"
        "    assert ttnn.ones([2]) == 0\n"
    )
    done = run("--until-compute", "-m", "pytest", "-q", "test_demo.py")
    assert "2 skipped" in done.stdout
    assert "2 written" in done.stderr
    assert "2 failed" in run("-m", "pytest", "-q", "test_demo.py", status=1).stdout
