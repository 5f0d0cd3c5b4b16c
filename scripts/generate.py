"""Write what follows from the ops' folders: the package's exports, `Tensor`'s methods and the manual's table.

Usage: python scripts/generate.py      It reads the sources and imports none, so it works while they are stale.
"""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
# With the ops, these modules hold the public names.
PUBLIC_MODULES = ["api", "bridge", "distributed", "errors", "flattening", "spec", "threads"]
TABLE_START = "<!-- `make generate` writes this table. -->\n"
TABLE_END = "<!-- The table ends here. -->\n"


def statements(module: str) -> list[ast.stmt]:
    path = ROOT.joinpath("tt_tensor", *module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()).body


def exports(module: str) -> list[str]:
    """The names that `from module import *` gives."""
    for node in statements(module):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    return []


def ops() -> list[str]:
    return sorted(f"host_ops.{path.parent.name}" for path in ROOT.glob("tt_tensor/host_ops/*/__init__.py"))


def method_forms(module: str) -> list[ast.stmt]:
    return [form for node in statements(module) if getattr(node, "name", "") == "Methods" for form in node.body]


def library(_: str) -> str:
    imports = [f"from tt_tensor.{module} import *\n" for module in PUBLIC_MODULES + ops() if exports(module)]
    return '"""Every public name of `tt_tensor`. `make generate` writes this file."""\n\n' + "".join(imports)


def methods(_: str) -> str:
    folders = [module.removeprefix("host_ops.") for module in ops() if method_forms(module)]
    return (
        '"""The method forms of the ops. `make generate` writes this file."""\n\n'
        f"from tt_tensor.host_ops import {', '.join(folders)}\n\n\n"
        f"class OpMethods({', '.join(f'{folder}.Methods' for folder in folders)}):\n    pass\n"
    )


def row(owner: str, function: ast.FunctionDef) -> str:
    names = [each.arg for each in function.args.args if each.arg != "self"]
    if function.args.vararg:
        names.append("...")
    summary = " ".join(ast.get_docstring(function).partition("\n\n")[0].split())
    return f"| `{owner}{function.name}({', '.join(names)})` | {summary} |\n"


def manual(old: str) -> str:
    rows = []
    for module in ops():
        public = exports(module)
        rows += [(node.name, row("", node)) for node in statements(module) if getattr(node, "name", "") in public]
        rows += [(node.name, row("t.", node)) for node in method_forms(module) if not node.name.startswith("_")]
    table = "| Call | What it does |\n| --- | --- |\n" + "".join(text for _, text in sorted(rows))
    return f"{old.partition(TABLE_START)[0]}{TABLE_START}\n{table}\n{TABLE_END}{old.partition(TABLE_END)[2]}"


def tidy(path: str, text: str) -> str:
    if not path.endswith(".py"):
        return text
    for command in (["check", "--select=I", "--fix", "--quiet"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, f"--stdin-filename={path}"]
        text = subprocess.check_output(ruff, input=text, text=True, cwd=ROOT)
    return text


def generated() -> dict[Path, str]:
    writers = {"tt_tensor/library.py": library, "tt_tensor/api/op_methods.py": methods, "docs/host-ops.md": manual}
    return {ROOT / path: tidy(path, write((ROOT / path).read_text("utf-8"))) for path, write in writers.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
