import runpy
from pathlib import Path


def test_the_exports_methods_and_table_of_ops_are_fresh():
    script = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "generate.py"))
    stale = [path.name for path, text in script["generated"]().items() if path.read_text("utf-8") != text]
    assert not stale, "run `make generate`"
