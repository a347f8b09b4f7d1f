"""Writes out what AMD's exporter and kube-state-metrics publish, from upstream's facts and without the simulator.

`amd_metrics.csv` and the labels below are from ROCm/device-metrics-exporter v1.5.1: the names and labels from
pkg/amdgpu/gpuagent/gpuagent_gpu_metrics.go, and the rest from docs/configuration/metricslist.md. `partitioned` says
which of a card's partitions have the metric.
"""

import csv
from dataclasses import dataclass, field
from pathlib import Path

from fleetgen.promql.text import quote
from fleetgen.sim.relabel import relabeled
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from tests.support import operator_model

with Path(__file__).with_name("amd_metrics.csv").open(encoding="utf-8", newline="") as file:
    FACTS = {row["metric"]: row for row in csv.DictReader(file)}
ALWAYS_LABELLED = {
    *("hostname", "gpu_id", "card_model", "serial_number", "deployment_mode", "pod", "namespace", "container"),
    *("gpu_partition_id", "gpu_compute_partition_type", "gpu_memory_partition_type"),
    *("job_id", "job_user", "job_partition"),
}
LABELLED_IF_ASKED = {
    *("gpu_uuid", "card_series", "card_vendor", "driver_version", "vbios_version"),
    *("pod_uuid", "cluster_name", "kfd_process_id"),
}
_PARTS = {"none": 1, "spx": 1, "dpx": 2, "qpx": 4, "cpx": 8}


@dataclass
class Card:
    """A card in one compute mode. That of an MI2xx is `none`."""

    mode: str = "spx"
    serial: str | None = None  # by default, one of its own
    watts: int = 200
    # By partition: `namespace/pod`, and the percentage for which it is busy.
    holders: dict[int, tuple[str, float]] = field(default_factory=dict)
    # By metric: its value on the first partition, as a number or a function of the minute. None leaves it out on all.
    readings: dict = field(default_factory=dict)
    holders_end: int | None = None  # the minute from which the holders are gone

    @property
    def parts(self):
        return _PARTS[self.mode]

    def busy(self, part):
        return self.holders.get(part, ("", 0))[1]

    def values(self, part):
        """Each of the partition's series, as its metric, its own labels and its value."""
        usual = {
            "gpu_health": 1,
            "gpu_total_vram": 196608 // self.parts,
            "gpu_used_vram": 49152 // self.parts,
            "gpu_free_vram": 147456 // self.parts,
            "gpu_gfx_activity": sum(map(self.busy, range(self.parts))) / self.parts,
            "gpu_gfx_busy_instantaneous": self.busy(part),
            "gpu_energy_consumed": (lambda minute: 1e12 + 60e6 * self.watts * minute) if self.watts else None,
            "gpu_violation_current_accumulated_counter": lambda minute: 5e6 + 60_000 * minute,
            **{name: self.watts for name, row in FACTS.items() if row["unit"] == "watts"},
            **{name: 55 for name, row in FACTS.items() if row["unit"] == "Celsius"},
        }
        for name, row in FACTS.items():
            value = usual.get(name, 0)
            if name in self.readings and (part == 0 or self.readings[name] is None):
                value = self.readings[name]
            if value is None or row["generation"] not in ("", "MI2xx" if self.mode == "none" else "MI3xx"):
                continue
            if part and row["partitioned"] != "each":
                if row["partitioned"] in ("first or 0", "unknown"):
                    yield name, {}, 0
            elif name == "gpu_clock":
                dies = range(1 if self.mode == "none" else 8)
                yield from ((name, {"clock_type": "system", "clock_index": str(die)}, 1700 - die) for die in dies)
                yield name, {"clock_type": "memory", "clock_index": "8"}, 2600
            elif row["labels"] == "xcc_index":
                yield from ((name, {"xcc_index": str(die)}, value) for die in range(8 // self.parts))
            else:
                yield name, {}, value


class Cluster:
    """The series of a compiled spec's first cluster, as its emitted monitor would store them."""

    def __init__(self, result, minutes):
        self.series, self.minutes = {}, minutes
        plan = result.plan.clusters[0]
        self._relabelings = operator_model.scrape_config(result, plan, AMD_EXPORTER)["metric_relabel_configs"]
        self._job = AMD_EXPORTER.job(plan.context)

    def add(self, metric, value, minutes=None, **labels):
        shown = range(self.minutes + 1) if minutes is None else minutes
        steps = [str(value(minute) if callable(value) else value) for minute in shown]
        selector = f"{metric}{{{', '.join(f'{key}={quote(text)}' for key, text in labels.items())}}}"
        self.series[selector] = " ".join([*["_"] * shown.start, *steps, "stale"])

    def node(self, name, labels, capacity, allocatable=None):
        self.add("kube_node_labels", 1, node=name, **{f"label_{key}": value for key, value in labels.items()})
        self.add("kube_node_status_condition", 1, node=name, condition="Ready", status="true")
        self.add("kube_node_created", -86400, node=name)
        for resource, count in capacity.items():
            self.add("kube_node_status_capacity", count, node=name, resource=resource)
            self.add("kube_node_status_allocatable", (allocatable or capacity)[resource], node=name, resource=resource)

    def request(self, pod, node, count, resource="amd_com_gpu", minutes=None):
        namespace, name = pod.split("/")
        labels = {"namespace": namespace, "pod": name, "uid": name, "container": "main", "node": node}
        self.add("kube_pod_container_resource_requests", count, minutes, resource=resource, **labels)

    def down(self, node):
        self.add("up", 0, job=self._job, node=node)

    def exporter(self, node, cards, prefix="", in_vm=False, until=None, asked=None):
        """A node's exporter on its defaults, which answers before the minute `until`. `asked` are further labels."""
        end = self.minutes + 1 if until is None else until
        self.add("up", lambda minute: int(minute < end), job=self._job, node=node)
        devices = [(index, card, part) for index, card in enumerate(cards) for part in range(card.parts)]
        for gpu_id, (index, card, part) in enumerate(devices):
            labels = dict.fromkeys(ALWAYS_LABELLED, "") | {
                "hostname": node,
                "gpu_id": str(gpu_id),
                "gpu_partition_id": "NA" if in_vm else str(part),
                "gpu_compute_partition_type": card.mode,
                "serial_number": "" if in_vm else f"{node}-sn{index}" if card.serial is None else card.serial,
                "card_model": "" if in_vm else "102-G30211-0C",
            }
            labels |= asked or {}
            if in_vm:
                labels["gpu_uuid"] = "00000000-0000-0000-0000-000000000000"
            namespace, _, pod = card.holders.get(part, ("",))[0].partition("/")
            freed = (card.holders_end or end) if pod else 0
            spans = [(range(freed), {"namespace": namespace, "pod": pod, "container": "main"}), (range(freed, end), {})]
            for name, own, value in card.values(part):
                for minutes, holder in spans:
                    target = {"__name__": prefix + name, "job": self._job, "node": node}
                    if minutes and (stored := relabeled(labels | own | holder | target, self._relabelings)):
                        self.add(stored.pop("__name__"), value, minutes, **stored)


def by(rows, *labels):
    """A query's answer as a dict, by the values of these labels, joined with `/`."""
    found = {"/".join(row.get(label, "") for label in labels): round(value, 6) for row, value in rows}
    assert len(found) == len(rows), rows
    return found
