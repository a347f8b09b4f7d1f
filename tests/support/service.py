"""Writes the series of two-card nodes that are cordoned, fail and are repaired, a sample a minute.

Nothing here comes from fleetgen's simulator or packs. An argument that is a collection of minutes says when it holds.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tests.support.promtool import ask

END = 80
ALWAYS = range(END + 1)
POOL = {"model": "h100", "nodes": {"min": 0, "max": 30}, "gpus_per_node": 2, "selector": {"pool": "train"}}
GPU = "nvidia_com_gpu"


def since(minute):
    return range(minute, END + 1)


def written(metric, labels, reading, *conditions):
    """A series with a sample in each minute that is in all the conditions, and a stale marker where it stops."""
    values = []
    for minute in ALWAYS:
        if all(minute in condition for condition in conditions):
            values.append(repr(float(reading(minute) if callable(reading) else reading)))
        else:
            values.append("stale" if values and values[-1] not in ("stale", "_") else "_")
    pairs = ", ".join(f'{name}="{value}"' for name, value in labels.items())
    return {} if set(values) == {"_"} else {f"{metric}{{{pairs}}}": " ".join(values)}


@dataclass
class Node:
    """A node whose faults are all on card 0, and whose pod holds both cards."""

    name: str
    pool: str = "train"
    labels: Mapping[str, str] = field(default_factory=dict)
    listed: Collection[int] = ALWAYS
    capacity: Collection[int] = ALWAYS  # the device plugin advertises the cards
    cordoned: Collection[int] = ()
    tainted: Collection[int] = ()
    reset_label: Mapping[str, Collection[int]] = field(default_factory=dict)  # by the value of `fleetgen/reset`
    pod: Collection[int] = ()
    pod_name: str = "job"
    pod_listed: Collection[int] = ALWAYS
    finished: Collection[int] = ()
    activity: float = 0.7
    exporter: Collection[int] = ALWAYS
    frozen: Collection[int] = ()
    card: Collection[int] = ALWAYS  # card 0 reports
    new_card: Collection[int] = ()  # another card reports in its slot
    shifted: Collection[int] = ()  # card 1 has the index 0
    booted: int | None = None  # the minute from which the energy counters count again
    xids: Mapping[int, int] = field(default_factory=dict)  # the minute of each code
    double_bit: Collection[int] = ()
    remap_pending: Collection[int] = ()
    remap_failed: Collection[int] = ()

    def kubernetes(self, state):
        def series(metric, labels, reading, *conditions):
            return written(metric, labels, reading, state, self.listed, *conditions)

        node = {"node": self.name}
        labels = node | {f"label_{key}": value for key, value in {"pool": self.pool, **self.labels}.items()}
        unnoted = set(ALWAYS).difference(*self.reset_label.values())
        found = series("kube_node_labels", labels, 1, unnoted)
        for value, minutes in self.reset_label.items():
            found |= series("kube_node_labels", labels | {"label_fleetgen_reset": value}, 1, minutes)
        for metric in ("kube_node_status_capacity", "kube_node_status_allocatable"):
            found |= series(metric, node | {"resource": GPU}, lambda minute: 2 * (minute in self.capacity))
        found |= series("kube_node_status_condition", node | {"condition": "Ready", "status": "true"}, 1)
        found |= series("kube_node_spec_unschedulable", node, self.cordoned.__contains__)
        found |= series("kube_node_spec_taint", node | {"key": "node.kubernetes.io/unschedulable"}, 1, self.tainted)
        pod = {"namespace": self.name, "pod": self.pod_name, "uid": self.name}
        request = pod | node | {"container": "main", "resource": GPU}
        found |= series("kube_pod_container_resource_requests", request, 2, self.pod, self.pod_listed)
        phase = pod | {"phase": "Succeeded"}
        return found | series("kube_pod_status_phase", phase, self.finished.__contains__, self.pod, self.pod_listed)

    def telemetry(self):
        target = {"job": "nvidia-dcgm-exporter", "node": self.name}
        found = written("up", target, 1, self.exporter)
        unshifted, held = set(ALWAYS) - set(self.shifted), set(self.pod) - set(self.finished)
        cards = ((0, "0", self.card), (0, "new", self.new_card), (1, "1", unshifted), (0, "1", self.shifted))
        holders = (({"namespace": self.name, "pod": self.pod_name}, held, self.activity), ({}, set(ALWAYS) - held, 0))
        for gpu, uuid, reports in cards:
            for holder, minutes, activity in holders:
                labels = target | holder | {"gpu": gpu, "UUID": f"GPU-{self.name}-{uuid}"}
                when = (self.exporter, reports, minutes)
                for name, reading in self._readings(activity, faulty=uuid == "0").items():
                    found |= written(f"DCGM_FI_{name}", labels, reading, *when)
                for code, minute in self.xids.items() if uuid == "0" else ():
                    logged = range(minute, minute + 5)
                    found |= written("DCGM_EXP_XID_ERRORS_COUNT", labels | {"xid": code}, 1, logged, *when)
        return found

    def _readings(self, activity, faulty):
        watts = 70 + 600 * activity

        def live(minute):
            return min(self.frozen) if minute in self.frozen else minute

        def millijoules(minute):
            rebooted = self.booted is not None and minute >= self.booted
            return watts * 60_000 * (minute - self.booted + 1 if rebooted else 10_000 + live(minute))

        return {
            "DEV_POWER_USAGE": lambda minute: watts + live(minute) % 2,
            "DEV_TOTAL_ENERGY_CONSUMPTION": millijoules,
            "DEV_GPU_UTIL": 100 if activity else 0,
            "PROF_SM_ACTIVE": lambda minute: activity * (1 - live(minute) % 2 / 100),
            "DEV_ECC_DBE_VOL_TOTAL": lambda minute: faulty and minute in self.double_bit,
            "DEV_ROW_REMAP_PENDING": lambda minute: faulty and minute in self.remap_pending,
            "DEV_ROW_REMAP_FAILURE": lambda minute: faulty and minute in self.remap_failed,
        }


class Cluster:
    """The answers to some queries at some minutes. `state` and `leases` say when kube-state-metrics is up and fresh."""

    def __init__(
        self, promtool, folder, result, nodes, minutes, queries, *, lagging=False, state=ALWAYS, leases=ALWAYS, more=()
    ):
        def renewed(minute):
            return 60 * max(earlier for earlier in leases if earlier <= minute)

        series = written("kube_lease_renew_time", {"namespace": "kube-node-lease", "lease": "a"}, renewed, state)
        for node in nodes:
            series |= node.kubernetes(state) | node.telemetry()
        asked = [(minute, query) for minute in minutes for query in queries]
        self._answers = ask(promtool, folder, result, series | dict(more), asked, lagging=lagging)

    def rows(self, minute, query, **wanted):
        return [row for row in self._answers[minute, query] if wanted.items() <= row[0].items()]

    def nodes(self, minute, query, **wanted):
        return {labels["node"] for labels, _ in self.rows(minute, query, **wanted)}

    def pairs(self, minute, query, label):
        return {(labels["node"], labels[label]) for labels, _ in self.rows(minute, query)}
