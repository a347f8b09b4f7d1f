"""The ledger and its alerts where kube-state-metrics answers with old or incomplete data."""

import pytest

from tests.support import ask, compiled, spec

END = 55
GPU = "nvidia_com_gpu"
POOL = {"model": "t4", "gpus_per_node": 4, "nodes": {"min": 0, "max": 20}, "selector": {"pool": "p"}}
STALE = 'max_over_time(ALERTS{alertname="GPUInventoryStale", alertstate="firing"}[1h])'
UNREQUESTED = 'max_over_time(ALERTS{alertname="GPUUsedWithoutRequest", alertstate="firing"}[1h])'
FREE = "node:gpus_free:sum"
CLOCK = f"0+60x{END}"


def steady(value=1):
    return f"{value}x{END}"


def node(name, *, ready=1, replicas=1):
    labels = f'label_pool="p", label_nvidia_com_gpu_replicas="{replicas}"'
    series = {
        f'kube_node_labels{{node="{name}", {labels}}}': steady(),
        f'kube_node_status_capacity{{node="{name}", resource="{GPU}"}}': steady(4 * replicas),
    }
    if ready is not None:
        series[f'kube_node_status_condition{{node="{name}", condition="Ready", status="true"}}'] = steady(ready)
    return series


def pod(name, units, cards=(), values=None, namespace="a"):
    """A pod on the node of the same name, which the exporter names on `cards`."""
    key = f'node="{name}", namespace="{namespace}", pod="{name}"'
    series = {f'kube_pod_container_resource_requests{{{key}, container="main", resource="{GPU}"}}': steady(units)}
    for gpu in cards:
        card = f'job="nvidia-dcgm-exporter", gpu="{gpu}", UUID="{name}-{gpu}"'
        series[f"DCGM_FI_DEV_POWER_USAGE{{{card}, {key}}}"] = values if gpu and values else f"30+1x{END}"
    return series


def taint(name, key):
    return {f'kube_node_spec_taint{{node="{name}", key="{key}", effect="NoSchedule"}}': steady()}


def lease(name, values, namespace="kube-node-lease"):
    return {f'kube_lease_renew_time{{namespace="{namespace}", lease="{name}"}}': values}


def namespace(name, values):
    return {f'kube_namespace_labels{{namespace="{name}"}}': values}


@pytest.fixture(scope="module")
def answers_to(promtool3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes-data")
    result = compiled(folder, spec({"p": POOL}) | {"team_label": "team"})

    def answers(*parts, minute=35):
        series = {selector: values for part in parts for selector, values in part.items()}
        found = ask(promtool3, folder, result, series, [(minute, query) for query in (STALE, UNREQUESTED, FREE)])
        return (
            {labels["metric"] for labels, _ in found[minute, STALE]},
            {labels["node"] for labels, _ in found[minute, UNREQUESTED]},
            {labels["node"]: value for labels, value in found[minute, FREE]},
        )

    return answers


def test_cordons_and_requests_that_one_series_hides(answers_to):
    stale, unrequested, free = answers_to(
        node("tainted") | taint("tainted", "node.kubernetes.io/unschedulable"),
        node("dedicated") | taint("dedicated", "nvidia.com/gpu"),
        node("doubled", ready=2),
        node("doubly-cordoned") | {'kube_node_spec_unschedulable{node="doubly-cordoned"}': steady(2)},
        node("understated") | pod("understated", 1, cards=(0, 1, 2)),
        node("lagging") | pod("lagging", 1, cards=(0, 1), values="30+1x3 stale"),
        node("spread", replicas=2) | pod("spread", 2, cards=(0, 1)),
        node("replica-understated", replicas=2) | pod("replica-understated", 1, cards=(0, 1)),
        minute=END,
    )
    right = {
        "tainted": 0,
        "dedicated": 4,
        "doubled": 4,
        "doubly-cordoned": 0,
        "understated": 1,
        "lagging": 3,
        "spread": 3,
        "replica-understated": 3,
    }
    assert free == pytest.approx(right)
    assert unrequested == {"understated", "replica-understated"}
    assert stale == set(), "neither leases nor namespaces are published"


def test_each_old_or_incomplete_metric_is_named(answers_to):
    stale, _, _ = answers_to(
        node("a") | pod("a", 1) | node("bare", ready=None),
        lease("a", "0+60x5 300x49") | lease("leader", CLOCK, namespace="kube-system"),
        namespace("a", "1x5 stale") | namespace("kube-system", "1x5 stale"),
    )
    assert stale == {"kube_lease_renew_time", "kube_node_status_condition", "kube_namespace_labels"}


def test_a_node_that_is_down_and_series_that_come_late_raise_nothing(answers_to):
    stale, _, _ = answers_to(
        node("a") | pod("a", 1) | node("down", ready=0) | node("new", ready=None),
        {'kube_node_status_condition{node="new", condition="Ready", status="true"}': "_x8 1x47"},
        lease("a", CLOCK) | lease("down", steady(0)),
        namespace("a", "_x8 1x47") | namespace("kube-system", steady()),
    )
    assert stale == set()


def test_a_deny_list_of_leases_and_taints_is_no_refusal(tmp_path):
    values = {"kube-state-metrics": {"metricDenylist": ["kube_lease_.*", "kube_node_spec_taint"]}}
    result = compiled(tmp_path, spec({"p": POOL}, {"stack": {"values": values}}))
    assert any("kube_lease_renew_time" in str(warning) for warning in result.warnings)
