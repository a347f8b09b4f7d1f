"""Changing an alert in the spec: for the fleet, a cluster, a pool or a team."""

import json

import pytest

from fleetgen.commands.test.verify import verify
from fleetgen.model import SimCluster
from fleetgen.sim.build import add_node, free_units, remove_pod, start_pod
from tests.support import POOL, ask, compiled, refusal, simulate, spec

HEAT, IDLE = "GPUThermalThrottle", "GPUAllocatedButIdle"
ODD = 'a "b" {{ .c }} $1 {'


def overridden():
    def pool(name, **alerts):
        return POOL | {"gpus_per_node": 1, "nodes": 1, "selector": {"pool": name}, "alerts": alerts}

    return spec(
        {
            "plain": pool("plain"),
            "strict": pool(
                "strict", **{HEAT: {"severity": "critical", "thresholds": {"share": 0.01}}, IDLE: {"for": "3m"}}
            ),
            "lax": pool("lax", **{HEAT: {"enabled": False}, "GPUPoolBelowMinimum": {"enabled": False}}),
        },
        {"alerts": {HEAT: {"for": "2m"}}},
        alerts={
            HEAT: {"for": "1h", "labels": {"note": ODD}},
            "GPUNodeStranded": {"enabled": False},
            IDLE: {"for": "5m"},
        },
        teams={
            ODD: {"namespaces": "odd", "alerts": {IDLE: {"severity": "warning"}}},
            "patient": {"namespaces": "patient", "alerts": {IDLE: {"enabled": False}}},
        },
        links={"runbooks": "https://example.com/books/", "grafana": "https://example.com/grafana"},
    )


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("overrides"), overridden())


def test_the_narrowest_setting_wins_on_promtool(promtool, result, tmp_path):
    sim, pools = SimCluster(), {pool.name: pool for pool in result.plan.fleet.clusters[0].pools}
    for name, pool, namespace, throttled in [
        ("hot", "plain", "other", 0.5),
        ("warm", "plain", "odd", 0.02),
        ("strict-warm", "strict", "odd", 0.02),
        ("strict-cool", "strict", "patient", 0),
        ("lax-hot", "lax", "patient", 0.5),
    ]:
        node = add_node(sim, name, pools[pool])
        node.cards[0].state["throttled_share"] = throttled
        start_pod(sim, namespace, name, node, free_units(node), 0)
    queries = [(minute, 'ALERTS{alertstate="firing"}') for minute in (4, 8)]
    early, late = ask(promtool, tmp_path, result, simulate(result, sim), queries).values()

    def firing(samples, name, *labels):
        return sorted(tuple(alert.get(label) for label in labels) for alert, _ in samples if alert["alertname"] == name)

    assert firing(late, HEAT, "node", "severity", "note") == [("hot", "warning", ODD), ("strict-warm", "critical", ODD)]
    assert firing(early, IDLE, "node") == [("strict-warm",)]
    assert firing(late, IDLE, "node", "severity", "team") == [
        ("hot", "info", "unassigned"),
        ("strict-warm", "warning", ODD),
        ("warm", "warning", ODD),
    ]


def test_the_emitted_tests_follow_the_overrides(program, result):
    program("promtool")
    changed = (HEAT, IDLE, "GPUPoolBelowMinimum")
    files = {p: data for p, data in result.files.items() if "/tests/" not in p or any(name in p for name in changed)}
    assert [outcome.problem.cause for outcome in verify(files) if outcome.problem] == []
    names = files[f"clusters/east/tests/{HEAT}.yaml"].decode()
    assert "fires: heat slows it (pool strict)" in names
    assert "quiet: heat slows it, switched off (pool lax)" in names


def test_an_alert_that_is_off_leaves_no_rule_test_or_runbook(result):
    assert "GPUNodeStranded" not in {rule.name for rule in result.plan.clusters[0].rules}
    assert not any("GPUNodeStranded" in path for path in result.files)


def test_a_field_that_only_a_disabled_alert_reads_is_not_collected(tmp_path):
    fan = {"GPUFanStopped": {"expr": "DCGM_FI_DEV_FAN_SPEED == 0", "summary": "The fan has stopped."}}
    for enabled in (True, False):
        result = compiled(tmp_path, spec(custom={"alerts": fan}, alerts={"GPUFanStopped": {"enabled": enabled}}))
        assert (b"DCGM_FI_DEV_FAN_SPEED" in result.files["clusters/east/values/gpu-operator.yaml"]) == enabled


def test_an_alert_links_to_its_runbook_and_its_subject(result):
    rule = next(rule for rule in result.plan.clusters[0].rules if rule.name == HEAT)
    assert rule.annotations["runbook_url"] == f"https://example.com/books/{HEAT}.md"
    assert f"runbooks/{HEAT}.md" in result.files
    path, _, query = rule.annotations["dashboard_url"].partition("?")
    uids = [json.loads(data)["uid"] for name, data in result.files.items() if name.startswith("dashboards/")]
    assert path in [f"https://example.com/grafana/d/{uid}" for uid in uids]
    assert query == "var-cluster=east&var-node={{ $labels.node | urlquery }}&var-uuid={{ $labels.UUID | urlquery }}"


@pytest.mark.parametrize(
    ("change", "problem", "fix"),
    [
        ({"alerts": {"GPUThermalThrotle": {"for": "1m"}}}, "alerts/unknown-alert", f"Did you mean `{HEAT}`?"),
        ({"alerts": {HEAT: {"thresholds": {"shaer": 0.1}}}}, "alerts/threshold", "Did you mean `share`?"),
        ({"alerts": {HEAT: {"thresholds": {"share": 20}}}}, "alerts/threshold", "0.001 to 0.95"),
        ({"alerts": {HEAT: {"labels": {"node": "x"}}}}, "alerts/reserved-label", "another name"),
        ({"alerts": {HEAT: {"labels": {"owner": "facilities"}}}}, "alerts/owner", "`platform` or `team`"),
        ({"alerts": {"GPURuleGroupSlow": {"labels": {"group": "x"}}}}, "alerts/reserved-label", "another name"),
        ({"alerts": {"GPUXidHardware": {"labels": {"xid": "x"}}}}, "alerts/reserved-label", "another name"),
        (
            {
                "hub": {"cluster": "east", "url": "https://metrics.example.com"},
                "cluster": {"alerts": {"GPUTeamOverQuota": {"for": "1m"}}},
            },
            "alerts/scope",
            "top level",
        ),
        ({"pools": {"a": POOL | {"alerts": {"GPUNodeInNoPool": {"for": "1m"}}}}}, "alerts/scope", "cluster"),
        ({"alerts": {HEAT: {"severity": "page"}}}, "spec/bad-value", "critical"),
        ({"teams": {"a": {"namespaces": "a", "alerts": {HEAT: {"for": "1m"}}}}}, "alerts/scope", "fleet"),
    ],
)
def test_an_override_that_would_do_nothing_is_refused(tmp_path, change, problem, fix):
    (found,) = refusal(tmp_path, spec(**change))
    assert (found.id, found.at.line > 5) == (problem, True)
    assert fix in found.fix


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
