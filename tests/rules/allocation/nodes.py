"""A cluster that hands out GPUs in every way, with a node for each situation and its figures worked out by hand.

The series are written out without the simulator. The DRA nodes' objects go through the emitted exporter.
"""

import re
from dataclasses import dataclass, field

from tests.rules.field_reports.written_series import A100, H100, L4, Node, wobbling
from tests.support import dra

POOLS = {
    "plugin": {"model": H100, "cost_per_gpu_hour": 3},
    "claims": {"model": A100, "allocation": "dra", "gpus_per_node": {"max": 4}, "cost_per_gpu_hour": 7},
    "pairs": {"model": A100, "allocation": "dra"},
    "split": {"model": L4, "allocation": "hami", "cost_per_gpu_hour": 1},
    "halves": {"model": L4, "allocation": "kai"},
    "vms": {"model": L4, "allocation": "passthrough", "cost_per_gpu_hour": 2},
    "amd": {"model": "mi300x"},
    "amd-parts": {"model": "mi300x", "partitions": 8},
}
POOLS = {
    name: {"nodes": {"max": 9}, "gpus_per_node": 2, "selector": {"pool": name}, **pool} for name, pool in POOLS.items()
}
NO_LABELS = dict.fromkeys(("gpu.present", "gpu.deploy.dcgm-exporter", "gpu.product", "gpu.count", "gpu.replicas"))
MIB, CATALOGUE_MIB = 23034, 22 * 1024  # an L4's memory, by its label and by the catalogue


class AllocatedNode(Node):
    """A node whose pods may have several requests, annotations, labels and DRA objects."""

    def __init__(self, name):
        super().__init__(name)
        self.objects = []

    def uuid(self, index):
        return f"GPU-{self.name}-{index}"

    def sized_pod(self, name, requests=(), *, annotations=(), labels=(), bound=True, phase=None, container="main"):
        pod = {"namespace": self.name, "pod": name, "uid": f"{self.name}-{name}"}
        node = {"node": self.name} if bound else {}
        for resource, count in dict(requests).items():
            of_request = {**pod, **node, "container": container, "resource": re.sub(r"\W", "_", resource)}
            self._state("kube_pod_container_resource_requests", of_request, count)
        self._state("kube_pod_info", {**pod, **node}, 1)
        self._state("kube_pod_status_phase", {**pod, "phase": phase or ("Running" if bound else "Pending")}, 1)
        for kind, given in (("annotation", annotations), ("label", labels)):
            written = {re.sub(r"\W", "_", f"{kind}_{key}"): value for key, value in dict(given).items()}
            self._state(f"kube_pod_{kind}s", {**pod, **written}, 1)

    def waits_for_claim(self, name, claim):
        self.sized_pod(name, bound=False)
        pod = {"namespace": self.name, "pod": name, "uid": f"{self.name}-{name}"}
        self._state("kube_pod_resourceclaim_info", {**pod, "claim_name": "gpus", "resourceclaim_name": claim}, 1)
        self._state("kube_pod_status_unschedulable", pod, 1)

    def dra_node(self, pool, *devices):
        self.listed(pool, {}, model=A100, labels=NO_LABELS)
        if devices:
            self.objects.append(dra.resource_slice(self.name, list(devices)))

    def whole(self, index, **more):
        return dra.card(f"gpu-{index}", self.uuid(index), **more)

    def part(self, name, index, profile):
        return dra.instance(name, self.uuid(index), profile)

    def claim(self, name, devices, *pods, **more):
        self.objects.append(dra.held_claim(name, self.name, devices, pods, namespace=self.name, **more))
        for pod in pods:
            self.sized_pod(pod)

    def hami_node(self, **labels):
        self.listed("split", {"nvidia.com/gpu": 20}, model=L4, labels={"gpu.memory": MIB, **labels})

    def hami_pod(self, name, cards, *, on=(), **sizes):
        requests = {"nvidia.com/gpu": cards} | {f"nvidia.com/{key}": value for key, value in sizes.items()}
        devices = "".join(f"{self.uuid(index)},NVIDIA,3000,25:" for index in on) + ";"
        self.sized_pod(name, requests, annotations={"hami.io/vgpu-devices-allocated": f";{devices}"} if on else {})

    def kai_node(self):
        self.listed("halves", {"nvidia.com/gpu": 2}, model=L4, labels={"gpu.memory": MIB})

    def reserved(self, index, activity, group=True):
        name, labels = f"gpu-reservation-{index}", {"runai-gpu-group": f"group-{index}"} if group else {}
        self.sized_pod(name, {"nvidia.com/gpu": 1}, labels=labels, container="resource-reservation")
        self.card(index, activity, pod=name)

    def sharer(self, name, on=None, phase=None, **annotations):
        annotations = {key.replace("_", "-"): value for key, value in annotations.items()}
        labels = {} if on is None else {"runai-gpu-group": f"group-{on}"}
        self.sized_pod(name, annotations=annotations, labels=labels, phase=phase)

    def amd_device(self, card, part, parts, percent, pod=None):
        """What AMD's exporter says of a card, or of one partition. Only the first has the card's own readings."""
        target = {"job": "fleetgen-amd-exporter", "instance": self.name, "node": self.name}
        self._write("up", target, 1)
        labels = {**target, "hostname": self.name, "gpu_id": card * parts + part, "gpu_partition_id": part}
        labels |= {"serial_number": self.uuid(card), "gpu_compute_partition_type": "cpx" if parts > 1 else "spx"}
        labels |= {"namespace": self.name, "pod": pod, "container": "main"} if pod else {}
        readings = {"gpu_health": 1, "gpu_used_vram": 1000, "gpu_free_vram": 9000, "gpu_total_vram": 10000}
        if part == 0:
            readings |= {"gpu_gfx_activity": percent / parts, "gpu_power_usage": wobbling(400)}
            readings["gpu_energy_consumed"] = lambda minute: 1e12 + 400 * 60e6 * minute
        for name, reading in readings.items():
            self._write(name, labels, reading)
        for die in range(8 // parts):
            self._write("gpu_gfx_busy_instantaneous", {**labels, "xcc_index": die}, percent)

    def idle_cards(self, *indexes):
        for index in indexes:
            self.card(index)


@dataclass
class Situation:
    """A node's right figures. `pods` has each pod's allocated GPUs, and the terms that are not given are 0."""

    write: object
    installed: float
    free: float = 0
    unavailable: float = 0
    busy: float = 0
    unmeasured: float = 0
    pods: dict = field(default_factory=dict)
    pending: dict = field(default_factory=dict)
    alerts: set = field(default_factory=set)

    @property
    def node(self):
        return self.write.__name__.replace("_", "-")


SITUATIONS = []


def right(**figures):
    return lambda write: SITUATIONS.append(Situation(write, **figures))


@right(installed=2, free=1, busy=0.5, pods={"job": 1})
def device_plugin(node):
    node.listed("plugin", {"nvidia.com/gpu": 2})
    node.pod("job")
    node.card(0, 0.5, pod="job")
    node.card(1)


# Dynamic Resource Allocation.


@right(installed=3, free=8 / 7, unavailable=3 / 7, busy=0.8 + 0.6 * 3 / 7, pods={"a": 0.5, "b": 0.5, "c": 3 / 7})
def shared_claim_and_static_mig(node):
    node.dra_node("claims", node.whole(0), node.whole(1), node.part("s", 2, "1g.10gb"), node.part("l", 2, "3g.40gb"))
    node.claim("admin", ["gpu-0", "gpu-1"], "nvidia-dcgm-exporter-dra-x", adminAccess=True)
    node.claim("shared", ["gpu-0"], "a", "b")
    node.claim("slice", ["l"], "c")
    for pod in ("a", "b", "nvidia-dcgm-exporter-dra-x"):
        node.card(0, 0.8, pod=pod)
    node.card(1, pod="nvidia-dcgm-exporter-dra-x")
    node.card(2, 0, mig=(7, "1g.10gb"), watts=200)
    node.card(2, 0.6, mig=(2, "3g.40gb"), watts=200)


@right(installed=2, free=1, busy=0.9, pods={"job": 1})
def bridged_request(node):
    node.dra_node("pairs", node.whole(0), node.whole(1))
    node.claim("job-extended", ["gpu-1"], "job")
    node.pod("job")
    node.card(0)
    node.card(1, 0.9)  # an exporter that does not read claims names nobody


@right(installed=2, unavailable=1, busy=0.7, pods={"job": 1}, alerts={"GPUNotAllocatable"})
def tainted_cards(node):
    node.dra_node("pairs", node.whole(0, taints=dra.taint()), node.whole(1, taints=dra.taint()))
    node.claim("job", ["gpu-0"], "job")
    node.card(0, 0.7)
    node.card(1)


@right(installed=2, free=1, unavailable=1, alerts={"GPUMissing"})
def lost_card(node):
    node.dra_node("pairs", node.whole(0), node.whole(1, taints=dra.taint()))
    node.card(0)


@right(installed=2, unavailable=1, unmeasured=1, pods={"job": 1}, alerts={"GPUNotAllocatable"})
def slices_gone(node):
    node.dra_node("pairs")
    node.claim("job", ["gpu-0"], "job")
    node.card(0, 0.7)
    node.card(1)


@right(installed=2, free=1, unavailable=1, alerts={"GPUUsedWithoutRequest"})
def work_without_a_claim(node):
    node.dra_node("pairs", node.whole(0), node.whole(1))
    node.card(0, 0.8)
    node.card(1)


@right(installed=2, free=1, pods={"claim/kept": 1}, alerts={"GPUAllocatedButIdle"})
def claim_without_a_pod(node):
    node.dra_node("pairs", node.whole(0), node.whole(1))
    node.claim("kept", ["gpu-0"])
    node.idle_cards(0, 1)


@right(installed=1, busy=0.4, pods={"job": 1}, alerts={"GPUNodeInNoPool"})
def slices_in_no_pool(node):
    node.dra_node("other", node.whole(0))
    node.claim("job", ["gpu-0"], "job")
    node.card(0, 0.4)


@right(installed=2, free=2)
def exporter_switched_off_in_dra_mode(node):
    node.listed("pairs", {}, labels=NO_LABELS | {"gpu.deploy.dcgm-exporter-dra": "false"})
    node.objects.append(dra.resource_slice(node.name, [node.whole(0), node.whole(1)]))


@right(installed=2, free=1, unmeasured=1, pods={"virt-launcher": 1})
def claim_for_a_machine(node):
    node.dra_node("pairs", node.whole(0), dra.card("gpu-vfio-1", node.uuid(1), kind="vfio"))
    node.claim("machine", ["gpu-vfio-1"], "virt-launcher")
    node.card(0)


@right(installed=2, unmeasured=2, pods={"virt-launcher": 2})
def machine_claims_every_card(node):
    node.dra_node("pairs", *(dra.card(f"gpu-vfio-{index}", node.uuid(index), kind="vfio") for index in range(2)))
    node.claim("machine", ["gpu-vfio-0", "gpu-vfio-1"], "virt-launcher")


def _three_equal_instances(node, names):
    node.dra_node("claims", *(node.part(name, 0, "2g.20gb") for name in "pqr"))
    for instance, activity, pod in zip((3, 4, 5), (0.9, 0.3, 0), names, strict=True):
        node.card(0, activity, mig=(instance, "2g.20gb"), pod=pod, watts=200)


@right(installed=1, free=2 / 7, unavailable=1 / 7, unmeasured=4 / 7, pods={"x": 2 / 7, "y": 2 / 7})
def equal_instances(node):
    _three_equal_instances(node, (None, None, None))
    node.claim("x", ["p"], "x")
    node.claim("y", ["q"], "y")


@right(installed=1, free=2 / 7, unavailable=1 / 7, busy=1.2 * 2 / 7, pods={"x": 2 / 7, "y": 2 / 7})
def equal_instances_named(node):
    _three_equal_instances(node, ("x", "y", None))
    node.claim("x", ["p"], "x")
    node.claim("y", ["q"], "y")


@right(installed=1, unavailable=1 / 7, busy=1.2 * 2 / 7, pods={"x": 6 / 7})
def equal_instances_of_one_pod(node):
    _three_equal_instances(node, (None, None, None))
    node.claim("x", ["p", "q", "r"], "x")


@right(installed=1, free=4 / 7, busy=0.5 * 3 / 7, pods={"job": 3 / 7})
def dynamic_mig(node):
    counters = {"consumesCounters": [{"counterSet": "gpu-0-counter-set"}]}
    possible = [("l0", "3g.40gb"), ("l4", "3g.40gb"), *((f"s{start}", "1g.10gb") for start in range(7))]
    node.dra_node("claims", node.whole(0, **counters), *(node.part(n, 0, p) | counters for n, p in possible))
    node.claim("job", ["l4"], "job")
    node.card(0, 0.5, mig=(2, "3g.40gb"), watts=150)


@right(installed=2, free=2, pending={"owner": 2, "claim/alone": 1, "u": 0.5, "v": 0.5}, alerts={"GPUPodUnschedulable"})
def waiting_claims(node):
    node.dra_node("pairs", node.whole(0), node.whole(1))
    node.idle_cards(0, 1)
    node.objects += [
        dra.pending_claim("owned", dra.request(count=2), namespace=node.name, owner="owner"),
        dra.pending_claim("alone", namespace=node.name),
        dra.pending_claim("named", namespace=node.name),
    ]
    node.waits_for_claim("u", "named")
    node.waits_for_claim("v", "named")


# HAMi.


@right(
    installed=2,
    free=0.65,
    busy=(0.25 + 0.3) * 0.8 + (0.5 + 0.3) * 0.4,
    pods={"cores": 0.25, "memory": 0.5, "both": 0.6},
)
def hami_sizes(node):
    node.hami_node()
    node.hami_pod("cores", 1, on=[0], gpucores=25)
    node.hami_pod("memory", 1, on=[1], gpumem=MIB / 2, gpucores=10)
    node.hami_pod("both", 2, on=[0, 1], gpucores=10, **{"gpumem-percentage": 30})
    node.card(0, 0.8)
    node.card(1, 0.4)


@right(installed=2, free=1.75, unmeasured=0.25, pods={"job": 0.25})
def hami_without_annotations_or_labels(node):
    node.hami_node(**NO_LABELS, **{"gpu.memory": None})
    node.hami_pod("job", 1, gpumem=CATALOGUE_MIB / 4)
    node.card(0, 0.8)
    node.card(1)


@right(installed=2, free=1, busy=0.6, pods={"job": 1})
def hami_without_a_size(node):
    node.hami_node()
    node.hami_pod("job", 1, on=[1])
    node.card(0)
    node.card(1, 0.6)


@right(installed=2, free=1.5, unmeasured=0.5, pods={f"job-{index}": 0.1 for index in range(5)})
def hami_with_a_smaller_default(node):
    node.hami_node()
    for index in range(5):
        node.hami_pod(f"job-{index}", 1)
    node.card(0, 0.5)
    node.card(1, 0.5)


@right(installed=2, busy=1, pods={"cores": 1, "memory": 1})
def hami_cores_beside_memory(node):
    node.hami_node()
    node.hami_pod("cores", 2, on=[0, 1], gpucores=80, **{"gpumem-percentage": 10})
    node.hami_pod("memory", 2, on=[0, 1], gpucores=10, **{"gpumem-percentage": 80})
    node.card(0, 0.5)
    node.card(1, 0.5)


@right(installed=2, free=1, busy=0.9, pods={"cores": 0.6, "memory": 0.4})
def hami_overbooks_one_card(node):
    node.hami_node()
    node.hami_pod("cores", 1, on=[0], gpucores=90, **{"gpumem-percentage": 10})
    node.hami_pod("memory", 1, on=[0], gpucores=10, **{"gpumem-percentage": 60})
    node.card(0, 0.9)
    node.card(1)


@right(installed=2, free=1.5, busy=0.4, pods={"job": 0.5})
def hami_small_init_container(node):
    node.hami_node()
    node.hami_pod("job", 1, on=[0], gpucores=50)
    setup = {"namespace": node.name, "pod": "job", "uid": f"{node.name}-job", "node": node.name, "container": "setup"}
    for resource, count in (("nvidia_com_gpu", 1), ("nvidia_com_gpucores", 10)):
        node._state("kube_pod_init_container_resource_requests", {**setup, "resource": resource}, count)
    node.card(0, 0.8)
    node.card(1)


@right(installed=2, free=1, unmeasured=1, pods={"job": 1})
def hami_unequal_containers(node):
    node.hami_node()
    node.hami_pod("job", 1, on=[0, 1], gpucores=90)
    node.sized_pod("job", {"nvidia.com/gpu": 1, "nvidia.com/gpucores": 10}, container="side")
    node.card(0, 0.8)
    node.card(1)


@right(installed=2, free=2, pending={"cores": 0.5, "memory": 0.25, "whole": 1})
def hami_waiting(node):
    node.hami_node()
    node.idle_cards(0, 1)
    node.sized_pod("cores", {"nvidia.com/gpu": 2, "nvidia.com/gpucores": 25}, bound=False)
    node.sized_pod("memory", {"nvidia.com/gpu": 1, "nvidia.com/gpumem": CATALOGUE_MIB / 4}, bound=False)  # the least
    node.sized_pod("whole", {"nvidia.com/gpu": 1}, bound=False)
    node.sized_pod("done", {"nvidia.com/gpu": 1, "nvidia.com/gpucores": 50}, phase="Succeeded")


# KAI Scheduler.


@right(installed=2, free=0.375, busy=0.625 * 0.8 + 0.3, pods={"half": 0.5, "eighth": 0.125, "whole": 1})
def kai_fractions(node):
    node.kai_node()
    node.reserved(0, 0.8)
    node.sharer("half", on=0, gpu_fraction="0.5")
    node.sharer("eighth", on=0, gpu_fraction=".125")
    node.sharer("done", on=0, gpu_fraction="0.25", phase="Succeeded")
    node.pod("whole")
    node.card(1, 0.3, pod="whole")


@right(installed=2, free=1.1, busy=0.5 * 0.6, unmeasured=0.4, pods={"memory": 0.5, "two": 0.4})
def kai_memory_and_several_cards(node):
    node.kai_node()
    node.reserved(0, 0.6)
    node.reserved(1, 0.6)
    node.sharer("memory", on=0, gpu_memory=MIB // 2)
    node.sharer("two", gpu_fraction="0.2", gpu_fraction_num_devices=2)


@right(installed=2, free=1, busy=0.8, pods={"gpu-reservation-0": 1})
def kai_without_annotations(node):
    node.kai_node()
    node.reserved(0, 0.8)
    node.sharer("unseen", on=0)
    node.card(1)


@right(installed=2, free=2, pending={"quarter": 0.25, "memory": 0.5})
def kai_waiting(node):
    node.kai_node()
    node.idle_cards(0, 1)
    node.sized_pod("quarter", annotations={"gpu-fraction": "0.25"}, bound=False)
    node.sized_pod("memory", annotations={"gpu-memory": MIB // 2}, bound=False)
    node.sized_pod("nonsense", annotations={"gpu-fraction": "half"}, bound=False)


@right(installed=2, free=2)
def kai_scale_adjust(node):  # the name of the namespace of KAI's pods for the autoscaler
    node.kai_node()
    node.idle_cards(0, 1)
    node.sized_pod("scaling-pod", {"nvidia.com/gpu": 1}, bound=False)


@right(installed=2, busy=1.6, pods={"job": 2})
def kai_annotation_of_another_tool(node):
    node.kai_node()
    node.sized_pod("job", {"nvidia.com/gpu": 2}, annotations={"gpu-memory": "80"})
    node.card(0, 0.8, pod="job")
    node.card(1, 0.8, pod="job")


# Virtual machines.


@right(installed=2, unavailable=2)
def passthrough_without_labels(node):
    node.listed("vms", {}, labels=NO_LABELS)


@right(installed=2, unavailable=1, unmeasured=1, pods={"virt-launcher": 1})
def passthrough_with_a_machine(node):
    node.listed("vms", {"nvidia.com/AD104GL_L4": 2, "nvidia.com/GH100_H100_NVSwitch": 4}, labels=NO_LABELS)
    node.sized_pod("virt-launcher", {"nvidia.com/AD104GL_L4": 1, "nvidia.com/GH100_H100_NVSwitch": 4})


@right(installed=2, unavailable=1, unmeasured=1, pods={"virt-launcher": 1})
def passthrough_beside_other_resources(node):
    former, audio = "nvidia.com/NVIDIA_L4-6Q", "nvidia.com/AD104_HIGH_DEFINITION_AUDIO_CONTROLLER"
    node.listed("vms", {"nvidia.com/AD104GL_L4": 2, audio: 2, former: 8}, allocatable={former: 0}, labels=NO_LABELS)
    node.sized_pod("virt-launcher", {"nvidia.com/AD104GL_L4": 1})


@right(installed=2, unavailable=1.75, unmeasured=0.25, pods={"virt-launcher": 0.25})
def virtual_gpus(node):
    node.listed("vms", {"nvidia.com/NVIDIA_L4-6Q": 8}, labels=NO_LABELS)
    node.sized_pod("virt-launcher", {"nvidia.com/NVIDIA_L4-6Q": 1})


# AMD.


@right(installed=2, free=1, busy=0.7, pods={"job": 1}, pending={"next": 2})
def amd_whole(node):
    node.listed("amd", {"amd.com/gpu": 2}, labels=NO_LABELS)
    node.pod("job", resource="amd.com/gpu")
    node.sized_pod("next", {"amd.com/gpu": 2}, bound=False)
    node.amd_device(0, 0, 1, 70, "job")
    node.amd_device(1, 0, 1, 0)


@right(installed=2, free=1.625, busy=3 / 8 * 0.4, pods={"job": 3 / 8})
def amd_partitions(node):
    node.listed("amd-parts", {"amd.com/gpu": 16}, labels=NO_LABELS)
    node.pod("job", 3, resource="amd.com/gpu")
    for card in range(2):
        for part in range(8):
            held = card == 1 and part > 4
            node.amd_device(card, part, 8, 40 * held, "job" if held else None)
