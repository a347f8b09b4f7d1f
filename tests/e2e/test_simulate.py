"""The simulator on a real Prometheus: each fault raises its alert, and doctor names its layer and node."""

import pytest
import yaml

from fleetgen.commands.doctor import examine
from fleetgen.commands.simulate.faults import catalogue
from fleetgen.commands.simulate.simulation import simulating
from tests.support import ROOT, compiled, spec
from tests.support.fleets import NODE_FAULTS

pytestmark = pytest.mark.long(seconds=150)


@pytest.fixture(autouse=True)
def _servers(program):
    for name in ("prometheus", "prometheus2", "alertmanager"):
        program(name)


def firing(simulation):
    return [dict(alert.labels) for alert, state in simulation.alerts().items() if state == "firing"]


def doctor(result, simulation):
    return {
        layer.name: layer for layer in examine(result, result.plan.clusters[0], simulation.harness.prometheus.client)
    }


def subjects(layer):
    return {subject for finding in layer.findings for subject in finding.subjects}


def test_each_fault_on_a_node_of_its_own_raises_its_alert_there_and_doctor_finds_it(tmp_path):
    known = catalogue(compiled(tmp_path, spec()).plan.clusters[0])
    faults = [name for name, entry in known.items() if entry.fault.on != "cluster"]
    nodes = {"max": 4 * (len(faults) // 4 + 1)}
    result = compiled(tmp_path, spec({"train": {"model": "h100", "nodes": nodes, "gpus_per_node": 4}}))
    cluster = result.plan.clusters[0]
    # It stops its job on every node, so it gets a job that has only one.
    faults[faults.index("job-failed")] += f"@sim-train-{nodes['max'] - 1}"
    with simulating(result, cluster, faults) as simulation:
        alerts, layers, active = firing(simulation), doctor(result, simulation), simulation.injector.active
    assert len({started.location.node for started in active}) == len(faults)
    assert NODE_FAULTS.keys() <= set(faults)
    named = {}
    for started in active:
        name, node, pod = (
            started.info.fault.name,
            started.location.node.name,
            getattr(started.location.sim_object, "name", ""),
        )
        raised = {alert["alertname"] for alert in alerts if alert.get("node") == node or alert.get("pod") == pod}
        own, layer = NODE_FAULTS.get(name) or (next(iter(started.info.alerts), None), None)
        assert raised - {"GPUJobHitByFault"} <= set(started.info.alerts), name
        assert own in raised or not own, name
        named.setdefault(layer, set()).add(node)
    del named[None]
    assert {name: subjects(layer) for name, layer in layers.items() if layer.findings} == named


def test_a_fault_on_a_drained_node_is_quiet_and_recorded(tmp_path):
    result = compiled(tmp_path, spec())
    faults = ["node-drained@sim-train-0", "card-lost@sim-train-0/1", "card-lost@sim-train-1/1"]
    with simulating(result, result.plan.clusters[0], faults, history=60) as simulation:
        alerts, query = firing(simulation), simulation.harness.prometheus.client.query
        recorded = query('node:gpu_fault:info{fault="GPUMissing"}')
        (out,) = query("node:gpu_out_of_service_seconds:max")
    assert [alert["node"] for alert in alerts if alert["alertname"] == "GPUMissing"] == ["sim-train-1"]
    assert {row.labels["node"] for row in recorded} == {"sim-train-0", "sim-train-1"}
    assert out.labels["node"] == "sim-train-0"
    assert out.value > 15 * 60  # the drain began 20 minutes into the past


@pytest.mark.parametrize(
    ("fault", "server", "alert", "layer", "says"),
    [
        ("monitor-unselected", "prometheus2", "GPUExporterAbsent", "targets", "`release: kps`"),
        ("exported-namespace", "prometheus", "GPUUsageUnmeasured", "attribution", "`exported_namespace`"),
        ("inventory-absent", "prometheus", "GPUInventoryAbsent", "inventory", "kube-state-metrics"),
    ],
)
def test_a_fault_of_the_whole_cluster(tmp_path, fault, server, alert, layer, says):
    result = compiled(tmp_path, spec())
    with simulating(result, result.plan.clusters[0], [fault], history=60, program=server) as simulation:
        alerts, layers = firing(simulation), doctor(result, simulation)
    assert alert in {labels["alertname"] for labels in alerts}
    (broken,) = (found for found in layers.values() if found.status == "broken")
    assert broken.name == layer
    assert says in broken.findings[0].evidence + broken.findings[0].fix
    assert layer == "inventory" or subjects(broken) == {"sim-train-0", "sim-train-1"}


def with_every_source(folder, **nodes):
    """The example, and the faults that its sources add, apart from and with those that silence a source."""
    fleet = yaml.safe_load((ROOT / "specs/ai-factory.yaml").read_text())
    fleet.pop("budgets")
    for name, count in nodes.items():
        fleet["clusters"]["dc1"]["pools"][name] |= {"nodes": count, "gpus_per_node": 2}
    result = compiled(folder, fleet)
    cluster = result.plan.clusters[0]
    faults = catalogue(cluster).keys() - catalogue(compiled(folder, spec()).plan.clusters[0]).keys()
    outages = {f"{stored.source}-down" for stored in cluster.metrics.values()} | {"pod-labels-absent"}
    return result, sorted(faults - outages), sorted(faults & outages)


def silent(simulation):
    """The faults that do not raise each of their alerts on their own node, or on something that is no node."""
    raised = {(alert["alertname"], alert.get("node")) for alert in firing(simulation)}
    anywhere = {(name, "system-0") for name, _ in raised}
    return [
        (str(started), name)
        for started in simulation.injector.active
        for name in started.info.alerts or ["no alert"]
        if (raised | anywhere).isdisjoint({(name, started.location.node.name), (name, None)})
    ]


def test_each_fault_of_the_other_sources_raises_its_alerts(tmp_path):
    result, faults, _ = with_every_source(tmp_path, train=24, serve=2)
    # Heat would explain the straggler, so what throttles a whole rack goes to the other one.
    places = {"straggler": "@sim-train-20", "coolant-leak": "@sim-train-0", "rack-overheating": "@sim-train-1"}
    faults = [fault + places.get(fault, "") for fault in (*faults, "vllm-down") if not fault.endswith("-incomplete")]
    with simulating(result, result.plan.clusters[0], faults) as simulation:
        quiet = [(fault.partition("@")[0], alert) for fault, alert in silent(simulation)]
    # These two are other healthy forms of their exporters' series.
    assert quiet == [("vast-older-release", "no alert"), ("volcano-without-quotas", "no alert")]


def test_each_source_that_answers_without_a_metric_raises_its_alert(tmp_path):
    result, faults, _ = with_every_source(tmp_path, train=8, serve=2)
    omissions = [fault for fault in faults if fault.endswith("-incomplete")]
    assert len(omissions) == 11
    with simulating(result, result.plan.clusters[0], omissions, history=60) as simulation:
        assert silent(simulation) == []


def test_each_source_that_goes_quiet_raises_its_alert_and_doctor_names_it(tmp_path):
    result, _, outages = with_every_source(tmp_path, train=8, serve=2)
    with simulating(result, result.plan.clusters[0], outages, history=60) as simulation:
        # Without pods' labels no server is expected, so the test above has that alert.
        assert [name for _, name in silent(simulation)] == ["GPUInferenceTelemetryAbsent"]
        findings = [finding for finding in doctor(result, simulation)["sources"].findings if not finding.warning]
        node_of = {started.info.fault.name: started.location.node.name for started in simulation.injector.active}
    named = {f"{finding.evidence.split('`')[1]}-down": finding.subjects for finding in findings}
    assert named.keys() == set(outages) - {"pod-labels-absent"}
    assert all(named[fault] == (node_of[fault],) for fault in ("host-down", "bmc-down", "fabric-down"))
