"""HAMi as an allocation provider: a pod requests the cards that it touches, and how much of each it gets.

Its share of a card is the larger of its shares of the cores and of the memory, since it keeps that much from others.
"""

from __future__ import annotations

from dataclasses import replace

from fleetgen import names
from fleetgen.model import ClusterContext, Pack, Record, SimNode, SimPod, SimUnit
from fleetgen.model.allocation import SimAllocation
from fleetgen.model.metrics import PodAnnotations
from fleetgen.packs.allocation.fractions import HAMI_DEVICES, share_of_memory
from fleetgen.packs.allocation.providers import CARD_OF_UUID, NAMED, nodes_of
from fleetgen.packs.allocation.requests import PLUGIN, requested_units
from fleetgen.promql.text import bracket, combined, one_of, quote, substitute
from fleetgen.spec.allocation import HAMI

# HAMi's size resources are the vendor's own with these endings.
_CORES, _MEMORY, _MEMORY_PERCENT = "cores", "mem", "mem-percentage"
_CARDS = "max by (node) (node:gpu_cards:max > 0)"
_BOUND = 'pod:gpu_hami_request:sum{node!=""}'
# One pod may take most of a card's cores and another most of its memory, and HAMi can be set to overbook either.
_FITTED = """(
  pod:gpu_hami_share:ratio
  / on (node, UUID) group_left () clamp_min(sum by (node, UUID) (pod:gpu_hami_share:ratio), 1)
)"""


def _requests(resources: list[str]) -> str:
    matcher = one_of("resource", map(names.sanitized, resources))
    return (
        "max by ($pod, container) (\n"
        f"  kube_pod_container_resource_requests{{{matcher}}} > 0\n"
        f"  or kube_pod_init_container_resource_requests{{{matcher}}} > 0\n)"
    )


def _resources(context: ClusterContext) -> list[str]:
    return [pool.shared_resource for pool in context.pools_by(HAMI)]


def _container_share(context: ClusterContext) -> str:
    def size(ending: str) -> str:
        return _requests([pool.vendor.resource + ending for pool in context.pools_by(HAMI)])

    memory = f"{share_of_memory(context, size(_MEMORY), HAMI)}\nor {size(_MEMORY_PERCENT)} / 100"
    return f"clamp_max({combined('max', '$pod, container', [f'{size(_CORES)} / 100', memory])}, 1)"


def _requested(context: ClusterContext) -> str:
    """The sum over a pod's containers and sidecars, or a larger init container's.

    A pod that states no size gets whole cards, as HAMi gives them by default. More such requests than a node has cards
    show that the default was changed. Each then counts as one replica.
    """
    matcher = one_of("resource", map(names.sanitized, _resources(context)))
    nodes = f"({nodes_of([HAMI.name])} or vector(1))"  # `vector(1)` has no node, like a pod that waits
    units = f"sum by ($pod) {bracket(requested_units(matcher))}"
    template = """
        (
          max by ($pod) (
            sum by ($pod) (
              $sized and on ($pod, container) (
                kube_pod_container_resource_requests{$matcher} or pod:gpu_sidecar_units:max
              )
            )
            or $sized
          )
          and on ($pod) container:gpu_fraction:ratio
          and on ($pod) $units
          or
          $units / on (node) group_left () (
            max by (node) (node:gpu_replicas:max)
            and sum by (node) ($units unless on ($pod) container:gpu_fraction:ratio) > $cards
          )
          or
          $units
        )
        and on (node) $nodes
        """
    touched = _requests(_resources(context))
    sized = substitute(f"{touched} * on ($pod, container) container:gpu_fraction:ratio\nor {touched}")
    return substitute(template, units=units, sized=bracket(sized), matcher=matcher, cards=_CARDS, nodes=nodes)


def _placed(context: ClusterContext) -> str:
    """How many of each pod's containers are on each card, by its annotation. The GPU exporter rarely names any."""
    label = names.state_annotation(HAMI_DEVICES)
    most = max(pool.gpus_per_node.max for pool in context.pools_by(HAMI)) + 1
    patterns = [quote(f";*(?:[^:]*:;*){{{before}}}([^,:;]+),.*") for before in range(most)]
    entry = """
        label_replace(
          group by (namespace, pod, $label) (kube_pod_annotations{$label=~$pattern}), "UUID", "$1", $name, $pattern
        )
        """
    entries = [substitute(entry, label=label, name=quote(label), pattern=pattern) for pattern in patterns]
    return f"{combined('count', 'namespace, pod, UUID', entries)}\nand on (namespace, pod) {_BOUND}"


def _on_cards(context: ClusterContext) -> str:
    """Spreads a pod's request over its cards. Containers of unequal sizes on several cards cannot be told apart."""
    template = """
        pod:gpu_hami_cards:sum
        / on (namespace, pod) group_left () sum by (namespace, pod) (pod:gpu_hami_cards:sum)
        * on (namespace, pod) group_left (node) topk by (namespace, pod) (1, $bound)
        unless on (namespace, pod) (
          max by (namespace, pod) ($sizes) > min by (namespace, pod) ($sizes)
          and count by (namespace, pod) (pod:gpu_hami_cards:sum) > 1
        )
        """
    sizes = substitute(f"container:gpu_fraction:ratio or on ($pod, container) {_requests(_resources(context))} ^ 0")
    return substitute(template, bound=_BOUND, sizes=sizes)


def _held(context: ClusterContext) -> str:
    """Pods that overbook a card divide it. Where their cards are not known, a node's pods divide all its cards."""
    template = """
        $asked
        / on (node) group_left () (sum by (node) $asked / $cards > 1 or group by (node) (pod:gpu_hami_request:sum))
        """
    asked = substitute(f"sum by ($pod) ({_FITTED})\nor sum by ($pod) ({_BOUND})")
    return substitute(template, asked=bracket(asked), cards=_CARDS)


def _holders(context: ClusterContext) -> str:
    template = """
        sum by ($card, namespace, pod) (
          (
            $fitted
            / on ($pod) group_left () sum by ($pod) ($fitted)
            * on ($pod) group_left () max by ($pod) (pod:gpus_allocated:sum)
            * on (node, UUID) group_left (gpu) $card_of_uuid
          )
          or on ($pod)
          $named ^ 0 * on ($pod) group_left () (max by ($pod) (pod:gpus_allocated:sum) / sum by ($pod) ($touched))
        )
        """
    touched = _requests(_resources(context))
    return substitute(template, fitted=_FITTED, card_of_uuid=CARD_OF_UUID, named=NAMED, touched=touched)


class _Simulation(SimAllocation):
    def listed(self, pod: SimPod, node: SimNode) -> list[SimPod]:
        if not (units := node.units_of(pod)):
            return [pod]
        cards, resource = list(dict.fromkeys(card for card, _ in units)), units[0][1].resource
        percent = round(100 * len(units) / sum(len(card.units) for card in cards))
        devices = "".join(f"{card.uuid},GPU,0,{percent}:" for card in cards) + ";"
        requests = {resource: len(cards), resource + _CORES: percent, resource + _MEMORY_PERCENT: percent}
        return [replace(pod, requests=requests, annotations={HAMI_DEVICES: devices} if pod.bound else {})]

    def named(self, pod: SimPod, unit: SimUnit) -> None:
        return None


def _pods(context: ClusterContext) -> int:
    return sum(pool.units for pool in context.pools_by(HAMI))


PACK = Pack(
    "hami",
    (
        replace(
            PLUGIN,
            name=HAMI.name,
            held=_held,
            pending=lambda context: 'sum by (namespace, pod) (pod:gpu_hami_request:sum{node=""})',
            holders=_holders,
            untraceable=lambda context: "pod:gpus_allocated:sum",
            simulation=_Simulation(),
        ),
        PodAnnotations((HAMI_DEVICES,)),
        Record(
            "container:gpu_fraction:ratio",
            "The share of each of its cards that a container asks HAMi for: the larger of the cores' and the memory's.",
            _container_share,
            _pods,
        ),
        Record(
            "pod:gpu_hami_request:sum",
            "The GPUs that an unfinished pod asks HAMi for. A pod that waits has no `node`.",
            _requested,
            _pods,
        ),
        Record(
            "pod:gpu_hami_cards:sum",
            "How many of a pod's containers HAMi has put on the card `UUID`.",
            _placed,
            _pods,
        ),
        Record(
            "pod:gpu_hami_share:ratio",
            "The share of the card `UUID` that a pod asks HAMi for. A card's shares may add up to more than 1.",
            _on_cards,
            _pods,
        ),
    ),
    enabled=lambda context: bool(context.pools_by(HAMI)),
    group="ledger",
)
