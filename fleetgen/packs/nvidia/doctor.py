"""Doctor's checks of dcgm-exporter's series: cards, fields, values, and the pods that hold the cards."""

from __future__ import annotations

from fleetgen.durations import format_duration
from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.packs.doctor.common import Findings, GpuNode, counted, reporting_nodes
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.exporter.series import series_on_card
from fleetgen.vendors.nvidia.exporter.source import dcgm_fields
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

_POWER = "DCGM_FI_DEV_POWER_USAGE"
_CARDS = f"({_POWER}{{$exporter}} or DCGM_FI_DEV_FB_USED{{$exporter}})"


def _nodes(doctor: DoctorContext) -> list[GpuNode]:
    """NVIDIA's nodes whose exporter answers."""
    return [node for node in reporting_nodes(doctor) if node.vendor is NVIDIA]


def _cards(doctor: DoctorContext) -> Findings:
    seen = doctor.by("node", f"count by (node) (group by (node, UUID) {_CARDS})")
    nodes = _nodes(doctor)
    for node in nodes:
        expected = node.cards or (node.pool and node.pool.gpus_per_node.fixed) or 1
        count = seen.get(node.name, 0)
        if count < expected and not (count and dcgm_settings(doctor.context.cluster).hides_free_cards):
            fix = "Compare with `nvidia-smi -L` on the node, and look for an XID in `dmesg`: a card may be off the bus."
            yield Finding(f"The exporter shows {count:.0f} of {counted(expected, 'card')}", fix, [node.name])
    if nodes:
        yield f"{counted(sum(seen.values()), 'card')} reporting"


def _fields(doctor: DoctorContext) -> Findings:
    """Hardware differs in what it offers, so a missing field breaks the layer only if a rule cannot do without it."""
    context, with_cards = doctor.context, doctor.by("node", f"group by (node) {_CARDS}")
    wanted = [field.name for field in dcgm_fields(doctor.scraped)]
    present = {name: doctor.by("node", f"group by (node) ({name}{{$exporter}})") for name in wanted}
    for node in _nodes(doctor):
        if not node.pool or node.name not in with_cards:
            continue
        models = [model] if (model := node.model(context.fleet.models)) else node.pool.models
        facts = (fields()[name] for name in wanted if node.name not in present[name])
        if missing := [
            f.name for f in facts if series_on_card(context, node.pool, f) and all(map(f.supported_by, models))
        ]:
            rules = doctor.silenced(missing)
            effect = f"which silences {_some(rules)}" if rules else "which no rule needs"
            fix = (
                "Install the exporter with the output's values, which hold its counters file. If they are in place, "
                "its log names the fields that the card or the driver does not offer."
            )
            lenient = not rules or not all(model.profiling for model in models)
            yield Finding(f"The exporter lacks {_some(missing, 5)}, {effect}", fix, [node.name], warning=lenient)
    if with_cards:
        yield f"{counted(len(wanted), 'field')} looked for"


def _some(names: list[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def _values(doctor: DoctorContext) -> Findings:
    energy = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{$exporter}"
    period = format_duration(3 * doctor.context.fleet.interval)
    if frozen := doctor.by("node", f"group by (node) ({energy} == {energy} offset {period} > 0)"):
        fix = "DCGM has stopped sampling. Delete the exporter's pod, and the node's `nvidia-dcgm` pod if it has one."
        yield Finding(f"The values are frozen: energy counters have stood still for {period}", fix, sorted(frozen))
    beyond = "DCGM_FI_DEV_GPU_UTIL{$exporter} > 101 or DCGM_FI_PROF_SM_ACTIVE{$exporter} > 1.01"
    if impossible := doctor.by("node", f"group by (node) ({beyond})"):
        fix = "Restart the exporter's pod. Meanwhile those cards count as unmeasured."
        yield Finding("A card reports a utilization of over 100%", fix, sorted(impossible))
    if doctor.ask(f"group({energy})"):
        yield "energy counters rise, and no utilization is over 100%"


def _attribution(doctor: DoctorContext) -> Findings:
    # A migration keeps `exported_pod` on purpose, but then as a copy of `pod`.
    rows = doctor.ask(f'group by (node, instance, pod, exported_pod) ({_POWER}{{$exporter, exported_pod!=""}})')
    renamed = {
        r.labels.get("node") or r.labels.get("instance", "")
        for r in rows
        if r.labels.get("pod") != r.labels["exported_pod"]
    }
    if not doctor.ask(f"group {_CARDS}") and not dcgm_settings(doctor.context.cluster).scraped_elsewhere:
        renamed = set(doctor.by("instance", f'group by (instance) ({_POWER}{{exported_pod!=""}})'))
    if renamed:
        evidence = "The pod on each card is in `exported_namespace` and `exported_pod`, and `pod` names the exporter"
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
        yield f"the exporter names the pods that hold cards on {counted(len(holding), 'node')}"


def _dra(doctor: DoctorContext) -> Findings:
    fix = "fleetgen counts only GPUs that pods request as `nvidia.com/...` resources, so claimed GPUs look free."
    claims = "group by (namespace, pod) (kube_pod_resourceclaim_info)"
    counted_already = "unless on (namespace, pod) kube_pod_container_resource_requests{$gpu_resource}"
    on_a_card = "and on (namespace, pod) DCGM_FI_DEV_POWER_USAGE{$exporter}"

    def pods(query: str) -> set[str]:
        return {f"{row.labels.get('namespace', '')}/{row.labels.get('pod', '')}" for row in doctor.ask(query)}

    surely, perhaps = pods(f"{claims} {on_a_card} {counted_already}"), pods(f"{claims} {counted_already}")
    if surely:
        yield Finding("These pods hold GPUs by Dynamic Resource Allocation (DRA)", fix, sorted(surely))
    if perhaps - surely:
        yield Finding("These pods have DRA claims, which may be for GPUs", fix, sorted(perhaps - surely), warning=True)
    if targets := doctor.by("instance", 'group by (instance) (up{job=~".*dcgm-exporter-dra"})'):
        yield Finding("The GPU Operator runs in DRA mode, by the job name of these targets", fix, sorted(targets))
    yield "no pod has a claim for Dynamic Resource Allocation"


PACK = Pack(
    "nvidia-doctor",
    (
        DoctorCheck("cards", 50, _cards, needs=("inventory",)),
        DoctorCheck("fields", 52, _fields, needs=("inventory",)),
        DoctorCheck("values", 54, _values),
        DoctorCheck("attribution", 60, _attribution),
        DoctorCheck("dra", 90, _dra, needs=("inventory",)),
    ),
    vendor=NVIDIA,
)
