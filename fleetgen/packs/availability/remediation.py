"""The marks that `fleetgen remediate` leaves on a node, so that its planning can see them in Prometheus."""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import KubeLabels, Pack, Record

_STEP, _RETURNED = names.state_label(names.REMEDIATION_LABEL), names.state_label(names.RETURNED_LABEL)
_MARKED = f'kube_node_labels{{{_STEP}!=""}} or kube_node_labels{{{_RETURNED}!=""}}'

PACK = Pack(
    "remediation",
    (
        KubeLabels("nodes", lambda context: (names.REMEDIATION_LABEL, names.RETURNED_LABEL)),
        Record(
            "node:gpu_remediation:info",
            "1 for each node that `fleetgen remediate` has at a `step`, or last `returned` to service at that Unix "
            "time. No series before the first.",
            f"""
            group by (node, step, returned) (
              label_replace(
                label_replace({_MARKED}, "step", "$1", "{_STEP}", "(.*)"),
                "returned", "$1", "{_RETURNED}", "(.*)"
              )
            )
            """,
            lambda context: 0,
            group="inventory",
        ),
    ),
)
