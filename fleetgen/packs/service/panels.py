"""The panels on what is out of service, and on the faults that no alert shows."""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import Pack
from fleetgen.model.dashboards import CRITICAL, GOOD, INFO, WARNING, Panel, Series
from fleetgen.packs.dashboards.common import CARD_COLUMNS
from fleetgen.promql.text import first_of, labelled

_HERE = "{$cluster, $node}"
_OUT = f"{names.OUT_OF_SERVICE}{_HERE}"
# A node that has left Kubernetes is in no pool, and is not listed.
_IN_POOLS = "and on (cluster, node) node:gpus_installed:sum{$cluster, $pool, $node}"
_SECTION = "Out of service"


def _count_or_zero(query: str) -> str:
    return f"count by (cluster, node) ({query}) or 0 * group by (cluster, node) ({_OUT})"


_NODES = f"max by (cluster, node) (node:gpu_out_of_service_seconds:max{_HERE}) {_IN_POOLS}"
# A node has one row, with the reason of its window that ends last.
_WINDOW = f"topk by (cluster, node) (1, node:gpu_maintenance_left_seconds:max{_HERE})"
_WHY = first_of(
    [
        labelled(f"group by (cluster, node, reason) ({_WINDOW})", "why", "maintenance"),
        f"topk by (cluster, node) (1, {_OUT})",
    ],
    on="cluster, node",
)

PACK = Pack(
    "service-panels",
    (
        Panel(
            "Nodes out of service",
            "platform",
            "table",
            "short",
            {
                "Out for": Series(
                    f"({_NODES})\n* on (cluster, node) group_left (why, reason) ({_WHY})",
                    "s",
                ),
                "Window ends in": Series(f"max by (cluster, node) (node:gpu_maintenance_left_seconds:max{_HERE})", "s"),
                "GPUs": f"max by (cluster, node) (node:gpus_installed:sum{_HERE})",
                "Faults": _count_or_zero(f"node:gpu_fault:info{_HERE}"),
                "Cards to reset": _count_or_zero(f"gpu:awaits_reset:info{_HERE}"),
            },
            shows="The nodes that are in a maintenance window, or cordoned and without a GPU pod. Their node and card "
            "alerts are quiet.",
            good="Empty, or a few nodes that have not been out for long.",
            when_bad="Return a repaired node with `kubectl uncordon`, and end its window in the spec.",
            columns={"cluster": "Cluster", "node": "Node", "why": "Why", "reason": "Reason"},
            key=("cluster", "node"),
            no_data="No node is known to be out of service",
            width=24,
            height=5,
        ),
        Panel(
            "Faults of nodes out of service",
            "platform",
            "table",
            "none",
            {
                "Alert": Series(
                    f"group by (cluster, node, gpu, fault) (node:gpu_fault:info{_HERE})\n"
                    f"and on (cluster, node) {_OUT} {_IN_POOLS}",
                    states={1: ("Quiet", INFO)},
                )
            },
            shows="The alerts that would fire if these nodes were in service.",
            good="None is left when a node returns.",
            when_bad="Follow the runbook of the fault. It raises its alert again if the node returns with it.",
            columns={"cluster": "Cluster", "node": "Node", "gpu": "GPU", "fault": "Fault"},
            no_data="No such fault is known",
            section=_SECTION,
            width=24,
            height=5,
        ),
        Panel(
            "Cards that await a reset",
            "platform",
            "table",
            "none",
            {
                "Its node": Series(
                    f"2 * gpu:awaits_reset:info{_HERE} {_IN_POOLS} unless on (cluster, node) {_OUT}\n"
                    f"or gpu:awaits_reset:info{_HERE} {_IN_POOLS}",
                    states={1: ("Out of service", INFO), 2: ("In service", CRITICAL)},
                )
            },
            shows="The cards that have had a hardware XID, an uncorrectable memory error or a pending remap, and no "
            "reset since. Their alerts may have cleared.",
            good="Empty.",
            when_bad="Drain the node, and reset the card or reboot. If the card stays listed after that, give the "
            "node's label `fleetgen/reset` a new value.",
            columns=CARD_COLUMNS,
            no_data="No card is known to await a reset",
            section=_SECTION,
            width=24,
            height=5,
        ),
        Panel(
            "Repair",
            "gpu",
            "timeline",
            "none",
            {
                "Reset": Series(
                    "group(gpu:awaits_reset:info{$uuid}) or 0 * group(gpu:reporting:info{$uuid})",
                    states={0: ("None needed", GOOD), 1: ("Awaits a reset", WARNING)},
                ),
                "Its node": Series(
                    f"group({names.OUT_OF_SERVICE} and on (cluster, node) "
                    "(gpu:reporting:info{$uuid} or gpu:awaits_reset:info{$uuid}))\n"
                    "or 0 * group(gpu:reporting:info{$uuid})",
                    states={0: ("In service", GOOD), 1: ("Out of service", INFO)},
                ),
            },
            shows="Whether the card has had an error that calls for a reset, and none since; and whether its node is "
            "out of service, which keeps the card's alerts quiet.",
            good="No reset is needed.",
            when_bad="Drain the node and reset the card, even if its alert has cleared.",
            section="History",
            width=24,
            height=4,
        ),
    ),
)
