"""Why a workload underuses its GPUs, and whom a fault puts at risk.

Both read the alerts that packs declare as clues, so they follow the spec's thresholds. Neither raises an alert.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import get_args

from fleetgen.model import ClusterContext, Metric, Pack, Record
from fleetgen.model.evidence import CoverageQuery, Domain, Evidence, Scope
from fleetgen.model.queries import PROMETHEUS
from fleetgen.packs.allocation.common import WORKLOAD, with_workload
from fleetgen.packs.sources.rack_layout import NVLINK_DOMAINS, RACKS, TOPOLOGY
from fleetgen.promql.text import bracket, first_of, labelled, one_of, quote, substitute
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section

UNDERUSE = Section(
    "diagnosis",
    s.record(
        "When a workload is diagnosed.",
        {"activity": s.real("The SM activity below which it underuses its GPUs.", 0.4, minimum=0.01, maximum=1)},
    ),
    lambda value: float(value["activity"].scalar),
)
_OWNER, _CLUE = f"{WORKLOAD}, team", "alertname, domain, action"
_SUBJECT = ("node", "gpu", "UUID", "namespace", "pod", "workload", "rack")
_FAULTS: tuple[Domain, ...] = ("node hardware", "network", "power or cooling")
_PROFILE = "Nothing that is observed explains it. Profile the job, with Nsight Systems or torch.profiler."
_REPAIR = "Move the job off the node, and have the card checked."

_GPU_EVIDENCE = (
    Evidence("GPUNodeNotReady", "node hardware", "node", 98, "Restart the job without the node."),
    Evidence("GPUXidHardware", "node hardware", "card", 96, _REPAIR),
    Evidence("GPUUncorrectableMemoryError", "node hardware", "card", 95, _REPAIR),
    Evidence("GPUMissing", "node hardware", "node", 94, _REPAIR),
    Evidence("GPUPowerBrake", "power or cooling", "card", 82, "Check the node's power supplies and their feeds."),
    Evidence("GPUThermalThrottle", "power or cooling", "card", 80, "Check the node's fans, inlet air or coolant."),
    Evidence("GPUNVLinkDegraded", "node hardware", "nvlink", 68, "Drain and reboot the node, to retrain its links."),
    Evidence("GPUPCIeLinkNarrowed", "node hardware", "card", 66, "Drain the node, and reseat the card."),
    Evidence("GPUPCIeReplays", "node hardware", "card", 64, "Drain the node, and reseat the card."),
    Evidence("GPUSlowerThanPeers", "compute", "card", 57, "Check the card's clocks and its power limit."),
    Evidence("GPURowRemapFailure", "node hardware", "card", 36, _REPAIR),
)


def _with(expr: str, **labels: str) -> str:
    for label, value in labels.items():
        expr = labelled(expr, label, value)
    return expr


def _clues(context: ClusterContext) -> str:
    branches = [
        f"{clue.weight} * "
        + _with(
            f"group by (alertname, alertstate, {', '.join(_SUBJECT)}) (ALERTS{{alertname={quote(clue.alert)}}})",
            domain=clue.domain,
            action=clue.action,
        )
        for clue in context.declared(Evidence)
    ]
    return first_of(branches)


def _touched(context: ClusterContext, reach: Scope, pods: str) -> tuple[str, str] | None:
    """The pods, each with the labels by which an alert of this reach finds it; and those labels."""
    topology = TOPOLOGY.of(context.cluster)
    match reach:
        case "card" | "nvlink":
            cards = "group by ($card, namespace, pod) (pod:gpu_share:ratio or pod:gpu_share:ratio offset $window)"
            return (
                f"{cards}\n* on (namespace, pod) group_left (workload, team) topk by (namespace, pod) (1, {pods})",
                "$card",
            )
        case "rack":
            return (f"{pods} * on (node) group_left (rack) {RACKS}", "rack") if topology.rack else None
    return pods, {"pod": "namespace, pod", "workload": WORKLOAD, "node": "node", "cluster": ""}[reach]


def _heaviest(pods: str, key: str, alerts: str) -> str:
    """PromQL cannot join many pods to many alerts, so each subject has only its heaviest."""
    return f"{pods}\n* on ({key}) group_left ({_CLUE}) topk by ({key}) (1, {alerts})"


def _alerts(clues: Iterable[Evidence], more: str = "") -> str:
    return f"alert:gpu_clue:weight{{{one_of('alertname', (clue.alert for clue in clues))}{more}}}"


def _found(context: ClusterContext) -> str:
    groups: dict[tuple[Domain, Scope], list[Evidence]] = {}
    for clue in context.declared(Evidence):
        groups.setdefault((clue.domain, "card" if clue.scope == "nvlink" else clue.scope), []).append(clue)
    branches = [
        _heaviest(*touched, _alerts(clues))
        for (_, reach), clues in groups.items()
        if (touched := _touched(context, reach, "pod:gpu_underused:info"))
    ]
    return f"topk by ({WORKLOAD}, domain) (1, max by ({_OWNER}, {_CLUE}) {bracket(first_of(branches))})"


def _evidence(context: ClusterContext) -> str:
    underused = f"group by ({_OWNER}) (pod:gpu_underused:info)"
    branches = [_with(_found(context), finding="evidence")]
    witnesses = [
        (w.domain, w.nodes if isinstance(w.nodes, str) else w.nodes(context)) for w in context.declared(CoverageQuery)
    ]
    for domain in get_args(Domain):
        if watched := first_of([nodes for its, nodes in witnesses if its == domain and nodes], on="node"):
            unseen = f"pod:gpu_underused:info unless on (node) {bracket(watched)}"
            clear = f"0 * {underused}\nunless on ({WORKLOAD}) {bracket(unseen)}"
            branches.append(_with(clear, domain=domain, finding="clear"))
        branches.append(_with(f"0 * {underused}", domain=domain, finding="not observed"))
    return first_of(branches, on=f"{WORKLOAD}, domain")


def _blast(context: ClusterContext) -> str:
    """A job that the fault has killed still counts for one window."""
    pods = "(pod:gpu_workload:info or pod:gpu_workload:info offset $window)"
    faults = [clue for clue in context.declared(Evidence) if clue.domain in _FAULTS]
    scopes: dict[str, tuple[Scope, str]] = {
        "card": ("card", "UUID"),
        "node": ("node", "node"),
        "rack": ("rack", "rack"),
    }
    branches = []

    def add(scope: str, label: str, touched: str, key: str, alerts: str) -> None:
        part = f'label_join({bracket(_heaviest(touched, key, alerts))}, "part", "", "{label}")'
        branches.append(_with(part, scope=scope))

    firing = ', alertstate="firing"'
    for scope, (reach, label) in scopes.items():
        clues = [clue for clue in faults if clue.scope == reach or (clue.scope, reach) == ("nvlink", "card")]
        if clues and (touched := _touched(context, reach, pods)):
            add(scope, label, *touched, _alerts(clues, firing))
    if TOPOLOGY.of(context.cluster).nvlink_domain:
        in_domain = f"* on (node) group_left (nvlink_domain) {NVLINK_DOMAINS}"
        links = _alerts((clue for clue in faults if clue.scope == "nvlink"), firing)
        add("nvlink domain", "nvlink_domain", f"{pods} {in_domain}", "nvlink_domain", f"{links} {in_domain}")
    return f"group by (scope, part, alertname, {_OWNER}) {bracket(first_of(branches))}"


def _record(name: str, doc: str, expr: str | Callable[[ClusterContext], str]) -> Record:
    """A healthy cluster has none of these."""
    return Record(name, doc, expr, lambda context: 0, basis="estimate")


PACK = Pack(
    "diagnosis",
    (
        *_GPU_EVIDENCE,
        CoverageQuery("compute", "gpu:sm_clock_hertz:max"),
        Metric(
            "ALERTS",
            PROMETHEUS,
            ("alertname", "alertstate", "severity", "owner", "team", *_SUBJECT),
            lambda context: 0,
            lambda target: (),
        ),
        _record(
            "alert:gpu_clue:weight",
            "Each pending or firing alert that is a clue, with its `domain` and `action`.",
            _clues,
        ),
        _record(
            "pod:gpu_underused:info",
            "1 for each pod of a workload whose mean SM activity is under `diagnosis.activity`.",
            lambda context: substitute(
                """
                pod:gpu_workload:info
                and on ($job) avg by ($job) $activity < $minimum
                """,
                job=WORKLOAD,
                activity=bracket(with_workload("avg_over_time(pod:gpu_activity:ratio[$window])")),
                minimum=UNDERUSE.of(context.fleet),
            ),
        ),
        _record(
            "workload:gpu_evidence:weight",
            "For such a workload and each `domain`, a `finding`: `evidence`, `clear` or `not observed`.",
            _evidence,
        ),
        _record(
            "workload:gpu_suspect:info",
            "1 for such a workload, with the likeliest `domain`, or `unexplained`, and an `action`.",
            substitute(
                """
                group by ($owner, $clue) (topk by ($job) (1, workload:gpu_evidence:weight{finding="evidence"}))
                or on ($job)
                $unexplained
                """,
                owner=_OWNER,
                clue=_CLUE,
                job=WORKLOAD,
                unexplained=_with(
                    f"group by ({_OWNER}) (pod:gpu_underused:info)", domain="unexplained", action=_PROFILE
                ),
            ),
        ),
        _record(
            "workload:gpu_blast:info",
            "1 for each workload with a pod on a faulty `part`, whose `scope` is a card, node, NVLink domain or rack.",
            _blast,
        ),
        _record(
            "pod:gpu_blast:info",
            "1 for each pod of those workloads, on whichever node it runs.",
            f"(pod:gpu_workload:info or pod:gpu_workload:info offset $window)\nand on ({WORKLOAD}) "
            f"workload:gpu_blast:info",
        ),
    ),
)
