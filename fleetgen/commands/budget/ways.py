"""The changes of a spec that may make its monitoring smaller. Compiling them tells which do, and by how much."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum

from fleetgen.durations import DAY, MINUTE, format_duration
from fleetgen.load.patches import Patch, node_at
from fleetgen.load.yaml_nodes import YamlNode
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.keys import vendor_key
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.spec.sections.unread_metrics import DROP_UNREAD

_LONGEST_INTERVAL = 2 * MINUTE
_MODEL_FACTS = ("mig_slices", "nvlink", "row_remap", "memory_gb", "power_watts")


class Sacrifice(IntEnum):
    """The kinds of thing that a change gives up, the least first."""

    UNREAD_SERIES = 1
    OWN_QUERIES = 2  # what the spec collects for queries that fleetgen does not know
    DETAIL = 3
    HISTORY = 4
    SPEED = 5
    SUBJECT = 6  # all that is known of one subject
    ACCURACY = 7  # of the ledger
    ALL_HISTORY = 8


_HELPS_ONLY = {
    Sacrifice.HISTORY: {"bytes of disk", "dollars a month"},
    Sacrifice.SPEED: {"bytes of disk", "dollars a month", "samples a second"},
}


@dataclass(frozen=True, eq=False)
class WayUnder:
    loss: Sacrifice
    patch: Patch
    gives_up: str  # follows "It gives up". The alerts and panels that go are found by compiling


def ways_to_try(root: YamlNode, fleet: Fleet, clusters: Collection[str], units: Collection[str]) -> Iterator[WayUnder]:
    """The changes that this spec leaves room for. A cluster's own keys are changed only in `clusters`.

    `units` are those of the exceeded limits. Each way costs a compilation, so one that cannot help them is left out.
    """
    over = [cluster for cluster in fleet.clusters if cluster.name in clusters]
    ways = (*_of_the_fleet(root, fleet), *_of_clusters(root, over), *_retention(root, fleet), *_profiling(root, over))
    return (way for way in ways if way.loss not in _HELPS_ONLY or _HELPS_ONLY[way.loss].intersection(units))


def _of_the_fleet(root: YamlNode, fleet: Fleet) -> Iterator[WayUnder]:
    gives_up = "the records that neither the ledger nor an alert needs"
    yield WayUnder(Sacrifice.DETAIL, {"collection": {"detail": "lean"}}, gives_up)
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

    managed = [cluster for cluster in clusters if cluster.stack.managed and not DROP_UNREAD.of(cluster)]
    gives_up = "the base stack's metrics that no rule or dashboard reads, of the chart or of this spec"
    yield from way(Sacrifice.UNREAD_SERIES, managed, {"stack": {"drop_unread_metrics": True}}, gives_up)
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
