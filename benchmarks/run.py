"""Print the figures of docs/performance.md and many more, each benchmark in a process of its own.

Use a quiet machine.
Set TTNN_PYTHON to a command that starts a Python with ttnn to measure that too, and to redraw the README's chart.
"""

import subprocess
import sys
from pathlib import Path

from measuring import ttnn_python

HERE = Path(__file__).resolve().parent
CHART = HERE.parent / "docs" / "images" / "speed.svg"
BENCHMARKS = [
    "kernels.py",
    "beside_copy.py",
    "from_cpp.py",
    "whole_job.py",
    "beside_cp.py",
    "cliffs.py",
    "data_movement.py",
    "scaling.py",
    "device.py",
    "checkpoint_memory.py",
    "quantized.py",
    "many_files.py",
    "experts.py",
    "loader.py",
]

if __name__ == "__main__":
    for name in BENCHMARKS:
        arguments = [str(CHART)] if name == "kernels.py" and ttnn_python() else []
        subprocess.run([sys.executable, str(HERE / name), *arguments], check=True)
