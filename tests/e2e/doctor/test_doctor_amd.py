"""Doctor on a real Prometheus, with series written from the source of AMD's exporter v1.5.1 and its device plugin."""

from itertools import count

import pytest

from fleetgen.process import servers
from tests.support import compiled, spec
from tests.support import doctor_series as nvidia
from tests.support.doctor import assert_finds
from tests.support.doctor_series import examined, lately, series, state

JOB = "fleetgen-amd-exporter"
_DAYS = count()
_ANY = {"nodes": {"min": 0, "max": 50}, "gpus_per_node": 2}
POOLS = {
    "whole": _ANY | {"model": "mi300x"},
    "split": _ANY | {"model": "mi300x", "partitions": 8},
    "older": _ANY | {"model": "mi210"},
    "described": _ANY | {"model": "MI100"},
    "train": _ANY | {"model": "h100"},
}
AMD_LAYERS = ("targets", "up", "versions", "cards", "fields", "values", "attribution", "agreement", "spec")
# The fields of every device, of a card's first device, and of the first device of one generation's cards.
_DEVICE = {"gpu_health": 1, "gpu_used_vram": 283, "gpu_free_vram": 24000, "gpu_total_vram": 24283}
_DEVICE |= {"gpu_ecc_uncorrect_total": 0, "gpu_ecc_correct_total": 0}
_CARD = {"gpu_gfx_activity": 0, "gpu_power_usage": 140, "gpu_clock": 132, "gpu_memory_temperature": 35}
_CARD |= {"gpu_energy_consumed": lambda ago: 1e13 - 8e9 * ago}
_MI210 = {"gpu_average_package_power": 42, "gpu_edge_temperature": 36}
_MI300X = {"gpu_package_power": 140, "gpu_junction_temperature": 40, "pcie_replay_count": 0}
_MI300X |= {"gpu_violation_current_accumulated_counter": lambda ago: 1e8 - 6e4 * ago}
_MI300X |= {
    f"gpu_violation_{limit}_residency_{form}": 0
    for limit in ("processor_hot", "ppt", "socket_thermal", "vr_thermal", "hbm_thermal")
    for form in ("accumulated", "percentage")
}


def node(name, capacity=2, allocatable=None, pool="whole", resource="amd_com_gpu"):
    labels = {"label_feature_node_kubernetes_io_amd_gpu": "true", "label_pool": pool} if pool else {}
    return [
        state("node_labels", node=name, **labels),
        state("node_status_condition", node=name, condition="Ready", status="true"),
        state("node_created", 1_600_000_000, node=name),
        state("node_spec_unschedulable", 0, node=name),
        state("node_status_capacity", capacity, node=name, resource=resource),
        state(
            "node_status_allocatable", capacity if allocatable is None else allocatable, node=name, resource=resource
        ),
    ]


def pod(node, name, devices=1, resource="amd_com_gpu"):
    own = {"namespace": "ml", "pod": name, "node": node, "container": "main", "resource": resource}
    return [*nvidia.pod(node, name), state("pod_container_resource_requests", devices, **own)]


def exporter(name, cards=2, mode="spx", holders=(), readings=(), virtual=False, moved=False):
    """A target. `holders` are by `gpu_id`. `readings` replace those of device 0, and None leaves a field out of all."""
    parts, readings = 8 if mode == "cpx" else 1, dict(readings)
    found = [series("up", job=JOB, instance=name, node=name)]
    for index in range(cards * parts):
        labels = {"job": JOB, "instance": name, "node": name, "hostname": name, "gpu_id": str(index)}
        labels |= {"gpu_compute_partition_type": mode, "gpu_partition_id": "NA" if virtual else str(index % parts)}
        labels |= {} if virtual else {"serial_number": f"69{index // parts}"}
        if holder := dict(holders).get(index):
            labels |= {f"{'exported_' * moved}{key}": text for key, text in (("namespace", "ml"), ("pod", holder))}
        labels |= {"namespace": "kube-amd-gpu", "pod": "default-metrics-exporter-x7k2p"} if moved else {}
        values = _DEVICE | ({} if mode == "none" else {"gpu_gfx_busy_instantaneous": 0})
        if index % parts == 0:
            values |= _CARD | (_MI210 if mode == "none" else _MI300X)
        values |= {field: value for field, value in readings.items() if index == 0 or value is None}
        found += [series(field, value, **labels) for field, value in values.items() if value is not None]
    return found


def samples(name, scraped, kept):
    target = {"job": JOB, "instance": name, "node": name}
    return [
        series("scrape_samples_scraped", scraped, **target),
        series("scrape_samples_post_metric_relabeling", kept, **target),
    ]


def image(tag):
    name = f"docker.io/rocm/device-metrics-exporter:{tag}"
    return [state("pod_container_info", namespace="kube-amd-gpu", pod=f"exporter-{tag}", image_spec=name)]


def healthy():
    return [
        *node("spx") + pod("spx", "pair", 2) + exporter("spx", holders={0: "pair", 1: "pair"}),
        *node("single", 16, pool="split") + pod("single", "part") + exporter("single", mode="cpx", holders={9: "part"}),
        *node("mixed", 16, pool="split", resource="amd_com_cpx_nps4") + exporter("mixed", mode="cpx"),
        *node("mi210", pool="older") + exporter("mi210", mode="none"),
        *node("vm") + exporter("vm", virtual=True, readings={"gpu_package_power": None}),
        *image("v1.5.1"),
    ]


@pytest.fixture(scope="module")
def doctor(program, tmp_path_factory):
    program("prometheus")
    folder = tmp_path_factory.mktemp("amd")
    with servers.prometheus({}, "--web.enable-remote-write-receiver") as server:

        def run(*parts, pools=("whole", "split", "older")):
            selected = {name: POOLS[name] | {"selector": {"pool": name}} for name in pools}
            result = compiled(folder, spec(selected, models={"MI100": {"vendor": "amd", "profiling": False}}))
            entries = [entry for part in parts for entry in part]
            return examined(server, result, entries, 1_700_000_040 + 2 * 86_400 * next(_DAYS))

        yield run


@pytest.fixture(scope="module")
def fleet(doctor):
    silent = [series("up", job=JOB, instance="silent", node="silent")]
    return doctor(
        healthy(),
        node("lost") + exporter("lost", cards=1),
        node("lost-split", 16, pool="split") + exporter("lost-split", cards=1, mode="cpx"),
        node("silent") + silent + samples("silent", 400, 0),
        node("no-health") + exporter("no-health", readings={"gpu_health": None}) + samples("no-health", 90, 90),
        node("frozen") + exporter("frozen", readings={"gpu_energy_consumed": 1e13}),
        node("beyond") + exporter("beyond", readings={"gpu_gfx_activity": 65535}),
        node("moved") + pod("moved", "a") + exporter("moved", holders={0: "a"}, moved=True),
        node("nameless") + pod("nameless", "b") + exporter("nameless"),
        node("half") + pod("half", "c", 2) + exporter("half", holders={0: "c"}),
        node("withdrawn", allocatable=1) + exporter("withdrawn", readings={"gpu_health": 0}),
        node("offered") + exporter("offered", readings={"gpu_health": 0}),
        node("restarting", allocatable=lately(3, 0, 2)) + exporter("restarting"),
        node("stale", 2, pool="split") + exporter("stale", mode="cpx"),
        node("carved", 16) + exporter("carved", mode="cpx"),
        image("v1.3.0"),
    )


def by_subject(layer):
    return {name: f"{finding.evidence}. {finding.fix}" for finding in layer.findings for name in finding.subjects}


def test_a_healthy_cluster_of_whole_partitioned_older_and_virtual_cards_is_ok(doctor):
    layers = doctor(healthy())
    assert {name: layers[name].findings for name in AMD_LAYERS if layers[name].status != "ok"} == {}
    assert layers["cards"].summary == "10 AMD cards reporting"


def test_neither_vendors_checks_mistake_the_others_nodes(doctor):
    cuda = nvidia.node("cuda") + nvidia.pod("cuda", "job", gpu=1)
    layers = doctor(
        healthy(), cuda, nvidia.exporter("cuda", nvidia.card("cuda", 0, "job"), nvidia.card("cuda", 1)), pools=POOLS
    )
    assert {name for layer in AMD_LAYERS for name in by_subject(layers[layer])} <= {"cuda"}  # it has only some fields
    assert [layers[name].status for name in ("cards", "attribution", "agreement", "spec")] == ["ok"] * 4


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("cards", {"lost": "1 of 2 cards", "lost-split": "1 of 2 cards", "silent": "`MetricsFieldPrefix`"}),
        ("fields", {"no-health": "AMD's exporter lacks gpu_health"}),
        ("values", {"frozen": "stood still", "beyond": "over 100%"}),
        ("attribution", {"moved": "`exported_pod`", "nameless": "names none", "half": "ml/c holds 2 devices"}),
        (
            "agreement",
            {
                "withdrawn": "has withdrawn them",
                "offered": "still offers",
                "stale": "16 devices, and the capacity is 2",
            },
        ),
        ("spec", {"carved": "`whole` has 1 partition a card, and on these nodes the count is 8 (`cpx`)"}),
        ("versions", {"kube-amd-gpu/exporter-v1.3.0": "pods on partitions are unmeasured"}),
    ],
)
def test_each_fault_is_named_in_its_layer_and_on_its_node_alone(fleet, layer, expected):
    found = by_subject(fleet[layer])
    assert found.keys() == expected.keys()
    assert [name for name, words in expected.items() if words not in found[name]] == [], found
    assert fleet[layer].status == ("warning" if layer == "versions" else "broken")


def test_a_disagreement_of_a_few_minutes_is_only_mentioned(fleet):
    assert "disagree on restarting, but not yet" in fleet["agreement"].summary


def test_a_foreign_prefix_is_named_where_another_scrape_shows_it(doctor):
    theirs = [series("acme_gpu_used_vram", job="default-metrics-exporter", hostname="one", gpu_id="0")]
    target = [series("up", job=JOB, instance="one", node="one"), *samples("one", 400, 0)]
    layers = doctor(node("one"), pod("one", "a"), target, theirs)
    assert_finds(layers["cards"], "broken", "`acme_gpu_used_vram`", "`amd_exporter.config`")
    assert layers["cards"].findings[0].candidates == ()


def test_accelerators_that_no_pool_counts_are_named(doctor):
    cuda = nvidia.node("cuda") + nvidia.pod("cuda", "job") + nvidia.exporter("cuda")
    others = node("gaudi", 8, pool="", resource="habana_ai_gaudi") + node("tpu", 4, pool="", resource="google_com_tpu")
    others += node("drained", 0, pool="", resource="gpu_intel_com_i915")
    layer = doctor(cuda, others, pools=["train"])["spec"]
    assert_finds(layer, "warning", "Intel Gaudi accelerators, which fleetgen does not support", "Google TPU")
    assert by_subject(layer).keys() == {"gaudi", "tpu"}

    instinct = node("instinct", 64, pool="", resource="amd_com_cpx_nps4")
    assert_finds(doctor(cuda, instinct, pools=["train"])["spec"], "broken", "AMD's GPUs", "instinct", "Add a pool")
    assert_finds(doctor(instinct, pod("instinct", "a"), pools=["train"])["inventory"], "broken", "AMD's GPUs")


def test_a_described_model_may_be_of_either_generation(doctor):
    no_dies = {"gpu_gfx_busy_instantaneous": None}
    layers = doctor(
        node("older", pool="described") + exporter("older", mode="none"),
        node("newer", pool="described") + pod("newer", "job") + exporter("newer", holders={0: "job"}),
        node("no-dies", 16, pool="described") + exporter("no-dies", mode="cpx", readings=no_dies),
        pools=("described",),
    )
    found = by_subject(layers["fields"])
    assert list(found) == ["no-dies"]
    assert "gpu_gfx_busy_instantaneous" in found["no-dies"]
