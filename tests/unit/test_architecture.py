"""The rules of docs/development/architecture.md hold in the source."""

import ast
import dataclasses
import re
from collections import Counter
from collections.abc import Mapping

import pytest

from tests.support import ROOT, example

LAYERS = [
    *("dataclass", "memo", "problems", "names", "durations", "discovery", "promql", "spec", "model", "vendors"),
    *("packs", "load", "sim", "plan", "budget", "checks", "targets", "render", "compiler", "write", "promapi"),
    *("process", "commands", "cli", "__main__"),
]
PACKAGE = ROOT / "fleetgen"
DRA_EXPORTER = PACKAGE / "targets/dra/script.py"  # the output carries it, and the compiler never runs it
TEXTS = {
    path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted(PACKAGE.rglob("*.py"))
    if path not in (PACKAGE / "__init__.py", DRA_EXPORTER)
}
NODES = {path: list(ast.walk(ast.parse(text))) for path, text in TEXTS.items()}


def layer(path):
    return path.split("/")[0].removesuffix(".py")


def imports(path):
    for node in NODES[path]:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


OWN_IMPORTS = [(path, name) for path in TEXTS for name in imports(path) if name.startswith("fleetgen.")]


def calls(path):
    """The last part of the name of each function that the module calls."""
    called = (node.func for node in NODES[path] if isinstance(node, ast.Call))
    return {getattr(function, "attr", None) or getattr(function, "id", None) for function in called}


def test_a_module_imports_only_earlier_layers():
    assert [(p, name) for p, name in OWN_IMPORTS if LAYERS.index(name.split(".")[1]) > LAYERS.index(layer(p))] == []


def test_no_module_imports_a_private_name():
    assert [(path, name) for path, name in OWN_IMPORTS if "._" in name] == []


def test_only_packs_import_from_packs_and_none_imports_a_module_that_declares_one():
    declaring = {f"fleetgen.{path[:-3].replace('/', '.')}" for path in TEXTS if "Pack" in calls(path)}
    of_packs = [(path, name) for path, name in OWN_IMPORTS if name.startswith("fleetgen.packs")]
    assert len(declaring) > 30
    assert {layer(path) for path, _ in of_packs} == {"packs"}
    assert [(path, name) for path, name in of_packs if {name, name.rpartition(".")[0]} & declaring] == []


@pytest.mark.parametrize(
    ("library", "users"),
    [
        ("grafanalib", {"render"}),
        ("promql_parser", {"promql"}),
        ("subprocess", {"process"}),
        ("socket", {"process"}),
        ("http", {"promapi", "commands"}),
    ],
)
def test_a_library_stays_in_its_layer(library, users):
    assert {layer(path) for path in TEXTS if any(name.split(".")[0] == library for name in imports(path))} == users


def test_of_the_compilers_stages_only_load_and_write_touch_the_users_files():
    touching = {"open", "read_text", "read_bytes", "write_text", "write_bytes", "mkdir", "FileSystemLoader"}
    stages = LAYERS[: LAYERS.index("write") + 1]
    found = {path for path in TEXTS if layer(path) in stages and calls(path) & touching}
    # The others read only the package's own tables, templates and script.
    assert {path for path in found if layer(path) not in ("load", "write")} == {
        "vendors/nvidia/tables.py",
        "render/prose.py",
        "targets/dra/script_text.py",
    }


def test_only_the_command_line_prints_or_exits():
    assert {layer(path) for path in TEXTS if calls(path) & {"print", "exit"}} == {"cli", "__main__"}


@pytest.mark.parametrize(
    ("words", "paths"),
    [(r"nvidia|dcgm", "nvidia"), (r"(\b|_)amd|rocm", "amd"), (r"gpu.operator", "nvidia|amd")],
)
def test_a_module_names_a_vendor_only_if_its_path_does(words, paths):
    naming = {path for path, text in TEXTS.items() if re.search(words, text, re.IGNORECASE)}
    assert {path for path in naming if not re.search(paths, path)} <= {
        # Each of these only lists the vendor's part among the others.
        "vendors/__init__.py",
        "checks/__init__.py",
        "targets/__init__.py",
        "commands/against/review.py",
        "commands/diff/risks.py",
        "commands/init/readers.py",
        "commands/operations/diag/suites.py",
    }


def test_the_dra_exporter_is_a_program_of_its_own():
    assert "fleetgen" not in re.findall(r"(?m)^(?:from|import) (\w+)", DRA_EXPORTER.read_text(encoding="utf-8"))
    assert [path for path, name in OWN_IMPORTS if f"{name}.".startswith("fleetgen.targets.dra.script.")] == []


def test_only_the_accounts_import_duckdb():
    users = {path for path in TEXTS if any(name.split(".")[0] == "duckdb" for name in imports(path))}
    assert {path.partition("accounts/")[0] for path in users} == {"commands/"}


def test_the_packs_and_the_plan_know_no_helm_chart_and_no_operator_object():
    neutral = ("model", "packs", "sim", "plan", "budget", "render")
    pattern = r"STACK_CHART|prometheusSpec|monitoring\.coreos\.com|sourceLabels"
    assert [path for path, text in TEXTS.items() if layer(path) in neutral and re.search(pattern, text)] == []


def test_a_public_class_name_has_one_meaning():
    names = Counter(node.name for nodes in NODES.values() for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_the_stages_exchange_only_frozen_dataclasses_apart_from_the_users_raw_values():
    mutable, seen, waiting = (
        set(),
        set(),
        [example(ROOT / f"specs/{name}.yaml") for name in ("ai-factory", "air-gapped")],
    )
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if dataclasses.is_dataclass(value):
            if not value.__dataclass_params__.frozen:
                mutable.add(type(value).__name__)
            waiting += [getattr(value, field.name) for field in dataclasses.fields(value)]
        elif isinstance(value, Mapping):
            waiting += [*value, *value.values()]
        elif isinstance(value, tuple | list | frozenset):
            waiting += value
    assert mutable == {"Value"}
