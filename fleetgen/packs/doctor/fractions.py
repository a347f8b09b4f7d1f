"""Doctor's check of `hami` and `kai` pools: kube-state-metrics must publish what their schedulers write on pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding
from fleetgen.packs.allocation.fractions import HAMI_DEVICES, KAI_FRACTION, KAI_GROUP, KAI_MEMORY
from fleetgen.packs.doctor.allocation import RESERVATIONS
from fleetgen.packs.doctor.common import SETTLED, Findings, counted, node_pools
from fleetgen.packs.doctor.kube_state import not_allowed, perhaps_dropped
from fleetgen.spec.allocation import HAMI, KAI, Allocation

_ANNOTATIONS = names.POD_ANNOTATIONS_METRIC
_KAI_SIZES = (KAI_FRACTION, KAI_MEMORY)


def _annotated(keys: Sequence[str]) -> str:
    return "(" + " or ".join(f'{_ANNOTATIONS}{{{names.state_annotation(key)}!=""}}' for key in keys) + ")"


def _pods(doctor: DoctorContext, allocation: Allocation, query: str) -> list[str]:
    """The query's pods that have run for a while on nodes of the allocation's pools."""
    pools = node_pools(doctor)
    return sorted(
        f"{labels.get('namespace', '')}/{labels.get('pod', '')}"
        for labels, _ in doctor.ask(f"group by ($pod) (({query}) and on (namespace, pod) {SETTLED})")
        if (pool := pools.get(labels.get("node", ""))) and pool.allocation is allocation
    )


def _why_unpublished(doctor: DoctorContext) -> list[Candidate]:
    return [not_allowed(doctor, "annotations"), *perhaps_dropped(doctor, _ANNOTATIONS)]


def _hami(doctor: DoctorContext) -> Iterator[Finding]:
    annotated = _annotated([HAMI_DEVICES])
    lacking = f"kube_pod_container_resource_requests{{$gpu_resource}} > 0 unless on (namespace, pod) {annotated}"
    if not (pods := _pods(doctor, HAMI, lacking)):
        return
    evidence = f"These pods on HAMi's nodes show no annotation `{HAMI_DEVICES}`, so their use is unmeasured"
    bypassed = Candidate(
        "HAMi's scheduler did not place them.",
        "`kubectl get pod -o yaml` then lacks it too. If that is so of every pod, remove `allocation: hami`.",
    )
    published = bool(doctor.ask(f"group({annotated})"))
    yield Finding.caused_by(evidence, [*([] if published else _why_unpublished(doctor)), bypassed], pods, published)


def _kai(doctor: DoctorContext) -> Iterator[Finding]:
    sharers = _annotated(_KAI_SIZES)
    if (pods := _pods(doctor, KAI, RESERVATIONS)) and not doctor.ask(f"group({sharers})"):
        evidence = (
            f"No pod shows the annotation `{'` or `'.join(_KAI_SIZES)}`, so the cards of these reservation pods are "
            "billed to them, and not to the teams that share the cards"
        )
        left = Candidate(
            "The reservations have outlived the pods that shared their cards.",
            f"`kubectl get pods -A -l {KAI_GROUP}` then lists only reservations.",
        )
        yield Finding.caused_by(evidence, [*_why_unpublished(doctor), left], pods)
    grouped = f'kube_pod_labels{{{names.state_label(KAI_GROUP)}!=""}}'
    if pods and not doctor.ask(f"group({grouped})"):
        evidence = f"These reservation pods show no label `{KAI_GROUP}`, so the use of their cards is unmeasured"
        yield Finding.caused_by(
            evidence, [not_allowed(doctor, "labels"), *perhaps_dropped(doctor, "kube_pod_labels")], pods
        )


def _fractions(doctor: DoctorContext) -> Findings:
    if not doctor.ask("group(kube_pod_container_resource_requests)"):  # a finding of the layer `inventory`
        return
    yield from (found := [*_hami(doctor), *_kai(doctor)])
    if annotated := doctor.ask(f"count(group by (namespace, pod) {_annotated([HAMI_DEVICES, *_KAI_SIZES])})"):
        yield f"kube-state-metrics shows the fractions of {counted(annotated[0].value, 'pod')}"
    elif not found and not doctor.ask(f"group({_ANNOTATIONS})"):
        evidence = f"`{_ANNOTATIONS}` has no series, so the first pod that asks for a fraction will not be seen"
        yield Finding.caused_by(evidence, _why_unpublished(doctor), doctor.context.pod_annotations, warning=True)


PACK = Pack(
    "doctor-fractions",
    (DoctorCheck("fractions", 15, _fractions),),
    enabled=lambda context: bool(context.pools_by(HAMI, KAI)),
)
