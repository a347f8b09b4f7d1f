"""How Prometheus reaches a source. The keep-list is not declared: it follows from what the plan reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Literal

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.fleet import Selector


def discovered_label(key: str) -> str:
    """The name under which Prometheus' node discovery gives a Kubernetes node label."""
    return f"__meta_kubernetes_node_label_{names.sanitized(key)}"


@dataclass(frozen=True)
class Relabel:
    """One step of Prometheus' relabeling. An empty or None field has Prometheus' default."""

    action: Literal["replace", "keep", "drop", "labeldrop"]
    source_labels: tuple[str, ...] = ()
    target_label: str = ""
    regex: str = ""
    replacement: str | None = None

    @classmethod
    def copy(cls, source: str, target: str, regex: str = "", replacement: str | None = None) -> Relabel:
        return cls("replace", (source,), target, regex, replacement)

    @classmethod
    def set(cls, label: str, value: str) -> Relabel:
        return cls("replace", target_label=label, replacement=value)

    @classmethod
    def keep(cls, label: str, regex: str) -> Relabel:
        return cls("keep", (label,), regex=regex)

    def settings(self) -> dict[str, str | list[str]]:
        """The fields that are set, under the names that Prometheus' configuration gives them."""
        fields: dict[str, str | list[str]] = {
            "source_labels": list(self.source_labels),
            "target_label": self.target_label,
            "regex": self.regex,
        }
        replacement = {} if self.replacement is None else {"replacement": self.replacement}
        return {"action": self.action, **{key: value for key, value in fields.items() if value}, **replacement}


@dataclass(frozen=True)
class Services:
    """The endpoints of the Services that have these labels."""

    selector: Selector
    port: str | int  # the name of the Service's port, or the number of the container's
    namespaces: tuple[str, ...] = ()  # empty for all namespaces


@dataclass(frozen=True)
class Pods:
    """The pods that have these labels."""

    selector: Selector
    port: str
    namespaces: tuple[str, ...] = ()
    other_ports: tuple[str, ...] = ()  # other names that the same port may have


@dataclass(frozen=True)
class Nodes:
    """One target for each GPU node of the source's pools, Ready or not. `address` or `label` says where it is."""

    address: str = ""  # `{node}` stands for the node's name
    label: str = ""  # a node label whose value is the address


@dataclass(frozen=True)
class Addresses:
    """A fixed list of targets."""

    labels: Mapping[str, Mapping[str, str]]  # each target's labels, by its address


@dataclass(frozen=True)
class ScrapeJob:
    """How a source's targets are discovered and scraped."""

    discovery: Services | Pods | Nodes | Addresses
    _: KW_ONLY
    name: str = ""  # of the scrape's configuration; by default the source's
    file: str = ""  # the released name of its manifest, if that is not `scrape-<name>.yaml`
    path: str = "/metrics"
    params: Mapping[str, list[str]] = field(default_factory=dict)
    prefixes: tuple[str, ...] = ()  # what the source may put before a metric's name, which the scrape takes off
    keep_labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # series with another value are dropped
    keep_metrics: tuple[str, ...] = ()  # stored although no rule or panel reads them
    metric_relabelings: tuple[Relabel, ...] = ()  # applied after the keep-lists
    sample_limit: int = 0  # 0 for any number
    proxy_exporter: str = ""  # an exporter that is given each target's address as its `target` parameter
    min_interval: int = 0  # seconds, for a device that is slow to answer
    https: bool = False
    verify: bool = True
    ca: SecretKey | None = None
    own_token: bool = False  # whether Prometheus sends its service account's token
    login: tuple[SecretKey, SecretKey] | None = None  # a user name and a password
    node_exporter: bool = False  # its targets are node-exporter's, which a stack must then have
    # The node-exporter collectors that the scrape needs. Their metrics are kept out of the stack's own scrape.
    node_exporter_collectors: tuple[str, ...] = ()
    prerequisites: str = ""  # what the user must have installed, for the output's README
