"""Flux: a Kustomization for each stage, since only objects of one kind can depend on each other."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.sections.gitops import Flux
from fleetgen.targets.artifacts import Artifact, Data, OptionalObjects, OutputFile, SecretUse, values_path
from fleetgen.targets.gitops.stages import Install, Stage
from fleetgen.targets.kubernetes import kube_object
from fleetgen.targets.releases import Release

_SOURCE_API = "source.toolkit.fluxcd.io/v1"
_GIT = names.object_name("output")
_KEEP = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}
_CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_SSH_KEYS = {"identity": "a private SSH key that can read the repository", "known_hosts": "the Git server's host keys"}
_HTTP_KEYS = {"username": "a user who can read the repository", "password": "that user's password or token"}


def artifacts(install: Install, flux: Flux) -> Iterator[Artifact]:
    root, stages_folder = install.path("flux.yaml"), install.path("flux/stages")
    # Deleting this one leaves the stages, and so does not uninstall everything.
    first = _kustomization(install, flux, names.object_name("stages"), stages_folder, deletionPolicy="Orphan")
    yield OptionalObjects(root, (_git_repository(install, flux), first))

    sources: dict[str, Data] = {}
    kustomizations = []
    for stage in install.stages:
        folder = stage.folder or install.path(f"flux/releases/{stage.name}")
        kustomizations.append(_of_stage(install, flux, stage, folder))
        if stage.release:
            source = _chart_source(flux, stage.release)
            sources[source["metadata"]["name"]] = source
            yield OptionalObjects(f"{folder}/release.yaml", _release(install, flux, stage, stage.release, source))
    yield OptionalObjects(f"{stages_folder}/stages.yaml", (*_namespaces(install), *sources.values(), *kustomizations))

    if flux.secret:
        for key, holds in (_SSH_KEYS if install.git.repository.startswith("ssh:") else _HTTP_KEYS).items():
            yield SecretUse(install.cluster, flux.namespace, SecretKey(flux.secret, key), holds)
    yield install.step("Flux", root)


def _git_repository(install: Install, flux: Flux) -> Data:
    spec: Data = {"interval": "1m", "url": install.git.repository, "ref": {"branch": install.git.branch}}
    if flux.secret:
        spec["secretRef"] = {"name": flux.secret}
    return kube_object(_SOURCE_API, "GitRepository", _GIT, flux.namespace, {}, spec=spec)


def _kustomization(install: Install, flux: Flux, name: str, folder: str, **more: object) -> Data:
    """Flux always applies server-side. `postBuild` stays off, or it would blank the dashboards' variables."""
    spec = {
        "interval": "10m",
        "retryInterval": "1m",
        "sourceRef": {"kind": "GitRepository", "name": _GIT},
        "path": f"./{install.git.located(folder)}",
        "prune": True,
        **more,
    }
    return kube_object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, flux.namespace, {}, spec=spec)


def _of_stage(install: Install, flux: Flux, stage: Stage, folder: str) -> Data:
    more: Data = {}
    if earlier := [other for other in install.stages if other.wave == stage.wave - 1]:
        more["dependsOn"] = [{"name": names.object_name(other.name)} for other in earlier]
    if stage.release:
        more["wait"] = True
    elif not folder.startswith(install.path("")):  # without a hub, the fleet's objects name no namespace
        more["targetNamespace"] = stage.namespace
    return _kustomization(install, flux, names.object_name(stage.name), folder, **more)


def _namespaces(install: Install) -> Iterator[Data]:
    """The namespaces that a kustomization needs before any release has made them."""
    first: dict[str, Stage] = {}
    for stage in install.stages:
        first.setdefault(stage.namespace, stage)
    for name in (name for name, stage in first.items() if not stage.release):
        # Flux creates it only if it is missing, and never deletes it.
        annotations = {**_KEEP, "kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent"}
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": annotations}}


def _chart_source(flux: Flux, release: Release) -> Data:
    name, spec = names.object_name(release.chart.name), {"interval": "1h", "url": release.repository}
    if not release.repository.startswith("oci://"):
        return kube_object(_SOURCE_API, "HelmRepository", name, flux.namespace, {}, spec=spec)
    artifact = {
        "url": f"{release.repository}/{release.chart.name}",
        "ref": {"semver": release.version or "*"},
        "layerSelector": {"mediaType": _CHART_LAYER, "operation": "copy"},
    }
    return kube_object(_SOURCE_API, "OCIRepository", name, flux.namespace, {}, spec=spec | artifact)


def _release(install: Install, flux: Flux, stage: Stage, release: Release, source: Data) -> tuple[Data, Data]:
    """A HelmRelease, and the ConfigMap with its values file."""
    name, values = names.object_name(stage.name), names.object_name(stage.name, "values")
    files = {"values.yaml": values_path(install.cluster, release.values), **release.set_files}
    data = {key: OutputFile(path) for key, path in files.items()}
    config_map = kube_object(
        "v1", "ConfigMap", values, flux.namespace, {"reconcile.fluxcd.io/watch": "Enabled"}, data=data
    )

    held = {"kind": "ConfigMap", "name": values}
    reference = {"kind": source["kind"], "name": source["metadata"]["name"]}
    chart: Data = {"chartRef": reference}
    if source["kind"] == "HelmRepository":
        chart = {
            "chart": {"spec": {"chart": release.chart.name, "version": release.version or "*", "sourceRef": reference}}
        }
    # As with the README's commands, nothing waits for pods: some mount a ConfigMap of a later stage.
    action = {"crds": "CreateReplace", "disableWait": True, "strategy": {"name": "RetryOnFailure"}}
    spec = {
        "interval": "10m",
        "releaseName": release.name,
        "targetNamespace": release.namespace,
        "storageNamespace": release.namespace,  # where the `helm` command looks for it too
        **chart,
        "install": {**action, "createNamespace": True, "serverSideApply": True},
        "upgrade": action,
        "valuesFrom": [
            held,
            *({**held, "valuesKey": key, "targetPath": key, "literal": True} for key in release.set_files),
        ],
    }
    helm_release = kube_object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, flux.namespace, {}, spec=spec)
    if stage.stays:
        for entry in (config_map, helm_release):
            entry["metadata"]["annotations"] = dict(_KEEP)
    return config_map, helm_release
