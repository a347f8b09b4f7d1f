"""The examples of the spec's own alerts become promtool tests that pass."""

import pytest

from fleetgen.commands.test.verify import verify
from tests.support import POOL, compiled, documents, spec
from tests.support.fleets import CUSTOM


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("custom"), spec(custom=CUSTOM))


def test_their_examples_become_tests_that_pass(program, result):
    program("promtool")
    files = {p: data for p, data in result.files.items() if "/tests/" not in p or "Fan" in p or "TrainingStalled" in p}
    outcomes = list(verify(files))
    assert sum("test rules" in outcome.name for outcome in outcomes) == 2
    assert [outcome.problem.cause for outcome in outcomes if outcome.problem] == []


def test_their_examples_follow_the_override_of_the_pool_or_team_that_they_name(program, tmp_path):
    program("promtool")

    def alert(expr, subject, series):
        examples = {"firing": {series: 9}, "quiet": {series: 1}}
        return {"expr": expr, "subject": subject, "summary": "x", "for": "1m", "examples": examples}

    page = {"severity": "critical"}
    alerts = {
        "MineTeam": alert("team:gpus_busy:sum > 5  # cards", "team", 'team:gpus_busy:sum{team="vision"}'),
        "MineNode": alert("gpu:power_watts:max > 5", "node", 'gpu:power_watts:max{node="a"}'),
        "MineChange": alert("delta(gpu:power_watts:max[10m]) > 5", "node", 'gpu:power_watts:max{node="a"}'),
    }
    teams = {name: {"namespaces": name, "alerts": {"MineTeam": page}} for name in ("speech", "vision")}
    pools = {"train": POOL | {"alerts": {"MineNode": page}}}
    result = compiled(tmp_path, spec(pools, custom={"alerts": alerts}, teams=teams))
    files = {p: data for p, data in result.files.items() if "/tests/" not in p or "Mine" in p}
    assert [outcome.problem.cause for outcome in verify(files) if outcome.problem] == []
    tests = {name: documents(result, f"clusters/east/tests/{name}.yaml")[0]["tests"] for name in alerts}
    assert {name: [test["name"] for test in cases[::2]] for name, cases in tests.items()} == {
        "MineTeam": ["fires: its example (team vision)"],
        "MineNode": ["fires: its example", "fires: its example (pool train)"],
        "MineChange": ["fires: its example"],
    }
