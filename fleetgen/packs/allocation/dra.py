"""Dynamic Resource Allocation as an allocation provider: nodes list devices in slices, and claims hold them.

No released kube-state-metrics reads those objects, so the figures come from fleetgen's own exporter. A bridged pod has
both a request and a claim, and only the claim counts.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Metric, Pack, Runbook, Sample, SimTarget
from fleetgen.model.allocation import AllocationProvider, DevicePluginQueries, SimAllocation
from fleetgen.model.dra_exporter import DRA_EXPORTER, NAME
from fleetgen.model.rules import VendorSteps
from fleetgen.model.simulation import SimCard, SimDevice, SimNode, SimPod, SimUnit
from fleetgen.packs.allocation import card_count
from fleetgen.packs.allocation.providers import CARD_OF_UUID, FINISHED, NAMED
from fleetgen.promql.text import bracket, substitute
from fleetgen.spec.allocation import DRA
from fleetgen.spec.hardware import profile_slices

BLIND = Fault("dra-api-unreachable", "cluster", {"dra_synced": False}, "The DRA exporter cannot see the API server.")
ABSENT = Fault("dra-exporter-absent", "cluster", {DRA_EXPORTER.name: "absent"}, "The DRA exporter is gone.")

_SYNCED = "fleetgen_dra_synced == 1"
_CARDS = "max by (node) (fleetgen_dra_cards)"
# While the exporter is replaced, two pods serve each series.
_HELD = "sum by ($pod) (max by ($pod, claim, UUID, slices) (fleetgen_dra_held_cards))"
_WHOLE = 'sum by ($pod, UUID) (max by ($pod, claim, UUID) (fleetgen_dra_held_cards{slices=""}))'
_PARTS = 'sum by ($pod, UUID, slices) (max by ($pod, claim, UUID, slices) (fleetgen_dra_held_cards{slices!=""}))'

# Remembered while the DRA exporter is blind, which has an alert of its own.
_VFIO = f"max by (node) (fleetgen_dra_vfio_cards or last_over_time(fleetgen_dra_vfio_cards[1h]) unless on () {_SYNCED})"
_UNTRACEABLE = """
    fleetgen_dra_held_cards{slices!=""}
    or fleetgen_dra_held_cards{UUID=""}
    or fleetgen_dra_held_cards and on (node) fleetgen_dra_vfio_cards
    """


def _pending(context: ClusterContext) -> str:
    """A claim that no pod owns is divided among the pods that name it, where kube-state-metrics tells (from v2.20)."""
    claims = "max by (namespace, pod, claim) (fleetgen_dra_pending_cards)"
    users = """
        group by (namespace, pod, claim) (
          label_replace(kube_pod_resourceclaim_info, "claim", "$1", "resourceclaim_name", "(.+)")
        )
        unless on (namespace, pod) $finished
        """
    template = """
        sum by (namespace, pod) (
          $users
          * on (namespace, claim) group_left () (
            max by (namespace, claim) (fleetgen_dra_pending_cards) / count by (namespace, claim) $users
          )
          or on (namespace, claim)
          $claims unless on (namespace, pod) $finished
        )
        """
    return substitute(template, users=bracket(substitute(users, finished=FINISHED)), claims=claims, finished=FINISHED)


def _holders(context: ClusterContext) -> str:
    """Joins claims to cards by UUID. The GPU exporter gives a MIG instance only its card's UUID, and its size.

    So a pod is on the instances where that exporter names it, or else on all those of its size on the card, if there is
    only one or the pod has them all.
    """
    named = f'(({NAMED}{{GPU_I_ID!=""}} ^ 0) and on ($pod, UUID) fleetgen_dra_held_cards{{slices!=""}})'
    instances = """
        max by ($device) (slice:gpu_share:ratio)
        * on ($device) group_left (slices) count_values by ($device) (
          "slices", round(max by ($device) (slice:gpu_share:ratio) * on (node) group_left () node:gpu_card_slices:max)
        )
        """
    parts = {"whole": _WHOLE, "parts": _PARTS, "instances": bracket(substitute(instances))}
    template = """
        $whole * on (node, UUID) group_left (gpu) $card_of_uuid
        or
        $named * on ($device) group_left () (max by ($device) (slice:gpu_share:ratio) / count by ($device) $named)
        or on ($pod, UUID)
        sum by ($device, namespace, pod) (
          $parts
          * on (node, UUID, slices) group_left (gpu, GPU_I_ID) (
            $instances ^ 0 and on (node, UUID, slices) count by (node, UUID, slices) $instances == 1
          )
          or on (node, UUID, slices)
          $instances
          * on (node, UUID, slices) group_left (namespace, pod) topk by (node, UUID, slices) (
            1,
            ($parts > on (node, UUID, slices) group_left () sum by (node, UUID, slices) $instances - 0.001) ^ 0
          )
        )
        """
    return substitute(template, card_of_uuid=CARD_OF_UUID, named=named, **parts)


class _Simulation(SimAllocation):
    def resource(self, node: SimNode, unit: SimUnit) -> None:
        return None

    def listed(self, pod: SimPod, node: SimNode) -> list[SimPod]:
        return [replace(pod, requests={})]


def _sim_nodes(target: SimTarget) -> list[SimNode]:
    """The simulated nodes that the exporter can see."""
    synced = target.node.state.get("dra_synced", True)
    return [node for node in target.sim.nodes if synced and node.allocation == DRA.name]


def _share(card: SimCard, unit: SimUnit) -> float:
    return SimDevice(card, [unit]).share


def _of_slices(name: str, of_card: Callable[[SimCard], float]) -> Metric:
    """A metric of each node's slices. A simulated node has none while its `device_plugin` is away."""

    def simulate(target: SimTarget) -> Iterator[Sample]:
        for node in _sim_nodes(target):
            if node.state.get("device_plugin", "up") == "up":
                yield {"node": node.name}, sum(map(of_card, node.cards))

    return Metric(
        name,
        DRA_EXPORTER,
        ("node",),
        lambda context: sum(p.nodes.max for p in context.pools_by(DRA)),
        simulate,
        basis="exact",
    )


def _sim_offered(card: SimCard) -> float:
    tainted = card.state.get("unhealthy") or card.state.get("lost")
    return sum(_share(card, unit) for unit in card.units if unit.holder or not tainted)


def _claim(pod: SimPod) -> dict[str, str]:
    return {"namespace": pod.namespace, "pod": pod.name, "claim": f"{pod.name}-gpus"}


def _sim_held(target: SimTarget) -> Iterator[Sample]:
    for node in _sim_nodes(target):
        for card in node.cards:
            held: Counter[tuple[SimPod, str]] = Counter()
            for unit in card.units:
                if unit.holder:
                    held[unit.holder, unit.profile] += 1
            for (pod, profile), count in held.items():
                slices = str(profile_slices(profile)) if profile else ""
                share = _share(card, SimUnit("", profile))
                yield {"node": node.name, **_claim(pod), "UUID": card.uuid, "slices": slices}, count * share


def _sim_pending(target: SimTarget) -> Iterator[Sample]:
    nodes = {node.name: node for node in _sim_nodes(target)}
    for pod in target.sim.pods:
        if pod.node in nodes and not pod.bound:
            yield _claim(pod), sum(_share(card, unit) for card, unit in nodes[pod.node].units_of(pod))


METRICS = (
    Metric(
        "fleetgen_dra_synced",
        DRA_EXPORTER,
        (),
        lambda context: 1,
        lambda target: [({}, target.node.state.get("dra_synced", True))],
        basis="exact",
    ),
    _of_slices("fleetgen_dra_cards", lambda card: 1),
    _of_slices("fleetgen_dra_listed_cards", lambda card: sum(_share(card, unit) for unit in card.units)),
    _of_slices("fleetgen_dra_offered_cards", _sim_offered),
    Metric("fleetgen_dra_vfio_cards", DRA_EXPORTER, ("node",), lambda context: 0, lambda target: ()),
    Metric(
        "fleetgen_dra_held_cards",
        DRA_EXPORTER,
        ("node", "namespace", "pod", "claim", "UUID", "slices"),
        lambda context: sum(pool.units for pool in context.pools_by(DRA)),
        _sim_held,
    ),
    Metric("fleetgen_dra_pending_cards", DRA_EXPORTER, ("namespace", "pod", "claim"), lambda context: 0, _sim_pending),
)

CLAIMS_ABSENT = Alert(
    "GPUClaimInventoryAbsent",
    "fleetgen's DRA exporter is not scraped, or cannot see the API server, so the ledger has no figures for the nodes "
    "of `dra` pools.",
    "critical",
    10 * MINUTE,
    f"absent({_SYNCED})",
    labels=(),
    summary="The claims on DRA nodes' GPUs cannot be seen.",
    description="The DRA exporter gives no figures, so the cluster's totals lack its DRA nodes, and nobody is billed "
    "for their GPUs.",
    runbook=Runbook(
        means="The exporter's pod does not run or is not scraped, or it cannot list or watch ResourceSlices and "
        "ResourceClaims. It then serves no figures, since zeros would read as free GPUs.",
        affects="No job. Every total of the ledger is short by the DRA nodes, and their pods are not billed.",
        confirm=f'If `up{{job="{NAME}"}}` has no series, the pod does not run or its PodMonitor is not selected. If '
        "`fleetgen_dra_synced` is 0, the log says what the API server answers.\n\n```sh\n"
        f"kubectl get pods -n STACK_NAMESPACE -l app.kubernetes.io/name={NAME}\n"
        f"kubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name={NAME} --tail=50\n```",
        act="- For 401 or 403, apply the output's manifests again, which restores the exporter's rights.\n"
        "- For 404, the cluster does not serve `resource.k8s.io`, so no pool of it can have `allocation: dra`.\n"
        "- For a timeout, check that no NetworkPolicy keeps the pod from the API server.",
    ),
    cases=lambda test: (
        AlertTest("the exporter cannot see the API server", True, (BLIND,), clears=10 * MINUTE),
        AlertTest("the exporter is gone", True, (ABSENT,)),
        AlertTest("nothing is wrong", False),
    ),
    dashboard="pipeline",
    group="availability",
)

PACK = Pack(
    "dra",
    (
        AllocationProvider(
            name=DRA.name,
            advertised=lambda context: _CARDS,
            installed=card_count.installed,
            offered=lambda context: "max by (node) (fleetgen_dra_offered_cards)",
            held=lambda context: _HELD,
            pending=_pending,
            by_plugin=False,
            known=lambda context: _SYNCED,
            listed=lambda context: "max by (node) (fleetgen_dra_listed_cards)",
            unseen=lambda context: _VFIO,
            holders=_holders,
            untraceable=lambda context: _UNTRACEABLE,
            simulation=_Simulation(),
        ),
        DevicePluginQueries(card_counts=lambda context: [_CARDS]),
        VendorSteps(
            ("GPUNotAllocatable",),
            confirm="A node of a `dra` pool has no device plugin and no capacity. Its driver lists the cards in "
            "ResourceSlices, and withdraws one by a taint:\n\n```sh\n"
            "kubectl get resourceslices --field-selector spec.nodeName=NODE -o yaml\n```",
            act="On a node of a `dra` pool, the pod to delete is the DRA driver's kubelet plugin.",
        ),
        *METRICS,
        *(BLIND, ABSENT, CLAIMS_ABSENT),
    ),
    enabled=lambda context: bool(context.pools_by(DRA)),
    group="ledger",
)
