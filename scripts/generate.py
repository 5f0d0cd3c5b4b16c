"""Write what follows from the ops' folders: the package's exports, `Tensor`'s methods and the manual's table.

Usage: python scripts/generate.py      It reads the sources and imports none, so it works while they are stale.
"""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
# What not every program needs is imported on first use: these packages, and the names of these modules.
LAZY_PACKAGES = ["checkpoint", "constraints", "mlir", "quantize", "standin", "testing", "torch_device"]
LAZY_MODULES = ["api", "bridge"]
INNER_PACKAGES = ["api", "device", "host_ops", "serialization"]  # `tt.device` needs no import of its own

MARK = "# `make generate` writes the rest of this file.\n"
TABLE_START, TABLE_END = "<!-- `make generate` writes this table. -->\n", "<!-- The table ends here. -->\n"


def statements(module: str) -> list[ast.stmt]:
    path = ROOT.joinpath("tt_tensor", *module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()).body


def exports(module: str) -> list[str]:
    """The names that `from module import *` gives."""
    for node in statements(module):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    return starred(module)


def starred(module: str) -> list[str]:
    imports = [node for node in statements(module) if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"]
    return [name for node in imports for name in exports(str(node.module).removeprefix("tt_tensor."))]


def ops() -> list[str]:
    return sorted(f"host_ops.{path.parent.name}" for path in ROOT.glob("tt_tensor/host_ops/*/__init__.py"))


def method_forms(module: str) -> list[ast.stmt]:
    return [form for node in statements(module) if getattr(node, "name", "") == "Methods" for form in node.body]


def package(old: str) -> str:
    lazy = {module: names for module in sorted(LAZY_MODULES + ops()) if (names := exports(module))}
    names = starred("") + [name for names in lazy.values() for name in names]
    # The stand-in imports the whole package, so importing it here would close a circle.
    imports = [f"    from tt_tensor import {name} as {name}\n" for name in LAZY_PACKAGES if name != "standin"]
    imports += [f"    from tt_tensor.{module} import {', '.join(names)}\n" for module, names in lazy.items()]
    return (
        f"{old.partition(MARK)[0]}{MARK}__all__ = {names}\n\nif _typing.TYPE_CHECKING:\n{''.join(imports)}"
        f"else:\n    __getattr__, _, _ = _lazy_loader.attach(__name__, {LAZY_PACKAGES + INNER_PACKAGES}, {lazy})\n"
    )


def methods(_: str) -> str:
    folders = [module.removeprefix("host_ops.") for module in ops() if method_forms(module)]
    return (
        '"""The method forms of the ops. `make generate` writes this file."""\n\n'
        f"from tt_tensor.host_ops import {', '.join(folders)}\n\n\n"
        f"class OpMethods({', '.join(f'{folder}.Methods' for folder in folders)}):\n    pass\n"
    )


def manual(old: str) -> str:
    rows = []
    for module in ops():
        functions = [("", node) for node in statements(module) if getattr(node, "name", "") in exports(module)]
        for owner, node in functions + [("t.", node) for node in method_forms(module)]:
            if not node.name.startswith("_"):
                names = [each.arg for each in node.args.args if each.arg != "self"]
                given = ", ".join(names + ["..."] * bool(node.args.vararg))
                summary = " ".join(ast.get_docstring(node).partition("\n\n")[0].split())
                rows.append((node.name, f"| `{owner}{node.name}({given})` | {summary} |\n"))
    table = "| Call | What it does |\n| --- | --- |\n" + "".join(row for _, row in sorted(rows))
    return f"{old.partition(TABLE_START)[0]}{TABLE_START}\n{table}\n{TABLE_END}{old.partition(TABLE_END)[2]}"


def tidy(path: str, text: str) -> str:
    for command in (["check", "--select=I,RUF022", "--fix", "--quiet"], ["format"]) if path.endswith(".py") else ():
        ruff = [sys.executable, "-m", "ruff", *command, f"--stdin-filename={path}"]
        text = subprocess.check_output(ruff, input=text, text=True, cwd=ROOT)
    return text


def generated() -> dict[Path, str]:
    writers = {"tt_tensor/__init__.py": package, "tt_tensor/api/op_methods.py": methods, "docs/host-ops.md": manual}
    return {ROOT / path: tidy(path, write((ROOT / path).read_text("utf-8"))) for path, write in writers.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
