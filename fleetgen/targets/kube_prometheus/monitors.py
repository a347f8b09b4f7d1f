"""A ServiceMonitor, PodMonitor or ScrapeConfig for each source that declares its scrape and is read."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fleetgen import names
from fleetgen.durations import spell
from fleetgen.model import Metric, Site, Source
from fleetgen.model.scrapes import Addresses, Nodes, Pods, Scrape, Services, discovered_label
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.promql.text import escape_regex
from fleetgen.targets.artifacts import Data, Manifest, Part, Step, Values, kube_object

_OPERATOR_LABELS = ("namespace", "pod", "container", "service", "endpoint")
_POOL = "__tmp_fleetgen_pool"
_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


def parts(plan: Plan) -> Iterator[Part]:
    for cluster in plan.clusters:
        needs = []
        for source, kept in _read(cluster).items():
            if source.scrape:
                scrape = source.scrape(cluster.site)
                yield Manifest(
                    cluster.name, f"scrape-{source.name}.yaml", (_object(cluster.site, source, scrape, kept),)
                )
                if scrape.stack_values and cluster.site.cluster.stack.managed:
                    yield Values(cluster.name, names.STACK_CHART, dict(scrape.stack_values))
                needs += [f"- `{source.name}`: {scrape.needs}"] * bool(scrape.needs)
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


def _object(site: Site, source: Source, scrape: Scrape, kept: list[str]) -> Data:
    interval = max(site.fleet.interval, scrape.least_interval)
    tls = {"insecureSkipVerify": not scrape.verify, "ca": scrape.ca and {"secret": scrape.ca._asdict()}}
    login = scrape.login and {"username": scrape.login[0]._asdict(), "password": scrape.login[1]._asdict()}
    only = (
        {"action": "keep", "sourceLabels": [label], "regex": "|".join(["", *map(escape_regex, values)])}
        for label, values in scrape.only.items()
    )
    common: Data = {
        "scrapeTimeout": spell(min(interval, max(30, scrape.least_interval))),
        "params": dict(scrape.params),
        "tlsConfig": _filled(tls),
        "basicAuth": login,
        "relabelings": [*_relabelings(site, source, scrape), _set("job", source.job(site)), _set("cluster", site.name)],
        "metricRelabelings": [{"action": "keep", "sourceLabels": ["__name__"], "regex": "|".join(kept)}, *only],
    }
    finds = scrape.finds
    if isinstance(finds, Services | Pods):
        version, kind = "v1", "PodMonitor" if isinstance(finds, Pods) else "ServiceMonitor"
        endpoint = {"port": finds.port, "path": scrape.path, "interval": spell(interval)}
        endpoint |= {"scheme": "https" * scrape.https, "bearerTokenFile": _TOKEN * scrape.own_token}
        wanted = [{"key": key, "operator": "In", "values": list(values)} for key, values in finds.selector.items()]
        spec = {
            "namespaceSelector": {"matchNames": list(finds.namespaces)} if finds.namespaces else {"any": True},
            "selector": {"matchExpressions": wanted},
            "podMetricsEndpoints" if isinstance(finds, Pods) else "endpoints": [_filled(endpoint | common)],
        }
    else:
        version, kind = "v1alpha1", "ScrapeConfig"
        own = {"metricsPath": scrape.path, "scrapeInterval": spell(interval), "scheme": "HTTPS" * scrape.https}
        spec = _filled(_discovery(finds) | own | common)
    stack, name = site.cluster.stack, names.object_name(source.name)
    return kube_object(f"monitoring.coreos.com/{version}", kind, name, stack.namespace, stack.labels, spec=spec)


def _filled(data: Data) -> Data:
    return {key: value for key, value in data.items() if value}


def _discovery(finds: Nodes | Addresses) -> Data:
    if isinstance(finds, Nodes):
        selector = {"role": "Node", "label": f"{names.PRESENT_LABEL}=true"}
        return {"kubernetesSDConfigs": [{"role": "Node", "selectors": [selector]}]}
    static = (_filled({"targets": [address], "labels": dict(labels)}) for address, labels in finds.labels.items())
    return {"staticConfigs": list(static)}


def _in_pools(site: Site, wanted: Collection[str]) -> Iterator[Data]:
    """Keeps the nodes of these pools. A node is in the first pool that selects it, so that one is written last."""
    for pool in reversed(site.pools):
        regex = ";".join(f"({'|'.join(map(escape_regex, values))})" for values in pool.selector.values())
        yield _set(_POOL, pool.name) | {"sourceLabels": list(map(discovered_label, pool.selector)), "regex": regex}
    yield {"action": "keep", "sourceLabels": [_POOL], "regex": "|".join(map(escape_regex, wanted))}


def _relabelings(site: Site, source: Source, scrape: Scrape) -> Iterator[Data]:
    match scrape.finds:
        case Services() | Pods():
            if "node" in source.target_labels:
                yield _copy("__meta_kubernetes_pod_node_name", "node")
            if source.per_node:
                yield _copy("node", "instance")
            # They name the exporter's own pod, which a query would take for a workload.
            dropped = (label for label in _OPERATOR_LABELS if label not in source.target_labels)
            yield {"action": "labeldrop", "regex": "|".join(dropped)}
        case Nodes(address, label):
            if pools := source.pools(site):
                yield from _in_pools(site, pools)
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
    if scrape.via:
        yield _copy("__address__", "__param_target")
        yield _set("__address__", scrape.via)
