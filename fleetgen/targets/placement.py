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
from fleetgen.targets.merge import at, merged

NO_ONE_PLACE = Check("deploy/differs", "Without a hub, the same `fleet/` folder is installed in every cluster.")

_RUN_BY_OPERATOR = ("Prometheus", "PrometheusAgent", "ThanosRuler", "Alertmanager")


def apply_placement(plan: Plan, deployment: Deployment) -> Deployment:
    settings = {cluster.name: deploy_settings(plan.fleet, cluster) for cluster in plan.fleet.clusters}
    first, *others = hub_clusters(plan.fleet)
    manifests, problems = [], []
    images = {(cluster, image) for (cluster, _), values in deployment.values.items() for image in _images(values)}
    for manifest in deployment.manifests:
        clusters = [manifest.cluster] if manifest.cluster else [cluster.name for cluster in (first, *others)]
        images |= {(name, image) for name in clusters if settings[name].registry for image in _images(manifest.objects)}
        objects, *elsewhere = (tuple(_placed(item, settings[name]) for item in manifest.objects) for name in clusters)
        manifests.append(replace(manifest, objects=objects))
        for other, its_objects in zip(others, elsewhere, strict=False):
            if its_objects != objects:
                cause = f"`deploy` differs between {first.name} and {other.name}, which share the pods in `fleet/`"
                problems.append(NO_ONE_PLACE(other.at, cause, "Name a `hub`, or set `deploy` at the top."))
    values = {key: _stored(values, settings[key[0]]) for key, values in deployment.values.items()}
    return replace(deployment, values=values, manifests=tuple(manifests), images=frozenset(images)).plus(problems)


def mirrored(image: str, registry: str) -> str:
    """As the charts' `global.imageRegistry` does it: the mirror takes the place of the host."""
    host, slash, rest = image.partition("/")
    return f"{registry}/{rest if slash and set(host) & set('.:') else image}"


def _images(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("image"), str):
        yield value["image"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _images(child)


def scheduling(settings: Deploy) -> Data:
    given = {"tolerations": list(map(dict, settings.tolerations)), "nodeSelector": dict(settings.node_selector or {})}
    return {key: value for key, value in given.items() if value}


def pull_secrets(settings: Deploy) -> Data:
    return {"imagePullSecrets": [{"name": name} for name in settings.pull_secrets]} if settings.pull_secrets else {}


def chart_globals(settings: Deploy) -> Data:
    """For the stack's chart, and for Grafana's."""
    pulling = pull_secrets(settings) | ({"imageRegistry": settings.registry} if settings.registry else {})
    return {"global": pulling} if pulling else {}


def _placed(item: Data, settings: Deploy) -> Data:
    pod = pull_secrets(settings) | scheduling(settings)
    if item["kind"] == "DaemonSet":
        pod.pop("nodeSelector", None)
    if item["kind"] in _RUN_BY_OPERATOR:
        return dict(_stored(merged(item, {"spec": pod}), settings))
    if at(item, "spec.template.spec"):
        return dict(_stored(merged(item, {"spec": {"template": {"spec": pod}}}), settings))
    return item


def _stored(value: Any, settings: Deploy) -> Any:
    """With its images in the mirror, and its volume claims in the storage class."""
    if isinstance(value, list):
        return [_stored(child, settings) for child in value]
    if not isinstance(value, dict):
        return value
    placed = {key: _stored(child, settings) for key, child in value.items()}
    if settings.registry and isinstance(value.get("image"), str):
        placed["image"] = mirrored(value["image"], settings.registry)
    if settings.storage_class and at(value, "resources.requests.storage"):
        placed["storageClassName"] = settings.storage_class
    return placed
