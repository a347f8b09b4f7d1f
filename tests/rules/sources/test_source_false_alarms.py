"""Ordinary, healthy clusters, on which the optional sources raise only what the spec can waive."""

import pytest

from tests.support import ask, compiled
from tests.support import source_series as up
from tests.support.factory import factory, labels, values

WAIVERS = {
    "GPUHostTelemetryAbsent": {"pressure": 0},
    "GPUFabricTelemetryAbsent": {"counters": 0},
    "GPUFabricCounterFull": {"wait_counter": 0},
    "GPUBMCTelemetryAbsent": {"inlet_sensor": 0, "part_sensors": 0},
    "GPUSchedulerTelemetryAbsent": {"quotas": 0},
    "GPUQueueStalled": {"used_without_quota": 0},
}
ALERTS = (
    'ALERTS{alertname=~"GPU(Host|Fabric|Storage|BMC|Rack|Cool|Scheduler|Queue|Inference|Job|NodeInlet|NodePart).*"}'
)
FIRING = ALERTS.replace("{", '{alertstate="firing", ')


def facility():
    return up.vast() | up.apc("r1") | up.apc("r2") | up.cdu("r1") | up.cdu("r2") | up.kai()


def cluster_without_extras():
    """Each node lacks one extra. The last two also have a fault that no waiver may hide."""
    series = facility() | up.without(up.kueue(), "nominal_quota", "resource_usage")
    series |= up.volcano("at-its-capability", pending=3, allocated=2, request=2, deserved=2)
    series[up.series("node:gpus_free:sum", node="vacant")] = 14
    for node, readings in {
        "rhel": up.without(up.on_each("rhel"), "node_pressure"),
        "virtual": up.without(up.on_each("virtual"), "infiniband_link", "infiniband_symbol", "infiniband_port"),
        "no-inlet": up.without(up.on_each("no-inlet"), "Inlet Ambient"),
        "blade": up.without(up.on_each("blade"), "Fan", "Power Supply"),
        "busy": up.changed(
            up.on_each("busy"), 'wait_total{job="fleetgen-fabric", node="busy", device="mlx5_0"', 2**32 - 1
        ),
        "no-cadvisor": up.without(up.on_each("no-cadvisor"), "node_pressure", "container_cpu"),
        "bad-cable": up.changed(
            up.on_each("bad-cable"),
            'symbol_error_total{job="fleetgen-fabric", node="bad-cable", device="mlx5_0"',
            65_535,
        ),
    }.items():
        series |= up.gpu_node(node) | readings
    return up.notation(series, 1)


FAULTS = [
    ("GPUFabricCounterFull", "bad-cable", ""),
    ("GPUHostTelemetryAbsent", "no-cadvisor", "container_cpu_usage_seconds_total"),
]
EXTRAS = [
    ("GPUBMCTelemetryAbsent", "blade", "a fan, supply or memory sensor"),
    ("GPUBMCTelemetryAbsent", "no-inlet", "an inlet air sensor"),
    ("GPUFabricCounterFull", "busy", ""),
    ("GPUFabricTelemetryAbsent", "virtual", "node_infiniband_link_downed_total"),
    ("GPUHostTelemetryAbsent", "rhel", "node_pressure_cpu_waiting_seconds_total"),
    ("GPUQueueStalled", "", ""),
    ("GPUSchedulerTelemetryAbsent", "", "kueue_cluster_queue_nominal_quota"),
]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("factory"), factory())


def raised(promtool3, folder, result):
    series = cluster_without_extras() | up.notation(up.batch_job("rhel"), 1)
    (rows,) = ask(promtool3, folder, result, series, [(1, ALERTS)]).values()
    return labels(rows, "alertname", "node", "missing")


def test_a_missing_extra_raises_an_alert_whose_runbook_has_the_waiver(result, promtool3, tmp_path):
    assert raised(promtool3, tmp_path, result) == sorted(FAULTS + EXTRAS)
    for alert, thresholds in WAIVERS.items():
        for name in thresholds:
            assert f"  {alert}: {{thresholds: {{{name}: 0}}}}\n" in result.files[f"runbooks/{alert}.md"].decode()


def test_a_waiver_hides_only_its_extra(promtool3, tmp_path):
    data = factory() | {"alerts": {alert: {"thresholds": thresholds} for alert, thresholds in WAIVERS.items()}}
    assert raised(promtool3, tmp_path, compiled(tmp_path, data)) == FAULTS


def test_a_waiver_in_a_pool_covers_only_that_pool(promtool3, tmp_path):
    data = factory()
    waiver = {"GPUHostTelemetryAbsent": {"thresholds": {"pressure": 0}}}
    data["clusters"]["dc1"]["pools"]["rhel"] = {"model": "l40s", "nodes": 1, "gpus_per_node": 2, "alerts": waiver}
    series = {}
    for node, pool in (("waived", "rhel"), ("other", "train")):
        series |= up.gpu_node(node, pool) | up.without(up.host(node), "node_pressure")
    query = 'ALERTS{alertname="GPUHostTelemetryAbsent"}'
    (rows,) = ask(promtool3, tmp_path, compiled(tmp_path, data), up.notation(series, 1), [(1, query)]).values()
    assert labels(rows, "node") == [("other",)]


def test_two_replicas_a_scrape_gap_a_volcano_job_and_scaling_to_zero_raise_nothing(result, promtool3, tmp_path):
    pod = {"namespace": "llm", "pod": "on-b"}
    nodes = up.gpu_node("a") | up.gpu_node("b") | up.on_each("b") | up.vllm("a")
    for replica in "12":
        nodes |= {s.replace("{", f'{{instance="{replica}", '): value for s, value in up.on_each("a").items()}
    nodes[up.series("kube_pod_owner", **pod, owner_kind="Job")] = 1
    nodes[up.series("kube_pod_labels", **pod, label_volcano_sh_job_name="tune", label_volcano_sh_queue_name="q")] = 1
    series = nodes | facility() | up.kueue() | up.kueue(role="follower")
    series |= up.volcano(allocated=2, request=2, deserved=2)
    scrape_gap, no_nodes = {2, 3}, {20, 21}
    gaps = {s: (scrape_gap if "job=" in s else set()) | (no_nodes if s in nodes else set()) for s in series}
    queries = [(1, ALERTS), (19, ALERTS), (21, ALERTS), (21, f"max_over_time({FIRING}[21m])")]
    queries.append((19, 'node:fabric_bytes:rate{direction="received"}'))
    *alerts, traffic = ask(promtool3, tmp_path, result, up.notation(series, 21, gaps), queries).values()
    assert alerts == [[], [], [], []]
    assert values(traffic, "node") == pytest.approx({"a": 2e8, "b": 2e8})  # two ports, at 6e9 bytes a minute
