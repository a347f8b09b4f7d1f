"""Doctor's check of Kubernetes' inventory: kube-state-metrics' scrape, its metrics, and the labels that it exports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding
from fleetgen.model.queries import KUBE_STATE
from fleetgen.packs.allocation.fractions import KAI_GROUP
from fleetgen.packs.doctor.common import Findings, counted, gpu_nodes, is_by_plugin, some
from fleetgen.packs.doctor.kube_state import (
    ESSENTIAL,
    EXPECTED,
    arguments,
    not_allowed,
    perhaps_dropped,
    scrape_job,
    selector,
)
from fleetgen.packs.doctor.relabeling import absences, dropped_by_name
from fleetgen.packs.doctor.scrape_errors import failed_scrapes
from fleetgen.packs.doctor.stacks import why_no_target
from fleetgen.promql.text import quote

_UNSCRAPED = Candidate(
    "Prometheus does not select its ServiceMonitor.", "Its pod is then Ready, and not on Prometheus' Targets page."
)
_FORBIDDEN = Candidate(
    "kube-state-metrics may not list nodes or pods.", "Its log then says `forbidden`. Mend its ClusterRole."
)


def _left_out(doctor: DoctorContext) -> Candidate:
    return Candidate(
        "kube-state-metrics is told to leave them out.",
        f"{arguments(doctor)} shows its `--metric-allowlist`, `--metric-denylist`, `--resources` and `--namespaces`.",
    )


def _inventory(doctor: DoctorContext) -> Findings:
    if absent := [name for name in ESSENTIAL if not doctor.ask(f"group({name})")]:
        yield from _missing_metrics(doctor, absent)
        return
    for resource, listed in doctor.allowlist.items():
        metric = names.labels_metric(resource)
        # The layer `fractions` knows when to expect KAI's label, and a node has fleetgen's own only after a check.
        keys = [key for key in listed if key != KAI_GROUP and not key.startswith("fleetgen/")]
        if keys and not any(doctor.ask(f'group({metric}{{{names.state_label(key)}!=""}})') for key in keys):
            # The metric has no series at all until some label of the resource is allow-listed.
            allowed = bool(doctor.ask(f"group({metric})"))
            needed = resource == "nodes" and any(pool.nodes.min for pool in doctor.context.pools)
            evidence = f"`{metric}` has none of the labels that must be allow-listed"
            causes = [not_allowed(doctor, "labels"), _unlabelled(resource), *perhaps_dropped(doctor, metric)]
            yield Finding.caused_by(evidence, causes, keys, warning=allowed and not needed)
    nodes = gpu_nodes(doctor)
    selecting = {key for pool in doctor.context.pools if pool.nodes.min for key in pool.selector}
    if any(node.pool for node in nodes) or any(key.startswith("label_") for node in nodes for key in node.labels):
        if unseen := sorted(key for key in selecting if not any(node.label(key) for node in nodes)):
            evidence = "No GPU node shows these labels, which pools select by"
            yield Finding.caused_by(evidence, [not_allowed(doctor, "labels"), _unlabelled("nodes")], unseen)
    elif not nodes and selecting:
        resources = " or ".join(f"`{vendor.resource}`" for vendor in doctor.context.cluster.vendors)
        causes = [
            Candidate("The GPU nodes have not joined the cluster.", "`kubectl get nodes` then lacks them."),
            Candidate(
                "No device plugin offers their cards: it does not run, or DRA hands them out.",
                f"`kubectl describe nodes` then lacks {resources} as capacity.",
            ),
            Candidate("A relabeling drops the GPU resources' series.", "The nodes then do have that capacity."),
        ]
        if any(not is_by_plugin(doctor, pool) for pool in doctor.context.pools):
            wrong = "A pool that no device plugin serves has a `selector` that matches no node."
            causes.append(Candidate(wrong, "`kubectl get nodes --show-labels` shows their labels."))
        yield Finding.caused_by("Kubernetes lists no node with GPUs", causes)
    yield f"Kubernetes lists {counted(len(nodes), 'GPU node')}"


def _unlabelled(resource: str) -> Candidate:
    return Candidate(f"No {resource} have these labels.", f"`kubectl get {resource} -A --show-labels` shows theirs.")


def _missing_metrics(doctor: DoctorContext, absent: Sequence[str]) -> Iterator[Finding]:
    evidence, job = "These metrics of kube-state-metrics are missing", scrape_job(doctor)
    up = doctor.by("instance", f"max by (instance) (up{{job={quote(job)}}})")
    stopped = Candidate(
        "kube-state-metrics does not run.", f"`kubectl get pods {selector(doctor)}` shows no pod that is Ready."
    )
    if not job and not doctor.ask(f"group({' or '.join(ESSENTIAL)})"):
        causes = [stopped, *why_no_target(doctor, names.object_name(KUBE_STATE.name), _UNSCRAPED)]
        yield Finding.caused_by(f"{evidence}, and no scrape job has its name", causes, absent)
    elif up and not any(up.values()):
        for failed in failed_scrapes(doctor, job, "instance", up, stopped):
            yield Finding.caused_by(f"{evidence}, as its scrape fails{failed.error}", failed.causes, absent)
    else:
        for absence in absences(doctor, job, absent):
            causes = absence.causes([_left_out(doctor), _FORBIDDEN])
            # kube-state-metrics also describes the metrics of the objects that it may not list.
            if absence.dropped and not _has_siblings(doctor, absence.metrics):
                causes.append(_FORBIDDEN)
            yield Finding.caused_by(evidence + absence.evidence, causes, absence.metrics)


def _other_metrics(doctor: DoctorContext) -> Findings:
    """The metrics that the rules read beyond the essential ones. Most have no series in some healthy clusters."""
    labels = {names.labels_metric(resource) for resource in doctor.allowlist}  # `inventory` has checked these
    read = (metric.name for metric in doctor.scraped if metric.source is KUBE_STATE and metric.name not in labels)
    absent, job = [name for name in read if not doctor.ask(f"group({name})")], scrape_job(doctor)
    expected = [name for name in absent if name in EXPECTED]
    found = list(dropped_by_name(doctor, job, [name for name in absent if name not in expected]))
    for absence in (*found, *(absences(doctor, job, expected) if expected else ())):
        effect = f", which silences {some(rules)}" if (rules := doctor.silenced(absence.metrics)) else ""
        evidence = f"These metrics of kube-state-metrics are missing{effect}{absence.evidence}"
        yield Finding.caused_by(
            evidence, absence.causes([_left_out(doctor)]), absence.metrics, warning=not absence.dropped
        )


def _has_siblings(doctor: DoctorContext, metrics: Sequence[str]) -> bool:
    """Whether the kinds of object that these metrics describe, such as nodes, have series of some other metric."""
    present = [name for name in (*ESSENTIAL, *EXPECTED) if doctor.ask(f"group({name})")]
    return {name.split("_")[1] for name in metrics} <= {name.split("_")[1] for name in present}


PACK = Pack(
    "doctor-inventory",
    (DoctorCheck("inventory", 20, _inventory), DoctorCheck("fields", 53, _other_metrics, needs=("inventory",))),
)
