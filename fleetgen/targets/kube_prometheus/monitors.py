"""Renders each planned scrape as a ServiceMonitor, PodMonitor or ScrapeConfig of the Prometheus operator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fleetgen.durations import format_duration
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Addresses, Nodes, Pods, Relabel, Services
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.scrapes import PlannedScrape
from fleetgen.spec.fleet import Selector
from fleetgen.targets.artifacts import Artifact, Data, Manifest, SecretUse
from fleetgen.targets.kubernetes import TOKEN_FILE, kube_object, match_expressions, secret_ref
from fleetgen.targets.readme.sources import sources_step

# The operator puts these on each target. They name the exporter's own pod, which a query would take for a workload.
_OPERATOR_LABELS = ("namespace", "pod", "container", "service", "endpoint")
_CAMEL_CASE = {"source_labels": "sourceLabels", "target_label": "targetLabel"}


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.kube_prometheus_clusters:
        yield from (monitor_manifest(cluster, scrape) for scrape in cluster.scrapes)
        yield from sources_step(cluster)
        yield from _secrets(cluster)


def _secrets(cluster: ClusterPlan) -> Iterator[SecretUse]:
    for scrape in cluster.scrapes:
        given = zip(("ca", "username", "password"), (scrape.declared.ca, *(scrape.declared.login or ())), strict=False)
        for what, key in given:
            if key:
                holds = f"the {what} of the source `{scrape.name}`"
                yield SecretUse(cluster.name, cluster.context.cluster.stack.namespace, key, holds)


def monitor_manifest(cluster: ClusterPlan, scrape: PlannedScrape) -> Manifest:
    file = scrape.declared.file or f"scrape-{scrape.name}.yaml"
    return Manifest(cluster.name, file, (_monitor(cluster.context, scrape),))


def relabelings(steps: Iterable[Relabel]) -> list[Data]:
    """Relabeling steps with the operator's field names."""
    return [{_CAMEL_CASE.get(key, key): value for key, value in step.settings().items()} for step in steps]


def _monitor(context: ClusterContext, scrape: PlannedScrape) -> Data:
    discovery, stack = scrape.declared.discovery, context.cluster.stack
    if isinstance(discovery, Services | Pods):
        version, kind = "v1", "PodMonitor" if isinstance(discovery, Pods) else "ServiceMonitor"
        spec = _monitor_spec(scrape, discovery)
    else:
        version, kind, spec = "v1alpha1", "ScrapeConfig", _scrape_config_spec(context, scrape, discovery)
    api_version = f"monitoring.coreos.com/{version}"
    return kube_object(api_version, kind, scrape.object_name, stack.namespace, stack.labels, spec=_without_empty(spec))


def _monitor_spec(scrape: PlannedScrape, discovery: Services | Pods) -> Data:
    declared = scrape.declared
    dropped = (label for label in _OPERATOR_LABELS if label not in scrape.source.target_labels)
    endpoint = {
        "targetPort" if isinstance(discovery.port, int) else "port": discovery.port,
        "path": declared.path,
        "interval": format_duration(scrape.interval),
        "scheme": "https" if declared.https else None,
        "bearerTokenFile": TOKEN_FILE if declared.own_token else None,
        "honorLabels": False,
        **_common(scrape, Relabel("labeldrop", regex="|".join(dropped))),
    }
    other_ports = discovery.other_ports if isinstance(discovery, Pods) else ()
    endpoints = [endpoint, *(endpoint | {"port": port} for port in other_ports)]
    return {
        "namespaceSelector": {"matchNames": list(discovery.namespaces)} if discovery.namespaces else {"any": True},
        "selector": _label_selector(discovery.selector),
        "sampleLimit": declared.sample_limit or None,
        "podMetricsEndpoints" if isinstance(discovery, Pods) else "endpoints": list(map(_without_empty, endpoints)),
    }


def _scrape_config_spec(context: ClusterContext, scrape: PlannedScrape, discovery: Nodes | Addresses) -> Data:
    targets: Data
    if isinstance(discovery, Nodes):
        selectors = ({"role": "Node", "label": f"{vendor.present_label}=true"} for vendor in context.cluster.vendors)
        targets = {"kubernetesSDConfigs": [{"role": "Node", "selectors": [selector]} for selector in selectors]}
    else:
        static = ({"targets": [address], "labels": dict(labels)} for address, labels in discovery.labels.items())
        targets = {"staticConfigs": list(map(_without_empty, static))}
    return {
        **targets,
        "metricsPath": scrape.declared.path,
        "scrapeInterval": format_duration(scrape.interval),
        "scheme": "HTTPS" if scrape.declared.https else None,
        "sampleLimit": scrape.declared.sample_limit or None,
        **_common(scrape),
    }


def _common(scrape: PlannedScrape, *more_relabelings: Relabel) -> Data:
    """The settings that all three kinds of object have in common."""
    declared = scrape.declared
    tls = {
        "insecureSkipVerify": None if declared.verify else True,
        "ca": declared.ca and {"secret": secret_ref(declared.ca)},
    }
    login = declared.login and {"username": secret_ref(declared.login[0]), "password": secret_ref(declared.login[1])}
    return {
        "scrapeTimeout": format_duration(scrape.timeout),
        "params": dict(declared.params),
        "tlsConfig": _without_empty(tls),
        "basicAuth": login,
        "relabelings": relabelings([*scrape.relabelings, *more_relabelings]),
        "metricRelabelings": relabelings(scrape.metric_relabelings),
    }


def _label_selector(selector: Selector) -> Data:
    if all(len(values) == 1 for values in selector.values()):
        return {"matchLabels": {key: values[0] for key, values in selector.items()}}
    return match_expressions(selector)


def _without_empty(data: Data) -> Data:
    return {key: value for key, value in data.items() if value not in (None, {}, [])}
