"""`deploy`: where images and charts come from, and the nodes and storage class for what the output installs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check
from fleetgen.spec import schema as s
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.kubernetes_names import check_object_name
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

BAD_TOLERATION = Check("deploy/toleration", "Kubernetes would reject every pod that has this toleration.")

_HOST_AND_PATH = r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?(/[A-Za-z0-9][A-Za-z0-9._-]*)*"
_TOLERATION = {
    "key": s.label_key("The taint's key. Leave it out to tolerate every taint."),
    "operator": s.choice("The default is `Equal` where a value is given, and otherwise `Exists`.", ("Equal", "Exists")),
    "value": s.label_value("The taint's value."),
    "effect": s.choice(
        "The taint's effect. Leave it out to tolerate any effect.", ("NoSchedule", "PreferNoSchedule", "NoExecute")
    ),
}
_KEYS = {
    "registry": s.text(
        "A mirror that replaces the registry host of every image.",
        pattern=f"^{_HOST_AND_PATH}$",
        shape="a host with any port and path, such as `registry.example.com/mirror`",
    ),
    "charts": s.text(
        "A Helm repository that has copies of the charts.",
        pattern=f"^(oci|https?)://{_HOST_AND_PATH}$",
        shape="an `oci://` or `https://` address, with no slash at its end",
    ),
    "pull_secrets": s.one_or_more("Secrets that hold the registry's credentials.", s.name()),
    "storage_class": s.name("The storage class of every volume. By default, the cluster's default class."),
    "tolerations": s.sequence("Tolerations for the pods that the output adds.", s.record("", _TOLERATION)),
    "node_selector": s.mapping(
        "A node selector for the pods that the output adds, except those of DaemonSets.", s.label_key(), s.label_value()
    ),
}


@dataclass(frozen=True)
class Deploy:
    registry: str | None = None
    charts: str | None = None
    pull_secrets: tuple[str, ...] = ()
    storage_class: str | None = None
    tolerations: tuple[Mapping[str, str], ...] = ()
    node_selector: Mapping[str, str] | None = None


def _toleration(value: Value) -> dict[str, str]:
    given = {key: entry.scalar for key, entry in value.items() if entry}
    given.setdefault("operator", "Equal" if value["value"] else "Exists")
    if given["operator"] == "Exists" and value["value"]:
        value.report(BAD_TOLERATION, "`Exists` takes no value", "Remove the operator, or the value.")
    elif given["operator"] == "Equal" and not value["key"]:
        value.report(BAD_TOLERATION, "there is no key to compare the value of", "Add the taint's `key`.")
    return given


def _given(value: Value) -> Mapping[str, Any]:
    """The fields of Deploy that this `deploy` key sets."""
    check_object_name(value["storage_class"], "StorageClass")
    for secret in value["pull_secrets"]:
        check_object_name(secret, "Secret")
    lists = {
        "pull_secrets": tuple(secret.scalar for secret in value["pull_secrets"]),
        "tolerations": tuple(map(_toleration, value["tolerations"])),
    }
    return {key: lists.get(key, entry.data) for key, entry in value.items() if entry}


DEPLOY = Section(
    "deploy",
    s.record("Mirrors, volumes and nodes for what the output installs. A cluster's keys replace the fleet's.", _KEYS),
    _given,
    scopes=("fleet", "cluster"),
)


def deploy_settings(fleet: Fleet, cluster: Cluster) -> Deploy:
    """The fleet's `deploy`, with each key that the cluster sets replaced."""
    return replace(Deploy(**DEPLOY.of(fleet)), **DEPLOY.of(cluster))
