"""fleetgen's own exporter of Dynamic Resource Allocation, as a source. The rules read it, and a target runs it."""

from __future__ import annotations

from fleetgen import names
from fleetgen.model.context import ClusterContext
from fleetgen.model.metrics import Source
from fleetgen.model.scrapes import Pods, ScrapeJob
from fleetgen.spec.allocation import DRA
from fleetgen.spec.fleet import Pool

NAME = names.object_name("dra")  # its `job`, and the name of its Kubernetes objects
POD_LABELS = {"app.kubernetes.io/name": NAME}
PORT_NAME = "metrics"


def dra_pools(context: ClusterContext) -> list[Pool]:
    return [pool for pool in context.pools if pool.allocation is DRA]


def _scrape(context: ClusterContext) -> ScrapeJob:
    selector = {key: (value,) for key, value in POD_LABELS.items()}
    return ScrapeJob(Pods(selector, PORT_NAME, (context.cluster.stack.namespace,)))


DRA_EXPORTER = Source("dra", lambda context: NAME, scrape=_scrape, core=True)
