"""The examples, commands and links in the README and docs/ work."""

import re
import shlex
import shutil

import pytest
import yaml

from fleetgen.cli import parser
from fleetgen.commands.test.verify import verify
from fleetgen.compiler import all_packs, all_sections, compile_spec
from fleetgen.model import Pack
from fleetgen.spec.keys import spec_schema
from fleetgen.targets.merge import merged
from fleetgen.vendors import all_vendors
from tests.support import ROOT, compiled, spec, write_spec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(*languages):
    for page in PAGES:
        found = re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
        yield from (pytest.param(text, id=f"{page.stem}-{index}") for index, text in enumerate(found))


def is_spec(text):
    data = next(yaml.safe_load_all(text))
    return isinstance(data, dict) and set(data) <= set(spec_schema(all_sections(), all_vendors())["properties"])


@pytest.mark.parametrize("text", [block for block in blocks("yaml") if is_spec(block.values[0])])
def test_a_spec_or_part_of_one_compiles(text, tmp_path):
    """A part is added to a small spec, whose one cluster takes each name that the part uses."""
    shutil.copytree(ROOT / "specs", tmp_path, dirs_exist_ok=True)
    part = yaml.safe_load(text)
    if "name" not in part:
        (cluster,) = spec()["clusters"].values()
        named = part.get("clusters") or {part.get("hub", {}).get("cluster", "east"): {}}
        base = {name: {} if "pools" in own else cluster for name, own in named.items()}
        text = merged(spec(teams={"docs": {"namespaces": "docs"}}) | {"clusters": base}, part)
    assert compile_spec(write_spec(tmp_path, text)).files


def test_each_command_line_parses():
    lines = [
        line.removeprefix("$ ")
        for block in blocks("sh", "console")
        for line in block.values[0].replace("\\\n", " ").splitlines()
    ]
    calls = [
        match[1] for line in lines if (match := re.search(r"(?:^|\| )(?:\.venv/bin/)?fleetgen ([a-z][^|>&]*)", line))
    ]
    assert calls
    for call in calls:
        assert parser().parse_args(shlex.split(call, comments=True)).run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_pack_is_all_that_a_subject_takes(program, tmp_path):
    program("promtool")
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/development/architecture.md").read_text(), re.S)
    exec(source, scope := {})
    assert isinstance(scope["PACK"], Pack)
    files = compiled(tmp_path, spec(), [*all_packs(), scope["PACK"]]).files
    for path in ("clusters/east/values/gpu-operator.yaml", "budget.json"):
        assert b"DCGM_FI_DEV_FAN_SPEED" in files[path]
    assert "runbooks/GPUFanStopped.md" in files
    assert b"gpu:fan_speed:ratio" in files["dashboards/gpu.json"]
    outcomes = list(
        verify({path: data for path, data in files.items() if "/tests/" not in path or "GPUFanStopped" in path})
    )
    assert any("GPUFanStopped" in outcome.name for outcome in outcomes)
    assert [outcome.problem for outcome in outcomes if outcome.problem] == []
