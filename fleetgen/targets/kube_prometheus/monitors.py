"""A ServiceMonitor, PodMonitor or ScrapeConfig for each source that declares its scrape and is read."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fleetgen import names
from fleetgen.durations import format_duration
from fleetgen.model import ClusterContext, Metric, Source
from fleetgen.model.scrapes import Addresses, Nodes, Pods, ScrapeJob, Services, discovered_label
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.promql.text import escape_regex
from fleetgen.targets.artifacts import Artifact, Data, Manifest, Step, Values, kube_object

_OPERATOR_LABELS = ("namespace", "pod", "container", "service", "endpoint")
_POOL = "__tmp_fleetgen_pool"
_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters:
        needs = []
        for source, kept in _read(cluster).items():
            if source.scrape:
                scrape = source.scrape(cluster.context)
                yield Manifest(
                    cluster.name, f"scrape-{source.name}.yaml", (_object(cluster.context, source, scrape, kept),)
                )
                if scrape.stack_values and cluster.context.cluster.stack.managed:
                    yield Values(cluster.name, names.STACK_CHART, dict(scrape.stack_values))
                needs += [f"- `{source.name}`: {scrape.prerequisites}"] * bool(scrape.prerequisites)
        if needs:
            text = "fleetgen scrapes these and does not install them. Each raises an alert while it is missing."
            yield Step(cluster.name, 35, "Have the other sources ready", "\n".join([text, "", *needs]))


def _read(cluster: ClusterPlan) -> dict[Source, list[str]]:
    read: dict[Source, list[str]] = {}
    for metric in cluster.scraped:
        if isinstance(metric, Metric):
            read.setdefault(metric.source, []).append(metric.name)
    return dict(sorted(read.items(), key=lambda entry: entry[0].name))


def _copy(source: str, label: str, **more: str) -> Data:
    return {"action": "replace", "sourceLabels": [source], "targetLabel": label, **more}


def _set(label: str, value: str) -> Data:
    return {"action": "replace", "targetLabel": label, "replacement": value}


def _object(context: ClusterContext, source: Source, scrape: ScrapeJob, kept: list[str]) -> Data:
    interval = max(context.fleet.interval, scrape.min_interval)
    tls = {"insecureSkipVerify": not scrape.verify, "ca": scrape.ca and {"secret": scrape.ca._asdict()}}
    login = scrape.login and {"username": scrape.login[0]._asdict(), "password": scrape.login[1]._asdict()}
    only = (
        {"action": "keep", "sourceLabels": [label], "regex": "|".join(["", *map(escape_regex, values)])}
        for label, values in scrape.keep_labels.items()
    )
    common: Data = {
        "scrapeTimeout": format_duration(min(interval, max(30, scrape.min_interval))),
        "params": dict(scrape.params),
        "tlsConfig": _filled(tls),
        "basicAuth": login,
        "relabelings": [
            *_relabelings(context, source, scrape),
            _set("job", source.job(context)),
            _set("cluster", context.name),
        ],
        "metricRelabelings": [{"action": "keep", "sourceLabels": ["__name__"], "regex": "|".join(kept)}, *only],
    }
    discovery = scrape.discovery
    if isinstance(discovery, Services | Pods):
        version, kind = "v1", "PodMonitor" if isinstance(discovery, Pods) else "ServiceMonitor"
        endpoint = {"port": discovery.port, "path": scrape.path, "interval": format_duration(interval)}
        endpoint |= {"scheme": "https" * scrape.https, "bearerTokenFile": _TOKEN * scrape.own_token}
        wanted = [{"key": key, "operator": "In", "values": list(values)} for key, values in discovery.selector.items()]
        spec = {
            "namespaceSelector": {"matchNames": list(discovery.namespaces)} if discovery.namespaces else {"any": True},
            "selector": {"matchExpressions": wanted},
            "podMetricsEndpoints" if isinstance(discovery, Pods) else "endpoints": [_filled(endpoint | common)],
        }
    else:
        version, kind = "v1alpha1", "ScrapeConfig"
        own = {
            "metricsPath": scrape.path,
            "scrapeInterval": format_duration(interval),
            "scheme": "HTTPS" * scrape.https,
        }
        spec = _filled(_discovery(discovery) | own | common)
    stack, name = context.cluster.stack, names.object_name(source.name)
    return kube_object(f"monitoring.coreos.com/{version}", kind, name, stack.namespace, stack.labels, spec=spec)


def _filled(data: Data) -> Data:
    return {key: value for key, value in data.items() if value}


def _discovery(discovery: Nodes | Addresses) -> Data:
    if isinstance(discovery, Nodes):
        selector = {"role": "Node", "label": f"{names.PRESENT_LABEL}=true"}
        return {"kubernetesSDConfigs": [{"role": "Node", "selectors": [selector]}]}
    static = (_filled({"targets": [address], "labels": dict(labels)}) for address, labels in discovery.labels.items())
    return {"staticConfigs": list(static)}


def _in_pools(context: ClusterContext, wanted: Collection[str]) -> Iterator[Data]:
    """Keeps the nodes of these pools. A node is in the first pool that selects it, so that one is written last."""
    for pool in reversed(context.pools):
        regex = ";".join(f"({'|'.join(map(escape_regex, values))})" for values in pool.selector.values())
        yield _set(_POOL, pool.name) | {"sourceLabels": list(map(discovered_label, pool.selector)), "regex": regex}
    yield {"action": "keep", "sourceLabels": [_POOL], "regex": "|".join(map(escape_regex, wanted))}


def _relabelings(context: ClusterContext, source: Source, scrape: ScrapeJob) -> Iterator[Data]:
    match scrape.discovery:
        case Services() | Pods():
            if "node" in source.target_labels:
                yield _copy("__meta_kubernetes_pod_node_name", "node")
            if source.per_node:
                yield _copy("node", "instance")
            # They name the exporter's own pod, which a query would take for a workload.
            dropped = (label for label in _OPERATOR_LABELS if label not in source.target_labels)
            yield {"action": "labeldrop", "regex": "|".join(dropped)}
        case Nodes(address, label):
            if pools := source.pools(context):
                yield from _in_pools(context, pools)
            yield _copy("__meta_kubernetes_node_name", "node")
            yield _copy("node", "instance")
            if label:
                meta = discovered_label(label)
                yield {"action": "keep", "sourceLabels": [meta], "regex": ".+"}
                yield _copy(meta, "__address__")
            else:
                yield _copy("node", "__address__", replacement=address.replace("{node}", "${1}"))
        case Addresses():
            yield _copy("__address__", "instance")
    if scrape.proxy_exporter:
        yield _copy("__address__", "__param_target")
        yield _set("__address__", scrape.proxy_exporter)
