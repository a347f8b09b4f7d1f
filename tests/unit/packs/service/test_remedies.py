"""Each node and card alert declares its remedy, and its runbook and its silence follow from that."""

import pytest

from fleetgen.compiler import all_packs
from fleetgen.model import Alert, Remedy
from fleetgen.model.pack import declared_by
from tests.support import POOL, compiled, spec

ALERTS = {alert.name: alert for alert in declared_by(all_packs(), Alert)}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    own = {"Mine": {"expr": "max by (node) (DCGM_FI_DEV_GPU_TEMP) > 99", "summary": "Mine.", "subject": ["node"]}}
    pools = {
        "train": POOL | {"alerts": {"GPUPCIeReplays": {"enabled": False}}},
        "amd": POOL | {"model": "mi300x", "selector": {"pool": "amd"}},
    }
    data = spec(pools, custom={"alerts": own}, alerts={"GPUNodeStranded": {"enabled": False}})
    return compiled(tmp_path_factory.mktemp("remedies"), data)


def test_an_alert_has_a_remedy_if_and_only_if_it_is_about_a_node_or_card():
    about_nodes = {name for name, alert in ALERTS.items() if "node" in alert.labels and alert.owner == "platform"}
    reminders = {"GPUNodeOutOfService", "GPUResetOverdue"}
    assert {name for name, alert in ALERTS.items() if alert.remedy} == about_nodes - reminders


@pytest.mark.parametrize(("xid", "action"), [("48", "reboot"), ("79", "reboot"), ("119", "reboot"), ("62", "reset")])
def test_a_remedy_can_depend_on_a_label(xid, action):
    remedy = ALERTS["GPUXidHardware"].remedy.for_labels({"node": "a", "xid": xid})
    assert (remedy.action, remedy.drains) == (action, True)


def test_no_remedy_drains_a_node_without_a_check_that_returns_it():
    with pytest.raises(ValueError, match="checks"):
        Remedy("reset", drain="now")


def test_the_runbooks_steps_follow_from_the_remedy(result):
    def act(alert):
        return result.plan.runbooks[alert].act

    assert act("GPUUncorrectableMemoryError").startswith("1. Drain the node now.\n2. Reset the card.\n3. If the fault")
    assert all(text in act("GPUUncorrectableMemoryError") for text in ("kubectl drain", "--gpu-reset", "amd-smi reset"))
    assert "| 119 | Drain the node now. Reboot the node." in act("GPUXidHardware")
    assert "amd-smi" not in act("GPUXidHardware")
    assert "nvidia" not in act("GPUUnhealthy")
    assert "--gpu-reset" not in act("GPURowRemapFailure")
    assert "kubectl drain" not in act("GPUNodeInNoPool")


def test_a_runbook_that_drains_says_how_to_plan_the_repair_and_check_the_cards(result):
    runbooks = result.plan.runbooks
    for name, runbook in runbooks.items():
        drains = "### Drain the node" in runbook.act
        assert ("fleetgen diag SPEC NODE" in runbook.act) == ("fleetgen remediate SPEC" in runbook.act) == drains, name
    assert "--node NODE -o plan.yaml" in runbooks["GPUUnhealthy"].act
    assert "--node NODE --confirm NODE -o plan.yaml" in runbooks["GPUThermalThrottle"].act


def test_each_query_is_evaluated_once_and_only_alerts_with_a_remedy_are_kept_quiet(result):
    rules = list(result.plan.clusters[0].rules)
    assert [rule.name for rule in rules if rule.expr == "gpu:row_remap_failed:bool > 0"] == [
        "condition:gpu_row_remap_failure:value"
    ]
    for rule in rules:
        if isinstance(rule.declared, Alert) and rule.declared.remedy:
            assert {name.partition(":")[0] for name in rule.query.metrics} == {"condition", "node"}
            assert "node:gpu_out_of_service:info" in rule.query.metrics
    assert "out_of_service" not in next(rule.expr for rule in rules if rule.name == "Mine")


@pytest.mark.parametrize("label", ["UUID", "node"])
def test_a_spec_that_switches_off_every_card_or_node_alert_builds(tmp_path, label):
    off = {name: {"enabled": False} for name, alert in ALERTS.items() if label in alert.labels}
    window = {"nodes": "a", "from": "2027-01-01", "until": "2027-01-02"}
    records = compiled(tmp_path, spec(alerts=off, maintenance=[window])).plan.clusters[0].records
    assert ("node:gpu_fault:info" in records) == (label == "UUID")


def test_an_alert_that_is_switched_off_records_no_fault(result):
    records = result.plan.clusters[0].records
    assert "condition:gpu_node_stranded:value" not in records
    assert 'unless on (node) node:gpu_pool:info{pool="train"}' in records["condition:gpu_pcie_replays:value"].expr
