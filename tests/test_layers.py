"""Stages import one way only."""

import ast

import pytest

from tests.support import ROOT

ORDER = [
    *("problems", "names", "durations", "discovery", "promql", "vendors", "spec", "model", "packs", "load", "sim"),
    *("plan", "budget", "checks", "targets", "render", "compiler", "write", "promapi", "process", "commands", "cli"),
    "__main__",
]
SOURCES = [path for path in sorted((ROOT / "fleetgen").rglob("*.py")) if path != ROOT / "fleetgen/__init__.py"]


def stage(path):
    return path.relative_to(ROOT / "fleetgen").parts[0].removesuffix(".py")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def own_imports(path):
    return [name.split(".") for name in imports(path) if name.startswith("fleetgen.")]


def test_a_module_imports_only_earlier_stages():
    backwards = [
        (path.name, ".".join(name))
        for path in SOURCES
        for name in own_imports(path)
        if ORDER.index(name[1]) > ORDER.index(stage(path))
    ]
    assert backwards == [("configuration.py", "fleetgen.compiler.Compiled")]


def test_no_stage_imports_a_pack():
    assert {stage(path) for path in SOURCES for name in own_imports(path) if name[1] == "packs"} == {"packs"}


@pytest.mark.parametrize(
    ("library", "users"),
    [("grafanalib", {"render"}), ("promql_parser", {"promql"}), ("subprocess", {"process"}), ("socket", {"process"})],
)
def test_a_library_stays_in_its_stage(library, users):
    found = {stage(path) for path in SOURCES if any(name.split(".")[0] == library for name in imports(path))}
    assert found <= users
