"""A home folder that lasts as long as the demo, with a small project in it."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Its tools need only the Python that runs koda, and grep.
FILES = {
    "shop/koda.toml": """\
[[tools]]
name = "typecheck"
description = "Type-check the project and report errors."
command = "python3 typecheck.py"
mutating = false

[[tools]]
name = "grep_todos"
description = "Find TODO comments matching a term."
args = ["term"]
command = "grep -rn 'TODO.*{term}' src"
mutating = false
""",
    "shop/typecheck.py": '''\
"""Checks each literal argument against the annotation of its parameter."""

import ast
import sys
from pathlib import Path

paths = sorted(Path("src").glob("*.py"))
nodes = [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]
takes = {node.name: node.args.args for _, node in nodes if isinstance(node, ast.FunctionDef)}
errors = [
    f"{path}:{node.lineno}: error: {parameter.arg} must be {wanted}, not {given}"
    for path, node in nodes
    if isinstance(node, ast.Call)
    for parameter, value in zip(takes.get(ast.unparse(node.func), ()), node.args)
    if isinstance(value, ast.Constant)
    if (given := type(value.value).__name__) != (wanted := ast.unparse(parameter.annotation))
]
print("\\n".join(errors) or f"No errors in {len(paths)} files.")
sys.exit(bool(errors))
''',
    "shop/src/cart.py": """\
from tax import with_tax


def total(prices: list[float]) -> float:
    subtotal = sum(prices)
    return with_tax(subtotal, "0.2")
""",
    "shop/src/tax.py": """\
def with_tax(amount: float, rate: float) -> float:
    # TODO: round tax to whole cents
    return amount * (1 + rate)
""",
    "Notes/launch.md": "The shop launches on 14 March.\n",
    "Private/diary.md": "No grant names this folder.\n",
}


@contextmanager
def scratch_project() -> Iterator[Path]:
    """Meanwhile koda can't find the user's own settings, sessions or trust."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="koda-demo-") as folder:
        home = Path(folder).resolve()
        for name, text in FILES.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text, encoding="utf-8")
        for name in before:
            if name.startswith(("XDG_", "KODA_", "PYTHON", "GIT_", "GREP_")):
                del os.environ[name]
        os.environ["HOME"] = str(home)
        os.environ["PATH"] = os.pathsep.join((str(Path(sys.executable).parent), os.defpath))
        try:
            yield home / "shop"
        finally:
            os.environ.clear()
            os.environ.update(before)
