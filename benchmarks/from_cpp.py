"""The same conversions from C++ and from Python, turn about. It needs CMake, and builds cpp/ first.

Usage: python from_cpp.py
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from beside_copy import SHAPE
from cliffs import BFLOAT16, array
from measuring import header, median_ms, row, seconds, seconds_on_fresh_pages

import tt_tensor as tt

RUNS = 25


def build(folder: str) -> Path:
    package = subprocess.check_output([sys.executable, "-m", "tt_tensor", "--cmake-dir"], text=True).strip()
    options = [f"-Dtt_tensor_DIR={package}", "-DCMAKE_BUILD_TYPE=Release"]
    for arguments in (["-S", str(Path(__file__).with_name("cpp")), "-B", folder, *options], ["--build", folder]):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    return Path(folder, "conversions")


def python_timers(source: tt.Tensor) -> dict[str, Callable[[], float]]:
    wide = tt.to_numpy(source, np.float32)
    narrow = tt.to_numpy(source, BFLOAT16)
    packed = tt.from_numpy(wide, tt.bfloat8_b)
    two_chips = tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=-1)
    return {
        "float32 to bfloat8_b": partial(seconds, lambda: tt.from_numpy(wide, tt.bfloat8_b)),
        "bfloat16 to bfloat8_b": partial(seconds, lambda: tt.from_numpy(narrow, tt.bfloat8_b)),
        "transposed float32 to two shards of bfloat8_b": partial(
            seconds, lambda: tt.from_numpy(wide.T, tt.bfloat8_b, mesh_mapper=two_chips)
        ),
        "bfloat8_b to float32, on fresh pages": partial(seconds_on_fresh_pages, lambda: tt.to_numpy(packed)),
    }


def seconds_in(program: subprocess.Popen[str], name: str) -> float:
    print(name, file=program.stdin, flush=True)
    return float(program.stdout.readline())


def main() -> None:
    source = tt.from_numpy(array(SHAPE, BFLOAT16))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "source.tensorbin")
        tt.dump_tensor(path, source)
        with subprocess.Popen([build(folder), path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cpp:
            header("From C++", "14336 x 4096", "C++", "Python")
            for name, timer in python_timers(source).items():
                row(name, *(f"{ms:.1f} ms" for ms in median_ms(partial(seconds_in, cpp, name), timer, runs=RUNS)))


if __name__ == "__main__":
    main()
