"""A cluster's monitoring stack, as the spec's `stack` key describes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from fleetgen.dataclass import dataclass
from fleetgen.durations import seconds
from fleetgen.problems import Position
from fleetgen.spec.raw import RawValues

Mode = Literal["managed", "existing", "alloy", "plain"]
KUBE_PROMETHEUS: tuple[Mode, ...] = ("managed", "existing")  # the modes whose stack is kube-prometheus-stack

STACK_CHART = "kube-prometheus-stack"
STACK_CHART_VERSION = "88.5.3"

# For each kind of object, the path in the chart's values that selects it, once `Selector` or `NamespaceSelector` is
# appended.
SELECTORS = {
    "ServiceMonitor": "prometheus.prometheusSpec.serviceMonitor",
    "PodMonitor": "prometheus.prometheusSpec.podMonitor",
    "ScrapeConfig": "prometheus.prometheusSpec.scrapeConfig",
    "PrometheusRule": "prometheus.prometheusSpec.rule",
    "AlertmanagerConfig": "alertmanager.alertmanagerSpec.alertmanagerConfig",
}


@dataclass(frozen=True)
class Stack:
    """What collects a cluster's metrics. The properties that read Helm values are kube-prometheus-stack's."""

    mode: Mode
    release: str
    namespace: str
    labels: Mapping[str, str]  # what its Prometheus selects monitors and rules by
    raw: RawValues
    own_url: str | None  # the spec's `prometheus_url`
    at: Position  # of its `mode`, or of the cluster if the spec gives none

    @property
    def managed(self) -> bool:
        """Whether the output installs kube-prometheus-stack."""
        return self.mode == "managed"

    @property
    def installed(self) -> bool:
        """Whether the output installs the stack, so that no earlier reader of the GPU exporter has to be spared."""
        return self.mode in ("managed", "alloy")

    @property
    def kube_prometheus(self) -> bool:
        """Whether the stack is kube-prometheus-stack, with its Prometheus operator, whoever installs it."""
        return self.mode in KUBE_PROMETHEUS

    @property
    def service_prefix(self) -> str:
        """The prefix that the chart gives the names of its Services and other objects."""
        name = self._text("nameOverride") or STACK_CHART
        full = self._text("fullnameOverride") or (self.release if name in self.release else f"{self.release}-{name}")
        return full[:26].removesuffix("-")

    def _text(self, path: str) -> str:
        return str(value.scalar) if (value := self.raw.last(path)) and value.scalar else ""

    @property
    def prometheus_url(self) -> str:
        if self.mode == "plain":
            return self.own_url or f"http://prometheus.{self.namespace}.svc:9090"
        path = self._route_prefix("prometheus.prometheusSpec")
        return self.own_url or f"http://{self.service_prefix}-prometheus.{self.namespace}.svc:9090{path}"

    @property
    def replica_label(self) -> str:
        """The external label whose value is the name of a replica's pod."""
        return self._text("prometheus.prometheusSpec.replicaExternalLabelName") or "prometheus_replica"

    @property
    def may_have_replicas(self) -> bool:
        """Whether Prometheus may run more than once. The spec need not have all of an existing stack's values."""
        count = self._text("prometheus.prometheusSpec.replicas")
        return count != "1" if count else not self.managed

    @property
    def own_retention(self) -> int | None:
        """The seconds that an existing stack's Prometheus keeps, if its values say."""
        return None if self.managed else seconds(self._text("prometheus.prometheusSpec.retention"))

    @property
    def alertmanager_path(self) -> str:
        return self._route_prefix("alertmanager.alertmanagerSpec")

    def _route_prefix(self, server: str) -> str:
        """The path that Prometheus or Alertmanager serves under, with no slash at the end."""
        prefix = self._text(f"{server}.routePrefix").strip("/")
        return f"/{prefix}" if prefix else ""
