"""The optional sources: what they emit, what they refuse, and what their records say."""

import json
import re
import subprocess

import pytest

from fleetgen.commands.simulate.harness import serving
from fleetgen.compiler import compile_spec
from fleetgen.model import Metric, SimPod
from fleetgen.model.simulation import SimSetup
from fleetgen.sim import build
from tests.factory import EXAMPLE, SOURCES, Stage, factory, labels, values
from tests.support import compiled, manifests, refusal, unpack

SIGNS = {
    "host": "node_pressure_|container_cpu_cfs|GPUHost",
    "fabric": "node_infiniband_|GPUFabric",
    "storage": "mountstats|lustre_|vast_|GPUStorage",
    "bmc": "ipmi_|GPUBMC|GPUNodeInletHot",
    "power": "rPDU2|GPURackPower",
    "cooling": "cdu_|GPUCool",
    "scheduler": "kueue_pending|kai_queue|volcano_queue|GPUQueue",
    "inference": "vllm:|GPUInference",
    "training": "jobset|GPUJob",
}
GIVEN = factory()["clusters"]["dc1"]["sources"]
RACKS = {"r1": {"watts": 1000, "pdus": "pdu-1"}}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("factory"), factory())


@pytest.fixture(scope="module")
def tool(program):
    return program("promtool")


def only(*names, **more):
    return factory(**{name: None for name in SOURCES if name not in names} | more)


def scrape(result, name):
    (found,) = (
        o["spec"]
        for o in manifests(result)
        if o["metadata"]["name"] == f"fleetgen-{name}" and o["kind"] != "PrometheusRule"
    )
    return (found.get("endpoints") or found.get("podMetricsEndpoints") or [found])[0]


@pytest.mark.parametrize(
    "on", [(), ("host", "storage", "power", "scheduler"), ("fabric", "bmc", "inference"), ("cooling", "training")]
)
def test_a_source_is_in_the_output_only_while_it_is_on(tmp_path, on):
    files = compiled(tmp_path, only(*on)).files
    text = "".join(data.decode() for path, data in files.items() if path != "README.md")
    assert {name for name, sign in SIGNS.items() if re.search(sign, text)} == set(on)
    boards = {
        "investigate": True,
        "facility": {"bmc", "power", "cooling"} & set(on),
        "inference": "inference" in on,
        "training": "training" in on,
    }
    assert {name for name in boards if f"dashboards/{name}.json" in files} == {name for name in boards if boards[name]}


def test_the_coverage_matrix_says_what_is_collected_where(tmp_path):
    data = only("host")
    data["clusters"]["dc2"] = only("host", "bmc")["clusters"]["dc1"]
    readme = compiled(tmp_path, data).files["README.md"].decode()
    for row in (
        "| Host CPU, memory and disk | Yes | node-exporter, cAdvisor |",
        "| Fans, power supplies, DIMMs and inlet air | In `dc2` | ipmi_exporter |",
        "| Rack power | No | Set `sources.power` on a cluster |",
        "| Logs | Not covered |",
    ):
        assert row in readme


def test_a_scrape_keeps_what_is_read_and_holds_secrets_only_by_reference(stage):
    assert set(scrape(stage.result, "pdu")["metricRelabelings"][0]["regex"].split("|")) == {"rPDU2DeviceStatusPower"}
    assert "idrac" not in scrape(stage.result, "bmc")["metricRelabelings"][0]["regex"]
    assert scrape(stage.result, "vast")["basicAuth"]["password"] == {"name": "vast-metrics", "key": "password"}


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
def test_prometheus_asks_the_exporter_for_each_nodes_bmc(tmp_path, tool, bmc, node, asked):
    (target,) = bmc_targets(tmp_path, tool, only(bmc=GIVEN["bmc"] | bmc), {"gpu-7": node})
    wanted = {
        "__address__": "ipmi-exporter.monitoring:9290",
        "__param_target": asked,
        "node": "gpu-7",
        "cluster": "dc1",
    }
    assert wanted.items() <= target.items()


def test_only_the_nodes_of_its_pools_have_their_bmc_asked(tmp_path, tool):
    data, pool = only(bmc=GIVEN["bmc"] | {"pools": "own"}), {"model": "h100", "nodes": 1, "gpus_per_node": 1}
    selectors = {"rented": {"a.io/cloud": "yes"}, "own": {"size": ["big", "x.l"], "site": "here"}}
    data["clusters"]["dc1"]["pools"] = {name: pool | {"selector": its} for name, its in selectors.items()}
    own = {"size": "x.l", "site": "here"}
    given = {"own": own, "rented": own | {"a_io_cloud": "yes"}, "other": own | {"size": "xxl"}, "bare": {}}
    nodes = {name: {f"__meta_kubernetes_node_label_{k}": v for k, v in its.items()} for name, its in given.items()}
    assert [target["node"] for target in bmc_targets(tmp_path, tool, data, nodes)] == ["own"]


def bmc_targets(folder, tool, data, nodes):
    """The labels of the targets that Prometheus keeps, of nodes with these discovered labels."""
    rules = snake_case(scrape(compiled(folder, data), "bmc")["relabelings"])
    static = [
        {"targets": ["kubelet:10250"], "labels": {"__meta_kubernetes_node_name": name, **its}}
        for name, its in nodes.items()
    ]
    job = {"job_name": "bmc", "static_configs": static, "relabel_configs": rules}
    (folder / "p.yml").write_text(json.dumps({"scrape_configs": [job]}), encoding="utf-8")
    command = [tool, "check", "service-discovery", "--timeout=7s", folder / "p.yml", "bmc"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return [target["labels"] for target in found if target["labels"]]


def snake_case(rules):
    return [
        {re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", key): value for key, value in rule.items()} for rule in rules
    ]


@pytest.mark.parametrize(
    ("sources", "problem", "said"),
    [
        ({"fabric": GIVEN["fabric"] | {"pools": "trian"}}, "sources/unknown-pool", "Did you mean `train`?"),
        ({"fabric": {"gbps": 400}}, "spec/missing-key", "ports_per_node"),
        ({"storage": {"vast": GIVEN["storage"]["vast"], "pools": "trian"}}, "sources/unknown-pool", "`trian`"),
        ({"storage": {"nfs": False}}, "sources/no-storage-system", "names no system"),
        ({"bmc": GIVEN["bmc"] | {"address_label": "bmc"}}, "sources/bmc-address", "exactly one"),
        ({"bmc": GIVEN["bmc"] | {"address": "$1.{node}"}}, "spec/bad-value", "{node}"),
        ({"bmc": GIVEN["bmc"] | {"exporter": "http://admin:pw@host"}}, "spec/bad-value", "no scheme"),
        ({"power": GIVEN["power"] | {"module": "raritan_pdu2"}}, "sources/pdu-scale", "watts_per_unit"),
        ({"power": GIVEN["power"] | {"racks": RACKS | {"r2": RACKS["r1"]}}}, "sources/shared-address", "pdu-1"),
        ({"inference": GIVEN["inference"] | {"ttft_seconds": 2}}, "sources/not-a-bucket", "Use 1 or 2.5."),
        ({"inference": GIVEN["inference"] | {"port": 8000}}, "spec/bad-value", "a number will not do"),
        ({"cooling": {"racks": {"r1": "cdu"}}}, "sources/cooling-signal", "no signal"),
        ({"cooling": {"leak": "a) or (b"}}, "sources/cooling-signal", "`leak` cannot be used"),
        ({"cooling": {"racks": {"r1": "cdu"}, "leak": "up"}}, "rule/duplicate", "called up"),
        ({"cooling": {"leak": "nobody_scrapes_this"}}, "query/unknown-metric", "custom.metrics"),
        ({"cooling": {"racks": {"r1": "cdu"}, "leak": "sum(wet)"}}, "query/unknown-label", "`rack`"),
        ({"scheduler": {"slurm": "hpc"}}, "spec/bad-value", "kueue"),
    ],
)
def test_bad_settings_are_refused_at_their_line(tmp_path, sources, problem, said):
    found = refusal(tmp_path, only(**sources))
    assert [p.id for p in found if p.at and said in f"{p.cause} {p.fix}"][:1] == [problem], found


def test_a_bad_cooling_query_is_reported_in_its_own_cluster(tmp_path):
    data = only("cooling")
    data["clusters"]["dc2"] = only(cooling={"leak": "misspelt"})["clusters"]["dc1"]
    assert {problem.at.source_line.strip() for problem in refusal(tmp_path, data)} == {"leak: misspelt"}


def test_the_other_makes_and_the_specs_own_metrics_pass_their_emitted_tests(tmp_path, tool):
    data = only(
        bmc={"protocol": "redfish", "exporter": "idrac:9348", "address_label": "bmc", "inlet_sensor": 'In "(1)" $ours'},
        power={"exporter": "snmp", "module": "raritan_pdu2", "watts_per_unit": 0.1, "racks": RACKS},
        cooling={"leak": "detector_health > bool 1 # 1 is dry", "flow_lpm": "60 * rate(litres_total[$window])"},
        storage={"vast": GIVEN["storage"]["vast"]},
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
    run = subprocess.run([tool, "test", "rules", *tests], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


def test_throughput_rises_while_goodput_falls(stage, tool):
    records = ("requests:rate", "output_tokens:rate", "good_requests:rate", "cost_per_million_tokens:ratio")
    queries = [(minute, f"model:{record}") for minute in (6, 13) for record in records]
    answers = [rows[0][1] for rows in stage.play(tool, ["inference-overloaded"], queries, onset=7)]
    # Two servers take 8 requests a second each, of 200 tokens, and then 1.6 times that with a quarter in time.
    # Their two cards cost 7.20 an hour, or 0.002 a second.
    assert answers[:4] == pytest.approx([16, 3200, 16, 2000 / 3200])
    assert answers[4:] == pytest.approx([25.6, 5120, 6.4, 2000 / 5120])


def test_records_are_in_base_units_whatever_the_exporters(stage, tool):
    sim = stage.sim()
    sim.nodes[0].state["rack_power_share"] = 0.75
    queued = {"kueue.x-k8s.io/cluster-queue-name": "research"}
    sim.pods += [
        SimPod("llm", name, requests={"nvidia.com/gpu": 2}, labels=its, state={"created": 60})
        for name, its in (("queued", queued), ("bare", {}))
    ]
    queries = [
        'rack:power_headroom_watts:sum{rack="r1"}',
        'queue:gpus_used:sum{queue="queue-0"}',
        "array:storage_request_seconds:mean",
        "pod:gpu_wait_seconds:max",
    ]
    headroom, used, array, waits = stage.play(tool, [], [(6, query) for query in queries], sim=sim)
    assert values(headroom, "rack") == pytest.approx({"r1": 12_000})
    assert values(used, "scheduler") == {"kueue": 12, "kai": 12, "volcano": 12}
    assert values(array, "operation") == pytest.approx({"read": 0.004, "write": 0.004})
    assert values(waits, "pod", "team", "queue") == {"queued/language/research": 300, "bare/language/": 300}


def test_each_owners_label_groups_its_pods(tmp_path, tool):
    lab = Stage(tmp_path, only(training={"job_label": "example.com/run"}))
    sim = build.whole_fleet(lab.cluster.context)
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
    for (job, its), (node, unit) in zip(given.items(), units, strict=True):
        build.start_pod(sim, "llm", f"pod-of-{job}", node, [unit], 0.7).labels.update(its)
    (members,) = lab.play(tool, [], [(2, "pod:gpu_workload:info")], sim=sim)
    assert labels(members, "pod", "workload") == sorted((f"pod-of-{job}", job) for job in given)


def test_the_examples_series_count_holds_on_a_real_prometheus(program):
    program("prometheus")
    result = compile_spec(EXAMPLE)
    (cluster,) = result.plan.clusters
    sim = build.full_fleet(cluster.context)
    for index, pod in enumerate(sim.pods):
        pod.state |= {"workload": "training", "job": f"job-{index // 8}"} if index < 48 else {"workload": "inference"}
    for setup in cluster.declared(SimSetup):
        setup.apply(cluster.context, sim)
    with serving(result, sim, cluster, every=2) as harness:
        harness.wait_for_rules(4)
        stored = values(harness.prometheus.client.query('count by (__name__) ({__name__=~".+"})'), "__name__")
    said = json.loads(result.files["budget.json"])["clusters"]["dc1"]["metrics"]
    scraped = [m.name for m in cluster.scraped if isinstance(m, Metric) and m.source.scrape]
    assert [name for name in scraped if name not in stored] == []
    for names in (scraped, [name for name in said if name.startswith("DCGM_")], list(cluster.records)):
        real, predicted = sum(stored.get(name, 0) for name in names), sum(said[name] for name in names)
        assert 0.95 * real <= predicted <= 1.1 * real, {
            n: (said[n], stored.get(n)) for n in names if said[n] != stored.get(n, 0)
        }
