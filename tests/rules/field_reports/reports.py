"""Public bug reports in which one source is wrong about a GPU node, each as a node with its right result.

Only excerpts of the reports were read. A case's docstring says what its report says, and then what is inferred. All
the inputs are invented, and each right result is worked out from the ledger's definitions.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tests.rules.field_reports.written_series import (
    A100,
    FIELDS,
    GPU,
    H100,
    L4,
    PROFILING,
    during,
    since,
    wobbling,
)

SMALL = "nvidia.com/mig-1g.10gb"
TWO_CARDS = {"nodes": {"min": 0, "max": 40}, "gpus_per_node": 2}
POOLS = {
    name: {**pool, "selector": {"pool": name}}
    for name, pool in {
        "whole": {**TWO_CARDS, "model": H100},
        "video": {**TWO_CARDS, "model": L4},
        "shared": {**TWO_CARDS, "model": L4, "sharing": {"replicas": 4}},
        "sliced": {**TWO_CARDS, "model": A100, "mig": {"strategy": "mixed", "profiles": {"1g.10gb": 7}}},
        "single": {**TWO_CARDS, "model": A100, "mig": {"strategy": "single", "profiles": {"7g.80gb": 1}}},
        "elastic": {**TWO_CARDS, "model": [H100, L4], "gpus_per_node": {"max": 8}},
    }.items()
}
NO_DISCOVERY = dict.fromkeys(("gpu.product", "gpu.count", "gpu.replicas"))
MIXED = {"gpu.replicas": 0, "mig.strategy": "mixed"}


@dataclass(frozen=True)
class Case:
    """`right` has a node's figures at the last minute, by quantity or by record. None is a record without a series.

    `alerts` must have fired for the node or its pods by then, and no others but those that are `allowed`.
    """

    report: str
    node: str
    write: Callable
    right: dict
    alerts: frozenset
    allowed: frozenset


CASES = []


def case(report, *, alerts=(), allowed=(), records=None, **quantities):
    def add(write):
        right = {f"node:gpus_{quantity}:sum": value for quantity, value in quantities.items()} | (records or {})
        node = write.__name__.replace("_", "-")
        CASES.append(Case(report, node, write, right, frozenset(alerts), frozenset(allowed)))
        return write

    return add


def _small_instances(node, card, busy=None, *, profile="1g.10gb", watts=None, fields=None):
    """Seven instances of one card. `busy` gives the activity of the first ones, which the pods p0, p1... hold."""
    for index in range(7):
        held = index < len(busy or ())
        node.card(
            card,
            busy[index] if held else 0,
            pod=f"p{index}" if held else None,
            mig=(7 + index, profile),
            watts=watts or 60 + 45 * len(busy or ()),
            fields=fields,
        )


# What a node advertises, and its labels


@case("NVIDIA/k8s-device-plugin#240", installed=2, allocated=1 / 7, free=13 / 7, alerts=["GPUInventoryMismatch"])
def old_layouts_still_offered(node):
    """After two MIG layouts, a node of 8 cards offers 8 whole cards, 56 small instances and 8 large ones at once."""
    node.listed("sliced", {GPU: 2, SMALL: 14, "nvidia.com/mig-7g.80gb": 2}, model=A100, labels=MIXED)
    node.pod("p0", resource=SMALL)
    _small_instances(node, 0, [0.9])
    _small_instances(node, 1)


@case("NVIDIA/gpu-operator#637", installed=2, allocated=2 / 7, free=12 / 7, alerts=["GPUInventoryMismatch"])
def whole_cards_beside_instances(node):
    """Two MIG cards are offered as six 1g and four 2g instances, and as two whole cards. Inferred: a pod holds a 2g."""
    medium = "nvidia.com/mig-2g.20gb"
    node.listed("sliced", {GPU: 2, SMALL: 6, medium: 4}, model=A100, labels=MIXED)
    node.pod("train", resource=medium)
    for card in (0, 1):
        for index, profile in enumerate(["2g.20gb"] * 2 + ["1g.10gb"] * 3):
            held = (card, index) == (0, 0)
            node.card(card, 0.9 * held, pod="train" if held else None, mig=(index, profile), watts=60 if card else 150)


@case("NVIDIA/k8s-device-plugin#225", installed=2, free=0, unavailable=2, alerts=["GPUNotAllocatable"])
def layout_lost_in_reboot(node):
    """A reboot keeps MIG mode and loses the instances. Inferred: their resource stays, at 0."""
    node.listed("sliced", {SMALL: 0}, model=A100, labels=MIXED)
    for card in (0, 1):
        node.card(card, fields=dict.fromkeys(("DEV_GPU_UTIL", *PROFILING)))


@case("NVIDIA/k8s-device-plugin#426", allocated=1, busy=0.9, free=0, unavailable=1, alerts=["GPUNotAllocatable"])
def unhealthy_after_kubelet_restart(node):
    """The plugin marks the GPU unhealthy, and itself looks healthy. Inferred: both cards, and a pod runs on."""
    node.listed("whole", {GPU: 2}, allocatable={GPU: 0})
    node.pod("train")
    node.card(0, 0.9, pod="train")
    node.card(1)


@case("NVIDIA/gpu-operator#661", allocated=1, unmeasured=1, free=0, unavailable=1)
def operands_switched_off(node):
    """With `gpu.deploy.operands=false` the operator's pods go and the node shows 0 GPUs, while its pods work on.

    The node has no exporter by design, so nothing pages.
    """
    node.listed("whole", {GPU: 0}, labels={"gpu.deploy.operands": "false", "gpu.deploy.dcgm-exporter": None})
    node.pod("train")


@case("NVIDIA/gpu-feature-discovery#66", installed=3, free=2, busy=0.9)
def label_counts_one_model(node):
    """Feature discovery warns of three models in one node. Inferred: `gpu.count` counts the cards of one."""
    node.listed("elastic", {GPU: 3}, labels={"gpu.count": 1})
    node.pod("train")
    node.card(0, 0.9, pod="train")
    node.card(1)
    node.card(2)


@case("NVIDIA/k8s-device-plugin#733", installed=2, allocated=0.25, free=1.75, busy=0.2)
def no_discovery_labels(node):
    """Feature discovery finds no NVML, and writes no product or replicas. Inferred: the node is time-sliced."""
    node.listed("shared", {GPU: 8}, model=L4, labels=NO_DISCOVERY)
    node.pod("notebook")
    node.card(0, 0.8, pod="notebook")
    node.card(1)


@case("NVIDIA/k8s-device-plugin#990", installed=2, allocated=1, free=1, busy=0.8)
def sharing_not_applied(node):
    """Four replicas are configured, and the capacity stays at the cards. Inferred: no feature discovery runs."""
    node.listed("shared", {GPU: 2}, model=L4, labels=NO_DISCOVERY)
    node.pod("notebook")
    node.card(0, 0.8, pod="notebook")
    node.card(1)


@case("NVIDIA/gpu-operator#1274", installed=0, free=0, alerts=["GPUNodeInNoPool"], allowed=["GPUExporterAbsent"])
def labelled_without_a_card(node):
    """A virtual machine without a GPU is labelled as having one. No source tells it from a node without a driver."""
    node.listed("general", {}, labels=NO_DISCOVERY)


# Cards that go, or change their names


@case(
    "kubernetes-sigs/dra-driver-nvidia-gpu#563",
    installed=2,
    reporting=1,
    free=1,
    unavailable=1,
    alerts=["GPUMissing"],
)
def indexes_shift(node):
    """A card that falls off the bus changes the others' indexes. Inferred: the capacity and the label follow."""
    node.listed("whole", {GPU: during(since(10), 1, 2)}, minutes=range(10))
    node.listed("whole", {GPU: during(since(10), 1, 2)}, labels={"gpu.count": 1}, minutes=since(10))
    node.card(0, uuid="a", minutes=range(10))
    node.card(1, uuid="b", minutes=range(10))
    node.card(0, uuid="b", minutes=since(10))


@case("kubernetes-sigs/dra-driver-nvidia-gpu#624", installed=2, reporting=2, free=2)
def machine_swapped(node):
    """On GKE a reboot can put another machine behind a node's name: the same indexes, with other UUIDs."""
    node.listed("elastic", {GPU: 2})
    for card in (0, 1):
        node.card(card, uuid=f"old{card}", minutes=range(60))
        node.card(card, uuid=f"new{card}", minutes=since(63))


@case("NVIDIA/k8s-device-plugin#231", installed=2, reporting=1, allocated=0, alerts=["GPUMissing"])
def lost_card_fails_every_pod(node):
    """One card is lost, every new pod fails to get any card, and failed pods pile up. Inferred: allocatable stays."""
    node.listed("whole", {GPU: 2})
    for index in range(5):
        node.pod(f"serve-{index}", phase="Failed", reason="UnexpectedAdmissionError")
    node.card(0)
    node.card(1, minutes=range(10))


# Pods


@case("kubernetes/kubernetes#125579", allocated=1, free=1, busy=0.9, unmeasured=0)
def rejected_after_reboot(node):
    """After a reboot a pod stays in UnexpectedAdmissionError. Inferred: another has taken its place."""
    node.listed("whole", {GPU: 2})
    node.pod("old", 2, phase="Failed", reason="UnexpectedAdmissionError")
    node.pod("new")
    node.card(0, 0.9, pod="new")
    node.card(1)


@case("kubernetes/kubernetes#52436", allocated=1, unmeasured=1, free=0, unavailable=1, alerts=["GPUNodeNotReady"])
def terminating_on_a_lost_node(node):
    """A pod of an unreachable node is marked for deletion, and never finishes. Inferred: it has a GPU."""
    node.listed("whole", {GPU: 2}, ready=False)
    node.pod("train", reason="NodeLost", deleted=True)


@case("kubernetes/kubernetes#72486", installed=2, allocated=2, busy=1.8)
def init_container_asks_too(node):
    """An init container and the main container each request all of a node's GPUs. Inferred: the pod runs."""
    node.listed("whole", {GPU: 2})
    node.pod("train", 2, init=2)
    node.card(0, 0.9, pod="train")
    node.card(1, 0.9, pod="train")


@case(
    "kubernetes/kube-state-metrics#1157",
    installed=2,
    allocated=2,
    free=0,
    alerts=["GPUInventoryMismatch"],
    allowed=["GPUUsageUnmeasured"],
)
def deleted_pod_still_listed(node):
    """kube-state-metrics reports a deleted pod until it restarts. Inferred: another pod now has that pod's cards.

    Kubernetes is the source of what is held, so the two pods divide the cards, and the alert says that this is a guess.
    """
    node.listed("whole", {GPU: 2})
    node.pod("deleted", 2)
    node.pod("train", 2)
    node.card(0, 0.9, pod="train")
    node.card(1, 0.9, pod="train")


@case("kubernetes/kube-state-metrics#694", free=1, unavailable=1, alerts=["GPUUsedWithoutRequest"])
def new_pod_not_listed(node):
    """After an outage of the API server, kube-state-metrics lacks newer pods for weeks. Inferred: one has a GPU."""
    node.listed("whole", {GPU: 2})
    node.card(0, 0.9, pod="unlisted")
    node.card(1)


# Who holds a card


@case("NVIDIA/k8s-device-plugin#290", allocated=0, stranded=0, free=2)
def finished_pod_still_named(node):
    """The kubelet frees a card only when another pod asks for one. Inferred: the exporter names the finished pod."""
    node.listed("whole", {GPU: 2})
    node.pod("done", 2, phase="Succeeded")
    node.card(0, pod="done")
    node.card(1, pod="done")


@case("kubernetes/kubernetes#75880", allocated=2, busy=0.9, unmeasured=1, free=0, alerts=["GPUUsageUnmeasured"])
def one_card_for_two_pods(node):
    """The kubelet gave one card to two pods. Inferred: the exporter names one of them, and the other card rests."""
    node.listed("whole", {GPU: 2})
    node.pod("first")
    node.pod("second")
    node.card(0, 0.9, pod="second")
    node.card(1)


@case(
    "NVIDIA/gpu-monitoring-tools#174",
    reporting=2,
    busy=0.9,
    free=1,
    records={"node:gpu_power_watts:sum": 600 + 70},
)
def series_with_and_without_pod(node):
    """A held card's series come twice. A maintainer suspects two exporters, of which one knows no pods."""
    node.listed("whole", {GPU: 2})
    node.pod("train")
    node.card(0, 0.9, watts=600, pod="train")
    node.card(0, 0.9, watts=600)
    node.card(1)


@case("NVIDIA/k8s-device-plugin#61", allocated=0, free=0, unavailable=2, alerts=["GPUUsedWithoutRequest"])
def request_of_zero(node):
    """A container that requests 0 GPUs sees all of them. Inferred: it uses both."""
    node.listed("whole", {GPU: 2})
    node.pod("greedy", 0)
    node.card(0, 0.9)
    node.card(1, 0.9)


@case(
    "NVIDIA/k8s-device-plugin#237",
    allocated=1,
    free=0,
    unavailable=1,
    alerts=["GPUAllocatedButIdle"],
    allowed=["GPUUsedWithoutRequest"],
)
def host_process_beside_idle_pod(node):
    """A question: is a card free while a user of the host works on it? Inferred: an idle pod holds the other card."""
    node.listed("whole", {GPU: 2})
    node.pod("notebook")
    node.card(0, pod="notebook")
    node.card(1, 0.9)


# Readings


@case(
    "NVIDIA/gpu-monitoring-tools#104",
    unmeasured=2,
    stranded=0,
    records={"node:gpu_power_watts:sum": None},
    allowed=["GPUTelemetryStale", "GPUUsageUnmeasured"],
)
def every_field_zero(node):
    """Every field reads 0, even the clocks, temperature, power and energy. Inferred: a pod holds the cards."""
    node.listed("whole", {GPU: 2})
    node.pod("train", 2)
    for card in (0, 1):
        node.card(card, pod="train", fields=dict.fromkeys(FIELDS, 0))


@case("NVIDIA/dcgm-exporter#312", busy=0.9, records={'gpu:temperature_celsius:max{gpu="0"}': None})
def temperature_of_345(node):
    """Now and then the temperature reads 345, 82505 or 200000."""
    node.listed("whole", {GPU: 2})
    node.pod("train")
    node.card(0, 0.9, pod="train", fields={"DEV_GPU_TEMP": during((40, 80), 345, 64)})
    node.card(1)


@case("NVIDIA/DCGM#199", free=2, records={'gpu:utilization:ratio{gpu="0"}': None})
def utilization_spikes_at_rest(node):
    """Utilization has single samples from 1,000 to 4294967295, also on cards that read 0 before and after."""
    node.listed("whole", {GPU: 2})
    node.card(0, fields={"DEV_GPU_UTIL": during((20, 50, 80), 4294967295, 0)})
    node.card(1)


@case("NVIDIA/go-dcgm#75", free=2)
def error_counters_spike(node):
    """The same corrupt samples of utilization. Inferred: they strike another integer field, the double-bit errors."""
    node.listed("whole", {GPU: 2})
    node.card(0, fields={"DEV_ECC_DBE_VOL_TOTAL": during((40,), 4294967295, 0)})
    node.card(1)


@case("notfromstatefarm/nvflashk#18", free=2, records={'gpu:power_watts:max{gpu="0"}': None})
def power_ten_times_the_limit(node):
    """GPU-Z shows 752 W for a laptop's card. Inferred: the exporter does so for a card with a limit of 72 W."""
    node.listed("video", {GPU: 2}, model=L4)
    node.card(0, fields={"DEV_POWER_USAGE": during(since(78), 752, 16)})
    node.card(1)


@case("NVIDIA/DCGM#202", unmeasured=1, stranded=0, free=1, alerts=["GPUUsageUnmeasured"])
def blank_after_xid(node):
    """After XID 31 utilization is blank until the reader restarts. Inferred: profiling too, and the series end."""
    node.listed("whole", {GPU: 2})
    node.pod("train")
    blank = dict.fromkeys(PROFILING, during(range(10), 0.9, None)) | {"DEV_GPU_UTIL": during(range(10), 100, None)}
    node.card(0, 0.9, pod="train", fields=blank)
    node.card(1)


@case("NVIDIA/dcgm-exporter#236", reporting=2, busy=0.8, free=1, records={"node:gpu_power_watts:sum": None})
def vgpu_guest(node):
    """A vGPU guest has utilization, and no temperature. Inferred: it has no power, energy or profiling either."""
    node.listed("video", {GPU: 2}, model=L4)
    node.pod("serve")
    lacking = {field: None for field in FIELDS if field not in ("DEV_FB_USED", "DEV_FB_FREE", "DEV_SM_CLOCK")}
    node.card(0, 0.8, pod="serve", fields=lacking | {"DEV_GPU_UTIL": wobbling(80)})
    node.card(1, fields=lacking | {"DEV_GPU_UTIL": 0})


@case("coraxx/netdata_nv_plugin#7", allocated=2)
def video_engines_at_work(node):
    """Utilization reads 1% while the card encodes video. Inferred: likewise on a card that decodes."""
    node.listed("video", {GPU: 2}, model=L4)
    for card, field in enumerate(("DEV_ENC_UTIL", "DEV_DEC_UTIL")):
        node.pod(f"ffmpeg-{card}")
        node.card(card, 0.005, pod=f"ffmpeg-{card}", watts=30, fields={"DEV_GPU_UTIL": 1, field: wobbling(60)})


# MIG instances


@case(
    "NVIDIA/DCGM#152",
    allocated=1 / 7,
    unmeasured=1 / 7,
    records={'gpu:sm_active:ratio{gpu="0"}': None},
    alerts=["GPUUsageUnmeasured"],
)
def instance_above_full(node):
    """A MIG instance's SM activity is above 100%. Inferred: it is 140%."""
    node.listed("sliced", {SMALL: 14}, model=A100, labels=MIXED)
    node.pod("p0", resource=SMALL)
    _small_instances(node, 0, [0.9])
    node.card(0, 0.9, pod="p0", mig=(7, "1g.10gb"), watts=105, fields={"PROF_SM_ACTIVE": wobbling(1.4)})
    _small_instances(node, 1)


@case("NVIDIA/dcgm-exporter#3", allocated=1, stranded=0, allowed=["GPUProfilingStuck", "GPUUsageUnmeasured"])
def instances_read_zero(node):
    """MIG instances that are in use read 0, while their card has values. Inferred: the card draws 350 of 400 W."""
    node.listed("sliced", {SMALL: 14}, model=A100, labels=MIXED)
    for index in range(7):
        node.pod(f"p{index}", resource=SMALL)
    _small_instances(node, 0, [0.9] * 7, watts=350, fields=dict.fromkeys(PROFILING, 0))
    _small_instances(node, 1)


@case(
    "NVIDIA/gpu-monitoring-tools#193",
    installed=2,
    allocated=1 / 7,
    unmeasured=1 / 7,
    free=13 / 7,
    alerts=["GPUUsageUnmeasured"],
)
def profile_is_null(node):
    """`GPU_I_PROFILE` is `<<<NULL>>>`, and the exporter collects no profiling fields. Inferred: a pod holds one."""
    node.listed("sliced", {SMALL: 14}, model=A100, labels=MIXED)
    node.pod("p0", resource=SMALL)
    for card, busy in enumerate(([0.9], [])):
        _small_instances(node, card, busy, profile="<<<NULL>>>", fields=dict.fromkeys(PROFILING))


@case("NVIDIA/dcgm-exporter#713", installed=2, allocated=1, busy=0.9, free=1)
def profile_has_another_name(node):
    """The exporter calls an instance of the profile 7g.80gb `7g.79gb`. Inferred: the strategy is `single`."""
    node.listed("single", {GPU: 2}, model=A100, labels={"gpu.product": f"{A100}-MIG-7g.80gb"})
    node.pod("train")
    node.card(0, 0.9, pod="train", mig=(0, "7g.79gb"))
    node.card(1, mig=(0, "7g.79gb"))
