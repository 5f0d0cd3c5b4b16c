import subprocess
import sys
from pathlib import Path

import pytest


def test_the_cases_of_an_installed_stand_in():
    cases = Path(__file__).with_name("cases_installed.py")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_installed_ttnn_is_never_reached(run):
    Path("ttnn").mkdir()
    for name in ("__init__.py", "device.py", "other.py"):
        Path("ttnn", name).write_text("raise SystemExit(9)")
    code = "import importlib.util, ttnn.device; print(ttnn.get_arch_name(), importlib.util.find_spec('ttnn.other'))"
    assert run(code=code).stdout == "wormhole_b0 None\n"


@pytest.mark.parametrize(
    ("overrides", "status", "said"),
    [
        ('{"enable_model_cache": true}', 0, "True"),
        ('{"enable_model_cash": 1}', 1, "did you mean"),
        ('{"comparison_mode_pcc": "high"}', 1, "comparison_mode_pcc"),
        ("{", 1, "not JSON"),
    ],
)
def test_ttnns_variable_changes_its_settings(run, monkeypatch, overrides, status, said):
    monkeypatch.setenv("TTNN_CONFIG_OVERRIDES", overrides)
    done = run(code="import ttnn; print(ttnn.CONFIG.enable_model_cache)", status=status)
    assert said in done.stdout + done.stderr
