"""The sources, labels and query fragments that packs have in common."""

from __future__ import annotations

from collections.abc import Callable

from fleetgen import names
from fleetgen.durations import format_duration
from fleetgen.model.context import ClusterContext
from fleetgen.model.signals import Count, Field, Record, Source
from fleetgen.model.simulation import SimDevice
from fleetgen.promql.text import escape_regex, first_of, one_of, quote
from fleetgen.spec.fleet import Pool, Selector

EXPORTER = Source("exporter", lambda context: context.exporter.job, per_node=True)
KUBE_STATE = Source("kube-state-metrics", lambda context: "kube-state-metrics", in_stack=True)
PROMETHEUS = Source("prometheus", lambda context: "prometheus", in_stack=True)

CARD = ("node", "gpu", "UUID")
HOLDER = ("namespace", "pod", "team")
# What the exporter's series may have besides. The host label is not among them: its case differs between versions.
FIELD_LABELS = (
    *CARD,
    "modelName",
    "device",
    "pci_bus_id",
    "GPU_I_ID",
    "GPU_I_PROFILE",
    "namespace",
    "pod",
    "container",
    "vgpu",
)


def newest(record: str, key: str, label: str) -> str:
    """An info record with one series for each `key`.

    After a restart, series that a changed rule no longer writes get no stale marker and linger for five minutes. A
    plain join would fail on the two.
    """
    return f"group by ({key}, {label}) (topk by ({key}) (1, timestamp({record})))"


def placeholders(context: ClusterContext) -> dict[str, str | float]:
    """What every query may use."""
    custom = {names.sanitized(pool.shared_resource) for pool in context.pools} - {
        "nvidia_com_gpu",
        "nvidia_com_gpu_shared",
    }
    resources = "|".join(["nvidia_com_(gpu|gpu_shared|mig_.+)", *map(escape_regex, sorted(custom))])
    return {
        "interval": format_duration(context.fleet.interval),
        "window": format_duration(context.fleet.window),
        "exporter": f"job={quote(context.exporter.job)}",  # a matcher for our scrape of dcgm-exporter
        "gpu_resource": f"resource=~{quote(resources)}",
        "card": ", ".join(CARD),
        "device": ", ".join((*CARD, "GPU_I_ID")),  # a whole card, or one MIG instance
        "pod": "node, namespace, pod",
        "pools": newest("node:gpu_pool:info", "node", "pool"),  # each GPU node, with its pool
        "teams": newest("namespace:gpu_team:info", "namespace", "team"),  # each namespace with GPU pods, with its team
    }


def nodes_matching(selector: Selector) -> str:
    return f"kube_node_labels{{{', '.join(one_of(names.state_label(k), values) for k, values in selector.items())}}}"


def declared(context: ClusterContext, value: Callable[[Pool], float | None]) -> list[str]:
    """A fact from the spec as a series on each node of the pools that have it: one branch for an `or`, or none."""
    pools: dict[float, list[str]] = {}
    for pool in context.pools:
        if (fact := value(pool)) is not None:
            pools.setdefault(fact, []).append(pool.name)
    terms = [f"{fact} * group by (node) (node:gpu_pool:info{{{one_of('pool', its)}}})" for fact, its in pools.items()]
    return [f"({first_of(terms, on='node')})".replace("\n", " ")] if terms else []


def cards_with(*fields: Field) -> Count:
    return lambda context: context.cards_with(*(field.name for field in fields))


def per_card(name: str, doc: str, field: Field, scale: str = "") -> Record:
    """A field of the whole card as one series, whoever holds the card and however it is shared or sliced."""
    expr = f"max by ($card) ({field.name}{{$exporter}}) {scale}"
    return Record(name, doc, expr, cards_with(field), kind=field.kind)


def simulated_power_share(device: SimDevice) -> float:
    """What a simulated card draws, as a share of its limit."""
    return 0.12 + 0.85 * device.card.device.load()
