"""What is installed: Helm values, Kubernetes objects, and the steps that tell a user how."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fleetgen import names
from fleetgen.problems import Problem
from fleetgen.targets.merge import merged

if TYPE_CHECKING:
    from fleetgen.targets.kube_prometheus.helm.releases import Release

Data = dict[str, Any]


@dataclass(frozen=True)
class Values:
    """Part of a chart's values. Parts are merged, and no list loses an entry."""

    cluster: str
    chart: str
    data: Data


@dataclass(frozen=True)
class Manifest:
    cluster: str | None  # None: the fleet's
    file: str  # under manifests/
    objects: tuple[Data, ...]


@dataclass(frozen=True)
class Step:
    """A step of the output's README. Lower orders come first."""

    cluster: str | None
    order: int
    title: str
    text: str = ""
    commands: tuple[str, ...] = ()
    releases: tuple[Release, ...] = ()  # those that it installs, which are then mirrored and uninstalled too


@dataclass(frozen=True)
class Note:
    """A paragraph of the output's README."""

    heading: str
    text: str
    read_first: bool = False  # it goes before the steps


Artifact = Values | Manifest | Step | Note | Problem


@dataclass
class Deployment:
    values: dict[tuple[str, str], Data] = field(default_factory=dict)  # by cluster and chart
    manifests: list[Manifest] = field(default_factory=list)
    images: set[tuple[str, str]] = field(default_factory=set)  # each cluster's, by their public names
    steps: list[Step] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def add(self, artifacts: Iterable[Artifact]) -> None:
        for artifact in artifacts:
            match artifact:
                case Values():
                    key = (artifact.cluster, artifact.chart)
                    self.values[key] = merged(self.values.get(key, {}), artifact.data)
                case Manifest():
                    self.manifests.append(artifact)
                case Step():
                    self.steps.append(artifact)
                case Note():
                    self.notes.append(artifact)
                case Problem():
                    self.problems.append(artifact)
        self.steps.sort(key=lambda step: step.order)

    def releases(self, cluster: str) -> list[Release]:
        return [release for step in self.steps if step.cluster == cluster for release in step.releases]


def kube_object(
    api_version: str, kind: str, name: str, namespace: str | None, labels: Mapping[str, str], **body: Any
) -> Data:
    metadata = {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/managed-by": "fleetgen", **labels}}
    return {"apiVersion": api_version, "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **body}


def values_path(cluster: str, chart: str) -> str:
    return f"{names.folder(cluster)}/values/{chart}.yaml"
