"""Doctor's check that AMD's exporter names each pod that Kubernetes says holds a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding
from fleetgen.packs.amd.doctor.common import LISTING, AmdNode, answering, listed, ours
from fleetgen.packs.amd.metrics import MEMORY_USED
from fleetgen.packs.doctor.common import Findings, counted, some
from fleetgen.packs.doctor.stacks import (
    OTHER_JOB,
    by_stack,
)
from fleetgen.promql.text import quote
from fleetgen.vendors.amd.vendor import AMD

_RUNNING = 'kube_pod_status_phase{phase="Running"}'
# The devices of each pod that has run for long enough to be in the scrapes of kube-state-metrics and the exporter.
_HELD = f"""
    sum by ($pod) (
      max by ($pod, container, resource) (
        kube_pod_container_resource_requests{{resource=~{quote(AMD.resource_pattern)}, node!=""}}
      ) > 0
    )
    and on (namespace, pod) ({_RUNNING} == 1 and {_RUNNING} offset $window == 1)
"""
_UNREACHABLE = Candidate(
    "The exporter cannot reach the kubelet's pod-resources socket.",
    "Its log then has an error about that socket. Where the kubelet keeps it elsewhere, as MicroK8s does, set "
    "`podResourceAPISocketPath` in the exporter's Helm values.",
)
_LABEL_DROPPED = Candidate(
    "A metric relabeling drops the label `pod`.", "The exporter's own metrics page then has that label."
)
_STALE_EXPORTER = Candidate(
    "The exporter does not match the pod's devices to its own, as after the cards were partitioned anew.",
    "Delete the exporter's pod, which disturbs no job.",
)
_FORGOTTEN = Candidate(
    "The kubelet's record of the pod's devices is missing or out of date.",
    "A new exporter pod then does not name it either, and a restart of the workload helps.",
)


def _attribution(doctor: DoctorContext) -> Findings:
    if moved := _moved(doctor):
        evidence = "The pod on each AMD card is in `exported_namespace` and `exported_pod`, and `pod` does not name it"
        fix = (
            "The scrape leaves the exporter's own pod among the target's labels, which the output's ServiceMonitor "
            "drops. Apply that one as it is, and see that no scrape class adds `pod` again."
        )
        yield Finding(evidence, by_stack(doctor, fix, plain=OTHER_JOB, alloy=fix), sorted(moved))
    held = _by_pod(doctor, _HELD)
    # One scrape in which the kubelet did not answer has no holders, so any scrape of the window counts.
    holder = 'pod!=""'
    lately = " or ".join(f"last_over_time({ours(doctor, metric, holder)}[$window])" for metric in LISTING)
    named = _by_pod(doctor, f"count by ($pod) (group by ($pod, gpu_id) ({lately}))")
    judged = [node for node in answering(doctor) if node.devices and node.name in held and node.name not in moved]
    for node in judged:
        # A card that is missing cannot name its holder, and is a finding of its own layer.
        if not (node.shortfall and node.name in named):
            yield from _unnamed(node, held[node.name], named.get(node.name, {}))
    if judged:
        yield f"AMD's exporter names the pods that hold cards on {counted(len(judged), 'node')}"


def _moved(doctor: DoctorContext) -> set[str]:
    """The nodes on which the holder has gone to `exported_pod`: in our scrape or, while that has nothing, in any."""
    exported = 'exported_pod!=""'
    series = (
        listed(doctor, exported) if doctor.ask(f"group {listed(doctor)}") else f"({MEMORY_USED.name}{{{exported}}})"
    )
    rows = doctor.ask(f"group by (node, hostname, pod, exported_pod) {series}")
    return {
        labels.get("node") or labels.get("hostname", "")
        for labels, _ in rows
        if labels.get("pod") != labels.get("exported_pod")
    }


def _by_pod(doctor: DoctorContext, query: str) -> dict[str, dict[str, float]]:
    """A query's values by node, and then by `namespace/pod`."""
    found: dict[str, dict[str, float]] = {}
    for labels, value in doctor.ask(query):
        found.setdefault(labels.get("node", ""), {})[f"{labels.get('namespace', '')}/{labels.get('pod', '')}"] = value
    return found


def _unnamed(node: AmdNode, held: Mapping[str, float], named: Mapping[str, float]) -> Iterator[Finding]:
    causes = [_STALE_EXPORTER, _FORGOTTEN]
    if not named:
        evidence = "Pods hold AMD's GPUs, and the exporter names none of them"
        causes = [_UNREACHABLE, _LABEL_DROPPED, _STALE_EXPORTER]
    elif missing := sorted(held.keys() - named.keys()):
        evidence = f"AMD's exporter names {len(held) - len(missing)} of the {len(held)} pods that hold GPUs"
        evidence += f", and not {some(missing)}"
    elif short := next((pod for pod in sorted(held) if named[pod] < held[pod]), None):
        evidence = f"{short} holds {counted(held[short], 'device')}, and AMD's exporter names it on {named[short]:g}"
    else:
        return
    yield Finding.caused_by(evidence, causes, [node.name])


PACK = Pack("amd-doctor-attribution", (DoctorCheck("attribution", 60, _attribution),), vendor=AMD)
