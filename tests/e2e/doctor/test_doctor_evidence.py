"""Doctor on a real Prometheus without rules, whose series are those of public bug reports: a situation on each node."""

import re
from itertools import count

import pytest

from fleetgen.process import servers
from tests.support import POOL, compiled, spec
from tests.support.doctor import assert_finds, said
from tests.support.doctor_series import BUSY, JOB, T4, card, examined, exporter, lately, node, pod, series, state

_DAYS = count()
_ANY = {"nodes": {"min": 0, "max": 50}, "gpus_per_node": 2}
POOLS = {
    "train": POOL | _ANY | {"model": "h100"},
    "split": _ANY | {"model": "t4", "sharing": {"replicas": 10}},
    "sliced": _ANY | {"model": "h100", "mig": {"strategy": "mixed", "profiles": {"3g.40gb": 2}}},
    "spark": _ANY | {"model": "gb10", "gpus_per_node": 1},
}
NO_PROFILING = {"PROF_SM_ACTIVE": 0, "PROF_GR_ENGINE_ACTIVE": 0}


@pytest.fixture(scope="module")
def doctor(program, tmp_path_factory):
    program("prometheus")
    pools = {name: pool | {"selector": {"pool": name}} for name, pool in POOLS.items()}
    usual = compiled(tmp_path_factory.mktemp("evidence"), spec(pools))
    with servers.prometheus({}, "--web.enable-remote-write-receiver") as server:

        def run(*parts, result=usual):
            entries = [entry for part in parts for entry in part]
            return examined(server, result, entries, 1_700_000_040 + 2 * 86_400 * next(_DAYS))

        run.usual = usual
        yield run


def xid(name, code):
    return [series("DCGM_EXP_XID_ERRORS_COUNT", lambda ago: int(ago > 15), job=JOB, node=name, xid=str(code))]


def two_holders(name, readings=BUSY, named=("a", "b")):
    cards = (card(name, i, f"{name}-{p}" if p in named else "", readings) for i, p in enumerate("ab"))
    return [*pod(name, f"{name}-a", gpu=1), *pod(name, f"{name}-b", gpu=1), *exporter(name, *cards)]


def instances(name, index, readings=()):
    own = {"DEV_GPU_UTIL": None} | dict(readings)
    return [entry for i in "12" for entry in card(name, index, "", own, GPU_I_ID=i, GPU_I_PROFILE="3g.40gb")]


def healthy():
    return node("fine") + two_holders("fine")


def mig_node(name, capacity):
    return node(name, capacity, pool="sliced", resource="mig_3g_40gb", replicas="0")


@pytest.fixture(scope="module")
def fleet(doctor):
    stuck_lately = BUSY | {field: lately(8, 0, 0.9) for field in NO_PROFILING}
    work_lately = {field: lately(8, value, 0) for field, value in BUSY.items()}
    return doctor(
        healthy(),
        # Nothing is wrong with these.
        node("idle") + exporter("idle"),
        node("tiny") + two_holders("tiny", NO_PROFILING | {"DEV_GPU_UTIL": 100, "PROF_GR_ENGINE_ACTIVE": 1}),
        node("vms", None, pool="", product="", count="", replicas="", workload_config="vm-passthrough"),
        node("vms-in-pool", 0, workload_config="vm-passthrough"),
        mig_node("mig", 4) + exporter("mig", instances("mig", 0), instances("mig", 1)),
        mig_node("uncarved", 2) + exporter("uncarved", instances("uncarved", 0), card("uncarved", 1)),
        node("sidecar") + pod("sidecar", "s", gpu=1, sidecar=1),
        exporter("sidecar", card("sidecar", 0, "s", BUSY), card("sidecar", 1, "s", BUSY)),
        # These disagreements are young.
        node("restart", 2, lately(3, 0, 2)) + exporter("restart"),
        node("relayout", lately(10, 0, 2)) + exporter("relayout"),
        node("pause") + two_holders("pause", stuck_lately),
        node("drain") + exporter("drain", card("drain", 0, "", work_lately), card("drain", 1)),
        # These last.
        node("withdrawn", 2, 1) + exporter("withdrawn") + xid("withdrawn", 94),
        node("gap", lambda ago: None if ago in (5, 6) else 2, 1) + exporter("gap"),
        node("no-plugin", 0) + exporter("no-plugin"),
        node("inflated", 20) + exporter("inflated"),
        node("inflated-bare", 20, count="", replicas="") + exporter("inflated-bare"),
        node("declared", 20, pool="split", product=T4) + exporter("declared"),
        node("mislabelled", count="8") + exporter("mislabelled"),
        mig_node("mig-short", 2) + exporter("mig-short", instances("mig-short", 0), instances("mig-short", 1)),
        node("outsider") + exporter("outsider", card("outsider", 0, "", BUSY), card("outsider", 1)),
        node("beside") + pod("beside", "idler", gpu=1),
        exporter("beside", card("beside", 0, "idler"), card("beside", 1, "", BUSY)),
        node("stuck") + two_holders("stuck", BUSY | NO_PROFILING) + xid("stuck", 31),
        node("no-util") + two_holders("no-util", BUSY | {"DEV_GPU_UTIL": 0}),
        # Cards and holders that the exporter does not show.
        node("off-bus", 2, 1) + exporter("off-bus", card("off-bus", 0)) + xid("off-bus", 79),
        node("gsp") + exporter("gsp", []) + xid("gsp", 119),
        node("short") + exporter("short", card("short", 0)),
        node("half") + two_holders("half", named="a"),
        node("nameless") + two_holders("nameless", named=()),
        node("half-sidecar") + pod("half-sidecar", "h", gpu=1, sidecar=1),
        exporter("half-sidecar", card("half-sidecar", 0, "h", BUSY), card("half-sidecar", 1, "", BUSY)),
        node("switched-off", deploy_dcgm_exporter="false"),
        node("no-target"),
        # Other ways to hand out cards.
        node("hami", 20, pool="split", product=T4) + pod("hami", "quarter", gpu=1, gpucores=25, gpumem=3000),
        exporter("hami", card("hami", 0, "", BUSY), card("hami", 1)),
        node("hami-bare", 20) + pod("hami-bare", "hami-device-plugin-4q4tm", "kube-system"),
        pod("hami-bare", "whole", gpu=1) + exporter("hami-bare"),
        node("kai")
        + pod("kai", "gpu-reservation-kai-x7k2p", "kai-resource-reservation", gpu=1)
        + pod("kai", "halfling"),
        exporter(
            "kai",
            card("kai", 0, "gpu-reservation-kai-x7k2p", BUSY, namespace="kai-resource-reservation"),
            card("kai", 1),
        ),
        pod("idle", "gpu-reservation-of-ours", gpu=1, phase="Pending"),
        node("dra", None) + pod("dra", "claimer"),
        exporter("dra", card("dra", 0, "claimer", BUSY, dra_driver_name="gpu.nvidia.com"), card("dra", 1)),
        node("perhaps-dra", None) + pod("perhaps-dra", "unasked"),
        exporter("perhaps-dra", card("perhaps-dra", 0, "unasked", BUSY), card("perhaps-dra", 1)),
    )


def about(layer, subject):
    (finding,) = (finding for finding in layer.findings if subject in finding.subjects)
    return finding


def test_each_node_is_named_by_its_own_layer_alone(fleet):
    # The test's cards have only some of the fields, and the server has no rules.
    named = {
        name: sorted(subject for finding in layer.findings for subject in finding.subjects)
        for name, layer in fleet.items()
        if layer.findings and name not in ("fields", "rules")
    }
    assert named == {
        "dra": ["ml/claimer", "ml/unasked"],
        "fractions": ["hami-bare", "kai-resource-reservation/gpu-reservation-kai-x7k2p", "ml/quarter"],
        "targets": ["no-target", "switched-off"],
        "cards": ["gsp", "off-bus", "short"],
        "attribution": ["half", "half-sidecar", "nameless"],
        "agreement": [
            *("beside", "declared", "gap", "inflated", "inflated-bare", "mig-short", "mislabelled", "no-plugin"),
            *("no-util", "outsider", "stuck", "withdrawn"),
        ],
        "spec": ["vms", "vms-in-pool"],
    }


@pytest.mark.parametrize(
    ("layer", "subject", "warning", "evidence", "causes"),
    [
        ("agreement", "withdrawn", False, "capacity is 2, and only 1 .* after XID 94", ["marked a card as unhealthy"]),
        ("agreement", "no-plugin", False, "capacity is 0; the exporter shows 2 cards", ["does not run", "DRA"]),
        (
            "agreement",
            "inflated",
            False,
            "is 20; .* 2 cards; .*count=2.*replicas=1.* 2 cards without",
            ["shares", "gone"],
        ),
        (
            "agreement",
            "declared",
            True,
            "is 20; .*replicas=1`; the spec says 2 cards with 10",
            ["gpu.replicas` does not"],
        ),
        ("agreement", "mislabelled", True, "is 2; the exporter shows 2 cards; .*count=8", ["label is out of date"]),
        ("agreement", "mig-short", False, "capacity is 2; .* 4 MIG instances", ["started before"]),
        ("agreement", "outsider", False, "work on 1 device.* request 0 GPUs", ["VISIBLE", "outlived", "outside"]),
        ("agreement", "stuck", False, "2 cards .* XID 31.* 0.00; `GPU_UTIL` is 100%; .* 574 W", ["stopped", "Nsight"]),
        ("agreement", "no-util", False, "0.90; `GPU_UTIL` is 0%; power is 574 W", ["`GPU_UTIL` is stuck"]),
        ("cards", "off-bus", False, "1 of 2 cards, after XID 79", ["off the bus"]),
        ("cards", "gsp", False, "0 of 2 cards, after XID 119", ["reboot"]),
        ("cards", "short", False, "1 of 2 cards$", ["off the bus", "does not see every card"]),
        ("attribution", "half", False, "names 1 of the 2 pods .* not ml/half-b", ["record", "does not match"]),
        ("attribution", "half-sidecar", False, "ml/h holds 2 GPUs, .* on 1", ["sidecar", "record", "does not match"]),
        ("attribution", "nameless", False, "names none", ["socket", "GKE", "relabeling"]),
        ("targets", "switched-off", False, "gpu.deploy.dcgm-exporter=false", ["dcgm-exporter=true"]),
        ("targets", "no-target", False, "No exporter is a scrape target", ["DaemonSet", "cannot start"]),
        ("fractions", "ml/quarter", False, "^HAMi .*gpucores", ["Add `allocation: hami` to the pool `split`"]),
        ("fractions", "hami-bare", False, "^HAMi .* device plugin", ["deviceSplitCount"]),
        ("fractions", "kai-resource-reservation/gpu-reservation-kai-x7k2p", False, "^KAI", ["gpu-fraction"]),
        (
            "dra",
            "ml/claimer",
            False,
            "hold GPUs by Dynamic Resource Allocation",
            ["Add `allocation: dra` to the pool `train`"],
        ),
        ("spec", "vms", True, "go to virtual machines", ["No pool selects their nodes"]),
        ("spec", "vms-in-pool", True, "go to virtual machines", ["Add `allocation: passthrough` to the pool `train`"]),
        ("dra", "ml/unasked", False, "request no GPU", ["(DRA) hands out the cards"]),
    ],
)
def test_a_finding_gives_both_sides_and_only_the_causes_that_they_leave(
    fleet, layer, subject, warning, evidence, causes
):
    finding = about(fleet[layer], subject)
    assert re.search(evidence, finding.evidence), finding
    given = [" ".join(candidate) for candidate in finding.candidates] or [finding.fix]
    assert len(given) == len(causes), finding
    assert all(words in text for words, text in zip(causes, given, strict=True)), finding
    assert finding.warning == warning


def test_what_passes_or_is_by_design_is_only_mentioned(fleet):
    assert (
        fleet["agreement"].summary
        == "sources disagree on drain, pause, relayout and 1 more, but not yet for 15 minutes"
    )
    assert fleet["targets"].summary == "no exporter is expected on 2 nodes whose cards go to virtual machines"


def test_a_store_of_several_clusters_gives_the_same_disagreement(doctor):
    def within(cluster, entries):
        return [(labels | {"cluster": cluster}, value) for labels, value in entries]

    east = node("n", 2, 1) + two_holders("n", BUSY | NO_PROFILING)
    layers = doctor(within("east", east), within("west", node("n") + two_holders("n")))
    assert [finding.evidence[:22] for finding in layers["agreement"].findings] == [
        "The node's capacity is",
        "The readings of 2 card",
    ]


def test_a_healthy_gb10_breaks_no_layer(doctor):
    """It has no profiling, framebuffer, ECC, row remapping, NVLink or power limit."""
    lacks = re.compile("_PROF_|_FB_|_ECC_|_REMAP|_RETIRED_|_NVLINK_|_LIMIT$|_MEM_CLOCK")
    (energy,) = (entry for entry in card("spark", 0, "job") if "ENERGY" in entry[0]["__name__"])
    read = [metric.name for metric in doctor.usual.plan.clusters[0].exporter_metrics]
    fields = [(energy[0] | {"__name__": name}, 12) for name in read if not lacks.search(name) and "ENERGY" not in name]
    spark = node("spark", 1, pool="spark", product="NVIDIA-GB10", count="1") + pod("spark", "job", gpu=1)
    layers = doctor(spark, exporter("spark", [energy, *fields]))
    assert {name for name, layer in layers.items() if layer.findings} == {"rules"}
    assert layers["fields"].status == layers["attribution"].status == "ok"


def test_the_gpu_operator_s_dra_mode_is_the_first_broken_layer(doctor):
    bare = node("n", None, pool="", product="", count="", replicas="")
    layers = doctor(bare, pod("n", "nvidia-dcgm-exporter-dra-b2x9z", "gpu-operator"))
    first = next(layer for layer in layers.values() if layer.status == "broken")
    assert_finds(first, "broken", "DRA mode")


def image(name, reference, namespace="monitoring", running=None):
    return [
        state("pod_container_info", namespace=namespace, pod=name, image_spec=reference, image=running or reference)
    ]


def reasons(*more):
    known = ("Evicted", "NodeAffinity", "NodeLost", "Shutdown", "UnexpectedAdmissionError", *more)
    return [state("pod_status_reason", 0, namespace="ml", pod="fine-a", reason=reason) for reason in known]


_KSM = "registry.k8s.io/kube-state-metrics/kube-state-metrics"


@pytest.mark.parametrize(
    ("evidence", "says"),
    [
        (image("kps-kube-state-metrics-0", f"mirror:5000/{_KSM}:v2.18.0@sha256:0f", running="sha256:0f"), "is v2.18.0"),
        ([series("kube_state_metrics_build_info", version="v2.9.2", instance="ksm:8081")], "is v2.9.2"),
        (reasons(), "is older than v2.19.0"),
    ],
)
def test_a_kube_state_metrics_without_the_reason_for_gated_pods_is_named(doctor, evidence, says):
    layer = doctor(healthy(), evidence)["versions"]
    assert_finds(layer, "warning", f"kube-state-metrics {says}", "needs v2.19.0", "SchedulingGated")
    assert len(layer.findings) == 1
    assert "cannot tell the version of dcgm-exporter, which must be 4.8.3 or later" in layer.summary


def test_versions_that_are_new_enough_are_listed_and_another_tool_s_copy_is_ignored(doctor):
    layer = doctor(
        healthy(),
        image("kps-kube-state-metrics-0", f"{_KSM}:v2.19.0") + image("costs", f"{_KSM}:v1.9.8", "kubecost"),
        image("exporter", "nvcr.io/nvidia/k8s/dcgm-exporter:4.6.0-4.8.3-distroless", "gpu-operator"),
        [series("prometheus_operator_build_info", version="0.100.0")],
    )["versions"]
    assert layer.status == "ok"
    listed = r"Prometheus 3\.\S+; prometheus-operator 0.100.0; kube-state-metrics v2.19.0; dcgm-exporter 4.8.3"
    assert re.fullmatch(listed, layer.summary)


def test_a_tag_that_is_no_version_is_not_guessed_at(doctor):
    layer = doctor(healthy(), image("kps-kube-state-metrics-0", f"{_KSM}:latest"), reasons("SchedulingGated"))[
        "versions"
    ]
    assert layer.status == "ok"
    assert "cannot tell the version of kube-state-metrics, which must be v2.19.0 or later" in layer.summary


def test_old_components_cost_only_what_the_fleet_uses(doctor, tmp_path):
    old = [
        *image("exporter", "nvcr.io/nvidia/k8s/dcgm-exporter:4.4.2-4.7.0-distroless", "gpu-operator"),
        series("prometheus_build_info", version="2.41.0", instance="old:9090"),
        series("prometheus_operator_build_info", version="0.72.0"),
    ]
    layer = doctor(healthy(), old, card("fine", 0, "", {"DEV_NVLINK_COUNT_RX_ERRORS": 0})[-1:])["versions"]
    assert [finding.evidence.partition(", by")[0] for finding in layer.findings if "needs" in finding.evidence] == [
        *("Prometheus is 2.41.0", "prometheus-operator is 0.72.0", "dcgm-exporter is 4.7.0", "DCGM is 4.4.2")
    ]
    assert re.findall(r"Before ([\d.]+),", said(layer)[1]) == ["2.42.0", "0.73.0", "4.8.2", "4.8.3", "4.5.3"]
    (finding,) = doctor(healthy(), old[:1], result=compiled(tmp_path, spec()))["versions"].findings
    assert finding.evidence.startswith("dcgm-exporter is 4.7.0, by its image's tag, and the output is built for 4.8.3")


def test_without_metadata_a_relabeling_is_only_a_candidate_and_only_if_samples_are_dropped(doctor):
    def scraped(name, kept):
        counts = {"scrape_samples_scraped": 60, "scrape_samples_post_metric_relabeling": kept}
        return node(name) + exporter(name) + [series(m, n, job=JOB, node=name) for m, n in counts.items()]

    layer = doctor(healthy(), scraped("all-kept", 60), scraped("some-dropped", 12))["fields"]
    assert "relabeling" not in about(layer, "all-kept").fix
    assert "keeps 12 of the 60 samples" in about(layer, "some-dropped").evidence
    assert [cause.split()[-1] for cause, _ in about(layer, "some-dropped").candidates] == ["them."] * 3
    assert "relabeling" in about(layer, "some-dropped").candidates[0].cause


@pytest.mark.parametrize(
    ("up", "kept", "causes"),
    [
        (1, 800, ["relabeling", "leave them out", "may not list"]),
        (1, 900, ["leave them out", "may not list"]),
        (0, 900, ["`sample_limit`", "limits on labels", "cannot parse"]),
    ],
)
def test_missing_requests_are_explained_by_the_scrape_of_kube_state_metrics(doctor, up, kept, causes):
    scrape = {"up": up, "scrape_samples_scraped": 900, "scrape_samples_post_metric_relabeling": kept}
    others = [entry for entry in healthy() if entry[0]["__name__"] != "kube_pod_container_resource_requests"]
    layers = doctor(others, [series(name, n, job="kube-state-metrics", instance="ksm") for name, n in scrape.items()])
    (finding,) = layers["inventory"].findings
    assert all(words in cause for words, (cause, _) in zip(causes, finding.candidates, strict=True))
    assert layers["dra"].findings == ()  # the exporter names pods that show no request


def test_a_named_pod_without_a_request_may_have_another_cause_than_dra(doctor):
    named = node("n", None) + pod("n", "p", vgpu=1) + exporter("n", card("n", 0, "p", BUSY), card("n", 1))
    (finding,) = doctor(named)["dra"].findings
    words = ("DRA", "resource name", "relabeling")
    assert all(word in cause for word, (cause, _) in zip(words, finding.candidates, strict=True))


def test_a_pool_that_is_short_by_its_nodes_for_virtual_machines_is_only_warned_of(doctor, tmp_path):
    host = node("vms", None, pool="", product="", count="", replicas="", workload_config="vm-passthrough")
    layers = doctor(healthy(), host, result=compiled(tmp_path, spec({"train": POOL | {"gpus_per_node": 2}})))
    assert_finds(layers["spec"], "warning", "`train` has 1 node, and the spec says 2")
    assert layers["targets"].status == "ok"
