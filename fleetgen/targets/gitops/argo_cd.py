"""Argo CD: an Application for each stage, since each has one namespace, and one more that holds them."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.spec.sections.gitops import ArgoCd
from fleetgen.targets.artifacts import Artifact, Data, OptionalObjects, values_path
from fleetgen.targets.gitops.stages import Install, Stage
from fleetgen.targets.kubernetes import kube_object

_OWN_CLUSTER = {"server": "https://kubernetes.default.svc"}
# By default, a wave does not wait for an Application's sync. One that lacks a CRD fails, and is tried again.
_RETRY = {"limit": 10, "backoff": {"duration": "30s", "factor": 2, "maxDuration": "5m"}}


def artifacts(install: Install, argo: ArgoCd) -> Iterator[Artifact]:
    folder, root = install.path("argo-cd"), install.path("argo-cd.yaml")
    yield OptionalObjects(f"{folder}/applications.yaml", tuple(_of_stage(install, argo, s) for s in install.stages))
    spec = {"source": _in_git(install, folder), "destination": {**_OWN_CLUSTER, "namespace": argo.namespace}}
    yield OptionalObjects(root, (_application(install, argo, (), spec),))
    elsewhere = "Run the command in Argo CD's cluster. " if install.cluster in argo.destinations else ""
    yield install.step("Argo CD", root, elsewhere)


def _application(install: Install, argo: ArgoCd, name: tuple[str, ...], spec: Data, *options: str) -> Data:
    policy = {"automated": {"prune": True}, "syncOptions": ["ServerSideApply=true", *options], "retry": _RETRY}
    return kube_object(
        "argoproj.io/v1alpha1",
        "Application",
        names.object_name(install.fleet, install.cluster, *name),
        argo.namespace,
        {},
        spec={"project": argo.project, **spec, "syncPolicy": policy},
    )


def _in_git(install: Install, folder: str = "") -> Data:
    path = {"path": install.git.located(folder)} if folder else {}
    return {"repoURL": install.git.repository, "targetRevision": install.git.branch, **path}


def _of_stage(install: Install, argo: ArgoCd, stage: Stage) -> Data:
    named = argo.destinations.get(install.cluster)
    spec: Data = {"destination": {**({"name": named.scalar} if named else _OWN_CLUSTER), "namespace": stage.namespace}}
    if release := stage.release:

        def in_output(path: str) -> str:
            return f"$output/{install.git.located(path)}"

        helm: Data = {
            "releaseName": release.name,
            "valueFiles": [in_output(values_path(install.cluster, release.values))],
        }
        if release.set_files:
            helm["fileParameters"] = [{"name": key, "path": in_output(path)} for key, path in release.set_files.items()]
        chart = {
            "repoURL": release.repository.removeprefix("oci://"),
            "chart": release.chart.name,
            "targetRevision": release.version or "*",
            "helm": helm,
        }
        spec["sources"] = [chart, {**_in_git(install), "ref": "output"}]
    else:
        spec["source"] = _in_git(install, stage.folder)
    application = _application(install, argo, (stage.name,), spec, "CreateNamespace=true")
    application["metadata"]["annotations"] = {"argocd.argoproj.io/sync-wave": str(stage.wave)}
    if not stage.stays:  # without the finalizer, a deleted Application leaves its objects
        application["metadata"]["finalizers"] = ["resources-finalizer.argocd.argoproj.io"]
    return application
