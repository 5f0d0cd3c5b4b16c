"""`tt-tensor run`: how it starts a program, how that ends, and what the report says."""

import os
import signal
import subprocess
import sys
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
        ("raise KeyboardInterrupt", -signal.SIGINT, "KeyboardInterrupt"),
        ("import os; os._exit(4)", 4, ""),
        ("import os; os.kill(os.getpid(), 9)", -9, "ended by signal 9"),
        ("def (", 1, "SyntaxError"),
        ("import warnings; warnings.warn('mind')", 0, "script.py:1: UserWarning: mind"),
    ],
)
def test_the_scripts_own_ending_is_kept(run, tmp_path, ending, status, said):
    report = run(code=ending, status=status).stderr
    assert said.format(script=tmp_path / "script.py") in report
    assert "0 files" in report
    assert ("as_tensor with a cache_file_name" in report) == (status == 0)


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


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        ("def helper(): pass\nlog = open(1, 'w', closefd=False)\nlog.write('unflushed')", "unflushed"),
        ("class Mine: pass\natexit.register(lambda: print(len(pickle.dumps(Mine())) > 0))", "True\n"),
        ("sys.excepthook = lambda *_: (print('hooked', flush=True), os._exit(0))\n1 / 0", "hooked\n"),
        ("sys.stdout = object.__new__(type('Tee', (), {'flush': lambda self: None}))", ""),
        ("print(input().upper())", "TYPED\n"),
        ("print({'numpy', 'click', 'ttnn', 'sitecustomize'} & sys.modules.keys())", "set()\n"),
    ],
    ids=["unclosed file", "pickling at exit", "excepthook", "replaced stdout", "standard input", "nothing imported"],
)
def test_the_interpreter_is_an_ordinary_one(run, code, printed):
    assert run(code=f"import atexit, os, pickle, sys\n{code}", input="typed").stdout == printed


def test_the_path_and_an_existing_sitecustomize_are_as_under_python(run, tmp_path, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('customized')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    printed = run(code="import sitecustomize, sys; print(sitecustomize.__file__, sys.path)").stdout
    # The command is a Python too, and prints first.
    assert printed == "customized\n" + subprocess.check_output([sys.executable, "script.py"], text=True)


def test_the_program_inherits_open_files(run):
    Path("given").write_text("text")
    with open("given") as file:
        assert run(code=f"print(open({file.fileno()}).read())", pass_fds=[file.fileno()]).stdout == "text\n"


WORKERS = """
    import multiprocessing, subprocess, sys, ttnn
    def work(name):
        ttnn.dump_tensor(f"{name}.tensorbin", ttnn.ones([2]))
        return ttnn.get_arch_name()
    if __name__ == "__main__":
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(pool.apply(work, [method]), flush=True)
        subprocess.run([sys.executable, "-c", "import script; print(script.work('started'))"])
"""


def test_every_child_gets_the_stand_in_and_is_reported(run):
    done = run("--board", "p150", "script.py", code=WORKERS)
    assert done.stdout.split() == ["blackhole"] * 4
    assert "4 files: 4 written" in done.stderr


def test_a_child_keeps_the_hook_if_its_pythonpath_is_replaced(run):
    code = """
        import multiprocessing, os, subprocess, sys, ttnn
        if __name__ == "__main__":
            path = os.pathsep.join(sys.path)
            asking = [sys.executable, "-c", "import ttnn; print(ttnn.get_arch_name())"]
            subprocess.run(asking, env={**os.environ, "PYTHONPATH": path})
            os.environ["PYTHONPATH"] = path
            worker = multiprocessing.get_context("spawn").Process(target=print, args=["imported"])
            worker.start()
            worker.join()
    """
    assert run(code=code).stdout == "wormhole_b0\nimported\n"


def test_a_python_with_cleared_variables_keeps_the_hook_and_the_cache_mode(run):
    code = """
        import os, subprocess, sys
        script = "import os, ttnn; print(ttnn.get_arch_name(), os.environ['TT_TENSOR_CACHE_MODE'])"
        subprocess.run([sys.executable, "-c", script], env={})
        subprocess.run(["/usr/bin/env"], env={"ONLY": "this"})
        os.environ.clear()
        subprocess.run([sys.executable, "-c", script])
    """
    printed = run("--board", "p150", "--cache-mode", "refresh", "script.py", code=code).stdout
    assert printed.splitlines() == ["blackhole refresh", "ONLY=this", "blackhole refresh"]


def test_the_status_is_the_programs_though_standard_error_is_closed(run):
    assert (
        run(code="import sys; print(sys.stderr); exit(3)", status=3, preexec_fn=lambda: os.close(2)).stdout == "None\n"
    )


def test_a_lost_journal_fails_the_run(run):
    code = "import shutil, tt_tensor.run.mode as mode; shutil.rmtree(mode.Options.from_environment().folder)"
    assert "part of this report was lost" in run(code=code, status=1).stderr
