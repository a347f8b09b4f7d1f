"""An alert that is changed for the fleet, a cluster, a pool or a team fires as changed, and its tests follow."""

import pytest

from fleetgen.commands.test.verify import verify
from fleetgen.model import SimCluster
from fleetgen.sim.build import add_node, free_units, remove_pod, start_pod
from tests.support import POOL, ask, compiled, simulate, spec
from tests.support.fleets import HEAT, IDLE, ODD_NAME, overridden

pytestmark = pytest.mark.long(seconds=30)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("overrides"), overridden())


def test_the_narrowest_setting_wins_on_promtool(promtool, result, tmp_path):
    sim, pools = SimCluster(), {pool.name: pool for pool in result.plan.fleet.clusters[0].pools}
    for name, pool, namespace, throttled in [
        ("hot", "plain", "other", 0.5),
        ("warm", "plain", "odd", 0.02),
        ("strict-warm", "strict", "odd", 0.02),
        ("strict-cool", "strict", "exempt", 0),
        ("lax-hot", "lax", "exempt", 0.5),
    ]:
        node = add_node(sim, name, pools[pool])
        node.cards[0].state["throttled_share"] = throttled
        start_pod(sim, namespace, name, node, free_units(node), 0)
    queries = [(minute, 'ALERTS{alertstate="firing"}') for minute in (4, 8)]
    early, late = ask(promtool, tmp_path, result, simulate(result, sim), queries).values()

    def firing(samples, name, *labels):
        return sorted(tuple(alert.get(label) for label in labels) for alert, _ in samples if alert["alertname"] == name)

    assert firing(late, HEAT, "node", "severity", "note") == [
        ("hot", "warning", ODD_NAME),
        ("strict-warm", "critical", ODD_NAME),
    ]
    assert firing(early, IDLE, "node") == [("strict-warm",)]
    assert firing(late, IDLE, "node", "severity", "team") == [
        ("hot", "info", "unassigned"),
        ("strict-warm", "warning", ODD_NAME),
        ("warm", "warning", ODD_NAME),
    ]


def test_the_emitted_tests_follow_the_overrides(program, result):
    program("promtool")
    changed = (HEAT, IDLE, "GPUPoolBelowMinimum")
    files = {p: data for p, data in result.files.items() if "/tests/" not in p or any(name in p for name in changed)}
    assert [outcome.problem.cause for outcome in verify(files) if outcome.problem] == []
    names = files[f"clusters/east/tests/{HEAT}.yaml"].decode()
    assert "fires: heat slows it (pool strict)" in names
    assert "quiet: heat slows it, switched off (pool lax)" in names


PAIRS = POOL | {"gpus_per_node": 2, "selector": {"nvidia.com/gpu.count": "2"}}
ONE_SLICE = {
    "model": "a100-80gb",
    "nodes": 1,
    "gpus_per_node": 1,
    "mig": {"strategy": "mixed", "profiles": {"1g.10gb": 1}},
    "selector": {"nvidia.com/gpu.count": "1"},
}
FABRIC = {"ports_per_node": 8, "gbps": 400}


def on_the_exporters_label():
    selector = {"nvidia.com/gpu.deploy.dcgm-exporter": "true"}
    return spec({"a": POOL | {"selector": selector, "alerts": {"GPUExporterAbsent": {"severity": "warning"}}}})


def with_a_team_outside_the_hub():
    data = spec(hub={"cluster": "east", "url": "https://metrics.example.com"})
    data["clusters"]["west"] = {"pools": {"train": POOL}}
    return data | {"teams": {"far": {"namespaces": "west/far", "quota_gpus": 2}}}


@pytest.mark.parametrize(
    ("alert", "data"),
    [
        ("GPUUtilizationCollapse", spec(alerts={"GPUUtilizationCollapse": {"for": "3h"}})),
        ("GPUMemoryNearlyFull", spec(alerts={"GPUMemoryNearlyFull": {"for": "0s", "thresholds": {"share": 0.6}}})),
        ("GPUNodeStranded", spec({"a": ONE_SLICE})),
        ("GPUHotterThanPeers", spec({"a": ONE_SLICE | {"gpus_per_node": 4}, "b": POOL})),
        ("GPUSlowerThanPeers", spec({"a": ONE_SLICE | {"gpus_per_node": 4}, "b": POOL})),
        ("GPUSlowerThanPeers", spec(alerts={"GPUSlowerThanPeers": {"for": "0s"}})),
        ("GPUFabricOutage", spec(cluster={"sources": {"fabric": FABRIC}}, alerts={"GPUFabricOutage": {"for": "2h"}})),
        (HEAT, spec({"pairs": PAIRS, "rest": POOL | {"alerts": {HEAT: {"severity": "critical"}}}})),
        ("GPUExporterAbsent", on_the_exporters_label()),
        ("GPUTeamOverQuota", with_a_team_outside_the_hub()),
    ],
)
def test_an_unusual_spec_still_gets_a_test_that_passes(program, tmp_path, alert, data):
    program("promtool")
    files = {p: text for p, text in compiled(tmp_path, data).files.items() if "/tests/" not in p or alert in p}
    outcomes = [outcome for outcome in verify(files) if "test rules" in outcome.name]
    assert [outcome.problem for outcome in outcomes] == [None]


def test_idle_pods_that_follow_one_another_on_a_card_do_not_strand_the_node(promtool, tmp_path):
    result = compiled(tmp_path, spec(alerts={"GPUNodeStranded": {"for": "2m"}}))
    sim, pool = SimCluster(), result.plan.fleet.clusters[0].pools[0]
    retried, stranded = (add_node(sim, name, pool) for name in ("retried", "stranded"))
    start_pod(sim, "a", "busy", retried, free_units(retried)[1:], 0.9)
    start_pod(sim, "a", "idle", stranded, free_units(stranded), 0)

    def retry():
        if len(sim.pods) > 2:
            name = sim.pods[-1].name
            remove_pod(sim, sim.pods[-1])
        else:
            name = "try"
        start_pod(sim, "a", f"{name}x", retried, free_units(retried), 0)

    series = simulate(result, sim, dict.fromkeys(range(10), retry))
    query = (9, 'ALERTS{alertname="GPUNodeStranded"}')
    assert [alert["node"] for alert, _ in ask(promtool, tmp_path, result, series, [query])[query]] == ["stranded"]
