"""Doctor's check of `dra` pools: fleetgen's DRA exporter, and the nodes that it finds in ResourceSlices."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding, Remark
from fleetgen.model.dra_exporter import DRA_EXPORTER, NAME, POD_LABELS
from fleetgen.packs.doctor.allocation import declare
from fleetgen.packs.doctor.common import (
    FINISHED,
    LASTING_MINUTES,
    Findings,
    GpuNode,
    counted,
    gpu_nodes,
    label_selector,
    nodes_of,
    some,
)
from fleetgen.packs.doctor.relabeling import absences
from fleetgen.packs.doctor.scrape_errors import failed_scrapes
from fleetgen.packs.doctor.stacks import why_no_target
from fleetgen.promql.text import quote
from fleetgen.spec.allocation import DRA

_SYNCED = "fleetgen_dra_synced"
_UNSEEN = "so the ledger has no figures for the `dra` pools"
# A bridged pod has a claim as well as its request.
_BY_PLUGIN = f"""
    kube_pod_container_resource_requests{{$gpu_resource}} > 0
    and on (namespace, pod) kube_pod_status_phase{{phase="Running"}} == 1
    unless on (namespace, pod) (fleetgen_dra_held_cards or {FINISHED})
"""


def _claims(doctor: DoctorContext) -> Findings:
    if not doctor.ask(f"group({_SYNCED} == 1)"):
        yield from _blind(doctor)
        return
    nodes = [node for node in gpu_nodes(doctor) if node.pool and node.ready]
    lately = nodes_of(doctor, f"max_over_time(fleetgen_dra_cards[{LASTING_MINUTES}m]) > 0")
    waiting = []
    for node in nodes:
        if node.cards_in_slices:
            yield from _with_slices(doctor, node)
        elif node.allocation is DRA and not node.has_capacity and (node.excused or node.name in lately):
            waiting.append(node.name)
        elif node.allocation is DRA:
            yield _without_slices(node)
    listed = sum(bool(node.cards_in_slices) for node in nodes)
    yield f"the DRA exporter sees the API server, and slices of {counted(listed, 'node')}"
    if waiting:
        yield Remark(f"no slices on {some(waiting)}, but not yet for {LASTING_MINUTES} minutes")


def _blind(doctor: DoctorContext) -> Iterator[Finding]:
    """Why the exporter gives no figures."""
    pods = f"-n {doctor.context.cluster.stack.namespace} -l {label_selector({k: (v,) for k, v in POD_LABELS.items()})}"
    stopped = Candidate("The exporter's pod does not run.", f"`kubectl describe pods {pods}` then says why.")
    up = doctor.by("instance", f"max by (instance) (up{{job={quote(NAME)}}})")
    if doctor.ask(f"group({_SYNCED})"):
        causes = [
            Candidate(
                "The API server refuses it.",
                f"`kubectl logs {pods}` then has 401 or 403. Apply the output's manifests again.",
            ),
            Candidate(
                "The cluster does not serve `resource.k8s.io`.", "The log then has 404, and no pool can be DRA's."
            ),
            Candidate("It cannot reach the API server.", "The log then has a timeout. Look for a NetworkPolicy."),
        ]
        yield Finding.caused_by(f"The DRA exporter answers and is not in sync with the API server, {_UNSEEN}", causes)
    elif any(up.values()):
        other = Candidate("Another program answers in its place.", f"`kubectl get pods {pods}` then lists that one.")
        for absence in absences(doctor, NAME, [_SYNCED]):
            evidence = f"The DRA exporter is scraped, and `{_SYNCED}` is missing{absence.evidence}"
            yield Finding.caused_by(evidence, absence.causes([other]))
    elif up:
        for failed in failed_scrapes(doctor, NAME, "instance", up, stopped):
            evidence = f"The DRA exporter does not answer{failed.error}, {_UNSEEN}"
            yield Finding.caused_by(evidence, failed.causes, failed.subjects)
    else:
        yield _unscraped(doctor, stopped)


def _unscraped(doctor: DoctorContext, stopped: Candidate) -> Finding:
    """The exporter is no target. kube-state-metrics shows whether it has a pod, and whether that runs."""
    namespace = doctor.context.cluster.stack.namespace
    unapplied = Candidate(
        "The output's manifests are not applied, or the cluster refuses the exporter's pod.",
        f"`kubectl describe deployment -n {namespace} {NAME}` then finds nothing, or says why it has no pod.",
    )
    unselected = Candidate(
        "Prometheus does not select its PodMonitor.",
        f"`podMonitorSelector` in `kubectl get prometheus -A -o yaml` must match the labels of `{NAME}`.",
    )
    no_target = why_no_target(doctor, names.object_name(DRA_EXPORTER.name), unselected)
    phases = f"kube_pod_status_phase{{namespace={quote(namespace)}, pod=~{quote(f'{NAME}-.+')}}} == 1"
    if "Running" in (seen := doctor.by("phase", f"group by (phase) ({phases})")):
        evidence, causes = ", although its pod runs", no_target
    elif seen:
        evidence, causes = f", and its pod is {min(seen)}", [stopped]
    elif doctor.ask(f"group(kube_pod_status_phase{{namespace={quote(namespace)}}})"):
        evidence, causes = ", and has no pod", [unapplied]
    else:
        evidence, causes = "", [unapplied, stopped, *no_target]
    return Finding.caused_by(f"The DRA exporter is no scrape target{evidence}, {_UNSEEN}", causes)


def _with_slices(doctor: DoctorContext, node: GpuNode) -> Iterator[Finding]:
    assert node.pool
    if node.has_capacity:
        # The ledger reads only the pool's own kind, so a holder of the other kind is not billed.
        uncounted = _BY_PLUGIN if node.allocation is DRA else "fleetgen_dra_held_cards"
        evidence = (
            "Both ResourceSlices and a device plugin offer the cards of these nodes, so two pods can get one card"
        )
        fix = (
            f"Take the {'device plugin' if node.allocation is DRA else 'DRA driver'} off them. The pool "
            f"`{node.pool.name}` has `allocation: {node.allocation.name}`, so the ledger counts only that kind."
        )
        yield Finding(evidence, fix, [node.name], warning=node.name not in nodes_of(doctor, uncounted))
    elif node.allocation is not DRA:
        evidence = "ResourceSlices list the cards of these nodes, and no device plugin offers them"
        yield Finding(evidence, declare(DRA, node.pool), [node.name])


def _without_slices(node: GpuNode) -> Finding:
    assert node.pool
    evidence = f"No ResourceSlice lists a card of these nodes of `{node.pool.name}`"
    if node.has_capacity:
        fix = "Remove `allocation: dra` from the pool, or give these nodes a pool of their own."
        return Finding(f"{evidence}, and a device plugin offers their cards", fix, [node.name])
    causes = [
        Candidate(
            f"The kubelet plugin of the DRA driver `{node.vendor.dra_driver}` does not run there, or leaves GPUs out.",
            "`kubectl get pods -A --field-selector spec.nodeName=NODE` shows whether it runs. Read its log.",
        )
    ]
    if not node.reporting:
        causes.append(Candidate("The nodes have no cards.", "`lspci` then shows none. Narrow the pool's `selector`."))
    return Finding.caused_by(evidence, causes, [node.name])


PACK = Pack("doctor-claims", (DoctorCheck("dra", 13, _claims),), enabled=lambda context: bool(context.pools_by(DRA)))
