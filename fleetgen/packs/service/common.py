"""Query fragments for the records that keep a state from one evaluation to the next."""

from __future__ import annotations

from fleetgen.durations import HOUR, format_duration
from fleetgen.model import ClusterContext
from fleetgen.spec.sections.retention import RETENTION

# Follows a query, and keeps its series on nodes that have left the cluster: Kubernetes lists others, and no card of
# theirs reports.
ON_DELETED_NODES = "unless on (node) (kube_node_labels or node:gpus_reporting:sum) and on () kube_node_labels"


def memory(context: ClusterContext) -> str:
    """The range in which a record finds its own last value, and so the longest outage of Prometheus that it survives.

    A range ignores that a series has ended. So a record ends a state by writing one last value that says so.
    """
    return format_duration(min(6 * HOUR, RETENTION.of(context.fleet).raw // 2))
