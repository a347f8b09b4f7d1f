"""Refuses what a cluster's stack cannot install, and a mix of stacks that would give no one total for the fleet."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model.kube_state import resource_of
from fleetgen.model.queries import CADVISOR, KUBE_STATE, PROMETHEUS
from fleetgen.model.storage import hub_clusters, runs_stores
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.stack_metrics import state_metrics_read
from fleetgen.problems import Check, Problem
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.sections.alloy import OTLP, destination_of
from fleetgen.spec.sections.hub import DEFAULT_RULE_LABELS, HUB
from fleetgen.spec.sections.isolation import ISOLATION
from fleetgen.spec.sections.plain import PLAIN
from fleetgen.spec.sections.retention import RETENTION, RemoteStore
from fleetgen.spec.sections.ruler import hosted_clusters
from fleetgen.spec.sections.unread_metrics import DROP_UNREAD

NEEDS_OPERATOR = Check(
    "stack/needs-operator",
    "The tier servers, Thanos and the teams' isolation are installed through kube-prometheus-stack and its operator.",
)
NO_TOTAL = Check(
    "stack/mixed",
    "Clusters on different stacks have one total and one set of dashboards only if they meet in one store.",
)
SECOND_STORE = Check("stack/second-store", "A hosted ruler writes its records into its own store, and into no other.")
UNSCRAPED = Check(
    "stack/unscraped-metric", "A rule or panel on a metric that no job scrapes never has a result.", warning=True
)
NOT_MANAGED = Check(
    "stack/drop-unread",
    "fleetgen knows what the chart's rules and dashboards read only for the version that it installs.",
)

_OWN_STORE = "set `retention.backend: remote_write` to use a store of your own"


def problems(plan: Plan) -> Iterator[Problem]:
    yield from _beyond_the_stack(plan.fleet)
    yield from _nothing_to_drop(plan.fleet)
    yield from _mix(plan.fleet)
    yield from _second_store(plan.fleet)
    yield from _one_tenant([cluster.context.cluster for cluster in plan.clusters_on("alloy")])
    for cluster in plan.clusters_on("plain"):
        yield from _unscraped(cluster)


def _named(cluster: Cluster) -> str:
    return f"`{cluster.name}`, whose stack is `{cluster.stack.mode}`"


def _beyond_the_stack(fleet: Fleet) -> Iterator[Problem]:
    """The keys that only kube-prometheus-stack can honour, where a cluster that they concern has another stack."""
    retention, hub = RETENTION.of(fleet), HUB.of(fleet)
    others = [cluster for cluster in fleet.clusters if not cluster.stack.kube_prometheus]
    host = next((cluster for cluster in hub_clusters(fleet) if cluster in others), None)
    move = "Name a cluster with kube-prometheus-stack as the `hub`"
    if others and retention.backend == "thanos":
        cause = f"Thanos needs a sidecar in each cluster, and fleetgen cannot add one to {_named(others[0])}"
        fix = f"Set `retention.backend: prometheus` with a hub that has kube-prometheus-stack, or {_OWN_STORE}."
        yield NEEDS_OPERATOR(retention.at, cause, fix)
    elif host and retention.backend == "prometheus":
        fix = "Set `retention.backend: existing`, to keep the rollups in the hosted store."
        if host.stack.mode == "plain":
            fix = f"{move}, or {_OWN_STORE}."
            fix += " To keep raw samples longer, remove `retention` and set `stack.plain.retention`."
        yield NEEDS_OPERATOR(retention.at, f"the tier servers cannot be installed in {_named(host)}", fix)
    elif host and hub and runs_stores(fleet):
        cause = f"the server in which the clusters meet cannot be installed in {_named(host)}"
        fix = f"{move}. Or do without `hub.url`, and {_OWN_STORE}."
        if hosted_clusters(fleet) == list(fleet.clusters):
            fix = "Remove `hub`: `alloy` clusters meet in their hosted store."
        yield NEEDS_OPERATOR(hub.at, cause, fix)
    if host and hub and hub.rule_labels != DEFAULT_RULE_LABELS:
        cause = f"`hub.rule_labels` has no effect, since the output has no PrometheusRule for {_named(host)}"
        yield NEEDS_OPERATOR(hub.at, cause, "Remove `rule_labels`.")
    if host and (isolation := ISOLATION.of(fleet)):
        cause = f"the teams' proxies, Grafanas and NetworkPolicies cannot be installed in {_named(host)}"
        yield NEEDS_OPERATOR(isolation.at, cause, f"{move}, or remove `isolation`.")


def _nothing_to_drop(fleet: Fleet) -> Iterator[Problem]:
    for cluster in fleet.clusters:
        if not cluster.stack.managed and (at := DROP_UNREAD.of(cluster)):
            fix = "Remove it. That stack already stores only the metrics of Kubernetes that are read."
            if cluster.stack.kube_prometheus:
                fix = "Remove it, and drop what you do not read with `metricRelabelings` in your own values."
            yield NOT_MANAGED(at, f"`drop_unread_metrics` has no effect in {_named(cluster)}", fix)


def _mix(fleet: Fleet) -> Iterator[Problem]:
    def kind(cluster: Cluster) -> str:
        return "kube-prometheus-stack" if cluster.stack.kube_prometheus else f"`{cluster.stack.mode}`"

    first, *others = fleet.clusters
    if not (other := next((cluster for cluster in others if kind(cluster) != kind(first)), None)):
        return
    if hosted := hosted_clusters(fleet):
        yield from _beside_a_hosted_store(fleet, hosted[0])
    elif not HUB.of(fleet):
        host = next(cluster for cluster in fleet.clusters if cluster.stack.kube_prometheus)
        cause = f"`{first.name}` has {kind(first)} and `{other.name}` has {kind(other)}, and nothing joins their data"
        fix = f"Add `hub: {{cluster: {host.name}, url: https://...}}`, or give each stack a spec of its own."
        yield NO_TOTAL(other.stack.at, cause, fix)


def _one_tenant(hosted: list[Cluster]) -> Iterator[Problem]:
    for cluster in hosted[1:]:
        if not (destination := destination_of(cluster)).same_tenant(destination_of(hosted[0])):
            cause = (
                f"`{cluster.name}` and `{hosted[0].name}` send to different tenants, and one ruler sees only its own"
            )
            yield NO_TOTAL(destination.at, cause, "Send to one host and tenant, or give each a spec of its own.")


def _is_destination(remote: RemoteStore, hosted: Cluster) -> bool:
    """Whether an `alloy` cluster sends to this store, as far as the spec shows. OTLP may have a host of its own."""
    destination = destination_of(hosted)
    same_host = destination.protocol == OTLP or remote.url.split("/")[2] == destination.url.split("/")[2]
    return same_host and remote.tenant == destination.tenant


def _second_store(fleet: Fleet) -> Iterator[Problem]:
    remote = RETENTION.of(fleet).remote
    if remote and hosted_clusters(fleet) == list(fleet.clusters) and not _is_destination(remote, fleet.clusters[0]):
        cause = "nothing would be written to this store, since an `alloy` cluster sends only to its `destination`"
        yield SECOND_STORE(remote.at, cause, "Set `retention.backend: existing`, to keep the rollups in that one.")


def _beside_a_hosted_store(fleet: Fleet, hosted: Cluster) -> Iterator[Problem]:
    """An `alloy` cluster's records exist only in its hosted store, so the other clusters must send theirs there."""
    hub, retention = HUB.of(fleet), RETENTION.of(fleet)
    other = next(cluster for cluster in fleet.clusters if cluster.stack.mode != "alloy")
    cause = f"the records of `{hosted.name}` exist only in its hosted store"
    fix = (
        f"Set `hub: {{cluster: {hosted.name}}}` and `retention.backend: remote_write`, with that store's endpoint and "
        "tenant under `retention.remote_write`. Or give each stack a spec of its own."
    )
    if not (remote := retention.remote):
        at = retention.at if retention.backend else other.stack.at
        yield NO_TOTAL(at, f"{cause}, and `{other.name}` sends nothing there", fix)
    elif not _is_destination(remote, hosted):
        yield NO_TOTAL(remote.at, f"{cause}, and `{other.name}` would write to another host or tenant", fix)
    elif not hub or hub_clusters(fleet)[0].stack.mode != "alloy":
        cause = f"the fleet's rules and dashboards go to the hosted store of `{hosted.name}`, which is not the `hub`"
        yield NO_TOTAL(hub.at if hub else other.stack.at, cause, f"Set `hub: {{cluster: {hosted.name}}}`.")


def _unscraped(cluster: ClusterPlan) -> Iterator[Problem]:
    """The spec's own metrics that no job of `prometheus.yml` gives."""
    settings, of_state = PLAIN.of(cluster.context.cluster), state_metrics_read(cluster)
    for metric in cluster.scraped:
        at = metric.at or cluster.context.cluster.stack.at
        if metric.source in (KUBE_STATE, PROMETHEUS, CADVISOR) or metric.name in OF_EVERY_TARGET:
            continue
        if metric.name in of_state:
            if not (settings.kube_state_metrics or _published(cluster, metric.name)):
                cause = f"the kube-state-metrics that the output runs in `{cluster.name}` lacks {metric.name}"
                yield UNSCRAPED(at, cause, "Run one that has it, and name that in `stack.plain.kube_state_metrics`.")
        elif not (metric.source.scrape or settings.scrape_config_files):
            cause = f"no job in the `prometheus.yml` of `{cluster.name}` scrapes {metric.name}"
            fix = "Put a job for it in a file, and name that in `stack.plain.scrape_config_files`."
            yield UNSCRAPED(at, cause, fix)


def _published(cluster: ClusterPlan, metric: str) -> bool:
    """Whether the output's own kube-state-metrics has the metric. Labels and annotations need an allow-list."""
    if not (resource := resource_of(metric)):
        return False
    kind = metric.split("_", 2)[-1]
    return kind != "annotations" and (kind != "labels" or resource.plural in cluster.allowlist)
