"""The spec, typed and frozen, with its defaults resolved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fleetgen import names
from fleetgen.problems import Position
from fleetgen.spec.raw import RawValues
from fleetgen.spec.section import Settings
from fleetgen.vendors.nvidia.exporter.counters import Counter
from fleetgen.vendors.nvidia.exporter.versions import FieldFacts, fields, release
from fleetgen.vendors.nvidia.hardware.models import USUAL_MIG_SLICES, Model

EXPORTER_CHART = "dcgm-exporter"
EXPORTER_CHART_VERSION = "4.8.2"
# Where kube-prometheus-stack's values say which objects of a kind it takes, before `Selector` or `NamespaceSelector`.
SELECTORS = {
    "ServiceMonitor": "prometheus.prometheusSpec.serviceMonitor",
    "PodMonitor": "prometheus.prometheusSpec.podMonitor",
    "ScrapeConfig": "prometheus.prometheusSpec.scrapeConfig",
    "PrometheusRule": "prometheus.prometheusSpec.rule",
    "AlertmanagerConfig": "alertmanager.alertmanagerSpec.alertmanagerConfig",
}

Selector = Mapping[str, tuple[str, ...]]  # a node matches when each label has one of its values


@dataclass(frozen=True)
class Range:
    min: int
    max: int

    @property
    def fixed(self) -> int | None:
        return self.max if self.min == self.max else None


@dataclass(frozen=True)
class Price:
    selector: Selector
    per_gpu_hour: float


@dataclass(frozen=True)
class Mig:
    single: bool
    profiles: Mapping[str, int]  # instances on each card

    @property
    def instances(self) -> int:
        return sum(self.profiles.values())


def profile_slices(profile: str) -> int:
    """How many of its card's compute slices a MIG profile such as `3g.40gb` has."""
    return int(profile[0])


@dataclass(frozen=True)
class Pool:
    name: str
    models: tuple[Model, ...]
    nodes: Range
    gpus_per_node: Range
    own_selector: Selector  # empty where the pool is selected by model
    prices: tuple[Price, ...]
    mig: Mig | None
    replicas: int  # 1 without sharing
    shared_resource: str
    settings: Settings
    at: Position

    @property
    def selector(self) -> Selector:
        return self.own_selector or {names.PRODUCT_LABEL: self.products}

    @property
    def products(self) -> tuple[str, ...]:
        """The values that feature discovery gives its nodes' product label."""
        suffix = f"-MIG-{next(iter(self.mig.profiles))}".replace("+", ".") if self.mig and self.mig.single else ""
        if self.replicas > 1 and self.shared_resource == names.GPU_RESOURCE:
            suffix += "-SHARED"
        return tuple(model.product + suffix for model in self.models)

    @property
    def card_slices(self) -> int:
        return self.models[0].mig_slices or USUAL_MIG_SLICES

    def resource(self, profile: str = "") -> str:
        """What pods request to get a whole card, or an instance of this profile."""
        if not profile or not self.mig or self.mig.single:
            return self.shared_resource
        return f"nvidia.com/mig-{profile.replace('+', '.')}" + ".shared" * self.shared_resource.endswith(".shared")

    @property
    def shares(self) -> dict[str, float]:
        """The share of a card that one unit of each of its resources is."""
        if not self.mig:
            return {self.resource(): 1 / self.replicas}
        return {self.resource(p): profile_slices(p) / self.card_slices / self.replicas for p in self.mig.profiles}

    # Counts are for the pool at its largest.
    @property
    def cards(self) -> int:
        return self.nodes.max * self.gpus_per_node.max

    @property
    def slices(self) -> int:
        return self.cards * self.mig.instances if self.mig else 0

    @property
    def units(self) -> int:
        """How many pods it can serve at once."""
        return (self.slices or self.cards) * self.replicas


@dataclass(frozen=True)
class Exporter:
    """How dcgm-exporter runs in one cluster."""

    operator_version: str | None
    versions: tuple[str, ...]  # every version that it may be; the output must suit them all
    namespace: str
    virtual_gpus: bool  # it credits a shared card to each of its holders
    sliced_cards: bool  # it reports a MIG card as well as the card's instances
    at: Position
    raw: RawValues  # for the chart that installs it
    job: str  # of our scrape
    install: Literal["operator", "chart", "existing"]
    chart_version: str | None
    selector: Mapping[str, str]  # its Service's labels
    port: str | int  # that Service's port by name, or the container's by number
    counters: tuple[Counter, ...]  # what it publishes without us
    own_counters: bool  # those are the user's, and not NVIDIA's default
    keeps_fields: bool  # those go on being published and stored, for whoever reads them now
    exported_labels: bool  # our scrape also gives the holder as `exported_pod` and so on
    scraped_elsewhere: bool  # a monitor that is not ours goes on scraping it
    gke_plugin: bool  # GKE's device plugin hands out the cards

    def surely(self, version: str) -> bool:
        """Whether it is known to be this version or a later one."""
        return all(release(candidate) >= release(version) for candidate in self.versions)

    def accepts(self, field: FieldFacts) -> bool:
        """Whether it is sure to start with this field in its counters file."""
        return field.rejected_by.isdisjoint(self.versions)

    @property
    def staying(self) -> tuple[Counter, ...]:
        """The rows of its present counters file that it goes on publishing."""
        return self.counters if self.keeps_fields or self.install == "existing" else ()

    def row(self, field: FieldFacts) -> Counter | None:
        """The one of those that stands for the field, under any of the field's names."""
        return next((row for row in self.staying if row.stands_for(field)), None)

    def reports(self, field: FieldFacts) -> bool:
        if row := self.row(field):
            return row.kind != "label"
        return self.install != "existing" and self.accepts(field)

    @cached_property
    def old_fields(self) -> tuple[Counter, ...]:
        """The GPU fields that are stored for others to read: by their monitor if they have one, or else by ours."""
        stored = self.keeps_fields or (self.scraped_elsewhere and self.install == "existing")
        return tuple(row for row in self.counters if stored and row.kind != "label" and row.name in fields())

    @property
    def hides_free_cards(self) -> bool:
        """Whether a free card may vanish from its page while another card of the node is held."""
        return self.virtual_gpus and not self.surely("4.8.2")

    @property
    def reports_per_process(self) -> bool:
        return self.virtual_gpus and release(self.versions[-1]) >= release("4.8.2")

    @property
    def needs_host_pids(self) -> bool:
        """Without them each pod's own utilization reads 0. No rule reads it, but an autoscaler may."""
        return (
            self.reports_per_process and self.install != "existing" and (self.exported_labels or self.scraped_elsewhere)
        )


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
        name = self._text("nameOverride") or names.STACK_CHART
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


@dataclass(frozen=True)
class Cluster:
    name: str
    exporter: Exporter
    stack: Stack
    pools: tuple[Pool, ...]
    settings: Settings
    at: Position


@dataclass(frozen=True)
class NamespacePattern:
    """A namespace, or a glob of them, that a team owns in one cluster or in all."""

    pattern: str
    cluster: str | None
    at: Position


@dataclass(frozen=True)
class Team:
    name: str
    namespaces: tuple[NamespacePattern, ...]
    quota_gpus: float | None
    settings: Settings
    at: Position

    def patterns(self, cluster: str) -> list[str]:
        return list(dict.fromkeys(claim.pattern for claim in self.namespaces if claim.cluster in (None, cluster)))


@dataclass(frozen=True)
class Fleet:
    name: str
    clusters: tuple[Cluster, ...]
    teams: tuple[Team, ...]
    team_label: str | None
    models: tuple[Model, ...]  # the catalogue, and the spec's own
    interval: int  # seconds between samples, scrapes and rule evaluations
    settings: Settings
    at: Position

    @cached_property
    def window(self) -> int:
        """The shortest range that is sure to hold four samples, and no less than five minutes."""
        return max(4 * self.interval, 300)
