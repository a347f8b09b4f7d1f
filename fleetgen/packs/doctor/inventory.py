"""Doctor's check of Kubernetes' inventory: kube-state-metrics' scrape, its metrics, and the labels that it exports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding
from fleetgen.model.queries import KUBE_STATE
from fleetgen.packs.doctor.common import Findings, counted, gpu_nodes, some
from fleetgen.packs.doctor.relabeling import absences, dropped_by_name
from fleetgen.packs.doctor.scrape_errors import failed_scrapes
from fleetgen.promql.text import quote

_ESSENTIAL = (
    "kube_node_status_capacity",
    "kube_node_status_condition",
    "kube_pod_status_phase",
    "kube_pod_container_resource_requests",
)
# Every cluster has series of these too, and the other layers can be examined without them.
_EXPECTED = ("kube_node_status_allocatable", "kube_node_spec_unschedulable", "kube_node_created", "kube_pod_created")
_PODS = "`kubectl get pods -A -l app.kubernetes.io/name=kube-state-metrics`"
_ARGUMENTS = "`kubectl get deployment -A -l app.kubernetes.io/name=kube-state-metrics -o yaml`"
_STOPPED = Candidate("kube-state-metrics does not run.", f"{_PODS} shows no pod that is Ready.")
_UNSCRAPED = Candidate(
    "Prometheus does not select its ServiceMonitor.", "Its pod is then Ready, and not on Prometheus' Targets page."
)
_UNPUBLISHED = (
    Candidate(
        "kube-state-metrics is told to leave them out.",
        f"{_ARGUMENTS} shows its `--metric-allowlist`, `--metric-denylist`, `--resources` and `--namespaces`.",
    ),
    Candidate("kube-state-metrics may not list nodes or pods.", "Its log then says `forbidden`. Mend its ClusterRole."),
)
_NOT_ALLOWED = Candidate(
    "The labels are not allow-listed.",
    f"`--metric-labels-allowlist` in {_ARGUMENTS} then lacks them. Install the stack with the output's values, after "
    "your own: Helm replaces lists, so a later file's `kube-state-metrics.metricLabelsAllowlist` replaces the "
    "generated one.",
)


def _inventory(doctor: DoctorContext) -> Findings:
    if absent := [name for name in _ESSENTIAL if not doctor.ask(f"group({name})")]:
        yield from _missing_metrics(doctor, absent)
        return
    for resource, keys in doctor.allowlist.items():
        metric = names.labels_metric(resource)
        if not any(doctor.ask(f'group({metric}{{{names.state_label(key)}!=""}})') for key in keys):
            # The metric has no series at all until some label of the resource is allow-listed.
            allowed = bool(doctor.ask(f"group({metric})"))
            needed = resource == "nodes" and any(pool.nodes.min for pool in doctor.context.pools)
            evidence = f"`{metric}` has none of the labels that must be allow-listed"
            causes = [_NOT_ALLOWED, _unlabelled(resource)]
            if not allowed:
                # The metric is described even while it has no series, so only the counts of samples can tell.
                absence = next(absences(doctor, _job(doctor), [metric]))
                causes = [*causes, *([] if absence.dropped is False else absence.causes(()))]
            yield Finding.caused_by(evidence, causes, keys, warning=allowed and not needed)
    nodes = gpu_nodes(doctor)
    selecting = {key for pool in doctor.context.pools if pool.nodes.min for key in pool.selector}
    if any(node.pool for node in nodes) or any(key.startswith("label_") for node in nodes for key in node.labels):
        if unseen := sorted(key for key in selecting if not any(node.label(key) for node in nodes)):
            evidence = "No GPU node shows these labels, which pools select by"
            yield Finding.caused_by(evidence, [_NOT_ALLOWED, _unlabelled("nodes")], unseen)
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
        yield Finding.caused_by("Kubernetes lists no node with GPUs", causes)
    yield f"Kubernetes lists {counted(len(nodes), 'GPU node')}"


def _unlabelled(resource: str) -> Candidate:
    return Candidate(f"No {resource} have these labels.", f"`kubectl get {resource} -A --show-labels` shows theirs.")


def _job(doctor: DoctorContext) -> str:
    """The job that scrapes kube-state-metrics, which someone else's stack may call anything."""
    queries = (*_ESSENTIAL, *_EXPECTED, 'up{job=~".*kube-state-metrics.*"}')
    return next((min(jobs) for query in queries if (jobs := doctor.by("job", f"group by (job) ({query})"))), "")


def _missing_metrics(doctor: DoctorContext, absent: Sequence[str]) -> Iterator[Finding]:
    evidence, job = "These metrics of kube-state-metrics are missing", _job(doctor)
    up = doctor.by("instance", f"max by (instance) (up{{job={quote(job)}}})")
    if not job and not doctor.ask(f"group({' or '.join(_ESSENTIAL)})"):
        yield Finding.caused_by(f"{evidence}, and no scrape job has its name", [_STOPPED, _UNSCRAPED], absent)
    elif up and not any(up.values()):
        for failed in failed_scrapes(doctor, job, "instance", up, _STOPPED):
            yield Finding.caused_by(f"{evidence}, as its scrape fails{failed.error}", failed.causes, absent)
    else:
        for absence in absences(doctor, job, absent):
            causes = absence.causes(_UNPUBLISHED)
            # kube-state-metrics also describes the metrics of the objects that it may not list.
            if absence.dropped and not _has_siblings(doctor, absence.metrics):
                causes.append(_UNPUBLISHED[1])
            yield Finding.caused_by(evidence + absence.evidence, causes, absence.metrics)


def _other_metrics(doctor: DoctorContext) -> Findings:
    """The metrics that the rules read beyond the essential ones. Most have no series in some healthy clusters."""
    labels = {names.labels_metric(resource) for resource in doctor.allowlist}  # `inventory` has checked these
    read = (metric.name for metric in doctor.scraped if metric.source is KUBE_STATE and metric.name not in labels)
    absent, job = [name for name in read if not doctor.ask(f"group({name})")], _job(doctor)
    expected = [name for name in absent if name in _EXPECTED]
    found = list(dropped_by_name(doctor, job, [name for name in absent if name not in expected]))
    for absence in (*found, *(absences(doctor, job, expected) if expected else ())):
        effect = f", which silences {some(rules)}" if (rules := doctor.silenced(absence.metrics)) else ""
        evidence = f"These metrics of kube-state-metrics are missing{effect}{absence.evidence}"
        yield Finding.caused_by(
            evidence, absence.causes(_UNPUBLISHED[:1]), absence.metrics, warning=not absence.dropped
        )


def _has_siblings(doctor: DoctorContext, metrics: Sequence[str]) -> bool:
    """Whether the kinds of object that these metrics describe, such as nodes, have series of some other metric."""
    present = [name for name in (*_ESSENTIAL, *_EXPECTED) if doctor.ask(f"group({name})")]
    return {name.split("_")[1] for name in metrics} <= {name.split("_")[1] for name in present}


PACK = Pack(
    "doctor-inventory",
    (DoctorCheck("inventory", 20, _inventory), DoctorCheck("fields", 53, _other_metrics, needs=("inventory",))),
)
