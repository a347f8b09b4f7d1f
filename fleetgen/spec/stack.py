"""A cluster's kube-prometheus-stack, as the spec's `stack` key describes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fleetgen.spec.raw import RawValues

# Where kube-prometheus-stack's values say which objects of a kind it takes, before `Selector` or `NamespaceSelector`.
SELECTORS = {
    "ServiceMonitor": "prometheus.prometheusSpec.serviceMonitor",
    "PodMonitor": "prometheus.prometheusSpec.podMonitor",
    "ScrapeConfig": "prometheus.prometheusSpec.scrapeConfig",
    "PrometheusRule": "prometheus.prometheusSpec.rule",
    "AlertmanagerConfig": "alertmanager.alertmanagerSpec.alertmanagerConfig",
}


@dataclass(frozen=True)
class Stack:
    """A cluster's kube-prometheus-stack."""

    release: str
    namespace: str
    labels: Mapping[str, str]  # what its Prometheus selects monitors and rules by
    raw: RawValues
    managed: bool  # False: someone else's, which we only add to
    own_url: str | None

    @property
    def service_prefix(self) -> str:
        """What the chart starts its objects' names with."""
        name = self._text("nameOverride") or STACK_CHART
        full = self._text("fullnameOverride") or (self.release if name in self.release else f"{self.release}-{name}")
        return full[:26].removesuffix("-")

    def _text(self, path: str) -> str:
        return str(value.scalar) if (value := self.raw.last(path)) and value.scalar else ""

    @property
    def prometheus_url(self) -> str:
        path = self._route_prefix("prometheus.prometheusSpec")
        return self.own_url or f"http://{self.service_prefix}-prometheus.{self.namespace}.svc:9090{path}"

    @property
    def replica_label(self) -> str:
        """The external label whose value is the name of a replica's pod."""
        return self._text("prometheus.prometheusSpec.replicaExternalLabelName") or "prometheus_replica"

    @property
    def alertmanager_path(self) -> str:
        return self._route_prefix("alertmanager.alertmanagerSpec")

    def _route_prefix(self, server: str) -> str:
        """What it serves under, with no slash at the end."""
        prefix = self._text(f"{server}.routePrefix").strip("/")
        return prefix and f"/{prefix}"


STACK_CHART = "kube-prometheus-stack"
STACK_CHART_VERSION = "88.5.3"
