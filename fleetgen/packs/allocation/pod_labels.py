"""The spec's `pod_labels`, on one series for each GPU pod. On the exporter's series, each metric would repeat them."""

from __future__ import annotations

from fleetgen.model import ClusterContext, KubeLabels, Pack, Record
from fleetgen.promql.text import substitute
from fleetgen.spec.sections.pod_labels import POD_LABELS, POD_LABELS_RECORD


def _pods_with_labels(context: ClusterContext) -> str:
    """Keeps one series for each pod, since one that is recreated under its name or relabelled may be listed twice."""
    return substitute(
        """
        topk by (namespace, pod) (1, group by (namespace, pod, $labels) (kube_pod_labels))
        * on (namespace, pod) group_left (team) (
          group by (namespace, pod) (pod:gpus_allocated:sum) * on (namespace) group_left (team) $teams
        )
        """,
        labels=", ".join(label.label for label in POD_LABELS.of(context.fleet)),
    )


PACK = Pack(
    "pod-labels",
    (
        KubeLabels("pods", lambda context: (label.key for label in POD_LABELS.of(context.fleet))),
        Record(
            POD_LABELS_RECORD,
            "1 for each pod that holds GPUs, with its team and, as `label_*`, the spec's `pod_labels`.",
            _pods_with_labels,
            lambda context: context.pods,
        ),
    ),
    enabled=lambda context: bool(POD_LABELS.of(context.fleet)),
)
