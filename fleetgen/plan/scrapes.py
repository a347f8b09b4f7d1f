"""What each cluster's Prometheus scrapes for fleetgen, in terms that every target can render."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext, Metric, Source
from fleetgen.model.scrapes import Addresses, Nodes, Pods, Relabel, ScrapeJob, Services, discovered_label
from fleetgen.promql.text import escape_regex

POD_NODE = "__meta_kubernetes_pod_node_name"
_POOL = "__tmp_fleetgen_pool"
_LONGEST_TIMEOUT = 30  # seconds, unless a device needs more


@dataclass(frozen=True)
class PlannedScrape:
    """One scrape job. The module that renders it must leave only the source's own labels on the scraped targets.

    Labels are never honoured: a pod label that an exporter copies could overwrite `job`, `node` or `cluster`.
    """

    source: Source
    declared: ScrapeJob
    name: str
    interval: int  # seconds
    timeout: int
    renamed: dict[str, str]  # from the name that the source gives a metric to the one that the rules read
    relabelings: tuple[Relabel, ...]
    metric_relabelings: tuple[Relabel, ...]

    @property
    def object_name(self) -> str:
        return names.object_name(self.name)


def plan_scrapes(context: ClusterContext, read: Sequence[Metric]) -> Iterator[PlannedScrape]:
    """A scrape for each source that declares one and whose metrics are read, which keeps only those metrics."""
    by_source: dict[Source, list[Metric]] = {exporter: [] for exporter in context.exporters}
    for metric in read:
        by_source.setdefault(metric.source, []).append(metric)
    for source, metrics in sorted(by_source.items(), key=lambda entry: entry[0].name):
        if not source.scrape:
            continue
        declared = source.scrape(context)
        interval = max(context.fleet.interval, declared.min_interval)
        published = {source.published_as(context, metric): metric.name for metric in metrics}
        renamed = {original: stored for original, stored in published.items() if original and original != stored}
        identity = Relabel.set("job", source.job(context)), Relabel.set("cluster", context.name)
        yield PlannedScrape(
            source,
            declared,
            name=declared.name or source.name,
            interval=interval,
            timeout=min(interval, max(_LONGEST_TIMEOUT, declared.min_interval)),
            renamed=renamed,
            relabelings=(*_relabelings(context, source, declared), *identity),
            metric_relabelings=tuple(_metric_relabelings(declared, metrics, renamed)),
        )


def _relabelings(context: ClusterContext, source: Source, scrape: ScrapeJob) -> Iterator[Relabel]:
    match scrape.discovery:
        case Services() | Pods():
            if "node" in source.target_labels:
                yield Relabel.copy(POD_NODE, "node")
            if source.per_node:
                yield Relabel.copy("node", "instance")
        case Nodes(address, label):
            if pools := source.pools(context):
                yield from _in_pools(context, pools)
            yield Relabel.copy("__meta_kubernetes_node_name", "node")
            yield Relabel.copy("node", "instance")
            if label:
                yield Relabel.keep(discovered_label(label), ".+")
                yield Relabel.copy(discovered_label(label), "__address__")
            else:
                yield Relabel.copy("node", "__address__", replacement=address.replace("{node}", "${1}"))
        case Addresses():
            yield Relabel.copy("__address__", "instance")
    if scrape.proxy_exporter:
        yield Relabel.copy("__address__", "__param_target")
        yield Relabel.set("__address__", scrape.proxy_exporter)


def _in_pools(context: ClusterContext, wanted: Collection[str]) -> Iterator[Relabel]:
    """Keeps the nodes of these pools. A node is in the first pool that selects it, so that pool is written last."""
    for pool in reversed(context.pools):
        regex = ";".join(f"({'|'.join(map(escape_regex, values))})" for values in pool.selector.values())
        yield Relabel("replace", tuple(map(discovered_label, pool.selector)), _POOL, regex, pool.name)
    yield Relabel.keep(_POOL, "|".join(map(escape_regex, wanted)))


def _metric_relabelings(scrape: ScrapeJob, read: Sequence[Metric], renamed: dict[str, str]) -> Iterator[Relabel]:
    if scrape.prefixes:
        # Only before a wanted name, since one of those may itself start with a prefix.
        wanted = f"(?:{'|'.join(map(escape_regex, scrape.prefixes))})({'|'.join(metric.name for metric in read)})"
        yield Relabel.copy("__name__", "__name__", wanted)
    for original, stored in renamed.items():
        yield Relabel.copy("__name__", "__name__", original, stored)
    kept = [*(metric.name for metric in read), *(name for name in scrape.keep_metrics if name not in renamed)]
    yield Relabel.keep("__name__", "|".join(dict.fromkeys(kept)))
    for label, values in scrape.keep_labels.items():
        yield Relabel.keep(label, "|".join(["", *map(escape_regex, values)]))
    yield from scrape.metric_relabelings
