"""Changing an alert in the spec: what follows from it in the output, and what is refused."""

import json

import pytest

from tests.support import POOL, compiled, refusal, spec
from tests.support.fleets import HEAT, overridden


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("overrides"), overridden())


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
