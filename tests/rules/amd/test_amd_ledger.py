"""The ledger and the per-card records on AMD's cards. The figures are worked out by hand from the nodes below."""

import pytest

from tests.support import ask, compiled, spec
from tests.support.amd_series import Card, Cluster, by

MINUTE = 8
POOLS = {
    "cpx": {"model": "mi300x", "nodes": 1, "gpus_per_node": 8, "partitions": 8, "selector": {"pool": "cpx"}},
    "split": {"model": "mi300x", "nodes": 3, "gpus_per_node": 2, "partitions": 8, "selector": {"pool": "split"}},
    "elastic": {"model": "mi325x", "nodes": 2, "gpus_per_node": {"max": 8}},
    "whole": {"model": "mi300x", "nodes": 5, "gpus_per_node": 2},
    "dies": {"model": "mi250", "nodes": 1, "gpus_per_node": 2},
    "cuda": {"model": "h100", "nodes": 1, "gpus_per_node": 2},
}
GPU, WHOLE, SPLIT = "amd_com_gpu", {"amd_com_gpu_product_name": "AMD_Instinct_MI300X_OAM"}, {"pool": "split"}
ELASTIC = {"amd_com_gpu_product_name": "AMD_Instinct_MI325_OAM"}
QUANTITIES = ("installed", "reporting", "allocated", "free", "unavailable", "busy", "stranded", "unmeasured")
LEDGER = {
    "cpx-64": (8, 8, 0.375, 7.625, 0, 0.1875, 0.1875, 0),
    "named": (2, 2, 1.25, 0.75, 0, 0.7, 0.55, 0),
    "vm": (2, 2, 1, 1, 0, 0.6, 0.4, 0),
    "vm-split": (2, 2, 0.125, 1.875, 0, 0.05, 0.075, 0),
    "withdrawn": (2, 2, 0, 1, 1, 0, 0, 0),
    "now-split": (2, 2, 0.5, 1.5, 0, 0.5, 0, 0),
    "now-whole": (2, 2, 1, 1, 0, 0.3, 0.7, 0),
    "dead": (2, 0, 0.25, 1.75, 0, 0, 0, 0.25),
    "dead-whole": (2, 0, 1, 1, 0, 0, 0, 1),
    "died": (1, 0, 0.25, 0.75, 0, 0, 0, 0.25),
    "labelled": (2, 0, 0.5, 1.5, 0, 0, 0, 0.5),
    "no-dies": (2, 2, 0.25, 1.75, 0, 0, 0, 0.25),
    "frozen": (2, 2, 1, 1, 0, 0, 0, 1),
    "mi250": (2, 2, 1, 1, 0, 0.9, 0.1, 0),
    "no-pool": (1, 1, 0.25, 0.75, 0, 0.25, 0, 0),
    "nvidia": (2, 2, 1, 1, 0, 0.5, 0.5, 0),
}


def written(result):
    cluster = Cluster(result, MINUTE)

    def node(name, labels, capacity, requests, cards=None, allocatable=None, **exporter):
        cluster.node(name, labels, capacity, allocatable)
        for pod, resource, count in requests:
            cluster.request(pod, name, count, resource)
        if cards:
            cluster.exporter(name, cards, **exporter)
        else:
            cluster.down(name)

    cards = [Card("cpx") for _ in range(8)]
    cards[0].holders = {0: ("a/two", 100), 7: ("a/two", 0)}
    cards[7] = Card("cpx", watts=400, holders={5: ("b/one", 50)})
    node("cpx-64", {"pool": "cpx"}, {GPU: 64}, [("a/two", GPU, 2), ("b/one", GPU, 1)], cards, prefix="amd_")
    # Under the `mixed` naming, one card is whole and the other is in quarters.
    spx, qpx = "amd_com_spx_nps1", "amd_com_qpx_nps4"
    cards = [Card(holders={0: ("a/all", 50)}), Card("qpx", holders={2: ("a/quarter", 80)})]
    node("named", WHOLE, {spx: 1, qpx: 4}, [("a/all", spx, 1), ("a/quarter", qpx, 1)], cards)
    in_vm = {"amd_com_gpu_product_name": "AMD_Instinct_MI300X_VF"}
    unsensed = dict.fromkeys(("gpu_package_power", "gpu_energy_consumed", "gpu_gfx_busy_instantaneous"))
    cards = [Card(readings=unsensed), Card(holders={0: ("a/vm", 60)}, readings=unsensed)]
    node("vm", in_vm, {GPU: 2}, [("a/vm", GPU, 1)], cards, in_vm=True)
    cards = [Card("cpx"), Card("cpx", holders={3: ("a/vm-part", 40)})]
    node("vm-split", SPLIT, {GPU: 16}, [("a/vm-part", GPU, 1)], cards, in_vm=True)
    node("withdrawn", WHOLE, {GPU: 2}, [], [Card(), Card(readings={"gpu_health": 0})], {GPU: 1})
    # These two are partitioned otherwise than their pools say. The first one's cards have no serial numbers.
    cards = [Card("dpx", serial=""), Card("dpx", serial="", holders={1: ("a/half", 100)})]
    node("now-split", WHOLE, {GPU: 4}, [("a/half", GPU, 1)], cards)
    node("now-whole", SPLIT, {GPU: 2}, [("a/big", GPU, 1)], [Card(holders={0: ("a/big", 30)}), Card()])
    node("dead", SPLIT, {GPU: 16}, [("b/blind", GPU, 2)])
    node("dead-whole", SPLIT, {GPU: 2}, [("b/blind-big", GPU, 1)])
    node("died", ELASTIC, {GPU: 4}, [("b/late", GPU, 1)], [Card("qpx", holders={0: ("b/late", 90)})], until=3)
    node("labelled", ELASTIC | {"amd_com_gpu_compute_memory_partition": "dpx_nps1"}, {GPU: 4}, [("b/told", GPU, 1)])
    # The first partition's `gpu_gfx_activity` is not that partition's own.
    no_dies = {"gpu_gfx_busy_instantaneous": None}
    cards = [Card("cpx", holders={0: ("b/first", 0), 1: ("b/second", 80)}, readings=no_dies), Card("cpx")]
    node("no-dies", SPLIT, {GPU: 16}, [("b/first", GPU, 1), ("b/second", GPU, 1)], cards)
    cards = [Card(holders={0: ("b/stale", 0)}, readings={"gpu_energy_consumed": 5e12}), Card()]
    node("frozen", WHOLE, {GPU: 2}, [("b/stale", GPU, 1)], cards)
    cards = [Card("none", "module", watts=500), Card("none", "module", watts=0, holders={0: ("c/die", 90)})]
    node("mi250", {"amd_com_gpu_product_name": "AMD_Instinct_MI250X_MI250"}, {GPU: 2}, [("c/die", GPU, 1)], cards)
    node("no-pool", {}, {GPU: 4}, [("b/stray", GPU, 1)], [Card("qpx", holders={1: ("b/stray", 100)})])

    cluster.node("nvidia", {"nvidia_com_gpu_product": "NVIDIA-H100-80GB-HBM3"}, {"nvidia_com_gpu": 2})
    cluster.request("a/cuda", "nvidia", 1, "nvidia_com_gpu")
    for index, holder in enumerate([{"namespace": "a", "pod": "cuda"}, {}]):
        labels = {"job": "nvidia-dcgm-exporter", "node": "nvidia", "gpu": str(index), "UUID": f"GPU-{index}", **holder}
        cluster.add("DCGM_FI_DEV_POWER_USAGE", lambda minute, held=bool(holder): 70 + 300 * held + minute, **labels)
        cluster.add("DCGM_FI_DEV_GPU_TEMP", 101, **labels)  # AMD's way to tell throttling does not apply
        cluster.add("DCGM_FI_PROF_SM_ACTIVE", 0.5 if holder else 0, **labels)
    cluster.request("waits/parts", "", 4, "amd_com_cpx_nps4")
    cluster.request("waits/half", "", 1, "amd_com_dpx_nps2")
    cluster.request("waits/plain", "", 2)
    return cluster.series


OTHERS = (
    *("gpu:reporting:info", "node:gpu_power_watts:sum", "pod:gpu_power_watts:sum", "pod:gpus_pending:sum"),
    *("gpu:utilization:ratio", "gpu:memory_used_bytes:sum", "gpu:temperature_celsius:max", "gpu:sm_clock_hertz:max"),
    *("gpu:energy_joules:total", "gpu:sm_active:ratio", "gpu:power_of_limit:ratio", "node:gpu_card_slices:max"),
    *("holder:gpu_utilization:ratio", "holder:gpu_memory_used:ratio", "node:gpu_replicas:max", "ALERTS"),
)


@pytest.fixture(scope="module")
def answers(tmp_path_factory, promtool):
    folder = tmp_path_factory.mktemp("amd-ledger")
    result = compiled(folder, spec(POOLS))
    queries = [(MINUTE, query) for query in (*(f"node:gpus_{name}:sum" for name in QUANTITIES), *OTHERS)]
    return {query: rows for (_, query), rows in ask(promtool, folder, result, written(result), queries).items()}


def on(node, rows):
    return [(labels, value) for labels, value in rows if labels["node"] == node]


@pytest.mark.parametrize("node", LEDGER)
def test_the_ledger_counts_physical_cards(answers, node):
    assert tuple(by(answers[f"node:gpus_{name}:sum"], "node")[node] for name in QUANTITIES) == LEDGER[node]


def test_each_physical_card_has_one_series_and_a_name_of_its_own(answers):
    cards = by(answers["gpu:reporting:info"], "node", "gpu", "UUID")
    assert len(by(answers["gpu:reporting:info"], "UUID")) == len(cards)
    assert {"cpx-64/0/cpx-64-sn0", "cpx-64/56/cpx-64-sn7", "named/0/named-sn0", "named/1/named-sn1"} <= cards.keys()
    assert {"vm/1/vm-1", "vm-split/8/vm-split-8", "now-split/2/now-split-2", "mi250/1/module-1"} <= cards.keys()


def test_power_counts_each_card_once_and_a_pod_gets_its_share(answers):
    nodes, pods = by(answers["node:gpu_power_watts:sum"], "node"), by(answers["pod:gpu_power_watts:sum"], "pod")
    assert [nodes[name] for name in ("cpx-64", "vm", "vm-split", "mi250")] == [7 * 200 + 400, 400, 400, 500]
    assert [pods[name] for name in ("two", "one", "quarter", "die")] == [50, 50, 50, 250]


def test_the_records_of_a_partitioned_card_are_in_base_units(answers):
    expected = {
        "gpu:utilization:ratio": 0.0625,
        "gpu:memory_used_bytes:sum": 48 * 2**30,
        "gpu:temperature_celsius:max": 55,
        "gpu:sm_clock_hertz:max": 1.7e9,
        "gpu:energy_joules:total": 1e6 + 400 * 60 * MINUTE,
    }
    assert {name: by(on("cpx-64", answers[name]), "gpu")["56"] for name in expected} == expected
    assert by(on("cpx-64", answers["holder:gpu_utilization:ratio"]), "GPU_I_ID") == {"0": 1, "7": 0, "61": 0.5}
    assert set(by(on("cpx-64", answers["holder:gpu_memory_used:ratio"]), "GPU_I_ID").values()) == {0.25}


def test_a_waiting_pod_counts_by_its_resource(answers):
    assert by(answers["pod:gpus_pending:sum"], "pod") == {"parts": 0.5, "half": 0.5, "plain": 2}


def test_what_only_the_other_vendor_has_stays_on_its_nodes(answers):
    for record in "gpu:sm_active:ratio", "node:gpu_card_slices:max":
        assert {labels["node"] for labels, _ in answers[record]} == {"nvidia"}
    assert answers["gpu:power_of_limit:ratio"] == []


def test_partitions_are_not_taken_for_sharing(answers):
    assert set(by(answers["node:gpu_replicas:max"], "node").values()) == {1}


def test_only_the_faulty_nodes_have_an_alert_coming(answers):
    found = {(labels["alertname"], labels["node"]) for labels, _ in answers["ALERTS"] if "node" in labels}
    assert {pair for pair in found if pair[0] != "GPUAllocatedButIdle"} == {
        *(("GPUExporterDown", node) for node in ("dead", "dead-whole", "died", "labelled")),
        ("GPUExporterAbsent", "nvidia"),  # it has no `up` here
        ("GPUNodeInNoPool", "no-pool"),
        ("GPUNotAllocatable", "withdrawn"),
        ("GPUUnhealthy", "withdrawn"),
        ("GPUTelemetryStale", "frozen"),
        ("GPUUsageUnmeasured", "no-dies"),
    }


def test_a_queues_gpus_are_those_of_both_vendors_together(tmp_path, promtool):
    pools = {name: POOLS[name] for name in ("whole", "cuda")}
    result = compiled(tmp_path, spec(pools, {"sources": {"scheduler": {"kueue": "kueue", "volcano": "volcano"}}}))
    kueue = 'kueue_cluster_queue_resource_usage{job="fleetgen-kueue", cluster_queue="q", flavor="any", resource="%s"}'
    volcano = 'volcano_queue_allocated_scalar_resources{job="fleetgen-volcano", queue_name="q", resource="%s"}'
    used = {kueue % "amd.com/gpu": 3, kueue % "nvidia.com/gpu": 4, volcano % "amd.com/gpu": 2000}
    used[volcano % "nvidia.com/gpu"] = 1000
    asked = 1, "queue:gpus_used:sum"
    answer = ask(promtool, tmp_path, result, {series: f"{value}x2" for series, value in used.items()}, [asked])
    assert by(answer[asked], "scheduler") == {"kueue": 7, "volcano": 3}
