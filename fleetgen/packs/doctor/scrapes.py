"""Doctor's checks of the scrapes: the GPU exporters' targets, and the optional sources."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from fleetgen import names
from fleetgen.model import Fault, Metric, Pack, Source
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, ExporterLabels, Finding, Remark
from fleetgen.model.exporters import EXPORTER, GpuExporter
from fleetgen.packs.doctor.common import (
    Findings,
    GpuNode,
    counted,
    detail,
    exporter_discovery,
    exporters_up,
    gpu_nodes,
    in_namespace,
    label_selector,
    runs_virtual_machines,
)
from fleetgen.packs.doctor.relabeling import absences
from fleetgen.packs.doctor.scrape_errors import failed_scrapes
from fleetgen.packs.doctor.stacks import by_stack, may_not_discover, not_collected, not_configured
from fleetgen.promql.text import quote


def _targets(doctor: DoctorContext) -> Findings:
    nodes = gpu_nodes(doctor)
    hosts = {node.name for node in nodes if runs_virtual_machines(doctor, node)}
    ready = [node for node in nodes if node.ready and node.name not in hosts]
    for exporter in doctor.context.exporters:
        yield from _missing_targets(doctor, exporter, [node for node in ready if node.vendor is exporter.vendor])
    scraped = len(exporters_up(doctor).keys() & {node.name for node in ready})
    yield f"{scraped} of {counted(len(ready), 'Ready GPU node')} have an exporter as a target"
    if hosts:
        yield Remark(f"no exporter is expected on {counted(len(hosts), 'node')} whose cards go to virtual machines")


def _missing_targets(doctor: DoctorContext, exporter: GpuExporter, nodes: list[GpuNode]) -> Iterator[Finding]:
    job = exporter.job(doctor.context)
    up = doctor.by("node", f"max by (node) (up{{job={quote(job)}}})")
    lacking = [node for node in nodes if node.name not in up]
    if (late := [node.name for node in lacking if not node.excused]) and not up.keys() - {""}:
        yield _unscraped(doctor, exporter, late)
    elif late:
        yield from _without_pods(doctor, exporter, [node for node in lacking if not node.excused])
    if excused := [node.name for node in lacking if node.excused]:
        evidence = "No exporter is a target yet on nodes that are new, or paused by the vendor's operator"
        fix = "Wait. A pause of over an hour means that a driver upgrade or MIG change is stuck."
        yield Finding(evidence, fix, excused, warning=True)
    if "" in up and len(up) > 1:
        evidence = f"A second {_scraper(doctor)} scrapes the exporter as job `{job}`, with no `node` label"
        monitors = "`kubectl get servicemonitor,podmonitor -A`"
        where = by_stack(doctor, monitors, plain="see Prometheus' page Status > Targets", alloy=monitors)
        yield Finding(evidence, f"Remove it, or its cards count twice: {where}.")


def _scraper(doctor: DoctorContext) -> str:
    return by_stack(doctor, "monitor", plain="scrape configuration", alloy="monitor")


def _without_pods(doctor: DoctorContext, exporter: GpuExporter, nodes: list[GpuNode]) -> Iterator[Finding]:
    """The findings for nodes that have no target while others have one."""
    pods = f"`kubectl get pods {in_namespace(doctor, exporter)} -o wide`"
    switches = [
        pair for labels in doctor.context.declared(ExporterLabels) for pair in labels.switched_off(doctor.context)
    ]
    others = []
    for node in nodes:
        if switch := next(((key, value) for key, value in switches if node.label(key) == value), None):
            evidence = f"The label `{'='.join(switch)}` switches the exporter off on these Ready GPU nodes"
            fix = f"If that is not on purpose, run `kubectl label node NODE {switch[0]}=true --overwrite`."
            yield Finding(evidence, fix, [node.name])
        else:
            others.append(node.name)
    if others:
        causes = [
            Candidate(
                "The exporter's DaemonSet leaves the node out.",
                f"{pods} then shows no exporter there. Compare the node's taints and labels with the DaemonSet's.",
            ),
            Candidate(
                "The exporter's pod cannot start.",
                "It is then listed without an IP address, and `kubectl describe pod` on it says why.",
            ),
        ]
        evidence = f"No exporter is a scrape target on {counted(len(others), 'Ready GPU node')}"
        yield Finding.caused_by(evidence, causes, others)


def _unscraped(doctor: DoctorContext, exporter: GpuExporter, nodes: list[str]) -> Finding:
    """The finding for an exporter that is a target on no node. Prometheus' configuration narrows its causes."""
    config = detail(doctor.configuration)
    monitor = names.object_name(exporter.scrape_job(doctor.context).name or exporter.name)
    discovery, namespace = exporter_discovery(doctor, exporter), in_namespace(doctor, exporter)
    wanted = label_selector(discovery.selector)
    finds_nothing = [
        Candidate(
            "The exporter's Service has another namespace, other labels or another port than the spec says.",
            f"`kubectl get service,endpoints {namespace} -l {wanted}` must list it, with the port "
            f"`{discovery.port}`. If it runs elsewhere, correct the spec.",
        )
    ]
    others = ""
    if jobs := doctor.by("job", f"group by (job) ({exporter.default_metric})"):
        others = f" (another one does, as job {', '.join(f'`{job}`' for job in sorted(jobs))})"
    else:
        finds_nothing.append(Candidate("No exporter runs.", f"`kubectl get pods {namespace}` then shows none Running."))
    stack = doctor.context.cluster.stack
    if stack.mode == "plain":
        finds_nothing.append(may_not_discover(doctor))
    if config and re.search(rf"job_name: (.*/)?{re.escape(monitor)}(?![\w.-])", config):
        evidence = f"Prometheus has the {_scraper(doctor)} `{monitor}`, which finds no exporter{others}"
        return Finding.caused_by(evidence, finds_nothing, nodes)
    labels = ", ".join(f"`{key}: {value}`" for key, value in stack.labels.items()) or "no label to select it by"
    unloaded = [
        Candidate(
            "The output's manifests are not applied.",
            f"`kubectl get servicemonitor -n {stack.namespace} {monitor}` then finds nothing.",
        ),
        Candidate(
            "Prometheus does not select the monitor.",
            f"It has {labels}, and Prometheus takes only what `serviceMonitorSelector` and "
            "`serviceMonitorNamespaceSelector` in `kubectl get prometheus -A -o yaml` match. Correct the spec's "
            "`stack`.",
        ),
        Candidate("The Prometheus operator refused the monitor.", "`kubectl get events -A` then says why."),
    ]
    unloaded = by_stack(doctor, unloaded, plain=[not_configured(monitor)], alloy=[unloaded[0], not_collected(doctor)])
    kind = by_stack(doctor, "ServiceMonitor", plain="job", alloy="ServiceMonitor")
    verdict = "is not in Prometheus' configuration, and does not scrape" if config else "does not scrape"
    evidence = f"The {kind} `{monitor}` {verdict} any GPU node{others}"
    return Finding.caused_by(evidence, unloaded if config else unloaded + finds_nothing, nodes)


def _answering(doctor: DoctorContext) -> Findings:
    up, nodes = exporters_up(doctor), gpu_nodes(doctor)
    not_ready = [node.name for node in nodes if not node.ready]
    unexpected = {*not_ready, *(node.name for node in nodes if not node.allocation.has_exporter)}
    for exporter in doctor.context.exporters:
        job = exporter.job(doctor.context)
        silent = doctor.by("node", f"max by (node) (up{{job={quote(job)}}}) == 0")
        stopped = Candidate(
            "The exporter has stopped, or crashes at its start.",
            f"`kubectl get pods {in_namespace(doctor, exporter)} -o wide` then shows restarts, and its log says why. "
            "A crash that names a field means that the spec has the wrong exporter version.",
        )
        down = [node for node in silent if node and node not in unexpected]
        for failed in failed_scrapes(doctor, job, "node", down, stopped, doctor.context.sample_limit):
            evidence = f"The exporter does not answer{failed.error} on {counted(len(failed.subjects), 'node')}"
            yield Finding.caused_by(evidence, failed.causes, failed.subjects)
    if not_ready:
        evidence = "These GPU nodes are NotReady, so no telemetry is expected of them"
        yield Finding(evidence, "`kubectl describe node` says why.", not_ready, warning=True)
    if answering := sum(bool(node and value) for node, value in up.items()):
        yield f"{counted(answering, 'exporter')} answering"


def _sources(doctor: DoctorContext) -> Findings:
    read: dict[Source, list[Metric]] = {}
    for metric in doctor.scraped:
        if not metric.source.core:
            read.setdefault(metric.source, []).append(metric)
    for source, metrics in read.items():
        yield from _source(doctor, source, metrics)
    if read:
        yield f"{', '.join(sorted(source.name for source in read))} delivering"


def _source(doctor: DoctorContext, source: Source, metrics: Iterable[Metric]) -> Iterator[Finding]:
    evidence = f"`{source.name}` does not give these metrics"
    unpublished = Candidate(
        "The source does not publish them, which may be normal for its version or its hardware.",
        "Its own metrics page then lacks them.",
    )
    if not source.scrape:
        if absent := [metric.name for metric in metrics if not doctor.ask(f"group({metric.name})")]:
            unscraped = Candidate("Nothing scrapes the source.", "Prometheus' Targets page then lacks it.")
            yield Finding.caused_by(evidence, [unscraped, unpublished], absent, warning=True)
        return
    job, key, scrape = (
        source.job(doctor.context),
        "node" if source.per_node else "instance",
        source.scrape(doctor.context),
    )
    stopped = Candidate("The source does not run.", scrape.prerequisites or "Look at its pods, or at the device.")
    unselected = Candidate(
        f"The monitor `{names.object_name(source.name)}` is not loaded, or does not select the source.",
        "Prometheus' Service Discovery page shows the monitor's jobs, and the targets that each leaves out.",
    )
    unmatched = Candidate(
        f"The job `{names.object_name(source.name)}` is not loaded, or does not select the source.",
        "Prometheus' Service Discovery page shows each job, and the targets that it leaves out.",
    )
    unselected = by_stack(doctor, unselected, plain=unmatched, alloy=not_collected(doctor))
    up = doctor.by(key, f"max by ({key}) (up{{job={quote(job)}}})")
    nodes = gpu_nodes(doctor)
    watched = {n.name for n in nodes if n.ready and source.covers(doctor.context, n.pool.name if n.pool else "")}
    no_target = f"`{source.name}` has no scrape target"
    if lacking := sorted(watched - up.keys() - {node.name for node in nodes if node.new}):
        yield Finding.caused_by(no_target, [stopped, unselected], lacking)
    elif not up and not source.per_node:  # a source in workloads' pods has none while none of them runs
        yield Finding.caused_by(no_target, [stopped, unselected], warning="pod" in source.labels)
    unwatched = {node.name for node in nodes} - watched
    down = [name for name, value in up.items() if not value and name not in unwatched]
    for failed in failed_scrapes(doctor, job, key, down, stopped, scrape.sample_limit or 0):
        yield Finding.caused_by(f"`{source.name}` does not answer{failed.error}", failed.causes, failed.subjects)
    if not any(up.values()):
        return
    stored_as = {
        source.published_as(doctor.context, metric) or metric.name: metric.name
        for metric in metrics
        if not doctor.ask(f"group({metric.name}{{job={quote(job)}}})")
    }
    for absence in absences(doctor, job, list(stored_as)) if stored_as else ():
        absent = [stored_as[name] for name in absence.metrics]
        yield Finding.caused_by(evidence + absence.evidence, absence.causes([unpublished]), absent, warning=True)


PACK = Pack(
    "doctor-scrapes",
    (
        Fault(
            "monitor-unselected",
            "cluster",
            {EXPORTER: "absent"},
            "The exporter's monitor lacks the label that Prometheus selects by.",
        ),
        Fault(
            "exported-namespace",
            "cluster",
            {EXPORTER: "exported"},
            "A default ServiceMonitor renames each card's `namespace` label to `exported_namespace`.",
        ),
        DoctorCheck("targets", 30, _targets, needs=("inventory",)),
        DoctorCheck("up", 40, _answering),
        DoctorCheck("sources", 65, _sources),
    ),
)
