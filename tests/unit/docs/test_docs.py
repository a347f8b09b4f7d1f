"""The examples, commands and links in the README and docs/ work."""

import re
import shlex
import shutil
from functools import cache

import pytest
import yaml

from fleetgen.cli import parser
from fleetgen.compiler import all_sections, compile_spec
from fleetgen.spec.keys import spec_schema
from fleetgen.targets.merge import merged
from fleetgen.vendors import all_vendors
from tests.support import ROOT, spec, write_spec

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
    assert all(compile_spec(write_spec(tmp_path, text)).files.values())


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


@cache
def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [target for target, _ in targets if not target.exists()] == []
    assert [(target.name, anchor) for target, anchor in targets if anchor and anchor not in anchors(target)] == []


def test_the_minimal_example_is_under_ten_lines():
    assert len((ROOT / "specs/minimal.yaml").read_text().splitlines()) < 10
