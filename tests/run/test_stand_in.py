"""How a stop ends a run, and which status that gets."""

import os
import textwrap
from pathlib import Path

import pytest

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
    assert "no file was written or used" in run("--until-compute", "script.py", status=1).stderr
    assert not os.path.exists("weight.tensorbin")


def test_a_demo_that_skips_itself_has_built_no_cache(run):
    Path("test_demo.py").write_text("import pytest\ndef test_demo(): pytest.skip('it needs eight chips')")
    assert "no file was written" in run("--until-compute", "-m", "pytest", "test_demo.py", status=1).stderr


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


HEAD = """
import concurrent.futures, contextlib, dataclasses, multiprocessing.pool, queue, subprocess, sys, threading
import numpy as np, ttnn
forking = multiprocessing.get_context("fork")
def cache(name, **options):
    return ttnn.as_tensor(np.ones(2, "f"), cache_file_name=name, **options)
def kernel(*_):
    ttnn.gelu(1)
cache("first")
"""
LAZY_WEIGHTS = """
@dataclasses.dataclass
class LazyWeight:
    cache_dir_weight_name: object
    _value: object = None
given = [LazyWeight(name) for name in ("a", "b", None)]
copies = [dataclasses.replace(weight, _value=cache(weight.cache_dir_weight_name)) for weight in given[:{loaded}]]
kernel()
"""


def until_compute(run, code, status):
    return run("--until-compute", "script.py", code=HEAD + textwrap.dedent(code), status=status).stderr


def stems():
    return sorted(path.name.partition("_")[0] for path in Path().glob("*.tensorbin"))


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("class Layer:\n def __init__(self): kernel()\nLayer()", "inside the constructor at"),
        ("class Layer:\n def __init__(self): multiprocessing.pool.ThreadPool(1).apply(kernel)\nLayer()", "constructor"),
        ("cache('second', preprocess=kernel)", "being preprocessed"),
        ("def convert_expert_weights(): kernel()\nconvert_expert_weights()", "while weights were being loaded"),
        ("class Layer:\n def forward(self): kernel(cache('second'))\nLayer().forward()", "gets its weights as it runs"),
        (LAZY_WEIGHTS.format(loaded=1), "1 of the model's LazyWeight objects"),
    ],
    ids=["constructor", "a constructor's thread", "preprocess", "loader", "forward pass", "LazyWeight"],
)
def test_a_kernel_before_the_model_is_built_fails_the_run(run, code, why):
    assert why in until_compute(run, code, 1).partition("error: the cache may be incomplete: ")[2]


@pytest.mark.parametrize(
    "code",
    [
        LAZY_WEIGHTS.format(loaded=2),
        "def preprocess_inputs(): kernel()\npreprocess_inputs()",
        "class Layer:\n def __init__(self): cache('second')\ndef forward(): kernel(Layer())\nforward()",
        "multiprocessing.pool.ThreadPool(1).apply(kernel)",
        "forking.Pool(1).apply(kernel)",
        "concurrent.futures.ProcessPoolExecutor(1, forking).submit(kernel).result()",
    ],
    ids=["LazyWeight", "inputs", "built in the pass", "thread pool", "process pool", "executor"],
)
def test_a_kernel_after_the_model_is_built_is_a_normal_end(run, code):
    report = until_compute(run, code, 0)
    assert "stopped at the kernel ttnn.gelu" in report and "error" not in report


def test_a_pool_passes_on_a_kernel_that_was_not_expected(run):
    assert "StandInError: ttnn.gelu is a kernel" in run(code=HEAD + "forking.Pool(1).apply(kernel)", status=1).stderr


@pytest.mark.parametrize(
    "code", ["forking.Pool(1, kernel).apply(abs, [0])", "threading.Thread(target=kernel).start(); queue.Queue().get()"]
)
def test_a_program_that_waits_for_a_stopped_worker_is_interrupted(run, code):
    assert "so it was interrupted" in until_compute(run, code, 1)


def test_a_workers_stop_denies_its_parent_a_fallback_and_spares_its_sibling(run):
    code = """
        for work in (kernel, lambda: cache("sibling")):
            worker = forking.Process(target=work)
            worker.start()
            worker.join()
        cache("fallback")
    """
    assert "was not written" in until_compute(run, code, 1)
    assert stems() == ["first", "sibling"]


@pytest.mark.parametrize(
    ("question", "name"),
    [
        ("'keyword' in (ttnn.linear.__doc__ or '')", "reading ttnn.linear.__doc__"),
        ("import inspect; inspect.getdoc(ttnn.linear)", "reading ttnn.linear.__doc__"),
        ("ttnn.ProgramDescriptor.__doc__.lower()", "reading ttnn.ProgramDescriptor.__doc__"),
    ],
)
def test_no_answer_about_ttnn_itself_is_made_up(run, tmp_path, question, name):
    assert f"{name} needs the real ttnn; it was called at {tmp_path}/script.py" in until_compute(run, question, 1)


def test_the_workers_of_xdist_get_the_stand_in(run):
    pytest.importorskip("xdist")
    Path("test_demo.py").write_text(HEAD + "def test_a(): kernel(cache('a'))\ndef test_b(): kernel(cache('b'))")
    assert "2 skipped" in run("--until-compute", "-m", "pytest", "-q", "-n", "2", "test_demo.py").stdout
    assert stems() == ["a", "b", "first"]
