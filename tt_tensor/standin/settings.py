"""`ttnn.CONFIG`. Only the settings of the model cache have an effect here."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tt_tensor.arguments import as_number, expect, naming, show, suggest
from tt_tensor.errors import SpecError

__all__ = ["CONFIG", "Config", "manage_config"]

_CACHE = Path(os.path.expanduser("~/.cache/ttnn"))


@dataclasses.dataclass(slots=True)
class Config:
    cache_path: Path = _CACHE
    model_cache_path: Path = _CACHE / "models"
    tmp_dir: Path = Path("/tmp/ttnn")
    root_report_path: Path = Path("generated/ttnn/reports")
    report_name: str | None = None
    enable_model_cache: bool = False
    enable_fast_runtime_mode: bool = True
    validate_program_args: bool = False
    throw_exception_on_fallback: bool = False
    enable_logging: bool = False
    enable_graph_report: bool = False
    enable_graph_python_stack_traces: bool = False
    enable_detailed_buffer_report: bool = False
    enable_detailed_tensor_report: bool = False
    enable_comparison_mode: bool = False
    comparison_mode_should_raise_exception: bool = False
    comparison_mode_pcc: float = 0.9999
    strict_ccl_topology: bool = False

    @property
    def report_path(self) -> None:
        """No report is made here."""


CONFIG = Config()


def read_environment() -> None:
    """As ttnn does when it is imported: the file that TTNN_CONFIG_PATH names, and then TTNN_CONFIG_OVERRIDES."""
    if os.path.isfile(path := os.environ.get("TTNN_CONFIG_PATH", "")):
        with naming(path):
            _apply(Path(path).read_bytes(), strict=False)
    if overrides := os.environ.get("TTNN_CONFIG_OVERRIDES"):
        with naming("TTNN_CONFIG_OVERRIDES"):
            _apply(overrides, strict=True)


def _apply(text: str | bytes, *, strict: bool) -> None:
    try:
        settings = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpecError(f"this is not JSON ({error})") from None
    usual = dataclasses.asdict(Config())
    for name, value in expect(settings, dict, "the JSON").items():
        if isinstance(usual.get(name), Path):
            setattr(CONFIG, name, Path(expect(value, str, name)))
        elif isinstance(usual.get(name), float):
            setattr(CONFIG, name, as_number(value, name))
        elif name in usual:
            setattr(CONFIG, name, expect(value, bool, name) if isinstance(usual[name], bool) else value)
        elif strict:
            raise SpecError(f"there is no setting {show(name)}{suggest(name, usual)}")


@contextlib.contextmanager
def manage_config(name: str, value: Any) -> Iterator[None]:
    before = getattr(CONFIG, name)
    setattr(CONFIG, name, value)
    try:
        yield
    finally:
        setattr(CONFIG, name, before)
