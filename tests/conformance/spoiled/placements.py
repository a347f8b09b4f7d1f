"""What happens on the mixed fleet, and the ledger that follows from its cards and pods. No rule is read here."""

from collections import Counter
from pathlib import Path

import yaml

from tests.conformance.cluster import Cluster, Unit

SPEC = yaml.safe_load((Path(__file__).parent / "fleet.yaml").read_text(encoding="utf-8"))
POOLS = SPEC["clusters"]["east"]["pools"]

# The minutes at which the spoiling begins, the placements change and the figures are judged.
ONSET, CHANGE, VERDICT = 10, 12, 85
DELAY = 80  # A delayed source goes on moving, and still shows the earlier placements at the verdict.

# Each pool has a node of its own name, with `-0` after it. These further nodes are in the pool `whole`.
CORDONED, NOT_READY, JOINED, PASSTHROUGH = "cordoned-0", "not-ready-0", "joined-0", "passthrough-0"
UNPROFILED = "unprofiled-0"
INIT_CONTAINER = "init-0"  # the container of a pod whose only GPU request is an init container's
TEAMS = {"a": "red", "b": "blue"}  # by the last letter of a namespace

# Two nodes begin with another layout than their pool's, so that their labels change too.
_EARLIER = {
    "single": {"mig": {"strategy": "single", "profiles": {"2g.20gb": 3}}},
    "shared": {"sharing": {"replicas": 3}},
}


def new_cluster():
    """Returns the cluster as it is `DELAY` minutes before the rules start."""
    cluster = Cluster("east", POOLS)
    cluster.minute = -DELAY
    for pool, settings in POOLS.items():
        cluster.add_node(f"{pool}-0", settings | _EARLIER.get(pool, {}))
        _place(cluster, f"{pool}-0", steady=(0, 0.8), idle=(1, 0.0), old=(2, 0.6))
    for name in CORDONED, NOT_READY, PASSTHROUGH:
        cluster.add_node(name, POOLS["whole"])
    passthrough = cluster.nodes[PASSTHROUGH]
    passthrough.exporter = passthrough.device_plugin = "absent"
    del passthrough.labels["nvidia.com/gpu.deploy.dcgm-exporter"]
    passthrough.labels["nvidia.com/gpu.workload.config"] = "vm-passthrough"
    passthrough.labels["nvidia.com/gpu.deploy.sandbox-validator"] = "true"
    _place(cluster, CORDONED, steady=(0, 0.8))
    cluster.pod("whole-0-b/idle").container = INIT_CONTAINER
    cluster.queue("queue-a/early", "nvidia.com/gpu", 3)
    _label_namespaces(cluster)
    return cluster


def change(cluster):
    """On each pool's node one job slows, one ends and one starts. Nodes change their layout and state too."""
    for pool, settings in POOLS.items():
        name = f"{pool}-0"
        cluster.finish(f"{name}-b/old")
        if pool in _EARLIER:
            cluster.finish(f"{name}-a/steady")
            cluster.finish(f"{name}-b/idle")
            cards = cluster.nodes[name].cards
            cluster.add_node(name, settings)
            for before, after in zip(cards, cluster.nodes[name].cards, strict=True):
                after.totals = before.totals
            _place(cluster, name, second=(0, 0.5), asleep=(1, 0.0))
        else:
            cluster.pod(f"{name}-a/steady").activity = 0.5
    profiles = enumerate(("4g.40gb", "3g.40gb"), start=1)
    cluster.card("mixed-0", 1).units = [Unit(f"nvidia.com/mig-{name}", index, name) for index, name in profiles]
    for pool in POOLS:
        _place(cluster, f"{pool}-0", new=(3, 0.7))
    _start(cluster, "shared-0-b/neighbour", "shared-0", cluster.card("shared-0", 0).units[1], 0.5)
    cluster.nodes[CORDONED].cordoned = True
    cluster.nodes[NOT_READY].ready = False
    cluster.add_node(JOINED, POOLS["whole"])
    cluster.nodes[JOINED].created = cluster.minute
    _place(cluster, JOINED, new=(0, 0.7))
    with_sidecar = cluster.card(JOINED, 1).units[0].holder = cluster.pod(f"{JOINED}-a/new")
    with_sidecar.count, with_sidecar.sidecar_count = 2, 1
    cluster.pods.remove(cluster.pod("queue-a/early"))
    cluster.queue("queue-b/large", "nvidia.com/gpu", 8)
    cluster.queue("queue-a/slices", "nvidia.com/mig-2g.20gb", 6)
    _label_namespaces(cluster)


def _place(cluster, node, **pods):
    """Starts each pod at its activity on the device of its number. A device is a MIG slice, or else a card."""
    devices = [unit for card in cluster.nodes[node].cards for unit in (card.units if card.sliced else card.units[:1])]
    for name, (device, activity) in pods.items():
        _start(cluster, f"{node}-{'b' if device in (1, 2) else 'a'}/{name}", node, devices[device], activity)


def _start(cluster, name, node, unit, activity):
    cluster.queue(name, unit.resource, 1)
    pod = unit.holder = cluster.pod(name)
    pod.node, pod.phase, pod.activity, pod.uid = node, "Running", activity, f"uid-{name}"


def _label_namespaces(cluster):
    cluster.namespace_labels = {pod.namespace: {"team": TEAMS[pod.namespace[-1]]} for pod in cluster.pods}


def true_ledger(cluster):
    """Returns {(level, quantity, subject): value} after the change. A figure that is left out is 0."""
    ledger = Counter()

    def add(quantity, value, node=None, namespace=None, total=True):
        subjects = {"node": node} if node else {}
        if namespace:
            team = TEAMS[namespace[-1]]
            subjects |= {"namespace": f"{namespace}/{team}", "team": team}
        for level, subject in (subjects | ({"cluster": "", "fleet": ""} if total else {})).items():
            ledger[level, quantity, subject] += value

    for name, node in cluster.nodes.items():
        for card in node.cards:
            add("gpus_installed", 1, name)
            if node.ready and node.exporter == "up":
                add("gpus_reporting", 1, name)
                add("gpu_power_watts", card.power, name)
            add("gpus_unavailable", 1 - sum(_share(card, unit) for unit in card.units), name)  # left uncarved
            for unit in card.units:
                share, pod = _share(card, unit), unit.holder
                if not pod:
                    add("gpus_unavailable" if name in (CORDONED, NOT_READY, PASSTHROUGH) else "gpus_free", share, name)
                    continue
                # Without profiling, work is counted by GPU_UTIL, which the model of the exporter puts a quarter higher.
                busy = min(1, 1.25 * pod.activity) if name == UNPROFILED else pod.activity
                price = POOLS[node.labels["pool"]]["cost_per_gpu_hour"]
                parts = {"gpus_allocated": 1, "gpus_busy": busy, "gpus_stranded": 1 - busy, "gpus_idle": not busy}
                for quantity, part in (parts | {"gpu_cost_per_hour": price}).items():
                    add(quantity, share * part, name, pod.namespace)
                add("gpu_power_watts", share * card.power, namespace=pod.namespace, total=False)
    for pod in (pod for pod in cluster.pods if not pod.node):
        slices = pod.resource.partition("mig-")[2][:1]
        add("gpus_pending", pod.count * (int(slices) / 7 if slices else 1), namespace=pod.namespace)
    return ledger


def _share(card, unit):
    return int(unit.profile[0]) / card.model.mig_slices if card.sliced else 1 / len(card.units)
