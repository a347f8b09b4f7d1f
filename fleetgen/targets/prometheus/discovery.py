"""Kubernetes' service discovery for a scrape, which selects the targets that the Prometheus operator would."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fleetgen import names
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Addresses, Nodes, Pods, Relabel, Services
from fleetgen.promql.text import escape_regex

Discovery = Services | Pods | Nodes | Addresses

_META = "__meta_kubernetes"
_FINISHED = Relabel("drop", (f"{_META}_pod_phase",), regex="Failed|Succeeded")


def discovery_configs(context: ClusterContext, discovery: Discovery, kubeconfig: str | None) -> dict[str, Any]:
    """The keys of a scrape configuration that find its targets. Without `kubeconfig`, Prometheus is in the cluster."""
    match discovery:
        case Addresses(labels):
            static = ({"targets": [address], "labels": dict(own)} for address, own in labels.items())
            return {"static_configs": [{key: value for key, value in entry.items() if value} for entry in static]}
        case Nodes():
            present = (f"{vendor.present_label}=true" for vendor in context.cluster.vendors)
            return kubernetes_configs(
                "node", kubeconfig, *({"selectors": [{"role": "node", "label": label}]} for label in present)
            )
        case _:
            scope = {"namespaces": {"names": list(discovery.namespaces)}} if discovery.namespaces else {}
            # An Endpoints object lists at most 1,000 addresses, so a large cluster would lose exporters.
            return kubernetes_configs("pod" if isinstance(discovery, Pods) else "endpointslice", kubeconfig, scope)


def kubernetes_configs(role: str, kubeconfig: str | None, *scopes: dict[str, Any]) -> dict[str, Any]:
    """Discovery of one kind of object, once for each scope."""
    login = {"kubeconfig_file": kubeconfig} if kubeconfig else {}
    return {"kubernetes_sd_configs": [{"role": role, **login, **scope} for scope in scopes]}


def selection(discovery: Discovery) -> Iterator[Relabel]:
    """The relabeling that keeps only the wanted port of the wanted Services or pods."""
    if not isinstance(discovery, Services | Pods):
        return
    kind = "pod" if isinstance(discovery, Pods) else "service"
    for key, values in discovery.selector.items():
        if values:
            yield Relabel.keep(f"{_META}_{kind}_label_{names.sanitized(key)}", "|".join(map(escape_regex, values)))
        else:
            yield Relabel.keep(f"{_META}_{kind}_labelpresent_{names.sanitized(key)}", "true")
    if isinstance(discovery, Pods):
        ports = map(escape_regex, (discovery.port, *discovery.other_ports))
        yield Relabel.keep(f"{_META}_pod_container_port_name", "|".join(ports))
    elif isinstance(discovery.port, int):
        yield Relabel.keep(f"{_META}_pod_container_port_number", str(discovery.port))
    else:
        yield Relabel.keep(f"{_META}_endpointslice_port_name", escape_regex(discovery.port))
    yield _FINISHED
