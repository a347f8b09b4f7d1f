"""Gives every image, pod and volume of a deployment the spec's registry, nodes and storage class."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fleetgen.model.storage import hub_clusters
from fleetgen.plan.model import Plan
from fleetgen.problems import Check
from fleetgen.spec.sections.deploy import Deploy, deploy_settings
from fleetgen.targets.artifacts import Data, Deployment
from fleetgen.targets.merge import merged, value_at

DEPLOY_DIFFERS = Check("deploy/differs", "Without a hub, the same `fleet/` folder is installed in every cluster.")

_RUN_BY_OPERATOR = ("Prometheus", "PrometheusAgent", "ThanosRuler", "Alertmanager")


def apply_placement(plan: Plan, deployment: Deployment) -> Deployment:
    settings = {cluster.name: deploy_settings(plan.fleet, cluster) for cluster in plan.fleet.clusters}
    first, *others = hub_clusters(plan.fleet)
    manifests, problems = [], []
    images = {(cluster, image) for (cluster, _), values in deployment.values.items() for image in _images(values)}
    for manifest in deployment.manifests:
        clusters = [manifest.cluster] if manifest.cluster else [cluster.name for cluster in (first, *others)]
        images |= {(name, image) for name in clusters if settings[name].registry for image in _images(manifest.objects)}
        objects, *elsewhere = (
            tuple(_placed(kube_object, settings[name]) for kube_object in manifest.objects) for name in clusters
        )
        manifests.append(replace(manifest, objects=objects))
        for other, other_objects in zip(others, elsewhere, strict=False):
            if other_objects != objects:
                cause = f"`deploy` differs between {first.name} and {other.name}, which share the pods in `fleet/`"
                problems.append(DEPLOY_DIFFERS(other.at, cause, "Name a `hub`, or set `deploy` at the top."))
    values = {key: _with_registry_and_class(values, settings[key[0]]) for key, values in deployment.values.items()}
    return replace(deployment, values=values, manifests=tuple(manifests), images=frozenset(images)).plus(problems)


def mirrored(image: str, registry: str) -> str:
    """The image's name in the mirror. As with the charts' `global.imageRegistry`, the mirror replaces the host."""
    host, slash, rest = image.partition("/")
    return f"{registry}/{rest if slash and set(host) & set('.:') else image}"


def _images(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("image"), str):
        yield value["image"]
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _images(child)


def scheduling(settings: Deploy) -> Data:
    """The tolerations and node selector of a pod."""
    given = {"tolerations": list(map(dict, settings.tolerations)), "nodeSelector": dict(settings.node_selector or {})}
    return {key: value for key, value in given.items() if value}


def pull_secrets(settings: Deploy) -> Data:
    return {"imagePullSecrets": [{"name": name} for name in settings.pull_secrets]} if settings.pull_secrets else {}


def chart_globals(settings: Deploy) -> Data:
    """The `global` values that make the stack's chart, or Grafana's, pull from the mirror."""
    pulling = pull_secrets(settings) | ({"imageRegistry": settings.registry} if settings.registry else {})
    return {"global": pulling} if pulling else {}


def _placed(kube_object: Data, settings: Deploy) -> Data:
    pod = pull_secrets(settings) | scheduling(settings)
    if kube_object["kind"] == "DaemonSet":
        pod.pop("nodeSelector", None)
    if kube_object["kind"] in _RUN_BY_OPERATOR:
        return dict(_with_registry_and_class(merged(kube_object, {"spec": pod}), settings))
    if value_at(kube_object, "spec.template.spec"):
        return dict(_with_registry_and_class(merged(kube_object, {"spec": {"template": {"spec": pod}}}), settings))
    return kube_object


def _with_registry_and_class(value: Any, settings: Deploy) -> Any:
    """The value with its images in the mirror, and its volume claims in the storage class."""
    if isinstance(value, list):
        return [_with_registry_and_class(child, settings) for child in value]
    if not isinstance(value, dict):
        return value
    placed = {key: _with_registry_and_class(child, settings) for key, child in value.items()}
    if settings.registry and isinstance(value.get("image"), str):
        placed["image"] = mirrored(value["image"], settings.registry)
    if settings.storage_class and value_at(value, "resources.requests.storage"):
        placed["storageClassName"] = settings.storage_class
    return placed
