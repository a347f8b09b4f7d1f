"""k8s-monitoring's values. What the rules and dashboards do not read is off, since each series is billed."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import format_duration
from fleetgen.model.queries import CADVISOR
from fleetgen.model.scrapes import Relabel
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.stack_metrics import state_metrics_read, unread_series_dropped
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.sections.alloy import (
    COLLECTOR,
    GATEWAY,
    KERNEL_LOG,
    KERNEL_LOG_JOB,
    LOG_COLLECTOR,
    LOG_DESTINATION_NAME,
    collector_replicas,
)
from fleetgen.spec.sections.deploy import Deploy, deploy_settings
from fleetgen.targets.alloy import components
from fleetgen.targets.alloy.destinations import destinations
from fleetgen.targets.alloy.syntax import rules
from fleetgen.targets.artifacts import Data
from fleetgen.targets.kube_prometheus.helm.stack import NODE_EXPORTER_ARGUMENTS, allow_lists
from fleetgen.targets.kubernetes import MANAGED_BY, match_expressions
from fleetgen.targets.placement import chart_globals, pull_secrets, scheduling

MONITOR_KINDS = ("serviceMonitors", "podMonitors")
_LONGEST_TIMEOUT = 30  # seconds
_ANY_NO_SCHEDULE = {"effect": "NoSchedule", "operator": "Exists"}  # the chart's own toleration for its DaemonSets


def values(plan: Plan, cluster: ClusterPlan) -> Iterator[Data]:
    """The parts of the cluster's values, which are to be merged."""
    own, interval = cluster.context.cluster, plan.fleet.interval
    deploy = deploy_settings(plan.fleet, own)
    timing = {"scrapeInterval": f"{interval}s", "scrapeTimeout": format_duration(min(interval, _LONGEST_TIMEOUT))}
    yield {"cluster": {"name": cluster.name}, "global": timing, "destinations": destinations(own)}
    yield {"collectors": {COLLECTOR: _collector(cluster)}}
    yield {"clusterMetrics": _cluster_metrics(plan, cluster)}
    selected = {kind: {"labelSelectors": dict(MANAGED_BY)} for kind in MONITOR_KINDS}
    feature = {"enabled": True, "collector": COLLECTOR, **selected, "probes": {"enabled": False}}
    yield {"prometheusOperatorObjects": feature, "selfReporting": {"enabled": False}}
    yield {"telemetryServices": {"kube-state-metrics": {"deploy": True, **allow_lists(cluster)}}}
    if any(scrape.declared.node_exporter for scrape in cluster.scrapes):
        yield {"telemetryServices": {"node-exporter": _node_exporter(cluster, deploy)}}
    if KERNEL_LOG.of(own):
        yield _kernel_log(own, deploy)
    yield from _placement(deploy)


def _collector(cluster: ClusterPlan) -> Data:
    own = cluster.context.cluster
    collector: Data = {
        "fullnameOverride": COLLECTOR,
        "presets": ["clustered", "statefulset"],
        "alloy": {"enableReporting": False},
        "controller": {"replicas": collector_replicas(own)},
    }
    if GATEWAY.of(own):
        spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
        pods = {"labelSelector": {"matchLabels": {"app.kubernetes.io/name": COLLECTOR}}}
        collector["controller"] |= {
            "topologySpreadConstraints": [spread | pods],
            "podDisruptionBudget": {"enabled": True, "maxUnavailable": 1},
        }
        if KERNEL_LOG.of(own):
            port = components.LOG_PORT
            collector["alloy"]["extraPorts"] = [{"name": "loki", "port": port, "targetPort": port, "protocol": "TCP"}]
    if configuration := components.configuration(cluster):
        collector["extraConfig"] = configuration
    return collector


def _cluster_metrics(plan: Plan, cluster: ClusterPlan) -> Data:
    def only(metrics: list[str]) -> Data:
        return {"metricsTuning": {"useDefaultAllowList": False, "includeMetrics": metrics}}

    of_containers = cluster.read_from(CADVISOR)
    state = only(state_metrics_read(cluster))
    if dropping := rules(unread_series_dropped(plan, cluster)):
        state["extraMetricProcessingRules"] = "\n".join(dropping)
    return {
        "enabled": True,
        "collector": COLLECTOR,
        "kubelet": {"enabled": False},
        "kubeletResource": {"enabled": False},
        "cadvisor": {"enabled": True, **only(of_containers)} if of_containers else {"enabled": False},
        "kube-state-metrics": {"enabled": True, **state},
    }


def _node_exporter(cluster: ClusterPlan, deploy: Deploy) -> Data:
    exporter: Data = {"deploy": True}
    if collectors := sorted({name for scrape in cluster.scrapes for name in scrape.declared.node_exporter_collectors}):
        exporter["extraArgs"] = [*NODE_EXPORTER_ARGUMENTS, *(f"--collector.{name}" for name in collectors)]
    return exporter | _on_every_node(deploy)


def _on_every_node(deploy: Deploy) -> Data:
    """The tolerations of a DaemonSet. The list replaces the chart's, so it repeats that."""
    return {"tolerations": [_ANY_NO_SCHEDULE, *map(dict, deploy.tolerations)]} if deploy.tolerations else {}


def _kernel_log(cluster: Cluster, deploy: Deploy) -> Data:
    selectors = [
        *({vendor.present_label: ("true",)} for vendor in cluster.vendors),
        *(p.selector for p in cluster.pools),
    ]
    terms = [
        match_expressions(selector) for index, selector in enumerate(selectors) if selector not in selectors[:index]
    ]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    return {
        "collectors": {
            LOG_COLLECTOR: {
                "fullnameOverride": LOG_COLLECTOR,
                "presets": ["daemonset"],
                "alloy": {"enableReporting": False, "mounts": {"varlog": True}},
                "controller": {"affinity": affinity, **_on_every_node(deploy)},
            }
        },
        "nodeLogs": {
            "enabled": True,
            "collector": LOG_COLLECTOR,
            "destinations": [LOG_DESTINATION_NAME],
            "journal": {"jobLabel": KERNEL_LOG_JOB},
            "extraDiscoveryRules": "\n".join(rules([Relabel.keep("__journal__transport", "kernel")])),
        },
    }


def _placement(deploy: Deploy) -> Iterator[Data]:
    yield chart_globals(deploy)  # for kube-state-metrics and node-exporter
    image = {"registry": deploy.registry, "pullSecrets": pull_secrets(deploy).get("imagePullSecrets")}
    if image := {key: value for key, value in image.items() if value}:
        yield {"global": {"image": image}}
    if scheduling(deploy):
        yield {
            "collectors": {COLLECTOR: {"controller": scheduling(deploy)}},
            "telemetryServices": {"kube-state-metrics": scheduling(deploy)},
            "alloy-operator": {**scheduling(deploy), "waitForAlloyRemoval": scheduling(deploy)},
        }
