"""The sources, labels and query fragments that packs have in common."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable

from fleetgen import names
from fleetgen.durations import format_duration
from fleetgen.model.context import ClusterContext
from fleetgen.model.metrics import Source
from fleetgen.model.simulation import SimDevice
from fleetgen.promql.text import bracket, escape_regex, first_of, one_of, quote
from fleetgen.spec.fleet import Pool, Selector

KUBE_STATE = Source("kube-state-metrics", lambda context: "kube-state-metrics", in_stack=True, core=True)
PROMETHEUS = Source("prometheus", lambda context: "prometheus", in_stack=True, core=True)
CADVISOR = Source("cadvisor", lambda context: "kubelet", per_node=True, in_stack=True)

GPU_NODES = "group by (node) (node:gpu_pool:info)"
CARD = ("node", "gpu", "UUID")
HOLDER = ("namespace", "pod", "team")


def newest(record: str, key: str, label: str) -> str:
    """A query for an info record's newest series for each `key`, with its `label`.

    After a restart, series that a changed rule no longer writes get no stale marker and linger for five minutes. A
    plain join would fail on the two.
    """
    return f"group by ({key}, {label}) (topk by ({key}) (1, timestamp({record})))"


def placeholders(context: ClusterContext) -> dict[str, str | float]:
    """The values of the `$placeholders` that every query may use."""
    vendor_resources = "|".join(vendor.resource_pattern for vendor in context.cluster.vendors)
    shared = {names.sanitized(pool.shared_resource) for pool in context.pools}
    renamed = sorted(resource for resource in shared if not re.fullmatch(vendor_resources, resource))
    return {
        "interval": format_duration(context.fleet.interval),
        "window": format_duration(context.fleet.window),
        # A matcher for our scrapes of the GPU exporters.
        "exporter": one_of("job", (exporter.job(context) for exporter in context.exporters)),
        "gpu_resource": f"resource=~{quote('|'.join([vendor_resources, *map(escape_regex, renamed)]))}",
        "card": ", ".join(CARD),
        "device": ", ".join((*CARD, "GPU_I_ID")),  # a whole card, or one instance of a partitioned card
        "pod": "node, namespace, pod",
        "pools": newest("node:gpu_pool:info", "node", "pool"),  # each GPU node, with its pool
        "teams": newest("namespace:gpu_team:info", "namespace", "team"),  # each namespace with GPU pods, with its team
    }


def on_pools(context: ClusterContext, expr: str, pools: Collection[Pool], undeclared: bool = True) -> str:
    """The query's series on the nodes of these pools and, with `undeclared`, on the nodes of no pool."""
    if not undeclared:
        return f"({bracket(expr)} and on (node) {_nodes_of(pools)})"
    if others := [pool for pool in context.pools if pool not in pools]:
        return f"({bracket(expr)} unless on (node) {_nodes_of(others)})"
    return expr


def _nodes_of(pools: Iterable[Pool]) -> str:
    return f"node:gpu_pool:info{{{one_of('pool', (pool.name for pool in pools))}}}"


def nodes_matching(selector: Selector) -> str:
    """A query with a series for each node whose Kubernetes labels match the selector."""
    return f"kube_node_labels{{{', '.join(one_of(names.state_label(k), values) for k, values in selector.items())}}}"


def from_pools(context: ClusterContext, value: Callable[[Pool], float | None]) -> list[str]:
    """A query that gives each node its pool's `value`, as a list of `or` branches: empty if no pool has one."""
    pools: dict[float, list[Pool]] = {}
    for pool in context.pools:
        if (number := value(pool)) is not None:
            pools.setdefault(number, []).append(pool)
    terms = [f"{number} * group by (node) ({_nodes_of(alike)})" for number, alike in pools.items()]
    return [f"({first_of(terms, on='node')})".replace("\n", " ")] if terms else []


def simulated_power_share(device: SimDevice) -> float:
    """What a simulated card draws, as a share of its limit."""
    return 0.12 + 0.85 * device.card.device.load()
