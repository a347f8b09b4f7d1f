"""A vendor's GPU exporter: an ordinary source, with the further facts that the compiler needs about one."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fleetgen.dataclass import dataclass
from fleetgen.model.context import ClusterContext
from fleetgen.model.metrics import Kind, Metric, Source
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.spec.fleet import Cluster, Pool
from fleetgen.spec.vendor import Vendor

# The source name of every vendor's exporter. They share one line of the budget, and one set of simulated faults.
EXPORTER = "exporter"
_USUAL_SAMPLE_LIMIT = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class GpuExporter(Source):
    """The exporter on each of a vendor's nodes. The defaults suit one that has a fixed list of metrics."""

    vendor: Vendor
    title: str  # the program's name
    metric_prefix: str = ""  # what its metrics start with, if no other program's do
    default_metric: str  # a metric that the exporter publishes by default, by which doctor finds other scrapes of it
    never_reports: str = ""  # what the per-card records have from other exporters and not from this one, in words
    later_metrics: tuple[str, ...] = ()  # those that the packs have come to declare since the first release

    def covers(self, context: ClusterContext, pool: str) -> bool:
        """Whether the pool's nodes run this exporter. A node in no pool of the spec may run any vendor's."""
        return all(other in self.pools_of(context) for other in context.pools if other.name == pool)

    def pools_of(self, context: ClusterContext) -> list[Pool]:
        """The cluster's pools whose nodes run this exporter."""
        return [pool for pool in context.pools if pool.vendor is self.vendor and pool.allocation.has_exporter]

    def scrape_job(self, context: ClusterContext) -> ScrapeJob:
        assert self.scrape, "a GPU exporter declares its scrape"
        return self.scrape(context)

    def catalogue(self) -> Collection[str]:
        """The names of the metrics that are collected as soon as a query reads them, without a declaration."""
        return ()

    def metric(self, name: str, doc: str, kind: Kind = "gauge", labels: tuple[str, ...] = ()) -> Metric:
        """The declaration of a metric of the catalogue."""
        raise KeyError(name)

    def is_rate(self, name: str) -> bool:
        """Whether a metric of the catalogue is a rate already, and so no counter whatever a query does with it."""
        return False

    def sample_limit(self, context: ClusterContext) -> int:
        """The most samples that one scrape may have. One more discards the whole scrape."""
        return _USUAL_SAMPLE_LIMIT

    def kept_for_others(self, context: ClusterContext, read: Sequence[Metric]) -> list[Metric]:
        """The metrics that our scrape stores for the cluster's existing queries, beside those that the plan reads."""
        return []

    def series_scraped_elsewhere(self, context: ClusterContext, read: Sequence[Metric]) -> int:
        """How many series the user's own scrape of this exporter adds to the same Prometheus."""
        return 0

    def names_every_holder(self, context: ClusterContext) -> bool:
        """Whether the exporter names all the pods on a shared card, and not only one of them."""
        return True

    def hides_free_cards(self, context: ClusterContext) -> bool:
        """Whether a free card may vanish from the exporter's metrics while another card of the node is held."""
        return False

    def at_newest_version(self, cluster: Cluster) -> Cluster:
        """The cluster as if its exporter reported all that any version can. The emitted tests simulate that one."""
        return cluster
