"""The optional sources on promtool: what their records say, and which BMCs are asked."""

import json
import re
import subprocess

import pytest

from fleetgen.model import SimPod
from fleetgen.sim import build
from tests.support import compiled, unpack
from tests.support.factory import RACKS, SOURCE_SETTINGS, FactoryFleet, factory, labels, only, scrape, values
from tests.support.operator_model import snake_case

pytestmark = pytest.mark.long(seconds=40)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return FactoryFleet(tmp_path_factory.mktemp("factory"), factory())


@pytest.mark.parametrize(
    ("bmc", "node", "asked"),
    [
        ({}, {}, "gpu-7-bmc.example.com"),
        (
            {"address": None, "address_label": "a.io/bmc"},
            {"__meta_kubernetes_node_label_a_io_bmc": "10.0.0.7"},
            "10.0.0.7",
        ),
    ],
)
def test_prometheus_asks_the_exporter_for_each_nodes_bmc(tmp_path, promtool3, bmc, node, asked):
    (target,) = bmc_targets(tmp_path, promtool3, only(bmc=SOURCE_SETTINGS["bmc"] | bmc), {"gpu-7": node})
    wanted = {
        "__address__": "ipmi-exporter.monitoring:9290",
        "__param_target": asked,
        "node": "gpu-7",
        "cluster": "dc1",
    }
    assert wanted.items() <= target.items()


def test_only_the_nodes_of_its_pools_have_their_bmc_asked(tmp_path, promtool3):
    data, pool = only(bmc=SOURCE_SETTINGS["bmc"] | {"pools": "own"}), {"model": "h100", "nodes": 1, "gpus_per_node": 1}
    selectors = {"rented": {"a.io/cloud": "yes"}, "own": {"size": ["big", "x.l"], "site": "here"}}
    data["clusters"]["dc1"]["pools"] = {name: pool | {"selector": selector} for name, selector in selectors.items()}
    own = {"size": "x.l", "site": "here"}
    given = {"own": own, "rented": own | {"a_io_cloud": "yes"}, "other": own | {"size": "xxl"}, "bare": {}}
    nodes = {name: {f"__meta_kubernetes_node_label_{k}": v for k, v in pairs.items()} for name, pairs in given.items()}
    assert [target["node"] for target in bmc_targets(tmp_path, promtool3, data, nodes)] == ["own"]


def bmc_targets(folder, promtool3, data, nodes):
    """The labels of the targets that Prometheus keeps, of nodes with these discovered labels."""
    rules = list(map(snake_case, scrape(compiled(folder, data), "bmc")["relabelings"]))
    groups = [
        {"targets": ["kubelet:10250"], "labels": {"__meta_kubernetes_node_name": name, **discovered}}
        for name, discovered in nodes.items()
    ]
    # With static_configs, promtool would keep a core busy until its timeout.
    (folder / "nodes.json").write_text(json.dumps(groups), encoding="utf-8")
    job = {"job_name": "bmc", "file_sd_configs": [{"files": [str(folder / "nodes.json")]}], "relabel_configs": rules}
    (folder / "p.yml").write_text(json.dumps({"scrape_configs": [job]}), encoding="utf-8")
    command = [promtool3, "check", "service-discovery", "--timeout=7s", folder / "p.yml", "bmc"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return [target["labels"] for target in found if target["labels"]]


def test_the_other_makes_and_the_specs_own_metrics_pass_their_emitted_tests(tmp_path, promtool3):
    data = only(
        bmc={"protocol": "redfish", "exporter": "idrac:9348", "address_label": "bmc", "inlet_sensor": 'In "(1)" $ours'},
        power={"exporter": "snmp", "module": "raritan_pdu2", "watts_per_unit": 0.1, "racks": RACKS},
        cooling={"leak": "detector_health > bool 1 # 1 is dry", "flow_lpm": "60 * rate(litres_total[$window])"},
        storage={"vast": SOURCE_SETTINGS["storage"]["vast"]},
        scheduler={"kai": "kai-scheduler"},
    )
    metric = {"labels": ["rack"], "series": 2}
    data["custom"] = {"metrics": {"detector_health": metric, "litres_total": metric | {"type": "counter"}}}
    out = unpack(compiled(tmp_path, data), tmp_path / "out")
    tests = [
        p for p in out.glob("clusters/*/tests/*") if re.search("BMC|Part|Inlet|Rack|Cool|Storage|Sched|Queue", p.name)
    ]
    assert {test.stem for test in tests} == {
        *("GPUBMCTelemetryAbsent", "GPUNodePartFailing", "GPUNodeInletHot"),
        *("GPURackPowerHigh", "GPURackPowerTelemetryAbsent", "GPUSchedulerTelemetryAbsent"),
        *("GPUCoolantLeak", "GPUCoolantFlowLow", "GPUCoolingTelemetryAbsent"),
        *("GPUStorageArraySlow", "GPUStorageArrayTelemetryAbsent"),
    }
    run = subprocess.run([promtool3, "test", "rules", *tests], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


def test_throughput_rises_while_goodput_falls(fleet, promtool3):
    records = ("requests:rate", "output_tokens:rate", "good_requests:rate", "cost_per_million_tokens:ratio")
    queries = [(minute, f"model:{record}") for minute in (6, 13) for record in records]
    answers = [rows[0][1] for rows in fleet.play(promtool3, ["inference-overloaded"], queries, onset=7)]
    # Two servers take 8 requests a second each, of 200 tokens, and then 1.6 times that with a quarter in time.
    # Their two cards cost 7.20 an hour, or 0.002 a second.
    assert answers[:4] == pytest.approx([16, 3200, 16, 2000 / 3200])
    assert answers[4:] == pytest.approx([25.6, 5120, 6.4, 2000 / 5120])


def test_records_are_in_base_units_whatever_the_exporters(fleet, promtool3):
    sim = fleet.sim()
    sim.nodes[0].state["rack_power_share"] = 0.75
    queued = {"kueue.x-k8s.io/cluster-queue-name": "research"}
    sim.pods += [
        SimPod("llm", name, requests={"nvidia.com/gpu": 2}, labels=pod_labels, state={"created": 60})
        for name, pod_labels in (("queued", queued), ("bare", {}))
    ]
    queries = [
        'rack:power_headroom_watts:sum{rack="r1"}',
        'queue:gpus_used:sum{queue="queue-0"}',
        "array:storage_request_seconds:mean",
        "pod:gpu_wait_seconds:max",
    ]
    headroom, used, array, waits = fleet.play(promtool3, [], [(6, query) for query in queries], sim=sim)
    assert values(headroom, "rack") == pytest.approx({"r1": 12_000})
    assert values(used, "scheduler") == {"kueue": 12, "kai": 12, "volcano": 12}
    assert values(array, "operation") == pytest.approx({"read": 0.004, "write": 0.004})
    assert values(waits, "pod", "team", "queue") == {"queued/language/research": 300, "bare/language/": 300}


def test_each_owners_label_groups_its_pods(tmp_path, promtool3):
    lab = FactoryFleet(tmp_path, only(training={"job_label": "example.com/run"}))
    sim = build.empty_cluster(lab.cluster.context)
    plain, lws = {"batch.kubernetes.io/job-name": "plain"}, "leaderworkerset.sigs.k8s.io/"
    given = {
        "mine": {"example.com/run": "mine", **plain},
        "set": {"jobset.sigs.k8s.io/jobset-name": "set", **plain},
        "torch": {"training.kubeflow.org/job-name": "torch"},
        "ray": {"ray.io/cluster": "ray"},
        "lws-3": {f"{lws}name": "lws", f"{lws}group-index": "3"},
        "vc": {"volcano.sh/job-name": "vc"},
        "group": {"kueue.x-k8s.io/pod-group-name": "group"},
        "plain": plain,
    }
    units = [(node, unit) for node in sim.nodes for unit in build.free_units(node)]
    for (job, pod_labels), (node, unit) in zip(given.items(), units, strict=True):
        build.start_pod(sim, "llm", f"pod-of-{job}", node, [unit], 0.7).labels.update(pod_labels)
    (members,) = lab.play(promtool3, [], [(2, "pod:gpu_workload:info")], sim=sim)
    assert labels(members, "pod", "workload") == sorted((f"pod-of-{job}", job) for job in given)
