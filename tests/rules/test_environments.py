"""The ledger of each environment's example, on a simulated cluster. Right values come from the placements."""

import pytest

from fleetgen.sim.build import add_node, remove_pod
from tests.support import ask, manifests, simulate
from tests.support.fleets import empty_example, start_job

QUANTITIES = ("installed", "allocated", "free", "busy", "unmeasured")


@pytest.fixture
def ledger(program, tmp_path):
    """The cluster's totals, then each further query's sum, at minute 8. No input series has a `cluster` label."""

    def evaluate(result, sim, *more, events=None):
        series = simulate(result, sim, events, 8)
        assert not any("cluster=" in selector for selector in series)
        name = result.plan.clusters[0].name
        queries = [(8, f'cluster:gpus_{quantity}:sum{{cluster="{name}"}}') for quantity in QUANTITIES]
        answers = ask(program("promtool"), tmp_path, result, series, [*queries, *((8, query) for query in more)])
        return [sum(value for _, value in rows) if rows else None for rows in answers.values()]

    return evaluate


def test_karpenter_nodes_come_and_go_at_their_own_prices(ledger):
    result, sim, pools = empty_example("eks-karpenter")
    elastic = pools["elastic"]
    gone, steady = add_node(sim, "gone", elastic, 1), add_node(sim, "steady", elastic, 4)
    start_job(sim, steady, "nightly-0611/etl", 1, 0.5)
    sim.namespace_labels["nightly-0611"] = {"team": "data"}

    def spot_node_arrives():
        sim.nodes.remove(gone)
        spot = add_node(sim, "spot", elastic, 8, elastic.models[1])
        spot.labels |= {"karpenter.sh/nodepool": "gpu-spot", "karpenter.sh/capacity-type": "spot"}
        start_job(sim, spot, "nightly-0612/train", 6, 0.25)
        sim.namespace_labels["nightly-0612"] = {"team": "search"}

    costs = (f'team:gpu_cost_per_hour:sum{{team="{team}"}}' for team in ("data", "search"))
    found = ledger(result, sim, *costs, events={3: spot_node_arrives})
    assert found == pytest.approx([12, 7, 5, 0.5 + 6 * 0.25, 0, 1.80, 6 * 0.60])


def test_gke_nodes_are_known_by_capacity_and_selector_alone(ledger):
    result, sim, pools = empty_example("gke")
    train, shared = add_node(sim, "train", pools["train"]), add_node(sim, "shared", pools["notebooks"])
    stray = add_node(sim, "stray", pools["train"], 1)
    stray.labels = {}
    for node in (train, shared):
        node.labels = {"cloud.google.com/gke-nodepool": node.labels["cloud.google.com/gke-nodepool"]}
    start_job(sim, train, "lab/big", 3, 0.5)
    start_job(sim, shared, "lab/small", 1, 0.4)
    start_job(sim, shared, "lab/other", 2, 0.4)
    by_pool = (f'pool:gpus_installed:sum{{pool="{pool}"}}' for pool in ("train", "notebooks", "undeclared"))
    assert ledger(result, sim, *by_pool) == pytest.approx([7, 3.75, 3.25, 1.5 + 0.75 * 0.4, 0, 4, 2, 1])
    assert not any("gpu-operator" in path for path in result.files)


def test_the_default_counters_give_the_ledger_by_utilization(ledger):
    result, sim, pools = empty_example("existing-exporter")
    start_job(sim, add_node(sim, "a", pools["train"]), "lab/job", 5, 0.3)
    assert ledger(result, sim, "cluster:gpus_reporting:sum") == pytest.approx([8, 5, 3, 5 * 0.5, 0, 8])
    assert [path for path in result.files if "/values/" in path] == ["clusters/hpc/values/kube-prometheus-stack.yaml"]


def test_the_air_gapped_hub_keeps_its_ledger(ledger):
    result, sim, pools = empty_example("air-gapped")
    start_job(sim, add_node(sim, "a", pools["train"]), "lab/job", 2, 0.5)
    assert ledger(result, sim, "fleet:gpus_installed:sum") == pytest.approx([8, 2, 6, 1, 0, 8])


def test_nothing_fires_in_the_lab_when_its_one_job_ends(program, tmp_path):
    result, sim, pools = empty_example("geforce-lab")
    job = [start_job(sim, add_node(sim, name, pools["desks"]), f"lab/{name}", 4, 0.7) for name in ("a", "b")]
    series = simulate(result, sim, {70: lambda: [remove_pod(sim, pod) for pod in job]}, 110)
    queries = [
        (69, "cluster:gpus_busy:sum"),
        (110, "cluster:gpus_free:sum"),
        (110, 'count_over_time(ALERTS{alertstate="firing"}[2h])'),
    ]
    busy, free, fired = ask(program("promtool"), tmp_path, result, series, queries).values()
    assert (busy[0][1], free[0][1], fired) == (pytest.approx(8 * 0.9), 8, [])
    assert {item["kind"] for item in manifests(result)} == {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
