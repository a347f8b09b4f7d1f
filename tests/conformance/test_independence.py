"""The conformance suite imports nothing from fleetgen, either directly or through another test module."""

import ast
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
ALLOWED = {*sys.stdlib_module_names - {"importlib", "runpy"}, "pytest", "yaml"}


def imports(path):
    """Yields the full name of everything that a module imports. A relative import keeps its leading dots."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


def test_the_suite_imports_nothing_from_fleetgen():
    foreign = [
        f"{path.relative_to(FOLDER)} imports {name}"
        for path in sorted(FOLDER.rglob("*.py"))
        for name in imports(path)
        if name.split(".")[0] not in ALLOWED and not name.startswith("tests.conformance.")
    ]
    assert foreign == []
