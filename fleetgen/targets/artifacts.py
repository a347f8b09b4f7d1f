"""What is installed: Helm values, Kubernetes objects, scripts, and the steps that tell a user how."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model.storage import hub_clusters
from fleetgen.problems import Problem
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.targets.merge import merged

if TYPE_CHECKING:
    from fleetgen.targets.releases import Release

T = TypeVar("T")
Data = dict[str, Any]

# The headings of the output's README under which several modules put notes.
GOOD_TO_KNOW = "Good to know"
LONG_TERM_STORAGE = "Long-term storage"


@dataclass(frozen=True)
class OutputFile:
    """A value in a ConfigMap's `data` that stands for the text of another file of the output."""

    path: str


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
    apart: str = ""  # the name of a kustomization of its own, for objects that are applied in a step of their own

    @property
    def folder(self) -> str:
        return manifests_folder(self.cluster, self.apart)


@dataclass(frozen=True)
class OptionalObjects:
    """A file of Kubernetes objects that is in no kustomization."""

    path: str
    objects: tuple[Data, ...]


@dataclass(frozen=True)
class Script:
    """A plain file of the output, in a language whose comments start with `#`."""

    path: str
    text: str


@dataclass(frozen=True)
class DataFile:
    """A file of the output that is no Kubernetes object: JSON if its name ends in `.json`, and otherwise YAML."""

    path: str
    data: Data


@dataclass(frozen=True)
class Step:
    """A step of the output's README. Lower orders come first."""

    cluster: str | None
    order: int
    title: str
    text: str = ""
    commands: tuple[str, ...] = ()
    releases: tuple[
        Release, ...
    ] = ()  # the Helm releases that the step installs, which are then mirrored and uninstalled too
    applies: Mapping[str, str] = field(default_factory=dict)  # kustomizations' folders, each with its namespace


@dataclass(frozen=True)
class Note:
    """A paragraph of the output's README."""

    heading: str
    text: str
    read_first: bool = False  # it goes before the steps


@dataclass(frozen=True)
class ReaderChange:
    """A way in which the install changes the series that a cluster's existing queries read."""

    cluster: str
    text: str


@dataclass(frozen=True)
class SecretUse:
    """A key of a Secret that the output refers to, and that the user creates."""

    cluster: str
    namespace: str
    key: SecretKey
    holds: str  # in the README's words
    kind: str = ""  # the Secret's `type`, if it is not `Opaque`


Artifact = Values | Manifest | OptionalObjects | Script | DataFile | Step | Note | ReaderChange | SecretUse | Problem


@dataclass(frozen=True)
class Deployment:
    """All that an output installs, and the steps and notes of its README."""

    values: Mapping[tuple[str, str], Data] = field(default_factory=dict)  # by cluster and chart
    manifests: tuple[Manifest, ...] = ()
    optional: tuple[OptionalObjects, ...] = ()
    scripts: tuple[Script, ...] = ()
    data_files: tuple[DataFile, ...] = ()
    steps: tuple[Step, ...] = ()
    notes: tuple[Note, ...] = ()
    reader_changes: tuple[ReaderChange, ...] = ()
    secrets: tuple[SecretUse, ...] = ()
    problems: tuple[Problem, ...] = ()
    images: frozenset[tuple[str, str]] = frozenset()  # a cluster, and the public name of an image that it pulls

    def plus(self, artifacts: Iterable[Artifact]) -> Deployment:
        """This deployment with more artifacts. Values of one chart are merged."""
        added, values = list(artifacts), dict(self.values)

        def of_type(kind: type[T]) -> list[T]:
            return [artifact for artifact in added if isinstance(artifact, kind)]

        for part in of_type(Values):
            values[part.cluster, part.chart] = merged(values.get((part.cluster, part.chart), {}), part.data)
        return replace(
            self,
            values=values,
            manifests=(*self.manifests, *of_type(Manifest)),
            optional=(*self.optional, *of_type(OptionalObjects)),
            scripts=(*self.scripts, *of_type(Script)),
            data_files=(*self.data_files, *of_type(DataFile)),
            steps=tuple(sorted([*self.steps, *of_type(Step)], key=lambda step: step.order)),
            notes=(*self.notes, *of_type(Note)),
            reader_changes=(*self.reader_changes, *of_type(ReaderChange)),
            secrets=(*self.secrets, *of_type(SecretUse)),
            problems=(*self.problems, *of_type(Problem)),
        )

    def releases(self, cluster: str) -> list[Release]:
        return [release for step in self.steps if step.cluster == cluster for release in step.releases]

    def objects_in(self, fleet: Fleet, cluster: Cluster) -> list[Data]:
        """The Kubernetes objects that are applied in a cluster."""
        owners = manifest_owners(fleet, cluster)
        return [entry for manifest in self.manifests if manifest.cluster in owners for entry in manifest.objects]

    def documents(self) -> Iterator[tuple[str, Sequence[Data]]]:
        """Each YAML file's path and documents: the values, the manifests, and each folder's kustomization."""
        yield from ((values_path(*key), [data]) for key, data in self.values.items())
        yield from ((file.path, file.objects) for file in self.optional)
        by_folder: dict[str, list[str]] = {}
        for manifest in self.manifests:
            by_folder.setdefault(manifest.folder, []).append(manifest.file)
            yield f"{manifest.folder}/{manifest.file}", manifest.objects
        for folder, files in by_folder.items():
            kustomization = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
            yield f"{folder}/kustomization.yaml", [{**kustomization, "resources": sorted(files)}]


def manifest_owners(fleet: Fleet, cluster: Cluster) -> list[str | None]:
    """Whose manifests are applied in a cluster: its own and, where `fleet/` is installed, the fleet's (None)."""
    return [None, cluster.name] if cluster in hub_clusters(fleet) else [cluster.name]


def manifests_folder(cluster: str | None, apart: str = "") -> str:
    return "/".join(filter(None, (names.folder(cluster), apart, "manifests")))


def values_path(cluster: str, chart: str) -> str:
    return f"{names.folder(cluster)}/values/{chart}.yaml"


def listed(words: list[str]) -> str:
    """The words as a list of Markdown code spans."""
    return ", ".join(f"`{word}`" for word in words)
