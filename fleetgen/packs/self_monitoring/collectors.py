"""The Alloy collectors as sources of their own metrics, for the packs that watch them."""

from __future__ import annotations

from fleetgen.model import ClusterContext, SimTarget, Source
from fleetgen.model.scrapes import Pods, ScrapeJob
from fleetgen.promql.text import quote
from fleetgen.spec.sections.alloy import COLLECTOR, GATEWAY, KERNEL_LOG, LOG_COLLECTOR, collector_replicas

OURS = f"job={quote(COLLECTOR)}"
LINES_DROPPED = "loki_write_dropped_entries_total"


def is_alloy(context: ClusterContext) -> bool:
    return context.cluster.stack.mode == "alloy"


def _pods(context: ClusterContext, collector: str) -> Pods:
    return Pods({"app.kubernetes.io/name": (collector,)}, "http-metrics", (context.cluster.stack.namespace,))


def _collector_scrape(context: ClusterContext) -> ScrapeJob:
    relays_log = GATEWAY.of(context.cluster) and KERNEL_LOG.of(context.cluster)
    return ScrapeJob(_pods(context, COLLECTOR), keep_metrics=(LINES_DROPPED,) if relays_log else ())


COLLECTORS = Source(
    "collector",
    lambda context: COLLECTOR,
    scrape=_collector_scrape,
    count=lambda context: collector_replicas(context.cluster),
    simulate=lambda context, sim: (
        SimTarget(context, sim, sim.control, f"{COLLECTOR}-{index}")
        for index in range(collector_replicas(context.cluster))
    ),
)
LOG_COLLECTORS = Source(
    "kernel-log",
    lambda context: LOG_COLLECTOR,
    per_node=True,
    scrape=lambda context: ScrapeJob(_pods(context, LOG_COLLECTOR)),
)


def collector_logs(collector: str) -> str:
    """A runbook's commands that show a collector's pods and their logs."""
    pods = f"-n STACK_NAMESPACE -l app.kubernetes.io/name={collector}"
    return f"```sh\nkubectl get pods {pods} -o wide\nkubectl logs {pods} -c alloy --prefix --tail=50\n```"
