"""`fleetgen diff`."""

import copy
import json
from fnmatch import fnmatchcase
from itertools import product

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fleetgen.cli import main
from fleetgen.commands.diff.owners import moves
from fleetgen.compiler import all_sections
from fleetgen.load import load
from tests.support import POOL, compiled, spec, write_spec
from tests.support.git import commit, git

pytestmark = pytest.mark.long(seconds=15)

OLD = spec(
    {"train": POOL | {"nodes": 100, "cost_per_gpu_hour": 2}},
    teams={"vision": {"namespaces": ["vision", "vision-*"]}, "speech": {"namespaces": ["speech"]}},
    retention={"raw": "14d"},
)


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(["diff", *arguments]) == status
        return "".join(capsys.readouterr())

    return run


def sides(folder, new, old=OLD):
    (folder / "old.json").write_text(json.dumps(old))
    (folder / "new.json").write_text(json.dumps(new))
    return "old.json", "new.json"


def with_pool(**changes):
    new = copy.deepcopy(OLD)
    new["clusters"]["east"]["pools"]["train"] |= changes
    return new


def test_another_spelling_changes_nothing(tmp_path, diff):
    assert diff(*sides(tmp_path, OLD | {"retention": {"raw": "2 weeks"}})) == "The output does not change.\n"


def test_a_smaller_pool_shows_its_figures_and_the_history_that_no_longer_fits(tmp_path, diff):
    new = with_pool(nodes=10)
    said = diff(*sides(tmp_path, new))
    was, now = (
        json.loads(compiled(tmp_path, s).files["budget.json"])["clusters"]["east"]["series"] for s in (OLD, new)
    )
    assert f"{was:,} -> {now:,} ({now / was - 1:+.1%})" in said
    assert "`east/train`: GPUs 400 -> 40; minimum nodes 100 -> 10." in said
    assert "deletes the oldest history that does not fit" in said
    assert "exporter restarts" not in said
    assert "Helm must be run again for `clusters/east/values/kube-prometheus-stack.yaml`." in said


@pytest.mark.parametrize(
    ("new", "risks"),
    [
        (OLD | {"retention": {"raw": "14d", "1h": "1y"}}, ["1h data is kept for 1y, down from 3y"]),
        (OLD | {"retention": None}, ["storage in `prometheus` ends", "prune or delete"]),
        (OLD | {"collection": {"interval": "15s"}}, ["exporter restarts on every GPU node of `east`"]),
        (OLD | {"clusters": {"east": OLD["clusters"]["east"] | {"gpu_operator": None}}}, ["may restart drivers"]),
        (with_pool(nodes=400), ["must grow"]),
        (OLD | {"name": "other", "alerts": {"GPUMissing": {"severity": "info"}}}, ["uid", "`GPUMissing` no longer"]),
        (OLD | {"clusters": {"west": OLD["clusters"]["east"]}}, ["The cluster `east` is removed"]),
    ],
)
def test_risks_come_first(tmp_path, diff, new, risks):
    title, *lines = diff(*sides(tmp_path, new)).split("\n\n")[0].splitlines()
    assert title == "Take care"
    assert [risk for risk in risks if risk not in "".join(lines)] == []


def test_alerts_dashboards_and_owners_in_markdown(tmp_path, diff):
    teams = {
        "vision": {"namespaces": ["vision-*"], "alerts": {"GPUAllocatedButIdle": {"severity": "warning"}}},
        "`new` <b>": {"namespaces": ["vision", "vision-x"]},
    }
    alerts = {"GPUNodeStranded": {"enabled": False}, "GPUThermalThrottle": {"for": "17m"}}
    old = OLD | {"alerts": {"GPUThermalThrottle": {"for": "3m"}, "GPUNVLinkDegraded": {"enabled": False}}}
    lines = diff("--format", "markdown", *sides(tmp_path, OLD | {"teams": teams, "alerts": alerts}, old)).splitlines()
    expected = [
        "### Alerts",
        "- `GPUAllocatedButIdle` is changed: team `vision`: severity info -> warning.",
        "- `GPUNVLinkDegraded` is added.",
        "- `GPUNodeStranded` is removed.",
        "- `GPUThermalThrottle` is changed: for 3m -> 17m.",
        "- Removed: `teams/speech`.",
        "- `speech`: `speech` -> `unassigned`.",
        "- `vision-x`: `vision` -> `` `new` <b> ``.",
    ]
    assert [line for line in expected if line not in lines] == []
    assert not any("GPUMissing" in line for line in lines)


def test_a_change_over_budget_is_shown_and_fails_and_its_mending_passes(tmp_path, diff):
    files = sides(tmp_path, with_pool(nodes=1000) | {"budgets": {"series": "1M"}})
    assert "GPUs 400 -> 4,000" in diff(*files, status=1)
    assert "GPUs 4,000 -> 400" in diff(*reversed(files))


OWNERS = st.dictionaries(
    st.sampled_from(["a", "ab", "b", "a*", "ab*", "*b", "b*", "a?", "*"]), st.sampled_from("xyz"), max_size=3
)


def owner(owners, name):
    return owners.get(name) or next((team for glob, team in owners.items() if fnmatchcase(name, glob)), "unassigned")


@given(OWNERS, OWNERS)
def test_the_moves_listed_are_exactly_those_of_every_short_name(tmp_path_factory, before, after):
    def fleet(owners):
        teams = {team: {"namespaces": [p for p in owners if owners[p] == team]} for team in owners.values()}
        loaded, problems = load(write_spec(tmp_path_factory.mktemp("owners"), spec(teams=teams)), all_sections())
        assume(not problems)
        return loaded

    found = moves(fleet(before), fleet(after))
    for name in ("".join(letters) for length in (1, 2, 3) for letters in product("abc", repeat=length)):
        listed = {
            (move.before, move.after)
            for move in found
            if all(fnmatchcase(name, p) for p in move.patterns)
            and not any(fnmatchcase(name, p) for p in move.exceptions)
        }
        fate = (owner(before, name), owner(after, name))
        assert listed == ({fate} if fate[0] != fate[1] else set()), name


def test_a_revision_brings_its_own_includes_and_leaves_the_repository_alone(tmp_path, diff, monkeypatch):
    for folder in ("specs", "teams"):
        (tmp_path / folder).mkdir()
    write_spec(tmp_path / "specs", spec(include="../teams/*.yaml"))
    git(tmp_path, "init")
    (tmp_path / "kept.yaml").write_text("teams: {a: {namespaces: ml}}", encoding="utf-16")
    (tmp_path / "teams/a.yaml").symlink_to("../kept.yaml")
    (tmp_path / ".gitattributes").write_text("teams export-ignore\n")
    assert "The spec is new" in diff("HEAD", "specs/fleet.yaml")
    commit(tmp_path)
    (tmp_path / "teams/a.yaml").unlink()
    (tmp_path / "teams/b.yaml").write_text("teams: {b: {namespaces: ml}}")
    status = git(tmp_path, "status", "--porcelain")
    assert "`ml`: `a` -> `b`." in diff("HEAD", "specs/fleet.yaml")
    assert git(tmp_path, "status", "--porcelain") == status
    commit(tmp_path)
    monkeypatch.chdir(tmp_path / "specs")
    assert "`ml`: `b` -> `a`." in diff("HEAD:./fleet.yaml", "HEAD~1")
    assert "cannot read HEAD:specs/flet.yaml" in diff("HEAD:specs/flet.yaml", "fleet.yaml", status=1)
    assert "\nHEAD:teams/b.yaml:1:1: error" in "\n" + diff("HEAD:teams/b.yaml", "fleet.yaml", status=1)
    assert "[diff/no-revision]" in diff("mian", "fleet.yaml", status=1)
    assert "[file/unreadable]" in diff("missing.yaml", "fleet.yaml", status=1)
    with pytest.raises(SystemExit, match="2"):
        main(["diff", "HEAD~1", "HEAD"])


def test_a_revision_brings_its_own_values_file_inside_a_hook_too(tmp_path, diff, monkeypatch):
    folder = tmp_path / "specs"
    folder.mkdir()
    write_spec(folder, spec(cluster={"gpu_operator": {"values_files": "operator.yaml"}}))
    (folder / "operator.yaml").write_text("dcgmExporter: {env: [{name: DEBUG, value: a}]}")
    git(tmp_path, "init")
    commit(tmp_path)
    (folder / "operator.yaml").write_text("dcgmExporter: {env: [{name: DEBUG, value: b}]}")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    assert "exporter restarts" in diff("HEAD", "specs/fleet.yaml")
