"""A spec whose own alerts and metrics have names that fleetgen took after its first release still builds."""

import re

from fleetgen.compiler import all_packs
from fleetgen.model import Alert, Metric, Record
from fleetgen.model.pack import declared_by
from fleetgen.plan.later_names import LATER_ALERTS, LATER_METRICS, LATER_RECORDS
from scripts.record_release import RELEASES
from tests.support import compiled, spec

T4 = {"gpus": {"model": "t4", "nodes": 2, "gpus_per_node": 1}}
MINE = "max by (node) (DCGM_FI_DEV_GPU_TEMP) > 99"


def alert(expr):
    return {"expr": expr, "summary": "Mine."}


def warned(result, check):
    return [warning.cause for warning in result.warnings if warning.id == check]


def test_each_later_name_is_one_that_a_pack_declares():
    assert {alert.name for alert in declared_by(all_packs(), Alert)} >= LATER_ALERTS
    assert {metric.name for metric in declared_by(all_packs(), Metric)} >= LATER_METRICS


def test_each_record_that_the_first_release_lacked_is_a_later_name():
    released = re.findall(r"^  (\S+): ", (RELEASES / "9141874/offers/records.yaml").read_text(), re.MULTILINE)
    assert {record.name for record in declared_by(all_packs(), Record)} - set(released) == LATER_RECORDS


def test_the_specs_alert_replaces_a_later_one_of_its_name(tmp_path):
    result = compiled(tmp_path, spec(T4, custom={"alerts": {name: alert(MINE) for name in sorted(LATER_ALERTS)}}))
    rules = [rule for rule in result.plan.clusters[0].rules if rule.name in LATER_ALERTS]
    assert sorted(rule.name for rule in rules) == sorted(LATER_ALERTS)
    assert all(MINE in rule.expr for rule in rules)
    assert len(warned(result, "rule/now-built-in")) == len(LATER_ALERTS)
    assert not any(b"nvidia-smi" in result.files[f"runbooks/{name}.md"] for name in LATER_ALERTS)


def test_the_specs_declaration_of_a_later_metric_adds_its_labels_and_may_take_its_rate(tmp_path):
    custom = {
        "metrics": {
            "kube_pod_init_container_info": {"labels": ["namespace", "pod", "tier"], "series": {"per_pod": 1}},
            "DCGM_FI_DEV_RETIRED_PENDING": {"type": "counter"},
        },
        "alerts": {
            "Owned": alert("count by (tier) (kube_pod_init_container_info) > 9"),
            "Retired": alert("increase(DCGM_FI_DEV_RETIRED_PENDING[1h]) > 0"),
        },
    }
    result = compiled(tmp_path, spec(T4, custom=custom))
    assert result.plan.clusters[0].metrics["kube_pod_init_container_info"].labels >= {"tier", "restart_policy"}
    assert len(warned(result, "rule/now-built-in")) == 2
    assert len(warned(result, "query/rate-of-gauge")) == 1
    assert b"Owned" in b"".join(text for path, text in result.files.items() if "/rules/" in path)


def test_no_built_in_rule_or_panel_reads_the_specs_record_of_a_later_name(tmp_path):
    """The first release had no such record, and now one vendor's cards have it."""
    name = "gpu:thermal_throttle:ratio"
    own = {"expr": "max by (node) (rate(DCGM_FI_DEV_THERMAL_VIOLATION[5m])) / 1e9", "series": 2}
    result = compiled(tmp_path, spec(T4, custom={"records": {name: own}}))
    rules = result.plan.clusters[0].rules
    assert {name, "GPUThermalThrottle"} <= {rule.name for rule in rules}
    assert [rule.name for rule in rules if name in rule.query.metrics] == []
    assert [board for board in result.plan.dashboards if any(name in query.metrics for query in board.parsed)] == []
