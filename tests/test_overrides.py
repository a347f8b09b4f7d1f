"""Changing an alert in the spec: for the fleet, a cluster, a pool or a team."""

import pytest

from fleetgen.kit import Scene
from fleetgen.live.verify import verify
from fleetgen.sim.build import add_node, free_units, start_pod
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
    scene, pools = Scene(), {pool.name: pool for pool in result.plan.fleet.clusters[0].pools}
    for name, pool, namespace, throttled in [
        ("hot", "plain", "other", 0.5),
        ("warm", "plain", "odd", 0.02),
        ("strict-warm", "strict", "odd", 0.02),
        ("strict-cool", "strict", "patient", 0),
        ("lax-hot", "lax", "patient", 0.5),
    ]:
        node = add_node(scene, name, pools[pool])
        node.cards[0].state["throttled_share"] = throttled
        start_pod(scene, namespace, name, node, free_units(node), 0)
    queries = [(minute, 'ALERTS{alertstate="firing"}') for minute in (4, 8)]
    early, late = ask(promtool, tmp_path, result, simulate(result, scene), queries).values()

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
    assert path in [f"https://example.com/grafana/d/{dashboard.uid}" for dashboard in result.plan.dashboards]
    assert query == "var-cluster=east&var-node={{ $labels.node | urlquery }}&var-uuid={{ $labels.UUID | urlquery }}"


@pytest.mark.parametrize(
    ("change", "problem", "fix"),
    [
        ({"alerts": {"GPUThermalThrotle": {"for": "1m"}}}, "alerts/unknown-alert", f"Did you mean `{HEAT}`?"),
        ({"alerts": {HEAT: {"thresholds": {"shaer": 0.1}}}}, "alerts/threshold", "Did you mean `share`?"),
        ({"alerts": {HEAT: {"thresholds": {"share": 20}}}}, "alerts/threshold", "0.001 to 0.95"),
        ({"alerts": {HEAT: {"labels": {"node": "x"}}}}, "alerts/reserved-label", "another name"),
        ({"alerts": {HEAT: {"severity": "page"}}}, "spec/bad-value", "critical"),
        ({"teams": {"a": {"namespaces": "a", "alerts": {HEAT: {"for": "1m"}}}}}, "alerts/scope", "fleet"),
    ],
)
def test_an_override_that_would_do_nothing_is_refused(tmp_path, change, problem, fix):
    (found,) = refusal(tmp_path, spec(**change))
    assert (found.id, found.at.line > 5) == (problem, True)
    assert fix in found.fix
