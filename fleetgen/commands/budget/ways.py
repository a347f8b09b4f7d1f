"""The changes of a spec that may make its monitoring smaller. Compiling them tells which do, and by how much."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from fleetgen.budget.base_stack import series_by_part, unread_series
from fleetgen.durations import DAY, MINUTE, format_duration
from fleetgen.load.patches import Patch, combined, node_at
from fleetgen.load.yaml_nodes import YamlNode
from fleetgen.model import ClusterContext
from fleetgen.spec.fleet import FULL, LEAN, STANDARD, Cluster, Fleet
from fleetgen.spec.keys import vendor_key
from fleetgen.spec.sections.budgets import BUDGETS
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.spec.sections.unread_metrics import DROP_UNREAD

_LONGEST_INTERVAL = 2 * MINUTE
_MODEL_FACTS = ("mig_slices", "nvlink", "row_remap", "memory_gb", "power_watts")


class Sacrifice(IntEnum):
    """The kinds of thing that a change gives up, the least first."""

    UNREAD_SERIES = auto()
    FINE_CHARTS = auto()
    OWN_QUERIES = auto()  # what the spec collects for queries that fleetgen does not know
    DETAIL = auto()
    HISTORY = auto()
    SPEED = auto()
    SUBJECT = auto()  # all that is known of one subject
    ACCURACY = auto()  # of the ledger
    ALL_HISTORY = auto()


_HELPS_ONLY = {
    Sacrifice.FINE_CHARTS: {"bytes of disk", "dollars a month"},
    Sacrifice.HISTORY: {"bytes of disk", "dollars a month"},
    Sacrifice.SPEED: {"bytes of disk", "dollars a month", "samples a second"},
}


@dataclass(frozen=True, eq=False)
class WayUnder:
    loss: Sacrifice
    patch: Patch
    gives_up: str  # follows "It gives up". The alerts and panels that go are found by compiling


def ways_to_try(root: YamlNode, contexts: Sequence[ClusterContext], units: Collection[str]) -> Iterator[WayUnder]:
    """The changes that this spec leaves room for. A cluster's own keys are changed only in those of `contexts`.

    `units` are those of the exceeded limits. Each way costs a compilation, so one that cannot help them is left out.
    """
    fleet, over = contexts[0].fleet, [context.cluster for context in contexts]
    ways = [*_unread_metrics(contexts), *_of_the_fleet(root, fleet), *_of_clusters(root, over)]
    ways += [*_retention(root, fleet), *_profiling(root, over)]
    return (way for way in ways if way.loss not in _HELPS_ONLY or _HELPS_ONLY[way.loss].intersection(units))


def _unread_metrics(contexts: Sequence[ClusterContext]) -> Iterator[WayUnder]:
    """A measured `base_series` has the dropped series in it, so it falls by the share that the estimate does."""
    patches: list[Patch] = []
    gives_up = remark = "the base stack's metrics that no rule or dashboard reads, of the chart or of this spec"
    for context in contexts:
        if context.cluster.stack.managed and not DROP_UNREAD.of(context.cluster):
            patches.append({"clusters": {context.name: {"stack": {"drop_unread_metrics": True}}}})
            if measured := BUDGETS.of(context.fleet).assume.base_series.get(context.name):
                kept = 1 - sum(unread_series(context).values()) / sum(series_by_part(context).values())
                patches.append({"budgets": {"assume": {"base_series": {context.name: round(kept * measured)}}}})
                gives_up = f"{remark}. The new `base_series` is an estimate, so measure it again"
    if patches:
        yield WayUnder(Sacrifice.UNREAD_SERIES, combined(*patches), gives_up)


def _of_the_fleet(root: YamlNode, fleet: Fleet) -> Iterator[WayUnder]:
    if fleet.detail == FULL:
        gives_up = "a point at every interval on the charts, which get one every two minutes"
        yield WayUnder(Sacrifice.FINE_CHARTS, {"collection": {"detail": STANDARD}}, gives_up)
    if fleet.detail != LEAN:
        gives_up = "most charts of single cards and pods, and keeps the ledger and every alert"
        gives_up += "" if node_at(root, "collection", "interval") else ". The interval is then 1m"
        yield WayUnder(Sacrifice.DETAIL, {"collection": {"detail": LEAN}}, gives_up)
    if node_at(root, "pod_labels"):
        yield WayUnder(Sacrifice.OWN_QUERIES, {"pod_labels": None}, "grouping by the pods' own labels")
    if (longer := min(2 * fleet.interval, _LONGEST_INTERVAL)) > fleet.interval:
        gives_up = f"samples every {format_duration(fleet.interval)}: alerts come later, and short pods may be missed"
        yield WayUnder(Sacrifice.SPEED, {"collection": {"interval": format_duration(longer)}}, gives_up)


def _of_clusters(root: YamlNode, clusters: list[Cluster]) -> Iterator[WayUnder]:
    def given(*keys: str) -> list[Cluster]:
        return [cluster for cluster in clusters if node_at(root, "clusters", cluster.name, *keys)]

    def way(loss: Sacrifice, where: list[Cluster], patch: Patch, gives_up: str) -> list[WayUnder]:
        return [WayUnder(loss, {"clusters": {cluster.name: patch for cluster in where}}, gives_up)] if where else []

    fields = {"exporter": {"extra_fields": None}}
    yield from way(Sacrifice.OWN_QUERIES, given("exporter", "extra_fields"), fields, "the fields that you added")
    theirs = [c for c in clusters if c.stack.mode == "existing" or c in given("exporter")]
    theirs = [c for c in theirs if any("exporter" in vendor.cluster_keys() for vendor in c.vendors)]
    gives_up = "the exporter's fields that only your own queries read"
    yield from way(Sacrifice.OWN_QUERIES, theirs, {"exporter": {"keep_fields": False}}, gives_up)
    gives_up = "your own monitor of the exporter, which you must delete, and the queries that select its job"
    yield from way(Sacrifice.OWN_QUERIES, theirs, {"exporter": {"scraped_elsewhere": False}}, gives_up)
    yield from way(Sacrifice.SUBJECT, given("topology"), {"topology": None}, "racks and NVLink domains")
    yield from way(Sacrifice.SUBJECT, given("stack", "kernel_log"), {"stack": {"kernel_log": None}}, "the kernel log")
    sources = (node_at(root, "clusters", cluster.name, "sources") for cluster in clusters)
    for name in dict.fromkeys(name for node in sources if node for name in node.entries or ()):
        yield from way(Sacrifice.SUBJECT, given("sources", name), {"sources": {name: None}}, f"the source `{name}`")


def _retention(root: YamlNode, fleet: Fleet) -> Iterator[WayUnder]:
    """Without a `retention`, there is none to shorten: adding the key would install the tiers."""
    retention = RETENTION.of(fleet)
    if not retention.backend:
        return
    if retention.remote and retention.remote.also:
        gives_up = "the metrics that are sent to the store besides the rollups"
        yield WayUnder(Sacrifice.OWN_QUERIES, {"retention": {"remote_write": {"also": None}}}, gives_up)
    for key, kept in {**retention.kept, "local": retention.local or 0}.items():
        if half := kept // 2 // DAY * DAY:
            what = {"raw": "raw samples", "local": "Prometheus' own copy of samples"}.get(key, f"the {key} tier's data")
            shorter = format_duration(half)
            yield WayUnder(Sacrifice.HISTORY, {"retention": {key: shorter}}, f"{what} older than {shorter}")
    if not node_at(root, "hub"):
        yield WayUnder(
            Sacrifice.ALL_HISTORY, {"retention": None}, "the long-term tiers, and all history beyond 15 days"
        )


def _profiling(root: YamlNode, clusters: list[Cluster]) -> Iterator[WayUnder]:
    """An entry of `models` replaces the catalogue's, so it repeats the model's other facts."""
    used = {model: pool.vendor for c in clusters for pool in c.pools for model in pool.models if model.profiling}
    models: dict[str, Patch] = {}
    if (described := node_at(root, "models")) and any(model.described for model in used):
        models = {name: {"profiling": False} for name in described.entries or ()}
    for model, vendor in used.items():
        if not model.described:
            facts = {fact: value for fact in _MODEL_FACTS if (value := getattr(model, fact)) is not None}
            models[model.product] = {"profiling": False, "vendor": vendor_key(vendor), **facts}
    if models:
        gives_up = "the profiling fields, so busy GPUs are overstated and stranded ones understated"
        yield WayUnder(Sacrifice.ACCURACY, {"models": models}, gives_up)
