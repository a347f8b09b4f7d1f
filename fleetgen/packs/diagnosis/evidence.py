"""Finds why a workload underuses its GPUs, and which workloads a hardware fault puts at risk.

Both answers come from the alerts that other packs declare as Evidence, so they follow the spec's thresholds. Neither
raises an alert of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import get_args

from fleetgen import names
from fleetgen.model import ClusterContext, Metric, Pack, Record
from fleetgen.model.evidence import HARDWARE_DOMAINS, CoverageQuery, Domain, Evidence, Scope
from fleetgen.model.queries import PROMETHEUS
from fleetgen.packs.allocation.common import WORKLOAD, with_workload
from fleetgen.packs.allocation.rack_layout import NVLINK_DOMAINS, RACKS, TOPOLOGY
from fleetgen.packs.diagnosis.common import LACKING_CARDS, weighted
from fleetgen.promql.text import bracket, first_of, labelled, quote, substitute
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.sections.maintenance import windows_in

UNDERUSE = Section(
    "diagnosis",
    s.record(
        "Settings of the diagnosis, which looks for the cause when a workload underuses its GPUs.",
        {
            "activity": s.real(
                "The mean SM activity below which a workload counts as underusing its GPUs.",
                0.4,
                minimum=0.01,
                maximum=1,
            )
        },
    ),
    lambda value: float(value["activity"].scalar),
)
_OWNER, _EVIDENCE_LABELS = f"{WORKLOAD}, team", "alertname, domain, action"
_SUBJECT = ("node", "gpu", "UUID", "namespace", "pod", "workload", "rack")
_PROFILE = "Nothing that is observed explains it. Profile the job, with Nsight Systems or torch.profiler."


def _with_labels(expr: str, **labels: str) -> str:
    for label, value in labels.items():
        expr = labelled(expr, label, value)
    return expr


def _quiet_alerts(context: ClusterContext) -> str | None:
    """Jobs can run on a node that is out of service only during a window."""
    if not windows_in(context.fleet, context.name):
        return None
    faults = f'label_join(node:gpu_fault:info and on (node) {names.OUT_OF_SERVICE}, "alertname", "", "fault")'
    return labelled(faults, "alertstate", "firing")


def _weighted_alerts(context: ClusterContext) -> str:
    sources = ["ALERTS", "alert:gpu_quiet:info"] if _quiet_alerts(context) else ["ALERTS"]

    def active(alert: str) -> str:
        return " or ".join(f"{source}{{alertname={quote(alert)}}}" for source in sources)

    branches = [
        f"{evidence.weight} * "
        + _with_labels(
            f"group by (alertname, alertstate, {', '.join(_SUBJECT)}) ({active(evidence.alert)})",
            domain=evidence.domain,
            action=evidence.action,
        )
        for evidence in context.declared(Evidence)
    ]
    return first_of(branches)


def _pods_in_scope(context: ClusterContext, scope: Scope, pods: str) -> tuple[str, str] | None:
    """The pods with the labels that join them to alerts of this scope, and those labels. None if racks are unknown."""
    topology = TOPOLOGY.of(context.cluster)
    match scope:
        case "card" | "nvlink":
            cards = "group by ($card, namespace, pod) (pod:gpu_share:ratio or pod:gpu_share:ratio offset $window)"
            return (
                f"{cards}\n* on (namespace, pod) group_left (workload, team) topk by (namespace, pod) (1, {pods})",
                "$card",
            )
        case "lost card":
            return f"({pods} and on ($pod) {LACKING_CARDS})", "node"
        case "rack":
            return (f"{pods} * on (node) group_left (rack) {RACKS}", "rack") if topology.rack else None
    return pods, {"pod": "namespace, pod", "workload": WORKLOAD, "node": "node", "cluster": ""}[scope]


def _heaviest(pods: str, key: str, alerts: str) -> str:
    """Joins pods to alerts on `key`. PromQL has no many-to-many join, so only each key's heaviest alert is kept."""
    return f"{pods}\n* on ({key}) group_left ({_EVIDENCE_LABELS}) topk by ({key}) (1, {alerts})"


def _underused(context: ClusterContext) -> str:
    """A card at a low clock keeps its SMs as active as before, so a workload on one counts whatever its activity."""
    template = """
        pod:gpu_workload:info
        and on ($job) avg by ($job) $activity < $minimum
        """
    slowing = [e for e in context.declared(Evidence) if e.effect == "slows" and e.scope == "card"]
    if slowing:
        template += """or
        pod:gpu_workload:info
        and on ($job) (pod:gpu_workload:info and on ($pod) (pod:gpu_share:ratio and on ($card) $slowed))
        """
    return substitute(
        template,
        job=WORKLOAD,
        activity=bracket(with_workload("avg_over_time(pod:gpu_activity:ratio[$window])")),
        minimum=UNDERUSE.of(context.fleet),
        slowed=weighted(slowing) if slowing else "",
    )


def _heaviest_by_domain(context: ClusterContext) -> str:
    groups: dict[tuple[Domain, Scope], list[Evidence]] = {}
    for evidence in context.declared(Evidence):
        joined_by: Scope = "card" if evidence.scope == "nvlink" else evidence.scope
        groups.setdefault((evidence.domain, joined_by), []).append(evidence)
    branches = [
        _heaviest(*in_scope, weighted(of_scope))
        for (_, scope), of_scope in groups.items()
        if (in_scope := _pods_in_scope(context, scope, "pod:gpu_underused:info"))
    ]
    return f"topk by ({WORKLOAD}, domain) (1, max by ({_OWNER}, {_EVIDENCE_LABELS}) {bracket(first_of(branches))})"


def _findings(context: ClusterContext) -> str:
    """Each domain's finding. Without evidence, it is clear only if it is observed on all the workload's nodes."""
    underused = f"group by ({_OWNER}) (pod:gpu_underused:info)"
    branches = [_with_labels(_heaviest_by_domain(context), finding="evidence")]
    coverage = [
        (query.domain, query.nodes if isinstance(query.nodes, str) else query.nodes(context))
        for query in context.declared(CoverageQuery)
    ]
    for domain in get_args(Domain):
        if watched := first_of([nodes for covered, nodes in coverage if covered == domain and nodes], on="node"):
            unseen = f"pod:gpu_underused:info unless on (node) {bracket(watched)}"
            clear = f"0 * {underused}\nunless on ({WORKLOAD}) {bracket(unseen)}"
            branches.append(_with_labels(clear, domain=domain, finding="clear"))
        branches.append(_with_labels(f"0 * {underused}", domain=domain, finding="not observed"))
    return first_of(branches, on=f"{WORKLOAD}, domain")


def _blast_radius(context: ClusterContext) -> str:
    """The workloads with a pod on a faulty part. A job that the fault has killed still counts for one window."""
    pods = "(pod:gpu_workload:info or pod:gpu_workload:info offset $window)"
    faults = [evidence for evidence in context.declared(Evidence) if evidence.domain in HARDWARE_DOMAINS]
    part_labels: dict[Scope, str] = {"card": "UUID", "node": "node", "rack": "rack"}
    parts: dict[Scope, Scope] = {"nvlink": "card", "lost card": "node"}  # only a reboot brings a lost card back
    branches = []

    def add(scope: str, label: str, in_scope: str, key: str, alerts: str) -> None:
        part = f'label_join({bracket(_heaviest(in_scope, key, alerts))}, "part", "", "{label}")'
        branches.append(_with_labels(part, scope=scope))

    firing = ', alertstate="firing"'
    for scope, label in part_labels.items():
        of_scope = [evidence for evidence in faults if parts.get(evidence.scope, evidence.scope) == scope]
        if of_scope and (in_scope := _pods_in_scope(context, scope, pods)):
            add(scope, label, *in_scope, weighted(of_scope, firing))
    link_faults = [evidence for evidence in faults if evidence.scope == "nvlink"]
    if link_faults and TOPOLOGY.of(context.cluster).nvlink_domain:
        in_domain = f"* on (node) group_left (nvlink_domain) {NVLINK_DOMAINS}"
        links = weighted(link_faults, firing)
        add("nvlink domain", "nvlink_domain", f"{pods} {in_domain}", "nvlink_domain", f"{links} {in_domain}")
    return f"group by (scope, part, alertname, {_OWNER}) {bracket(first_of(branches))}"


def _record(name: str, doc: str, expr: str | Callable[[ClusterContext], str | None], slow: bool = True) -> Record:
    """A record of the diagnosis. It is counted as no series, since a healthy cluster has none."""
    return Record(name, doc, expr, lambda context: 0, basis="estimate", slow=slow)


PACK = Pack(
    "diagnosis",
    (
        CoverageQuery("compute", "gpu:sm_clock_hertz:max"),
        Metric(
            "ALERTS",
            PROMETHEUS,
            ("alertname", "alertstate", "severity", "owner", "team", *_SUBJECT),
            lambda context: 0,
            lambda target: (),
        ),
        _record(
            "alert:gpu_quiet:info",
            "1 for each alert that would fire if its node were in service. It is recorded only in a cluster that has "
            "`maintenance` windows.",
            _quiet_alerts,
            slow=False,
        ),
        _record(
            "alert:gpu_clue:weight",
            "The weight of each pending or firing alert that can explain a slow workload, with its `domain` and "
            "`action`. Causes weigh more than symptoms.",
            _weighted_alerts,
            slow=False,
        ),
        _record(
            "pod:gpu_underused:info",
            "1 for each pod of a workload whose mean SM activity is under `diagnosis.activity`, or one of "
            "whose cards is slowed.",
            _underused,
        ),
        _record(
            "workload:gpu_evidence:weight",
            "For each workload that underuses its GPUs and each `domain`, the weight of the heaviest evidence, or 0. "
            "`finding` is `evidence`, `clear` or `not observed`.",
            _findings,
        ),
        _record(
            "workload:gpu_suspect:info",
            "1 for each workload that underuses its GPUs, with an `action` and the likeliest `domain`, which may be "
            "`unexplained`.",
            substitute(
                """
                group by ($owner, $evidence) (topk by ($job) (1, workload:gpu_evidence:weight{finding="evidence"}))
                or on ($job)
                $unexplained
                """,
                owner=_OWNER,
                evidence=_EVIDENCE_LABELS,
                job=WORKLOAD,
                unexplained=_with_labels(
                    f"group by ({_OWNER}) (pod:gpu_underused:info)", domain="unexplained", action=_PROFILE
                ),
            ),
        ),
        _record(
            "workload:gpu_blast:info",
            "1 for each workload with a pod on a faulty `part`, whose `scope` is a card, node, NVLink domain or rack.",
            _blast_radius,
        ),
        _record(
            "pod:gpu_blast:info",
            "1 for each pod of a workload that has any pod on a faulty card, node, NVLink domain or rack.",
            f"(pod:gpu_workload:info or pod:gpu_workload:info offset $window)\nand on ({WORKLOAD}) "
            f"workload:gpu_blast:info",
        ),
    ),
)
