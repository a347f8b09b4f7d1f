"""Rules that are split for the operator's limit give what they would in one piece. The limit is lowered here."""

import pytest

from fleetgen.model import SimCluster, sizes
from fleetgen.sim.build import add_node
from tests.support.fleets import start_job
from tests.support.outputs import documents, operator_bytes
from tests.support.promtool import ask, simulate
from tests.support.specs import POOL, compiled, spec

LIMIT = 52 * 1024
FILLERS = {
    f"filler-{n:02}-{'x' * 50}": {"namespaces": [f"filler-{n}-{'x' * 50}", f"glob-{n}-{'y' * 40}-*"], "quota_gpus": n}
    for n in range(95)
}
TEAMS = {
    **FILLERS,
    "alpha": {"namespaces": ["llm-*"], "quota_gpus": 3},
    "zeta": {"namespaces": ["llm-eval", "serving-*"]},
}
QUERIES = {
    "owners": "sum by (team) (team:gpus_allocated:sum) > 0",
    "quotas": "team:gpus_quota:max",
    "covered": "count(team:gpu_coverage:sum)",
    "gap": "abs(sum(team:gpus_allocated:sum) - sum(pod:gpus_allocated:sum))",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    data = spec({"train": POOL | {"nodes": 1, "gpus_per_node": 16}}, teams=TEAMS, team_label="owner")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "RULE_FILE", LIMIT)
        yield compiled(tmp_path_factory.mktemp("split"), data)


def test_every_rule_object_fits_and_the_lag_of_globs_is_reported(result):
    paths = [path for path in result.files if "/manifests/rules-" in path]
    objects = [entry for path in paths for entry in documents(result, path)]
    assert max(map(operator_bytes, objects)) <= LIMIT
    names = [entry["metadata"]["name"] for entry in objects]
    assert {"fleetgen-ledger", "fleetgen-team-parts", "fleetgen-team-parts-part2"} <= set(names)
    assert [problem.id for problem in result.problems] == ["size/late-globs"]


def test_each_namespace_has_its_team_and_the_teams_add_up_at_every_evaluation(result, promtool3, tmp_path):
    sim = SimCluster()
    node = add_node(sim, "node-0", result.plan.fleet.clusters[0].pools[0], 16)
    for name, count in (("llm-train/a", 1), ("llm-eval/b", 2), ("llm-lent/c", 3), ("stray/d", 4)):
        start_job(sim, node, name, count, 0.5)
    sim.namespace_labels |= {"llm-lent": {"owner": "labelled"}, "llm-eval": {"owner": "labelled"}}
    series = simulate(result, sim, {5: lambda: start_job(sim, node, "serving-new/e", 5, 0.5)}, minutes=9)
    asked = [*((9, query) for query in QUERIES.values()), *((minute, QUERIES["gap"]) for minute in range(3, 9))]
    owners, quotas, covered, *gaps = ask(promtool3, tmp_path, result, series, asked, lagging=True).values()

    def by_team(rows):
        return {labels["team"]: value for labels, value in rows}

    assert by_team(owners) == {"alpha": 1, "zeta": 2 + 5, "labelled": 3, "unassigned": 4}
    assert by_team(quotas) == {name: team["quota_gpus"] for name, team in TEAMS.items() if "quota_gpus" in team}
    assert covered == [({}, 97)]
    assert gaps == [[({}, 0)]] * 7
