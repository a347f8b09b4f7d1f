"""What the providers of fractions and doctor share: HAMi's and KAI's names, and sizes read from labels."""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import ClusterContext
from fleetgen.model.queries import from_pools
from fleetgen.packs.allocation.providers import nodes_of
from fleetgen.promql.text import bracket, combined, first_of, quote, substitute
from fleetgen.spec.allocation import HAMI, KAI, Allocation
from fleetgen.spec.fleet import Pool

FRACTIONAL = (HAMI, KAI)
MIB_DIGITS = 6

# HAMi's scheduler writes `UUID,type,MiB,cores:` for each card of a container, and `;` after each container.
HAMI_DEVICES = "hami.io/vgpu-devices-allocated"

KAI_FRACTION, KAI_MEMORY, KAI_DEVICES = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"
# The label that a reservation pod shares with the pods on its card. A pod on several cards has other labels instead.
KAI_GROUP = "runai-gpu-group"
KAI_NAMESPACE = "kai-resource-reservation"
# The reservations' namespace can be changed, and the names of their pods and containers cannot.
KAI_RESERVATIONS = f"""(
  kube_pod_container_resource_requests{{$gpu_resource, container="resource-reservation", pod=~"gpu-reservation-.+"}}
  or kube_pod_container_resource_requests{{$gpu_resource, namespace=~"{KAI_NAMESPACE}|runai-reservation"}}
)"""


def number_in(metric: str, label: str, by: str, digits: int, decimals: int = 0) -> str:
    """A label's value as a number. PromQL cannot convert one, so each digit is looked up in a table.

    A value that is no plain decimal number, or has more digits before its point, gives no series.
    """
    shape = quote(rf"[0-9]{{0,{digits}}}(\.[0-9]*)?")
    series = f'group by ({by}, {label}) ({metric}{{{label}=~{shape}, {label}!=""}})'
    places = {10 ** (decimals + place): rf"[0-9]*([0-9])[0-9]{{{place}}}(\..*)?" for place in range(digits)}
    places |= {10 ** (decimals - 1 - place): rf".*\.[0-9]{{{place}}}([0-9]).*" for place in range(decimals)}
    terms = [
        f'{weight} * label_replace({series}, "number", "$1", "{label}", {quote(pattern)})\n'
        "* on (number) group_left () cluster:number:value"
        for weight, pattern in places.items()
    ]
    total = f"max by ({by}) {bracket(combined('sum', f'{by}, {label}', terms))}"
    return f"{total} / {10**decimals}" if decimals else total


def _catalogue_mib(pool: Pool) -> float | None:
    """A card's memory by the catalogue, if all the pool's models have the same."""
    size, *others = {model.memory_gb for model in pool.models}
    return 1024 * size if size and not others else None


def card_memory(context: ClusterContext) -> str:
    """A query for the MiB of each node's cards. The exporter comes last, so that its absence changes no bill."""
    pools = context.pools_by(*FRACTIONAL)
    labels = dict.fromkeys(names.state_label(pool.vendor.memory_label) for pool in pools if pool.vendor.memory_label)
    branches = [
        *(f"{number_in('kube_node_labels', label, 'node', MIB_DIGITS)} > 0" for label in labels),
        *from_pools(context, lambda pool: _catalogue_mib(pool) if pool in pools else None),
        "max by (node) (gpu:memory_used_bytes:sum + gpu:memory_free_bytes:sum > 0) / 2 ^ 20",
    ]
    return f"{bracket(first_of(branches, on='node'))}\nand on (node) {nodes_of(a.name for a in FRACTIONAL)}"


def share_of_memory(context: ClusterContext, mib: str, allocation: Allocation) -> str:
    """The query's MiB as a share of a card: of its node's or, for a pod with no node, of the provider's smallest."""
    smallest = [f"min(node:gpu_card_memory_mib:max and on (node) {nodes_of([allocation.name])})"]
    if sizes := [1024 * m.memory_gb for pool in context.pools_by(allocation) for m in pool.models if m.memory_gb]:
        smallest.append(f"vector({min(sizes)})")
    template = """
        $mib
        / on (node) group_left () (
          max by (node) (node:gpu_card_memory_mib:max) or $smallest
        )
        """
    return substitute(template, mib=bracket(mib), smallest=" or ".join(smallest))
