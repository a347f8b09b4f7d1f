"""Doctor's lower layers: from Kubernetes' inventory to the holder's name on a card's series."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fleetgen import names
from fleetgen.durations import format_duration
from fleetgen.model import Fault, Field, Metric, Pack, Source
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.model.queries import EXPORTER, KUBE_STATE, PROMETHEUS
from fleetgen.packs.doctor.common import GpuNode, counted, gpu_nodes
from fleetgen.promql.text import quote
from fleetgen.vendors.nvidia.exporter.versions import fields

Findings = Iterator[Finding | str]

_POWER = "DCGM_FI_DEV_POWER_USAGE"
_CARDS = f"({_POWER}{{$exporter}} or DCGM_FI_DEV_FB_USED{{$exporter}})"
_ALWAYS_THERE = (
    "kube_node_status_capacity",
    "kube_node_status_condition",
    "kube_pod_status_phase",
    "kube_pod_container_resource_requests",
)
_ALLOW = (
    "Install the stack with the output's values, after your own. Helm replaces lists, so a later file's "
    "`kube-state-metrics.metricLabelsAllowlist` undoes ours."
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
            # It has no series at all until some label of the resource is allow-listed.
            allowed = bool(doctor.ask(f"group({metric})"))
            needed = resource == "nodes" and any(pool.nodes.min for pool in doctor.context.pools)
            evidence = f"`{metric}` has none of the labels that must be allow-listed"
            yield Finding(evidence, _ALLOW, keys, warning=allowed and not needed)
    nodes = gpu_nodes(doctor)
    selecting = {key for pool in doctor.context.pools if pool.nodes.min for key in pool.selector}
    if any(node.pool for node in nodes) or any(key.startswith("label_") for node in nodes for key in node.labels):
        if unseen := sorted(key for key in selecting if not any(node.label(key) for node in nodes)):
            evidence = "No GPU node shows these labels, which pools select by"
            yield Finding(evidence, f"If `kubectl get nodes --show-labels` has them: {_ALLOW}", unseen)
    elif not nodes and selecting:
        fix = "Check that the device plugin runs: `kubectl describe node` must list `nvidia.com/gpu` as capacity."
        yield Finding("Kubernetes lists no node with GPUs", fix)
    yield f"Kubernetes lists {counted(len(nodes), 'GPU node')}"


def _up(doctor: DoctorContext) -> dict[str, float]:
    return doctor.by("node", "max by (node) (up{$exporter})")


def _targets(doctor: DoctorContext) -> Findings:
    up, nodes = _up(doctor), [node for node in gpu_nodes(doctor) if node.ready]
    lacking = [node for node in nodes if node.name not in up]
    if (late := [node.name for node in lacking if not node.excused]) and not up.keys() - {""}:
        yield _unscraped(doctor, late)
    elif late:
        fix = (
            f"`kubectl get pods -n {doctor.context.exporter.namespace} -o wide` shows whether an exporter runs there. "
            f"If none does, look at the node's taints and its label `{names.DEPLOY_EXPORTER_LABEL}`."
        )
        yield Finding(f"No exporter is a scrape target on {counted(len(late), 'Ready GPU node')}", fix, late)
    if excused := [node.name for node in lacking if node.excused]:
        evidence = "No exporter is a target yet on nodes that are new, or paused by the GPU Operator"
        fix = "Wait. A pause of over an hour means that a driver upgrade or MIG change is stuck."
        yield Finding(evidence, fix, excused, warning=True)
    if "" in up and len(up) > 1:
        evidence = f"A second monitor scrapes the exporter as job `{doctor.context.exporter.job}`, with no `node` label"
        yield Finding(evidence, "Remove it, or its cards count twice: `kubectl get servicemonitor,podmonitor -A`.")
    yield f"{len(nodes) - len(lacking)} of {counted(len(nodes), 'Ready GPU node')} have an exporter as a target"


def _unscraped(doctor: DoctorContext, nodes: list[str]) -> Finding:
    """Why no node has a target."""
    stack, exporter, monitor = doctor.context.cluster.stack, doctor.context.exporter, names.object_name("dcgm-exporter")
    config = doctor.api("status/config")
    others = ""
    if jobs := doctor.by("job", f"group by (job) ({_POWER})"):
        others = f" (another one does, as job {', '.join(f'`{job}`' for job in sorted(jobs))})"
    if config and f"/{monitor}/" in config["yaml"]:
        wanted = ",".join(f"{key}={value}" for key, value in exporter.selector.items())
        fix = (
            f"`kubectl get service,endpoints -n {exporter.namespace} -l {wanted}` must list the exporter, with the "
            f"port `{exporter.port}`. If it runs elsewhere, correct the spec."
        )
        return Finding(f"Prometheus has the monitor `{monitor}`, which finds no exporter{others}", fix, nodes)
    labels = ", ".join(f"`{key}: {value}`" for key, value in stack.labels.items()) or "no label to select it by"
    fix = (
        f"Apply the output's manifests. If they are applied, the monitor's selector label is wrong: it has {labels}, "
        "and Prometheus takes only what `serviceMonitorSelector` in `kubectl get prometheus -A -o yaml` matches. "
        "Correct the spec's `stack`."
    )
    verdict = "is not in Prometheus' configuration, and does not scrape" if config else "does not scrape"
    return Finding(f"The ServiceMonitor `{monitor}` {verdict} any GPU node{others}", fix, nodes)


def _last_errors(doctor: DoctorContext, job: str) -> str:
    targets = (doctor.api("targets?state=active") or {}).get("activeTargets") or ()
    errors = (target.get("lastError") for target in targets if target["labels"].get("job") == job)
    return f" ({error[:200]})" if (error := next(filter(None, errors), "")) else ""


def _answering(doctor: DoctorContext) -> Findings:
    up, nodes = _up(doctor), gpu_nodes(doctor)
    not_ready = [node.name for node in nodes if not node.ready]
    if down := sorted(node for node, value in up.items() if node and not value and node not in not_ready):
        exporter = doctor.context.exporter
        fix = (
            f"Find its pod with `kubectl get pods -n {exporter.namespace} -o wide`, and read its log. A crash loop "
            "that names a field means that the spec has the wrong version."
        )
        evidence = f"The exporter does not answer{_last_errors(doctor, exporter.job)} on {counted(len(down), 'node')}"
        yield Finding(evidence, fix, down)
    if not_ready:
        evidence = "These GPU nodes are NotReady, so no telemetry is expected of them"
        yield Finding(evidence, "`kubectl describe node` says why.", not_ready, warning=True)
    if answering := sum(bool(node and value) for node, value in up.items()):
        yield f"{answering} answering"


def _reporting(doctor: DoctorContext) -> list[GpuNode]:
    up = _up(doctor)
    return [node for node in gpu_nodes(doctor) if up.get(node.name)]


def _cards(doctor: DoctorContext) -> Findings:
    seen = doctor.by("node", f"count by (node) (group by (node, UUID) {_CARDS})")
    nodes = _reporting(doctor)
    for node in nodes:
        expected = node.cards or (node.pool and node.pool.gpus_per_node.fixed) or 1
        if (count := int(seen.get(node.name, 0))) < expected and not (
            count and doctor.context.exporter.hides_free_cards
        ):
            fix = "Compare with `nvidia-smi -L` on the node, and look for an XID in `dmesg`: a card may be off the bus."
            yield Finding(f"The exporter shows {count} of {counted(expected, 'card')}", fix, [node.name])
    if nodes:
        yield f"{counted(int(sum(seen.values())), 'card')} reporting"


def _fields(doctor: DoctorContext) -> Findings:
    """Hardware differs in what it offers, so a missing field breaks the layer only if a rule cannot do without it."""
    context, with_cards = doctor.context, doctor.by("node", f"group by (node) {_CARDS}")
    wanted = [field.name for field in doctor.scraped if isinstance(field, Field)]
    present = {name: doctor.by("node", f"group by (node) ({name}{{$exporter}})") for name in wanted}
    for node in _reporting(doctor):
        if not node.pool or node.name not in with_cards:
            continue
        models = [model] if (model := node.model(context.fleet.models)) else node.pool.models
        facts = (fields()[name] for name in wanted if node.name not in present[name])
        if missing := [f.name for f in facts if context.copies(node.pool, f) and all(map(f.supported_by, models))]:
            rules = doctor.silenced(missing)
            derived_state = f"which silences {_some(rules)}" if rules else "which no rule needs"
            fix = (
                "Install the exporter with the output's values, which hold its counters file. If they are in place, "
                "its log names the fields that the card or the driver does not offer."
            )
            lenient = not rules or not all(model.profiling for model in models)
            yield Finding(f"The exporter lacks {_some(missing, 5)}, {derived_state}", fix, [node.name], warning=lenient)
    if with_cards:
        yield f"{counted(len(wanted), 'field')} looked for"


def _some(items: list[str], most: int = 3) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)


def _values(doctor: DoctorContext) -> Findings:
    energy = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{$exporter}"
    span = format_duration(3 * doctor.context.fleet.interval)
    if frozen := doctor.by("node", f"group by (node) ({energy} == {energy} offset {span} > 0)"):
        fix = "DCGM has stopped sampling. Delete the exporter's pod, and the node's `nvidia-dcgm` pod if it has one."
        yield Finding(f"The values are frozen: energy counters have stood still for {span}", fix, sorted(frozen))
    beyond = "DCGM_FI_DEV_GPU_UTIL{$exporter} > 101 or DCGM_FI_PROF_SM_ACTIVE{$exporter} > 1.01"
    if impossible := doctor.by("node", f"group by (node) ({beyond})"):
        fix = "Restart the exporter's pod. Meanwhile those cards count as unmeasured."
        yield Finding("A card reports a utilization of over 100%", fix, sorted(impossible))
    if doctor.ask(f"group({energy})"):
        yield "they move, and are possible"


def _attribution(doctor: DoctorContext) -> Findings:
    # A migration keeps `exported_pod` on purpose, but then as a copy of `pod`.
    rows = doctor.ask(f'group by (node, instance, pod, exported_pod) ({_POWER}{{$exporter, exported_pod!=""}})')
    renamed = {
        r.labels.get("node") or r.labels.get("instance", "")
        for r in rows
        if r.labels.get("pod") != r.labels["exported_pod"]
    }
    if not doctor.ask(f"group {_CARDS}") and not doctor.context.exporter.scraped_elsewhere:
        renamed = set(doctor.by("instance", f'group by (instance) ({_POWER}{{exported_pod!=""}})'))
    if renamed:
        evidence = "A card's holder is in `exported_namespace` and `exported_pod`, and `pod` is the exporter's own"
        fix = (
            "This scrape is not the output's ServiceMonitor, which drops the target's labels. Apply that one, and "
            "switch the other off: the output's values do so for the exporter's chart."
        )
        yield Finding(evidence, fix, sorted(renamed))
    running = 'kube_pod_status_phase{phase="Running"}'
    holding = doctor.by(
        "node",
        f"""
        group by (node) (
          kube_pod_container_resource_requests{{$gpu_resource}} > 0
          and on (namespace, pod) ({running} == 1 and {running} offset $window == 1)
        )
        and on (node) {_CARDS}
        """,
    )
    named = doctor.by(
        "node", f'group by (node) ({_POWER}{{$exporter, pod!=""}} or DCGM_FI_DEV_FB_USED{{$exporter, pod!=""}})'
    )
    if nameless := sorted(holding.keys() - named.keys() - renamed):
        fix = (
            "The exporter must run with `DCGM_EXPORTER_KUBERNETES=true` and reach the kubelet's pod-resources socket. "
            "With GKE's device plugin it needs the `device-name` id type, which the spec's `exporter` can ask for."
        )
        yield Finding("Pods hold GPUs, and the exporter names none of them", fix, nameless)
    if holding:
        yield f"cards carry their holders' names on {counted(len(holding), 'node')}"


def _sources(doctor: DoctorContext) -> Findings:
    read: dict[Source, list[str]] = {}
    for metric in doctor.scraped:
        if isinstance(metric, Metric) and metric.source not in (EXPORTER, KUBE_STATE, PROMETHEUS):
            read.setdefault(metric.source, []).append(metric.name)
    for source, metrics in read.items():
        yield from _source(doctor, source, metrics)
    if read:
        yield f"{', '.join(sorted(source.name for source in read))} delivering"


def _source(doctor: DoctorContext, source: Source, metrics: Iterable[str]) -> Iterator[Finding]:
    matcher, fix = "", "Check that something scrapes them."
    if source.scrape:
        job, key = source.job(doctor.context), "node" if source.per_node else "instance"
        matcher, needs = f"job={quote(job)}", source.scrape(doctor.context).prerequisites
        fix = f"Check the monitor `{names.object_name(source.name)}` and what it selects. {needs}".strip()
        up = doctor.by(key, f"max by ({key}) (up{{{matcher}}})")
        nodes = gpu_nodes(doctor)
        watched = {n.name for n in nodes if n.ready and source.covers(doctor.context, n.pool.name if n.pool else "")}
        if lacking := sorted(watched - up.keys() - {node.name for node in nodes if node.new}):
            yield Finding(f"`{source.name}` has no scrape target", fix, lacking)
        elif not up and not source.per_node:  # a source in workloads' pods has none while none of them runs
            yield Finding(f"`{source.name}` has no scrape target", fix, warning="pod" in source.labels)
        off = {node.name for node in nodes} - watched
        if down := sorted(name for name, value in up.items() if not value and name not in off):
            yield Finding(f"`{source.name}` does not answer{_last_errors(doctor, job)}", fix, down)
        if not any(up.values()):
            return
    if absent := [name for name in metrics if not doctor.ask(f"group({name}{{{matcher}}})")]:
        yield Finding(f"`{source.name}` does not give these, which may be normal for its version", fix, absent, True)


PACK = Pack(
    "doctor-scrapes",
    (
        Fault(
            "monitor-unselected",
            "cluster",
            {EXPORTER.name: "absent"},
            "The exporter's monitor lacks the label that Prometheus selects by.",
        ),
        Fault(
            "exported-namespace",
            "cluster",
            {EXPORTER.name: "exported"},
            "A stock monitor renames each card's holder to `exported_namespace`.",
        ),
        DoctorCheck("inventory", 20, _inventory),
        DoctorCheck("targets", 30, _targets, needs=("inventory",)),
        DoctorCheck("up", 40, _answering),
        DoctorCheck("cards", 50, _cards, needs=("inventory",)),
        DoctorCheck("fields", 52, _fields, needs=("inventory",)),
        DoctorCheck("values", 54, _values),
        DoctorCheck("attribution", 60, _attribution),
        DoctorCheck("sources", 65, _sources),
    ),
)
