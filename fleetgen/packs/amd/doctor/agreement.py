"""Doctor's checks of the devices that AMD's exporter shows against those that Kubernetes offers, and the spec."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding, Remark
from fleetgen.packs.amd.doctor.common import AmdNode, answering, listed, nodes_with, ours
from fleetgen.packs.amd.metrics import HEALTH
from fleetgen.packs.doctor.common import LASTING_MINUTES, Findings, counted, counts, lasting, some
from fleetgen.promql.text import quote
from fleetgen.vendors.amd.vendor import AMD

_CAPACITY, _ALLOCATABLE = (
    f"sum by (node) (max by (node, resource) (kube_node_status_{kind}{{resource=~{quote(AMD.resource_pattern)}}}))"
    for kind in ("capacity", "allocatable")
)
_MEND = "`amd-smi metric --ecc` on the node shows the device's errors. Drain the node, and reset or replace the card."
_PLUGIN_AWAY = Candidate(
    "The device plugin does not run, or has not registered with the kubelet.",
    "`kubectl get pods -A -o wide --field-selector spec.nodeName=NODE` then shows it missing or restarting.",
)
_PLUGIN_MARKED = Candidate(
    "The device plugin holds a device to be unhealthy, though the exporter does not say so.",
    "The plugin's log then names the device. If the card is sound, delete the plugin's pod on the node.",
)
_PLUGIN_STALE = Candidate(
    "The device plugin started before the cards or their present partitions were there.",
    "Delete its pod on the node, and the capacity changes.",
)
_EXPORTER_STALE = Candidate(
    "The exporter started before the cards were partitioned anew.", "`amd-smi list` then agrees with the capacity."
)
_BY_DRA = Candidate(
    "Dynamic Resource Allocation (DRA) hands out the cards, which fleetgen does not count for AMD.",
    "`kubectl get resourceslices` then lists the node with the driver `gpu.amd.com`.",
)


def _agreement(doctor: DoctorContext) -> Findings:
    # A node that lacks cards disagrees too, and another layer has the cause.
    nodes = [node for node in answering(doctor) if node.node.ready and not node.shortfall]
    cordoned = nodes_with(doctor, "kube_node_spec_unschedulable == 1")
    passing = []
    for node in nodes:
        if found := next(_conflicts(doctor, node), None):
            evidence, causes, condition = found
            if not condition or node.name in nodes_with(doctor, lasting(condition)):
                yield Finding.caused_by(evidence, causes, [node.name], warning=node.name in cordoned)
            else:
                passing.append(node.name)
    if agreeing := len(nodes) - len(passing):
        yield f"capacity, health and devices agree on {counted(agreeing, 'AMD node')}"
    if passing:
        yield Remark(f"sources disagree on {some(passing)}, but not yet for {LASTING_MINUTES} minutes")


def _conflicts(doctor: DoctorContext, node: AmdNode) -> Iterator[tuple[str, list[Candidate], str]]:
    """The evidence and causes of each disagreement, and a query that must have held for some time, if any must."""
    offered, withheld = counts(doctor, _ALLOCATABLE).get(node.name), f"{_ALLOCATABLE} < {_CAPACITY}"
    rows = doctor.ask(f"group by (node, gpu_id) ({ours(doctor, HEALTH)} == 0)")
    unhealthy = sorted(row.labels.get("gpu_id", "") for row in rows if row.labels.get("node") == node.name)
    marked = f"AMD's exporter holds the devices with `gpu_id` {some(unhealthy, 8)} to be unhealthy"
    if offered is not None and offered < node.capacity:
        evidence = f"The node's capacity is {node.capacity}, and only {offered} are allocatable"
        if unhealthy:
            yield f"{evidence}. {marked}", [Candidate("The device plugin has withdrawn them.", _MEND)], ""
        yield evidence, [_PLUGIN_MARKED, *([] if offered else [_PLUGIN_AWAY])], withheld
    if unhealthy and offered:
        deaf = Candidate(
            "The device plugin does not learn of the devices' health, so pods still get them.",
            f"See that `HealthService` is not off in the exporter's `config.json`. {_MEND}",
        )
        yield f"{marked}, and the node still offers them", [deaf], f"min by (node) ({ours(doctor, HEALTH)}) == 0"
    if node.capacity != len(node.devices):
        devices = f"count by (node) (group by (node, gpu_id) {listed(doctor)})"
        evidence = f"AMD's exporter shows {counted(len(node.devices), 'device')}, and the capacity is {node.capacity}"
        causes = [_PLUGIN_STALE, _EXPORTER_STALE] if node.capacity else [_PLUGIN_AWAY, _BY_DRA]
        yield evidence, causes, f"{devices} unless {devices} == {_CAPACITY}"


def _partitions(doctor: DoctorContext) -> Findings:
    fix = (
        "Correct the pool's `partitions`, by which the budget counts series, or give these nodes a pool of their own. "
        "`amd-smi partition` on a node shows its modes."
    )
    for node in answering(doctor):
        live = {device.mode or "none": node.partitions(device.mode) for device in node.devices}
        if (pool := node.node.pool) and set(live.values()) - {pool.partitions}:
            declared = f"{counted(pool.partitions, 'partition')} a card"
            modes = " and ".join(f"{count} (`{mode}`)" for mode, count in sorted(live.items()))
            yield Finding(f"`{pool.name}` has {declared}, and on these nodes the count is {modes}", fix, [node.name])


PACK = Pack(
    "amd-doctor-agreement",
    (
        DoctorCheck("agreement", 62, _agreement, needs=("inventory",)),
        DoctorCheck("spec", 120, _partitions, needs=("inventory",)),
    ),
    vendor=AMD,
)
