import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tt_tensor as tt
from support.llama import write_checkpoint
from support.numpy_model import stored_bytes, tiled_bytes
from tt_tensor.errors import warn_precision
from tt_tensor.threads import share_out, threads_for

WEIGHT = np.random.default_rng(0).standard_normal((1000, 1500)).astype(np.float32)


@pytest.fixture(autouse=True)
def four_threads():
    tt.set_num_threads(4)
    yield
    tt.set_num_threads(None)


def python(script):
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("count", [0, -1, 1025, 1.5, "2"])
def test_a_bad_count_changes_nothing(count):
    with pytest.raises(tt.Error, match="set_num_threads"):
        tt.set_num_threads(count)
    assert tt.get_num_threads() == 4


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity here")
def test_the_default_is_the_cores_that_the_process_may_use():
    script = """
        import os, tt_tensor as tt
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(tt.get_num_threads())
    """
    assert python(script).communicate()[0] == "1\n"


def test_the_environment_gives_the_default(monkeypatch):
    monkeypatch.setenv("TT_TENSOR_NUM_THREADS", " 7 ")
    assert tt.get_num_threads() == 4
    tt.set_num_threads(None)
    assert tt.get_num_threads() == 7


@pytest.mark.parametrize("text", ["0", "-1", "1025", "two", "1.5"])
def test_a_bad_default_is_refused(monkeypatch, text):
    monkeypatch.setenv("TT_TENSOR_NUM_THREADS", text)
    tt.set_num_threads(None)
    with pytest.raises(tt.SpecError, match=f"TT_TENSOR_NUM_THREADS is '{text}'"):
        tt.get_num_threads()


def test_many_threads_convert_at_once():
    sources = [WEIGHT, WEIGHT.T, WEIGHT[::-1, 7:]]
    expected = [tiled_bytes(source, tt.bfloat8_b).tobytes() for source in sources]
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(lambda source: stored_bytes(tt.from_numpy(source, tt.bfloat8_b)).tobytes(), sources * 16)
    assert list(results) == expected * 16


def test_a_forked_child_converts_while_its_parent_is_converting():
    child = python("""
        import os, threading, warnings, numpy as np, tt_tensor as tt
        warnings.simplefilter("ignore", DeprecationWarning)
        tt.set_num_threads(4)
        weight, done = np.ones((1024, 2048), np.float32), threading.Event()
        def convert():
            return tt.to_numpy(tt.from_numpy(weight.T, tt.bfloat8_b)).sum() == weight.size
        def keep_converting():
            while not done.is_set():
                convert()
        threading.Thread(target=keep_converting).start()
        for _ in range(3):
            if (pid := os.fork()) == 0:
                os._exit(0 if convert() else 1)
            print(os.waitpid(pid, 0)[1])
        done.set()
    """)
    assert child.communicate(timeout=120)[0].split() == ["0"] * 3


def test_a_fork_waits_for_the_imports_of_another_threads_first_call():
    child = python("""
        import os, signal, sys, threading, time, warnings, tt_tensor as tt
        warnings.simplefilter("ignore", DeprecationWarning)
        importing = threading.Event()
        class SlowDisk:
            def find_spec(self, name, *_):
                if name == "tt_tensor.core.tensor":
                    importing.set()
                    time.sleep(0.3)
        sys.meta_path.insert(0, SlowDisk())
        threading.Thread(target=lambda: tt.ones([2])).start()
        assert importing.wait(60)
        if (pid := os.fork()) == 0:
            signal.alarm(30)
            os._exit(int(tt.to_numpy(tt.ones([7])).sum()))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """)
    assert child.communicate(timeout=120)[0] == "7\n"


def test_a_forked_child_opens_a_checkpoint_while_its_parent_is_opening_one(tmp_path):
    write_checkpoint(tmp_path, {"w": WEIGHT[:2]})
    (tmp_path / "config.json").write_text("{}")
    child = python(f"""
        import os, signal, sys, threading, warnings
        from tt_tensor.checkpoint import Checkpoint
        warnings.simplefilter("ignore", DeprecationWarning)
        reading, forked = threading.Event(), threading.Event()
        def slow_disk(event, arguments):
            if event == "open" and str(arguments[0]).endswith("config.json") and not reading.is_set():
                reading.set()
                forked.wait()
        sys.addaudithook(slow_disk)
        threading.Thread(target=Checkpoint, args=[{str(tmp_path)!r}]).start()
        assert reading.wait(60)
        if (pid := os.fork()) == 0:
            signal.alarm(10)
            os._exit(Checkpoint({str(tmp_path)!r})["w"].shape[0])
        forked.set()
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """)
    assert child.communicate(timeout=120)[0] == "2\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_ctrl_c_stops_a_long_conversion_part_way():
    # The result's pages are touched as it is written, so the peak memory shows how far the conversion got.
    child = python("""
        import re, signal, numpy as np, tt_tensor as tt
        signal.signal(signal.SIGINT, signal.default_int_handler)
        tt.set_num_threads(2)
        source = np.broadcast_to(np.ones(1 << 16, ">f8"), (1 << 17, 1 << 16))
        try:
            print("started", flush=True)
            tt.from_numpy(source, tt.bfloat4_b)
        except KeyboardInterrupt:
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """)
    assert child.stdout.readline() == "started\n"
    with pytest.raises(subprocess.TimeoutExpired):
        child.wait(0.2)
    child.send_signal(signal.SIGINT)
    result_kib = 2**33 * 576 // 1024 // 1024
    assert int(child.communicate(timeout=120)[0]) < result_kib / 2


def test_shared_out_work_is_all_done_and_warns_once_at_the_caller():
    done = []

    def work(piece):
        done.append((piece, threads_for(1 << 30)))
        warn_precision("lossy")

    with pytest.warns(tt.PrecisionWarning, match="lossy") as caught:
        share_out(work, range(9))
    assert sorted(done) == [(piece, 1) for piece in range(9)]
    assert [warning.filename for warning in caught] == [__file__]
    assert threads_for(1 << 30) == 4


def test_a_failure_in_any_share_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        share_out(lambda piece: 1 / (8 - piece), range(9))


def test_python_exits_cleanly_while_a_daemon_thread_loads_the_core():
    # The core imports this module from C++ when it first uses NumPy, and the thread is kept there as Python exits.
    child = python("""
        import builtins, threading, time, ml_dtypes, numpy as np, tt_tensor as tt
        inside, plain_import = threading.Event(), builtins.__import__
        def slow_import(name, *arguments, **options):
            if name.endswith("core.multiarray") and not inside.is_set():
                inside.set()
                for _ in range(300):
                    time.sleep(0.001)
            return plain_import(name, *arguments, **options)
        builtins.__import__ = slow_import
        threading.Thread(target=lambda: tt.from_numpy(np.ones((64, 64), np.float32), tt.bfloat8_b), daemon=True).start()
        assert inside.wait(60)
    """)
    child.communicate(timeout=120)
    assert child.returncode == 0


def test_python_exits_cleanly_while_a_daemon_thread_converts():
    child = python("""
        import threading, time, numpy as np, tt_tensor as tt
        def keep_converting():
            while True:
                tt.from_numpy(np.ones((1024, 1024), np.float32), tt.bfloat8_b)
        threading.Thread(target=keep_converting, daemon=True).start()
        time.sleep(0.1)
    """)
    child.communicate(timeout=120)
    assert child.returncode == 0


@pytest.mark.parametrize("op", ["gather(x, 1, index)", "scatter(x, 1, index, x)", "repeat_interleave(x, 3, 1)"])
def test_python_exits_cleanly_while_a_daemon_thread_moves_values(op):
    child = python(f"""
        import threading, time, numpy as np, tt_tensor as tt
        x, index = tt.from_numpy(np.ones((512, 512), np.float32)), tt.from_numpy(np.ones((512, 512), np.uint32))
        tt.{op}
        def keep_moving():
            while True:
                tt.{op}
        for _ in range(4):
            threading.Thread(target=keep_moving, daemon=True).start()
        time.sleep(0.1)
    """)
    child.communicate(timeout=120)
    assert child.returncode == 0


def test_work_is_shared_out_even_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("threading.Thread.start", refuse)
    done = []
    share_out(done.append, range(9))
    assert sorted(done) == list(range(9))
