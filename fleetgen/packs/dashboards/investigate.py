"""The investigate dashboard, which shows every possible cause of a slow job on one timeline. Sources add panels."""

from __future__ import annotations

from functools import partial
from typing import get_args

from fleetgen.model import Pack
from fleetgen.model.dashboards import (
    CLUSTER,
    CRITICAL,
    GOOD,
    HIDDEN,
    NAMESPACE,
    NEUTRAL,
    NODE,
    AlertLimit,
    Dashboard,
    Panel,
    Series,
    Variable,
)
from fleetgen.model.evidence import Domain
from fleetgen.packs.dashboards.common import BUSY_MEANS, in_chosen_racks, on_chosen_nodes
from fleetgen.promql.text import bracket, constants, substitute

_WORKLOAD = Variable("workload", "workload", "Job or pod", "pod:gpu_workload:info{$cluster, $namespace}")
_PODS = "pod:gpu_workload:info{$cluster, $namespace, $workload, $node}"
_JOB = "cluster, namespace, workload"
_OF_CHOSEN = f"and on ({_JOB}) {_PODS}"
_WORKLOAD_COLUMNS = {"cluster": "Cluster", "team": "Team", "namespace": "Namespace", "workload": "Job or pod"}
_BLAST = "Blast radius"
# The alerts about the chosen nodes with their pods, about the chosen jobs, and about something larger, such as a rack.
_ANNOTATIONS = f"""
    {on_chosen_nodes("ALERTS{$firing, $cluster, $node}")}
    or ALERTS{{$firing, $cluster, $namespace, $workload, node="", workload!=""}}
    or ALERTS{{$firing, $cluster, node="", team="", namespace=""}}
    """
_POINTS = 60  # of a chart that opens with the dashboard, and so reads every pod's series

_chart = partial(Panel, dashboard="investigate", kind="timeseries")


def _worst_findings() -> str:
    """Each domain's worst finding as a level. The findings of all the workloads are read only once."""
    template = """
        max by (domain) (
          group by (domain, finding) (
            workload:gpu_evidence:weight{$cluster, $namespace, $workload}
            and on ($job) group by ($job) (pod:gpu_underused:info{$cluster, $namespace, $workload, $node})
          )
          * on (finding) group_left () $levels
        )
        """
    levels = constants("finding", {"clear": 0, "not observed": 1, "evidence": 2}) or ""
    return substitute(template, job=_JOB, levels=bracket(levels))


def _by_node(pick: str, aggregation: str, series: str) -> dict[str, str]:
    """A line for each of the 20 chosen nodes that `pick` (`topk` or `bottomk`) finds, from its cards' series."""
    return {"{{node}}": f"{pick}(20, {aggregation} by (cluster, node) ({on_chosen_nodes(series)}))"}


def _at_risk(dashboard: str, chosen_pods: str) -> Panel:
    pods = f"count by ({_JOB}) (pod:gpu_blast:info{{$cluster}}) and on ({_JOB}) ({chosen_pods})"
    return Panel(
        "At risk from a fault",
        dashboard,
        "table",
        "short",
        {"Pods": f"workload:gpu_blast:info{{$cluster}} * on ({_JOB}) group_left () ({pods})"},
        shows="The chosen workloads that have a pod on a card, node, NVLink domain or rack with a hardware alert now.",
        good="No rows.",
        when_bad="Tell these teams. A distributed job loses all its pods, not just those on the faulty part.",
        section=_BLAST,
        width=24,
        columns={"scope": "Scope", "part": "Part", "alertname": "Alert"} | _WORKLOAD_COLUMNS,
        no_data="No workload is known to be on a part with an alert",
    )


_DECLARATIONS = (
    Dashboard(
        "investigate",
        "Investigate",
        "Why is this job or node slow?",
        variables=(CLUSTER, NAMESPACE, _WORKLOAD, NODE),
        sections=(*(domain.capitalize() for domain in get_args(Domain)), _BLAST),
        open_sections=(),
        time_range="2h",
        annotations=_ANNOTATIONS,
        explains=("workload",),
    ),
    Panel(
        "Suspect and action",
        "investigate",
        "table",
        "short",
        {
            "Pods": Series(
                f"workload:gpu_suspect:info{{$cluster}} * on ({_JOB}) group_left () count by ({_JOB}) ({_PODS})",
                width=80,
            ),
            "Busy": Series(
                f"avg by ({_JOB}) ({_PODS} * on (cluster, namespace, pod) group_left () "
                "max by (cluster, namespace, pod) (pod:gpu_activity:ratio{$cluster, $namespace}))",
                "percentunit",
            ),
        },
        shows="The likeliest bottleneck of each chosen workload that underuses its GPUs. It is a suspect, not a proof. "
        f"A workload that is 0% busy is idle, and not slow. {BUSY_MEANS}",
        good="No rows.",
        when_bad="Open the suspect's row of this dashboard to check it, then take the action.",
        width=24,
        height=8,
        columns=_WORKLOAD_COLUMNS | {"team": HIDDEN, "domain": "Suspect", "alertname": "Evidence", "action": "Action"},
        key=("cluster", "namespace", "workload"),
        no_data="No measured workload underuses its GPUs",
    ),
    Panel(
        "Domains",
        "investigate",
        "timeline",
        "short",
        {"{{domain}}": _worst_findings()},
        shows="Each domain's worst finding among the chosen workloads, for as long as they underused their GPUs.",
        good="Empty, which means that no chosen workload underused its GPUs.",
        when_bad="The band that turns red first is the likeliest cause. A domain is not observed if its source is "
        "off or silent.",
        height=7,
        points=_POINTS,
        states={0: ("Clear", GOOD), 1: ("Not observed", NEUTRAL), 2: ("Evidence", CRITICAL)},
        no_data="No measured workload underused its GPUs",
    ),
    Panel(
        "Activity",
        "investigate",
        "timeseries",
        "percentunit",
        {"{{pod}}": f"bottomk(10, pod:gpu_activity:ratio{{$cluster}} and on (cluster, namespace, pod) {_PODS})"},
        shows=f"The share of each pod's GPUs that was busy, for the 10 least active pods. {BUSY_MEANS}",
        good="High, with short dips at checkpoints.",
        when_bad="Look in the rows below for what changed when the activity fell.",
        no_data="No chosen pod is measured, so nothing can be said",
        height=7,
        points=_POINTS,
    ),
    _chart(
        "Slowest clock",
        unit="hertz",
        queries=_by_node("bottomk", "min", "gpu:sm_clock_hertz:max{$cluster}"),
        shows="The lowest SM clock on each node.",
        good="Alike on all the nodes of a job. An idle card lowers its own.",
        when_bad="A node with a low clock holds the job's other nodes back.",
        section="Compute",
    ),
    _chart(
        "NVLink errors a second",
        unit="short",
        queries=_by_node("topk", "max", "rate(gpu:nvlink_errors:total{$cluster}[$__rate_interval])"),
        shows="NVLink replays, recoveries and damaged packets each second, on each node's worst card.",
        good="Zero.",
        when_bad="Follow the runbook of GPUNVLinkDegraded.",
        limits=AlertLimit("GPUNVLinkDegraded", "per_minute", scale=1 / 60),
        section="Node hardware",
        width=10,
    ),
    _chart(
        "Hottest card",
        unit="celsius",
        queries=_by_node("topk", "max", "gpu:temperature_celsius:max{$cluster}"),
        shows="The temperature of the hottest card on each node.",
        good="Below about 80 degrees.",
        when_bad="If one node is hot, check its fans or cold plates. If a whole rack is, call the facility's staff.",
        section="Power or cooling",
    ),
    _at_risk("investigate", "pod:gpu_blast:info{$cluster, $namespace, $workload, $node}"),
    _at_risk("facility", in_chosen_racks("pod:gpu_blast:info{$cluster, $node}")),
    Panel(
        "If the chosen nodes failed",
        "investigate",
        "table",
        "short",
        {
            "GPUs": f"(pod:gpu_workload:info{{$cluster}} {_OF_CHOSEN}) * on (cluster, node, namespace, pod) "
            "group_left () pod:gpus_allocated:sum{$cluster}"
        },
        shows="All the pods of the workloads on the chosen nodes, on whichever node they run.",
        good="Before a drain, no pod is listed that you mind losing.",
        when_bad="Ask these teams to checkpoint first.",
        section=_BLAST,
        width=24,
        columns=_WORKLOAD_COLUMNS | {"pod": "Pod", "node": "Node"},
    ),
)


PACK = Pack("investigate-dashboard", _DECLARATIONS)
