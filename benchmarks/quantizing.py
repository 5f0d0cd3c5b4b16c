"""Print the time, memory and scores of `tt-tensor quantize`. It takes minutes to hours, so run.py leaves it out.

    python benchmarks/quantizing.py MODEL [OPTION ...]

MODEL is what the command takes, or a number: so many made-up layers of an 8B Llama, with its vocabulary.
It reads /proc, so it needs Linux.
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.llama import write_llama


def anonymous_mb(process: subprocess.Popen[bytes]) -> int:
    """Mapped files are left out, since the system takes their pages back when it needs them."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) // 1024 if found else 0


def main(model: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if model.isdigit():
            write_llama(f"{folder}/model", layers=int(model), dim=4096, hidden=14336, heads=32, vocab=128256)
            model = f"{folder}/model"
        start = time.perf_counter()
        peak = 0
        with subprocess.Popen(
            [sys.executable, "-m", "tt_tensor.cli", "quantize", model, f"{folder}/out", *options]
        ) as run:
            while run.poll() is None:
                peak = max(peak, anonymous_mb(run))
                time.sleep(0.05)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{time.perf_counter() - start:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU s, at most {peak} MB")
        sys.exit(run.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
