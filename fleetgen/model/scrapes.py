"""How Prometheus reaches a source. The keep-list is not declared: it follows from what the plan reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from fleetgen import names
from fleetgen.spec.fleet import Selector


def discovered_label(key: str) -> str:
    """What Prometheus' discovery of nodes calls a node's label."""
    return f"__meta_kubernetes_node_label_{names.sanitized(key)}"


class Secret(NamedTuple):
    name: str
    key: str


@dataclass(frozen=True)
class Services:
    """The endpoints of the Services that have these labels."""

    selector: Selector
    port: str  # its name
    namespaces: tuple[str, ...] = ()  # none: any


@dataclass(frozen=True)
class Pods:
    selector: Selector
    port: str
    namespaces: tuple[str, ...] = ()


@dataclass(frozen=True)
class Nodes:
    """A device for each listed GPU node of the source's pools, Ready or not. One of the two says where it is."""

    address: str = ""  # `{node}` stands for the node's name
    label: str = ""  # a node label whose value is the address


@dataclass(frozen=True)
class Addresses:
    labels: Mapping[str, Mapping[str, str]]  # by address


@dataclass(frozen=True)
class ScrapeJob:
    discovery: Services | Pods | Nodes | Addresses
    _: KW_ONLY
    path: str = "/metrics"
    params: Mapping[str, list[str]] = field(default_factory=dict)
    keep_labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # series with another value are dropped
    proxy_exporter: str = ""  # an exporter that is given each target's address as its `target` parameter
    min_interval: int = 0  # seconds, for a device that is slow to answer
    https: bool = False
    verify: bool = True
    ca: Secret | None = None
    own_token: bool = False  # whether Prometheus shows its service account's token
    login: tuple[Secret, Secret] | None = None  # a user name and a password
    stack_values: Mapping[str, Any] = field(default_factory=dict)  # what it needs of a stack that we install
    prerequisites: str = ""  # what the user must have installed, for the output's README
