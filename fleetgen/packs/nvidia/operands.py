"""The nodes on which the GPU Operator runs no exporter by design, as the operator's node labels tell."""

from __future__ import annotations

from fleetgen.model import ClusterContext, Fault, KubeLabels, Pack, Record
from fleetgen.model.exporters import EXPORTER
from fleetgen.model.queries import nodes_matching
from fleetgen.promql.text import bracket, first_of
from fleetgen.spec.allocation import DRA
from fleetgen.spec.fleet import Selector
from fleetgen.vendors.nvidia.labels import (
    DEPLOY_DRA_EXPORTER_LABEL,
    DEPLOY_EXPORTER_LABEL,
    DEPLOY_OPERANDS_LABEL,
    DEPLOY_SANDBOX_LABEL,
    VM_WORKLOADS,
    WORKLOAD_LABEL,
)
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

DISABLED = Fault(
    "exporter-disabled",
    "node",
    {"labels": {DEPLOY_EXPORTER_LABEL: "false"}, EXPORTER: "absent"},
    "An administrator labels the node so that the GPU Operator takes its exporter away.",
)


def _without_exporter(*selectors: Selector) -> str:
    """The nodes that match a selector and have no exporter. Where one runs, the label has had no effect."""
    labelled = bracket(first_of([nodes_matching(selector) for selector in selectors]))
    return f"group by (node) {labelled}\nunless on (node) up{{$exporter}}"


def _switches(context: ClusterContext) -> list[str]:
    """The labels whose value `false` takes the exporter off a node."""
    in_dra_mode = [DEPLOY_DRA_EXPORTER_LABEL] if context.pools_by(DRA) else []
    return [DEPLOY_EXPORTER_LABEL, DEPLOY_OPERANDS_LABEL, *in_dra_mode]


def _disabled(context: ClusterContext) -> str | None:
    # The exporter's own chart ignores these labels, and people set them to make way for it.
    if dcgm_settings(context.cluster).install == "chart":
        return None
    return _without_exporter(*({key: ("false",)} for key in _switches(context)))


PACK = Pack(
    "nvidia-operands",
    (
        DISABLED,
        KubeLabels("nodes", lambda context: (WORKLOAD_LABEL, DEPLOY_SANDBOX_LABEL, *_switches(context))),
        Record(
            "node:gpu_passthrough:info",
            "1 for each node whose cards are set aside for virtual machines. It has no exporter, and no free GPUs.",
            _without_exporter({WORKLOAD_LABEL: VM_WORKLOADS}, {DEPLOY_SANDBOX_LABEL: ("true",)}),
            lambda context: 0,
        ),
        Record(
            "node:gpu_exporter_disabled:info",
            "1 for each node on which a label switches the GPU exporter off.",
            _disabled,
            lambda context: 0,
        ),
    ),
    group="inventory",
    vendor=NVIDIA,
)
