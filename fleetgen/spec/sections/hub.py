"""`hub`: the cluster that collects every cluster's data, and evaluates the fleet's rules."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.problems import Position
from fleetgen.spec import schema as s
from fleetgen.spec.auth import AUTH, Auth, auth_of
from fleetgen.spec.kubernetes_names import check_ingress_host, check_object_name
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

DEFAULT_RULE_LABELS = {"fleetgen/evaluator": "hub"}


@dataclass(frozen=True)
class Ingress:
    class_name: str
    tls_secret: str | None
    annotations: Mapping[str, str]


@dataclass(frozen=True)
class Hub:
    cluster: str
    url: str | None  # with no slash at its end
    auth: Auth
    ingress: Ingress | None
    rule_labels: Mapping[str, str]
    at: Position


def _texts(value: Value) -> dict[str, str]:
    return {key: entry.scalar for key, entry in value.items()}


def _resolve(value: Value) -> Hub | None:
    if not value:
        return None
    url, ingress = value["url"].scalar, value["ingress"]
    check_object_name(ingress["class"], "IngressClass")
    if url and ingress:
        check_ingress_host(value["url"])
    return Hub(
        value["cluster"].scalar,
        url and url.rstrip("/"),
        auth_of(value["auth"]),
        Ingress(ingress["class"].scalar, ingress["tls_secret"].scalar, _texts(ingress["annotations"]))
        if ingress
        else None,
        _texts(value["rule_labels"]) or DEFAULT_RULE_LABELS,
        value["cluster"].at,
    )


_INGRESS = {
    "class": s.name("The Ingress's class."),
    "tls_secret": s.dns_label("The Secret with the certificate of the URL's host."),
    "annotations": s.mapping(
        "Annotations for the ingress controller, which must check the other clusters' credentials.",
        s.label_key(),
        s.line(),
    ),
}
HUB = Section(
    "hub",
    s.record(
        "The cluster that collects every cluster's data. Without it, each cluster is a fleet of its own.",
        {
            "cluster": s.name("The cluster that `fleet/` is installed in.") | {"x-names": "clusters"},
            "url": s.url("The URL at which the other clusters reach the hub by remote write."),
            "auth": AUTH,
            "ingress": s.record("An Ingress for `url`, which exposes the write paths only.", _INGRESS, ("class",)),
            "rule_labels": s.mapping(
                "The labels of the fleet's PrometheusRules, for a ruler of your own to select. "
                "By default `fleetgen/evaluator: hub`.",
                s.label_key(),
                s.label_value(),
            ),
        },
        required=("cluster",),
    ),
    _resolve,
)
