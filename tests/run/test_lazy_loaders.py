"""The loaders under `run --lazy`. They are patched for good, so the checks run in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tt_tensor.checkpoint import verify


def test_the_usual_loaders_give_lazy_tensors_with_their_own_values(tmp_path):
    script = Path(__file__).with_name("cases_lazy_loaders.py")
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, script], cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["safetensors", "torch", "transformers", "quantized", "refusals", "text_config"]


def test_run_lazy_writes_files_that_verify_can_judge(tmp_path):
    save_file({"w": np.ones((4, 8), np.float32)}, tmp_path / "model.safetensors")
    (tmp_path / "build.py").write_text(
        "import ttnn\nfrom safetensors.torch import load_file\n"
        "ttnn.as_tensor(load_file('model.safetensors')['w'].T, ttnn.bfloat16, cache_file_name='cache/w')\n"
    )
    subprocess.run([sys.executable, "-m", "tt_tensor.cli", "run", "--lazy", "build.py"], cwd=tmp_path, check=True)
    assert [file.status for file in verify(tmp_path / "cache", tmp_path).files] == ["ok"]
    save_file({"w": np.zeros((4, 8), np.float32)}, tmp_path / "model.safetensors")
    assert [file.reason for file in verify(tmp_path / "cache", tmp_path).files] == ["w has changed"]
