"""Alertmanager's configuration: its secrets, its inhibitions, and what it routes on an existing stack."""

from dataclasses import replace

import pytest
import yaml

from fleetgen.compiler import compile_fleet
from tests.support import compiled, manifests, refusal
from tests.support.routing import EVERY_KIND, alertmanager_values, routed


def test_secrets_are_mounted_files_and_text_stays_text(tmp_path):
    values = alertmanager_values(compiled(tmp_path, routed()))
    receivers = {receiver["name"]: receiver for receiver in values["config"]["receivers"]}
    assert values["alertmanagerSpec"]["secrets"] == ["alerting", "chat"]
    assert receivers["pager"]["pagerduty_configs"][0]["routing_key_file"] == "/etc/alertmanager/secrets/alerting/token"
    assert receivers["chat"]["slack_configs"][0]["channel"] == '#gpu-{{ "{" }}{ops}}'


def test_the_charts_inhibitions_survive(tmp_path, shared):
    chart = yaml.load((shared / "upstream/chart-values/kube-prometheus-stack.yaml").read_bytes(), yaml.CSafeLoader)
    theirs = chart["alertmanager"]["config"]["inhibit_rules"]
    ours = alertmanager_values(compiled(tmp_path, routed()))["config"]["inhibit_rules"]
    assert len(theirs) == 4
    for default, restated in zip(theirs, ours, strict=False):
        assert all(set(default[key]) <= set(restated[key]) for key in default)


def test_on_an_existing_stack_only_our_alerts_are_routed(tmp_path):
    fleet = compiled(tmp_path, routed()).plan.fleet
    (east,) = fleet.clusters
    result = compile_fleet(replace(fleet, clusters=(replace(east, stack=replace(east.stack, mode="existing")),)))
    (config,) = (entry for entry in manifests(result) if entry["kind"] == "AlertmanagerConfig")
    ours = {"name": "owner", "matchType": "=~", "value": "platform|team"}
    assert "config" not in alertmanager_values(result)
    assert ours in config["spec"]["route"]["matchers"]
    assert all(ours in rule["targetMatch"] for rule in config["spec"]["inhibitRules"])
    assert config["spec"]["receivers"][1]["pagerdutyConfigs"][0]["routingKey"] == {"name": "alerting", "key": "token"}


@pytest.mark.parametrize(
    ("change", "problem", "fix"),
    [
        ({"watchdog": "beet"}, "routing/unknown-receiver", "Did you mean `beat`?"),
        ({"notify": {"critical": "pager"}}, "routing/unrouted", "notify"),
        ({"receivers": EVERY_KIND | {"void": {}}}, "routing/empty-receiver", "slack"),
        ({"receivers": EVERY_KIND | {"chat": {"slack": {"url": "https://example.com/t"}}}}, "spec/bad-value", "secret"),
    ],
)
def test_routing_that_would_lose_alerts_or_hold_a_secret_is_refused(tmp_path, change, problem, fix):
    (found,) = refusal(tmp_path, routed() | change)
    assert found.id == problem
    assert fix in found.fix


def test_a_hub_on_an_existing_stack_routes_its_alerts_about_other_clusters(tmp_path):
    data = routed() | {"hub": {"cluster": "east", "url": "https://metrics.example.com"}}
    data["clusters"]["east"]["stack"] = {"mode": "existing", "release": "kps"}
    data["clusters"]["west"] = data["clusters"]["east"]
    configs = (entry for entry in manifests(compiled(tmp_path, data)) if entry["kind"] == "AlertmanagerConfig")
    assert [config["spec"]["route"]["matchers"][1] for config in configs] == [
        {"name": "cluster", "matchType": "=~", "value": "east|west"},
        {"name": "cluster", "matchType": "=", "value": "west"},
    ]


def warned(tmp_path, problem, **change):
    return [found.cause for found in compiled(tmp_path, routed() | change).warnings if found.id == problem]


def test_an_info_alert_that_reaches_nobody_gets_a_warning(tmp_path):
    (cause,) = warned(tmp_path, "routing/dropped-alerts")
    assert "nobody for `speech`: GPUAllocatedButIdle, " in cause
    assert warned(tmp_path, "routing/dropped-alerts", notify="chat") == []


def test_overrides_decide_which_alerts_are_dropped(tmp_path):
    teams = {"vision": {"namespaces": ["vision"], "notify": "mail"}}
    assert warned(tmp_path, "routing/dropped-alerts", teams=teams) == []
    lowered = {"GPUThermalThrottle": {"severity": "info"}, "GPUXidApplication": {"labels": {"owner": "platform"}}}
    assert warned(tmp_path, "routing/dropped-alerts", teams=teams, alerts=lowered) == [
        "these `info` alerts would reach nobody for the platform: GPUThermalThrottle, GPUXidApplication"
    ]
    (cause,) = warned(tmp_path, "routing/dropped-alerts", teams=teams, team_label="team")
    assert "for namespaces outside `teams`:" in cause


@pytest.mark.parametrize(
    ("given", "relative"),
    [((), "runbooks and dashboards"), (["runbooks"], "dashboards"), (["runbooks", "grafana"], "")],
)
def test_a_relative_link_gets_a_warning(tmp_path, given, relative):
    causes = warned(tmp_path, "routing/relative-links", links=dict.fromkeys(given, "https://example.com"))
    expected = f"the notifications' links to {relative} would be relative, and lead nowhere"
    assert causes == ([expected] if relative else [])


def test_a_dead_node_does_not_mute_the_notice_to_its_teams(tmp_path):
    rules = alertmanager_values(compiled(tmp_path, routed()))["config"]["inhibit_rules"]
    (rule,) = (rule for rule in rules if rule.get("source_matchers") == ['alertname = "GPUNodeNotReady"'])
    assert 'alertname !~ "GPUNodeNotReady|GPUJobHitByFault"' in rule["target_matchers"]
