"""Doctor on a real Prometheus without rules, whose pools declare DRA, HAMi, KAI and passthrough."""

import re
from itertools import count

import pytest

from fleetgen.process import servers
from tests.support import compiled, spec
from tests.support.doctor import assert_finds
from tests.support.doctor_series import BUSY, T4, card, examined, exporter, lately, node, pod, series, state

_DAYS = count()
_ANY = {"model": "h100", "nodes": {"min": 0, "max": 50}, "gpus_per_node": 2}
POOLS = {
    "train": _ANY,
    "claims": _ANY | {"allocation": "dra"},
    "sliced": _ANY | {"allocation": "dra", "mig": {"strategy": "mixed", "profiles": {"3g.40gb": 2}}},
    "split": _ANY | {"model": "t4", "allocation": "hami"},
    "halves": _ANY | {"allocation": "kai"},
    "vms": _ANY | {"allocation": "passthrough"},
}
NO_LABELS = {"present": "", "product": "", "count": "", "replicas": ""}
OURS = {"job": "fleetgen-dra", "instance": "10.0.0.7:9400"}
SYNCED = [series("up", **OURS), series("fleetgen_dra_synced", **OURS)]
KAI = "kai-resource-reservation"


@pytest.fixture(scope="module")
def doctor(program, tmp_path_factory):
    program("prometheus")
    pools = {name: pool | {"selector": {"pool": name}} for name, pool in POOLS.items()}
    usual = compiled(tmp_path_factory.mktemp("allocations"), spec(pools))
    with servers.prometheus({}, "--web.enable-remote-write-receiver") as server:

        def run(*parts, result=usual):
            entries = [entry for part in parts for entry in part]
            return examined(server, result, entries, 1_700_000_040 + 2 * 86_400 * next(_DAYS))

        yield run


def slices(name, cards=2, offered=None, listed=None):
    listed = cards if listed is None else listed
    figures = {"cards": cards, "listed_cards": listed, "offered_cards": listed if offered is None else offered}
    return [series(f"fleetgen_dra_{metric}", value, node=name, **OURS) for metric, value in figures.items()]


def claim(name, holder, index, share=1, **labels):
    own = {"node": name, "namespace": "ml", "pod": holder, "claim": f"{holder}-gpu", "UUID": f"GPU-{name}-{index}"}
    return [
        series("fleetgen_dra_held_cards", share, **own, **labels, **OURS),
        state("pod_resourceclaim_info", namespace="ml", pod=holder, resourceclaim_name=f"{holder}-gpu"),
    ]


def bare(name, pool="claims", capacity=None):
    """A node with none of NVIDIA's labels."""
    return node(name, capacity, pool=pool, **NO_LABELS)


def claimed(name, index, holder, namespace="ml"):
    return card(name, index, holder, BUSY, namespace=namespace, dra_driver_name="gpu.nvidia.com")


def dra_node(name="dra", pool="claims"):
    """One card for a claim, one for a bridged request, and both for the admin claims of the operator's pods."""
    validator = "nvidia-dra-validator-x4d8n"
    return [
        *bare(name, pool) + pod(name, f"{name}-claimer") + pod(name, f"{name}-bridged", gpu=1),
        *pod(name, validator, "gpu-operator"),
        state("pod_resourceclaim_info", namespace="gpu-operator", pod=validator),
        *exporter(
            name,
            claimed(name, 0, f"{name}-claimer") + claimed(name, 0, validator, "gpu-operator"),
            claimed(name, 1, f"{name}-bridged"),
            *(claimed(name, index, "nvidia-dcgm-exporter-dra-b2x9z", "gpu-operator") for index in (0, 1)),
        ),
    ]


def dra_figures(name="dra"):
    return slices(name) + claim(name, f"{name}-claimer", 0) + claim(name, f"{name}-bridged", 1)


def mig_node():
    def instances(index, readings):
        own = dict(readings) | {"DEV_GPU_UTIL": None}
        return [entry for i in "12" for entry in card("mig", index, "", own, GPU_I_ID=i, GPU_I_PROFILE="3g.40gb")]

    held = pod("mig", "slicer") + claim("mig", "slicer", 0, 6 / 7, slices="3")
    reported = exporter("mig", instances(0, BUSY), instances(1, {}))
    return bare("mig", "sliced") + slices("mig", listed=12 / 7) + held + reported


def annotations(name, **given):
    return [state("pod_annotations", namespace="ml", pod=name, **{f"annotation_{k}": v for k, v in given.items()})]


def hami_node(name="hami", pool="split", capacity=20):
    plugin = pod(name, f"{name}-hami-device-plugin-4q4tm", "kube-system")
    quarter = pod(name, f"{name}-quarter", gpu=1, gpucores=25, gpumem=3000)
    reported = exporter(name, card(name, 0, "", BUSY), card(name, 1))
    return node(name, capacity, pool=pool, product=T4 if pool == "split" else "") + plugin + quarter + reported


def hami_notes(name="hami"):
    return annotations(f"{name}-quarter", hami_io_vgpu_devices_allocated=f"GPU-{name}-0,NVIDIA,3000,25:;")


def kai_node(name="kai", pool="halves"):
    reservation = f"gpu-reservation-{name}-x7k2p"
    pods = pod(name, reservation, KAI, "resource-reservation", gpu=1) + pod(name, f"{name}-half")
    return node(name, pool=pool) + pods + exporter(name, card(name, 0, reservation, BUSY, namespace=KAI), card(name, 1))


def kai_notes():
    pods = ((KAI, "gpu-reservation-kai-x7k2p"), ("ml", "kai-half"))
    groups = [state("pod_labels", namespace=space, pod=name, label_runai_gpu_group="a1") for space, name in pods]
    return annotations("kai-half", gpu_fraction="0.5") + groups


def vm_node(name="vms", pool="vms"):
    return node(name, pool=pool, resource="GH100_H100", **NO_LABELS) + pod(name, f"{name}-launcher", GH100_H100=1)


def healthy():
    plain = (
        node("plain") + pod("plain", "job", gpu=1) + exporter("plain", card("plain", 0, "job", BUSY), card("plain", 1))
    )
    claims = SYNCED + dra_node() + dra_figures() + mig_node()
    return plain + claims + hami_node() + hami_notes() + kai_node() + kai_notes() + vm_node()


def findings(layers):
    """Each finding with its layer. The test's cards have only some of the fields, and the server has no rules."""
    return [
        (name, found) for name, layer in layers.items() if name not in ("fields", "rules") for found in layer.findings
    ]


def test_a_healthy_cluster_of_every_kind_has_no_finding(doctor):
    layers = doctor(healthy())
    assert findings(layers) == []
    assert layers["inventory"].summary == "Kubernetes lists 6 GPU nodes"
    assert layers["dra"].summary.endswith("slices of 2 nodes")
    assert layers["fractions"].summary.startswith("kube-state-metrics shows the fractions of 2 pods")
    assert layers["cards"].summary == "10 cards reporting"
    assert layers["agreement"].summary.endswith("agree on 5 nodes")


@pytest.fixture(scope="module")
def faulty(doctor):
    def idle(name, *more):
        return [*exporter(name), *(entry for part in more for entry in part)]

    return doctor(
        healthy(),
        idle("no-slices", bare("no-slices")),
        idle("restarting", bare("restarting"), slices("restarting", lately(8, None, 2))),
        idle("still-plugin", bare("still-plugin", capacity=2)),
        idle("both", node("both"), slices("both")),
        idle("moved", bare("moved", "train"), slices("moved")),
        idle("tainted", bare("tainted"), slices("tainted", offered=1)),
        idle("unlisted", bare("unlisted"), slices("unlisted", 1)),
        bare("outsider")
        + slices("outsider")
        + exporter("outsider", card("outsider", 0, "", BUSY), card("outsider", 1)),
        bare("short") + slices("short") + exporter("short", card("short", 0)),
        hami_node("stray-hami", "train"),
        hami_node("by-four", capacity=8) + hami_notes("by-four"),
        idle("no-hami", node("no-hami", pool="split", product=T4)),
        hami_node("bypassed"),
        kai_node("stray-kai", "claims") + slices("stray-kai"),
        vm_node("stray-vms", "train"),
        idle("containers", node("containers", pool="vms")),
    )


FAULTS = [
    ("dra", "no-slices", False, "No ResourceSlice lists a card of these nodes of `claims`$", "kubelet plugin"),
    ("dra", "still-plugin", False, "and a device plugin offers", "Remove `allocation: dra`"),
    ("dra", "both", True, "two pods can get one card", "Take the DRA driver off"),
    ("dra", "stray-kai", False, "two pods can get one card", "Take the device plugin off"),
    ("dra", "moved", False, "no device plugin offers", "Add `allocation: dra` to the pool `train`"),
    ("agreement", "tainted", False, "list 2 GPUs, and offer only 1", "has a taint"),
    ("agreement", "unlisted", False, "shows 2 cards, and the node's slices list 1", "started before"),
    ("agreement", "outsider", False, "work on 1 card that no claim holds", "outlived"),
    ("cards", "short", False, "1 of 2 cards", "off the bus"),
    ("fractions", "ml/stray-hami-quarter", False, "^HAMi splits", "Add `allocation: hami` to the pool `train`"),
    ("fractions", "ml/bypassed-quarter", True, "show no annotation", "^HAMi's scheduler did not place them"),
    ("agreement", "by-four", True, "capacity is 8; .* 10 replicas", "^The spec's sharing"),
    ("agreement", "no-hami", True, "capacity is 2; .* 10 replicas", "remove `allocation: hami`"),
    (
        "fractions",
        f"{KAI}/gpu-reservation-stray-kai-x7k2p",
        False,
        "^KAI",
        "Change `allocation: dra` to `allocation: kai`",
    ),
    ("spec", "stray-vms", True, "go to virtual machines", "Add `allocation: passthrough` to the pool `train`"),
    ("spec", "containers", False, "offer their cards to ordinary pods", "Remove `allocation: passthrough`"),
]


def test_each_fault_is_named_once_by_its_own_layer(faulty):
    named = [(layer, subject) for layer, finding in findings(faulty) for subject in finding.subjects]
    assert sorted(named) == sorted(fault[:2] for fault in FAULTS)
    assert "no slices on restarting, but not yet for 15 minutes" in faulty["dra"].summary


@pytest.mark.parametrize(("layer", "subject", "warning", "evidence", "fix"), FAULTS)
def test_a_fault_has_its_evidence_and_the_line_to_change(faulty, layer, subject, warning, evidence, fix):
    (finding,) = (finding for finding in faulty[layer].findings if subject in finding.subjects)
    assert re.search(evidence, finding.evidence), finding
    assert re.search(fix, finding.fix), finding
    assert finding.warning == warning


@pytest.mark.parametrize(
    ("evidence", "says", "causes"),
    [
        (
            [series("up", **OURS), series("fleetgen_dra_synced", 0, **OURS)],
            "not in sync",
            ["refuses", "serve", "reach"],
        ),
        ([series("up", 0, **OURS)], "does not answer", ["does not run", "NetworkPolicy", "hangs", "an error"]),
        (pod("cpu", "fleetgen-dra-5d9c-abcde", "monitoring"), "although its pod runs", ["does not select"]),
        (pod("cpu", "fleetgen-dra-5d9c-abcde", "monitoring", phase="Pending"), "is Pending", ["does not run"]),
        (pod("cpu", "grafana", "monitoring"), "has no pod", ["not applied"]),
    ],
)
def test_a_blind_dra_exporter_is_the_only_finding_with_the_causes_that_are_left(doctor, evidence, says, causes):
    ((layer, finding),) = findings(doctor(dra_node(), evidence, annotations("dra-claimer")))
    assert (layer, finding.warning, says in finding.evidence) == ("dra", False, True)
    given = [cause for cause, _ in finding.candidates] or [finding.fix]
    assert all(words in cause for words, cause in zip(causes, given, strict=True)), finding


def test_annotations_and_labels_that_are_not_allow_listed(doctor):
    found = findings(doctor(SYNCED, hami_node(), kai_node(), annotations("hami-quarter", owner="me")))
    assert [(layer, finding.warning) for layer, finding in found] == [("fractions", False)] * 3
    keys = ("metricAnnotationsAllowList", "metricAnnotationsAllowList", "metricLabelsAllowlist")
    assert all(key in finding.fix for key, (_, finding) in zip(keys, found, strict=True))


def test_without_a_fractional_pod_only_a_missing_allow_list_is_warned_of(doctor):
    idle = SYNCED + node("kai", pool="halves") + pod("kai", "cpu-job") + exporter("kai")
    assert findings(doctor(idle, annotations("cpu-job"))) == []
    assert_finds(doctor(idle)["fractions"], "warning", "gpu-fraction", "metricAnnotationsAllowList")


def test_the_operators_dra_mode_is_a_fault_only_beside_a_pool_that_needs_a_device_plugin(doctor, tmp_path):
    cluster = SYNCED + dra_node() + dra_figures() + pod("dra", "nvidia-dcgm-exporter-dra-b2x9z", "gpu-operator")
    only_claims = compiled(tmp_path, spec({"claims": POOLS["claims"] | {"selector": {"pool": "claims"}}}))
    assert findings(doctor(cluster, result=only_claims)) == []
    assert_finds(doctor(cluster)["dra"], "broken", "DRA mode", "Add `allocation: dra` to the pool `train`.")


def test_slices_show_dra_after_the_spec_has_lost_its_last_dra_pool(doctor, tmp_path):
    without = compiled(tmp_path, spec({"train": POOLS["train"] | {"selector": {"pool": "train"}}}))
    layers = doctor(SYNCED, bare("moved", "train"), slices("moved"), exporter("moved"), result=without)
    assert_finds(layers["dra"], "broken", "no device plugin offers", "Add `allocation: dra` to the pool `train`")


def test_cards_that_claims_give_to_machines_are_not_missing(doctor):
    def host(name, machines):
        claims = [entry for index in range(machines) for entry in claim(name, f"{name}-{index}", index)]
        return [*bare(name), *slices(name), *claims, series("fleetgen_dra_vfio_cards", machines, node=name, **OURS)]

    assert findings(doctor(healthy(), host("one", 1), exporter("one", card("one", 1)), host("all", 2))) == []


def test_a_card_in_equal_partitions_counts_once_where_the_exporter_has_no_uuid(doctor, tmp_path):
    def carved(name, cards):
        own = {"job": job, "node": name, "instance": name}
        found = [*bare(name, "amd"), series("up", **own)]
        found += [state("node_status_capacity", 8 * cards, node=name, resource="amd_com_gpu")]
        own["gpu_compute_partition_type"] = "cpx"
        found += [series("gpu_used_vram", gpu_id=str(device), **own) for device in range(8 * cards)]
        return found + [series("gpu:reporting:info", node=name, gpu=str(8 * index)) for index in range(cards)]

    amd = {"model": "mi300x", "nodes": 2, "gpus_per_node": 2, "partitions": 8, "selector": {"pool": "amd"}}
    data = spec()
    data["clusters"]["east"] = {"pools": {"amd": amd}}
    result = compiled(tmp_path, data)
    job = result.plan.clusters[0].context.exporters[0].job(result.plan.clusters[0].context)
    layer = doctor(carved("two", 2), carved("four", 4), pod("two", "cpu-job"), result=result)["spec"]
    assert [(found.evidence, *found.subjects) for found in layer.findings] == [
        ("`amd` has 2 cards a node, and these have 4", "four")
    ]
