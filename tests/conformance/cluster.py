"""A model of a cluster's nodes, cards and pods as they really are, whatever the exporters say of them."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, field

from tests.conformance.facts import GPU_MODELS, GpuModel

LONG_AGO = -10_000  # The minute at which the nodes that are there from the start were created.


@dataclass(eq=False, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str  # Empty while the pod waits for a node.
    resource: str
    count: int
    activity: float  # The SM activity, from 0 to 1, of each unit that the pod holds.
    created: int
    phase: str
    container: str = "main-0"
    sidecar_count: int = 0  # How much of `count` a native sidecar requests.
    gated: bool = False


@dataclass(eq=False, slots=True)
class Unit:
    """A unit is what Kubernetes hands to a pod: a whole card, a MIG slice or a replica of a shared card."""

    resource: str
    index: int
    profile: str = ""
    holder: Pod | None = None

    @property
    def activity(self):
        return self.holder.activity if self.holder else 0.0


@dataclass(eq=False, slots=True)
class Card:
    index: int
    uuid: str
    model: GpuModel
    units: list[Unit]
    lost: bool = False
    withdrawn: bool = False  # The device plugin has marked it unhealthy.
    impossible_readings: bool = False
    profiling_stuck: bool = False  # Every profiling field reads 0.
    holders_hidden: bool = False  # The exporter names no pod on this card.
    outside_activity: float = 0.0  # The SM activity of a process that is in no pod, on a card without slices.
    overheated: bool = False
    nvlink_faulty: bool = False
    remap_failed: bool = False
    double_bit_errors: int = 0
    xids: list[tuple[int, int]] = field(default_factory=list)  # (minute, code)
    totals: Counter[str] = field(default_factory=Counter)

    @property
    def sliced(self):
        return bool(self.units[0].profile)

    @property
    def activity(self):
        if self.sliced:
            return sum(int(unit.profile[0]) * unit.activity for unit in self.units) / self.model.mig_slices
        return max(self.outside_activity, *(unit.activity for unit in self.units))

    @property
    def power(self):
        return self.model.power_limit_watts * (0.1 + 0.9 * self.activity)


@dataclass(eq=False, slots=True)
class Node:
    name: str
    labels: dict[str, str]
    cards: list[Card]
    created: int
    ready: bool = True
    cordoned: bool = False
    device_plugin: str = "up"  # up, restarting, or absent for so long that the kubelet has forgotten its devices
    exporter: str = "up"  # up, down, absent or frozen

    @property
    def units(self):
        return [unit for card in self.cards for unit in card.units]


class Cluster:
    """A cluster starts with one CPU node, each pool at its minimum and no pods. A pod is named `namespace/name`."""

    def __init__(self, name, pools):
        self.name = name
        self.pools = pools
        self.minute = 0
        self.nodes = {"cpu-0": Node("cpu-0", {"pool": "system"}, [], LONG_AGO)}
        self.pods = []
        self.namespace_labels = {}
        self.kube_state_metrics_replicas = 1
        self._pod_numbers = itertools.count(1)
        for pool, settings in pools.items():
            count = settings["nodes"]
            for index in range(count["min"] if isinstance(count, dict) else count):
                self.add_node(f"{pool}-{index}", settings)

    def add_node(self, name, pool):
        """Adds a long-running node, with the cards and labels that a pool's settings in a spec describe."""
        mig, sharing = pool.get("mig", {}), pool.get("sharing", {})
        cards = [
            Card(index, f"GPU-{self.name}-{name}-{index}", GPU_MODELS[pool["model"]], _units(mig, sharing))
            for index in range(pool["gpus_per_node"])
        ]
        product, count = pool["model"], len(cards)
        if mig.get("strategy") == "single":
            product, count = f"{product}-MIG-{cards[0].units[0].profile}", count * len(cards[0].units)
        elif sharing and cards[0].units[0].resource == "nvidia.com/gpu":
            product += "-SHARED"
        labels = {
            "kubernetes.io/hostname": name,
            "nvidia.com/gpu.present": "true",
            "nvidia.com/gpu.deploy.dcgm-exporter": "true",
            "nvidia.com/gpu.product": product,
            "nvidia.com/gpu.count": str(count),
            "nvidia.com/gpu.replicas": str(sharing.get("replicas", 1)),
            "nvidia.com/mig.strategy": mig.get("strategy", "single"),
            **pool.get("selector", {}),
        }
        self.nodes[name] = Node(name, labels, cards, LONG_AGO)

    def remove_node(self, name):
        del self.nodes[name]
        self.pods = [pod for pod in self.pods if pod.node != name]

    def start(self, name, node, count, activity, profile=""):
        """Runs a pod on the first `count` free units of a node, which are MIG slices if `profile` is given."""
        free = [unit for unit in self.nodes[node].units if not unit.holder and unit.profile == profile]
        pod = self._add_pod(name, node, free[0].resource, count, activity, "Running")
        for index in range(count):
            free[index].holder = pod

    def queue(self, name, resource, count):
        """Adds a pod that no node can take."""
        self._add_pod(name, "", resource, count, 0.0, "Pending")

    def finish(self, name, phase="Succeeded"):
        """Ends a pod and frees its units. Kubernetes goes on listing the pod."""
        pod = self.pod(name)
        pod.phase = phase
        for unit in self.nodes[pod.node].units:
            if unit.holder is pod:
                unit.holder = None

    def raise_xid(self, node, index, code):
        self.card(node, index).xids.append((self.minute, code))

    def pod(self, name):
        return next(pod for pod in self.pods if f"{pod.namespace}/{pod.name}" == name)

    def card(self, node, index):
        return self.nodes[node].cards[index]

    def tick(self):
        """Moves the clock on by a minute, and each card's counters with it."""
        self.minute += 1
        for card in (card for node in self.nodes.values() for card in node.cards):
            card.totals["millijoules"] += round(card.power * 60_000)
            if card.overheated:
                card.totals["thermal_ns"] += 40_000_000_000
            if card.activity >= 0.8:
                card.totals["power_cap_ns"] += 3_000_000_000
            if card.nvlink_faulty:
                card.totals["nvlink_errors"] += 6_000

    def _add_pod(self, name, node, resource, count, activity, phase):
        namespace, pod = name.split("/")
        created = self.minute or -600  # The pods of minute 0 have been running for ten hours.
        uid = f"uid-{next(self._pod_numbers)}"
        self.pods.append(Pod(namespace, pod, uid, node, resource, count, activity, created, phase))
        return self.pods[-1]


def _units(mig, sharing):
    if not mig:
        return [Unit(sharing.get("resource", "nvidia.com/gpu"), index) for index in range(sharing.get("replicas", 1))]
    profiles = [profile for profile, count in mig["profiles"].items() for _ in range(count)]
    return [
        Unit("nvidia.com/gpu" if mig["strategy"] == "single" else f"nvidia.com/mig-{profile}", index, profile)
        for index, profile in enumerate(profiles, start=1)
    ]
