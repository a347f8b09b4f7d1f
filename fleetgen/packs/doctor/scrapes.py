"""Doctor's checks of the scrapes: Kubernetes' inventory, the GPU exporters' targets, and the other sources."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from fleetgen import names
from fleetgen.model import Fault, Pack, Source
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding, PrometheusApiError
from fleetgen.model.exporters import EXPORTER, GpuExporter
from fleetgen.model.scrapes import Pods, Services
from fleetgen.packs.doctor.common import Findings, GpuNode, counted, exporters_up, gpu_nodes
from fleetgen.promql.text import quote

_ALWAYS_THERE = (
    "kube_node_status_capacity",
    "kube_node_status_condition",
    "kube_pod_status_phase",
    "kube_pod_container_resource_requests",
)
_ALLOWLIST_FIX = (
    "Install the stack with the output's values, after your own. Helm replaces lists, so a later file's "
    "`kube-state-metrics.metricLabelsAllowlist` replaces the generated one."
)


def _inventory(doctor: DoctorContext) -> Findings:
    if absent := [name for name in _ALWAYS_THERE if not doctor.ask(f"group({name})")]:
        fix = (
            "Check that kube-state-metrics runs and is scraped, and that no relabeling drops these: "
            "`kubectl get pods -A -l app.kubernetes.io/name=kube-state-metrics`."
        )
        yield Finding("These metrics of kube-state-metrics are missing", fix, absent)
        return
    for resource, keys in doctor.allowlist.items():
        metric = names.labels_metric(resource)
        if not any(doctor.ask(f'group({metric}{{{names.state_label(key)}!=""}})') for key in keys):
            # The metric has no series at all until some label of the resource is allow-listed.
            allowed = bool(doctor.ask(f"group({metric})"))
            needed = resource == "nodes" and any(pool.nodes.min for pool in doctor.context.pools)
            evidence = f"`{metric}` has none of the labels that must be allow-listed"
            yield Finding(evidence, _ALLOWLIST_FIX, keys, warning=allowed and not needed)
    nodes = gpu_nodes(doctor)
    selecting = {key for pool in doctor.context.pools if pool.nodes.min for key in pool.selector}
    if any(node.pool for node in nodes) or any(key.startswith("label_") for node in nodes for key in node.labels):
        if unseen := sorted(key for key in selecting if not any(node.label(key) for node in nodes)):
            evidence = "No GPU node shows these labels, which pools select by"
            fix = f"If `kubectl get nodes --show-labels` has them, they are not allow-listed. {_ALLOWLIST_FIX}"
            yield Finding(evidence, fix, unseen)
    elif not nodes and selecting:
        resources = " or ".join(f"`{vendor.resource}`" for vendor in doctor.context.cluster.vendors)
        fix = f"Check that the device plugin runs: `kubectl describe node` must list {resources} as capacity."
        yield Finding("Kubernetes lists no node with GPUs", fix)
    yield f"Kubernetes lists {counted(len(nodes), 'GPU node')}"


def _discovery(doctor: DoctorContext, exporter: GpuExporter) -> Services | Pods:
    discovery = exporter.scrape_job(doctor.context).discovery
    assert isinstance(discovery, Services | Pods), "a GPU exporter runs in a pod on each node"
    return discovery


def _in_namespace(doctor: DoctorContext, exporter: GpuExporter) -> str:
    """The flag that points `kubectl` at the exporter's pods."""
    return next((f"-n {namespace}" for namespace in _discovery(doctor, exporter).namespaces), "-A")


def _targets(doctor: DoctorContext) -> Findings:
    ready = [node for node in gpu_nodes(doctor) if node.ready]
    for exporter in doctor.context.exporters:
        yield from _missing_targets(doctor, exporter, [node for node in ready if node.vendor is exporter.vendor])
    scraped = sum(node.name in exporters_up(doctor) for node in ready)
    yield f"{scraped} of {counted(len(ready), 'Ready GPU node')} have an exporter as a target"


def _missing_targets(doctor: DoctorContext, exporter: GpuExporter, nodes: list[GpuNode]) -> Iterator[Finding]:
    job = exporter.job(doctor.context)
    up = doctor.by("node", f"max by (node) (up{{job={quote(job)}}})")
    lacking = [node for node in nodes if node.name not in up]
    if (late := [node.name for node in lacking if not node.excused]) and not up.keys() - {""}:
        yield _unscraped(doctor, exporter, late)
    elif late:
        label = f" and its label `{exporter.vendor.pause_label}`" if exporter.vendor.pause_label else ""
        fix = (
            f"`kubectl get pods {_in_namespace(doctor, exporter)} -o wide` shows whether an exporter runs there. If "
            f"none does, look at the node's taints{label}."
        )
        yield Finding(f"No exporter is a scrape target on {counted(len(late), 'Ready GPU node')}", fix, late)
    if excused := [node.name for node in lacking if node.excused]:
        evidence = "No exporter is a target yet on nodes that are new, or paused by the vendor's operator"
        fix = "Wait. A pause of over an hour means that a driver upgrade or MIG change is stuck."
        yield Finding(evidence, fix, excused, warning=True)
    if "" in up and len(up) > 1:
        evidence = f"A second monitor scrapes the exporter as job `{job}`, with no `node` label"
        yield Finding(evidence, "Remove it, or its cards count twice: `kubectl get servicemonitor,podmonitor -A`.")


def _unscraped(doctor: DoctorContext, exporter: GpuExporter, nodes: list[str]) -> Finding:
    """The finding for an exporter that is a target on no node, with the likely reason."""
    try:
        config = doctor.configuration()
    except PrometheusApiError:  # the configuration only sharpens the finding, so a failure must not replace it
        config = None
    monitor = names.object_name(exporter.scrape_job(doctor.context).name or exporter.name)
    others = ""
    if jobs := doctor.by("job", f"group by (job) ({exporter.default_metric})"):
        others = f" (another one does, as job {', '.join(f'`{job}`' for job in sorted(jobs))})"
    if config and re.search(rf"job_name: (.*/)?{re.escape(monitor)}(?![\w.-])", config):
        discovery = _discovery(doctor, exporter)
        wanted = ",".join(f"{key}={values[0]}" for key, values in discovery.selector.items())
        fix = (
            f"`kubectl get service,endpoints {_in_namespace(doctor, exporter)} -l {wanted}` must list the exporter, "
            f"with the port `{discovery.port}`. If it runs elsewhere, correct the spec."
        )
        return Finding(f"Prometheus has the monitor `{monitor}`, which finds no exporter{others}", fix, nodes)
    stack = doctor.context.cluster.stack
    labels = ", ".join(f"`{key}: {value}`" for key, value in stack.labels.items()) or "no label to select it by"
    fix = (
        f"Apply the output's manifests. If they are applied, the monitor's selector label is wrong: it has {labels}, "
        "and Prometheus takes only what `serviceMonitorSelector` in `kubectl get prometheus -A -o yaml` matches. "
        "Correct the spec's `stack`."
    )
    verdict = "is not in Prometheus' configuration, and does not scrape" if config else "does not scrape"
    return Finding(f"The ServiceMonitor `{monitor}` {verdict} any GPU node{others}", fix, nodes)


def _scrape_error(doctor: DoctorContext, job: str, label: str, values: Collection[str]) -> str:
    """The last error of one of the job's targets whose `label` has one of these values, in brackets, or nothing."""
    try:
        targets = doctor.targets() or ()
    except PrometheusApiError:  # the error only sharpens a finding, so a failure must not replace that
        return ""
    for target in targets:
        if target.labels.get("job") == job and target.labels.get(label) in values and target.last_error:
            return f" ({target.last_error[:200]})"
    return ""


def _answering(doctor: DoctorContext) -> Findings:
    up, nodes = exporters_up(doctor), gpu_nodes(doctor)
    not_ready = [node.name for node in nodes if not node.ready]
    for exporter in doctor.context.exporters:
        job = exporter.job(doctor.context)
        silent = doctor.by("node", f"max by (node) (up{{job={quote(job)}}}) == 0")
        if down := sorted(node for node in silent if node and node not in not_ready):
            fix = (
                f"Find its pod with `kubectl get pods {_in_namespace(doctor, exporter)} -o wide`, and read its log. A "
                "crash loop that names a field means that the spec has the wrong exporter version."
            )
            error = _scrape_error(doctor, job, "node", down)
            yield Finding(f"The exporter does not answer{error} on {counted(len(down), 'node')}", fix, down)
    if not_ready:
        evidence = "These GPU nodes are NotReady, so no telemetry is expected of them"
        yield Finding(evidence, "`kubectl describe node` says why.", not_ready, warning=True)
    if answering := sum(bool(node and value) for node, value in up.items()):
        yield f"{counted(answering, 'exporter')} answering"


def _sources(doctor: DoctorContext) -> Findings:
    read: dict[Source, list[str]] = {}
    for metric in doctor.scraped:
        if not metric.source.core:
            read.setdefault(metric.source, []).append(metric.name)
    for source, metrics in read.items():
        yield from _source(doctor, source, metrics)
    if read:
        yield f"{', '.join(sorted(source.name for source in read))} delivering"


def _source(doctor: DoctorContext, source: Source, metrics: Iterable[str]) -> Iterator[Finding]:
    matcher, fix = "", "Check that something scrapes these metrics."
    if source.scrape:
        job, key = source.job(doctor.context), "node" if source.per_node else "instance"
        matcher, prerequisites = f"job={quote(job)}", source.scrape(doctor.context).prerequisites
        fix = f"Check the monitor `{names.object_name(source.name)}` and what it selects. {prerequisites}".strip()
        up = doctor.by(key, f"max by ({key}) (up{{{matcher}}})")
        nodes = gpu_nodes(doctor)
        watched = {n.name for n in nodes if n.ready and source.covers(doctor.context, n.pool.name if n.pool else "")}
        if lacking := sorted(watched - up.keys() - {node.name for node in nodes if node.new}):
            yield Finding(f"`{source.name}` has no scrape target", fix, lacking)
        elif not up and not source.per_node:  # a source in workloads' pods has none while none of them runs
            yield Finding(f"`{source.name}` has no scrape target", fix, warning="pod" in source.labels)
        unwatched = {node.name for node in nodes} - watched
        if down := sorted(name for name, value in up.items() if not value and name not in unwatched):
            yield Finding(f"`{source.name}` does not answer{_scrape_error(doctor, job, key, down)}", fix, down)
        if not any(up.values()):
            return
    if absent := [name for name in metrics if not doctor.ask(f"group({name}{{{matcher}}})")]:
        evidence = f"`{source.name}` does not give these metrics, which may be normal for its version"
        yield Finding(evidence, fix, absent, warning=True)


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
        DoctorCheck("inventory", 20, _inventory),
        DoctorCheck("targets", 30, _targets, needs=("inventory",)),
        DoctorCheck("up", 40, _answering),
        DoctorCheck("sources", 65, _sources),
    ),
)
