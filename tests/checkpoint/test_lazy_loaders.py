"""The loaders under `run --lazy`. They are patched for good, so the checks run in a process of their own."""

import subprocess
import sys
from pathlib import Path


def test_the_usual_loaders_give_lazy_tensors_with_their_own_values(tmp_path):
    script = Path(__file__).with_name("cases_lazy_loaders.py")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["safetensors", "torch", "transformers", "quantized"]
