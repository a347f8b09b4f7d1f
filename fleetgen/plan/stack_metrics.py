"""What is read of the sources that a stack scrapes by itself, for a stack that sends nothing else."""

from __future__ import annotations

from fleetgen.model.queries import KUBE_STATE
from fleetgen.model.scrapes import Relabel
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.promql.text import escape_regex

# kube-state-metrics gives each pod or node a series for every value of these labels, and most are never read.
ENUMERATED = {"kube_pod_status_reason": "reason", "kube_node_status_condition": "condition"}
UNREAD_MARK = "__tmp_fleetgen_unread"


def state_metrics_read(cluster: ClusterPlan) -> list[str]:
    """The metrics of kube-state-metrics that are read, by commands too. Of a spec's own metric, its prefix tells."""
    own = (metric.name for metric in cluster.scraped if metric.custom and metric.name.startswith("kube_"))
    return sorted({*cluster.kube_state_metrics, *own})


def values_read(plan: Plan, cluster: ClusterPlan) -> dict[str, tuple[str, ...]]:
    """For each metric of which the queries name every series that they read, the values that they name."""
    queries = [rule.query for rule_set in (cluster, plan.hub) for rule in rule_set.rules]
    queries += [query for dashboard in plan.dashboards for query in dashboard.parsed]
    found = {}
    for metric in sorted(ENUMERATED.keys() & set(cluster.read_from(KUBE_STATE))):
        named = [
            {m.value for m in selector.matchers if (m.label, m.operator) == (ENUMERATED[metric], "=")}
            for query in queries
            for selector in query.selectors
            if selector.metric == metric
        ]
        if named and all(named):
            found[metric] = tuple(sorted(set().union(*named)))
    return found


def unread_series_dropped(plan: Plan, cluster: ClusterPlan) -> list[Relabel]:
    """Relabeling that drops the series with another value than those of `values_read`."""
    mark, steps = UNREAD_MARK, []
    for metric, values in values_read(plan, cluster).items():
        read = f"{metric};(?:{'|'.join(map(escape_regex, values))})"
        steps.append(Relabel.copy("__name__", mark, metric, "true"))
        steps.append(Relabel("replace", ("__name__", ENUMERATED[metric]), mark, read, ""))
    return [*steps, Relabel("drop", (mark,), regex="true")] if steps else []
