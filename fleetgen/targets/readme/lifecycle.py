"""The README's steps before and after the install: creating pull secrets, pruning and uninstalling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.model import ClusterContext
from fleetgen.plan.model import Plan
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.targets.artifacts import Artifact, Deployment, Note, Step, manifest_owners, manifests_folder
from fleetgen.targets.kubernetes import create_namespace, create_secret
from fleetgen.targets.releases import Release

# Every kind that an output may have had. Objects that controllers derive can inherit our label, but not our name.
_OPERATOR_KINDS = (
    "prometheusrules,servicemonitors,podmonitors,scrapeconfigs,alertmanagerconfigs,prometheuses,thanosrulers"
)
_KINDS = (
    "configmaps,services,deployments,statefulsets,ingresses,networkpolicies,serviceaccounts,roles,rolebindings,"
    "clusterroles,clusterrolebindings"
)


def lifecycle_steps(plan: Plan, deployment: Deployment) -> Iterator[Artifact]:
    for context in (cluster.context for cluster in plan.clusters):
        folders = [manifests_folder(owner) for owner in manifest_owners(plan.fleet, context.cluster)]
        folders = [folder for folder in folders if any(manifest.folder == folder for manifest in deployment.manifests)]
        releases = deployment.releases(context.name)
        yield from _pull_secrets(context, releases)
        if folders:
            yield Note("Remove what an update drops", _prune(context, folders))
        yield Note("Uninstall", _uninstall(context, folders, releases))


def _pull_secrets(context: ClusterContext, releases: Sequence[Release]) -> Iterator[Step]:
    if not (secrets := deploy_settings(context.fleet, context.cluster).pull_secrets):
        return
    commands = []
    namespaces = [context.cluster.stack.namespace, *(release.namespace for release in releases if not release.existing)]
    for namespace in dict.fromkeys(namespaces):
        commands.append(create_namespace(namespace))
        commands += [
            create_secret(name, namespace, {".dockerconfigjson": "FILE"}, "docker-registry") for name in secrets
        ]
    text = "FILE is a Docker `config.json` with the registry's credentials. Do this once, unless the Secrets exist."
    yield Step(context.name, 5, "Create the pull secrets", text, tuple(commands))


def _prune(context: ClusterContext, folders: list[str]) -> str:
    """The README's text on pruning. `kubectl apply --prune` would skip objects that were applied server-side."""
    namespace = f"--namespace {context.cluster.stack.namespace}"
    kinds = f"{_OPERATOR_KINDS},{_KINDS}" if context.cluster.stack.kube_prometheus else _KINDS
    if context.cluster.stack.mode == "alloy":
        kinds = f"servicemonitors,podmonitors,{_KINDS}"
    current = " && ".join(f"kubectl get {namespace} -o name -k {folder}" for folder in folders)
    return (
        f"`kubectl apply` deletes nothing. In `{context.name}`, after an update, this deletes the objects that have "
        f"left the output. Argo CD and Flux do that themselves.\n\n```sh\ncurrent=$({current}) &&\n"
        f"kubectl get {namespace} -o name --selector app.kubernetes.io/managed-by=fleetgen \\\n  {kinds} |\n"
        f'  grep /fleetgen- | grep -vxF "$current" | xargs -r kubectl delete {namespace}\n```'
    )


def _uninstall(context: ClusterContext, folders: list[str], releases: Sequence[Release]) -> str:
    delete = f"kubectl delete --ignore-not-found --namespace {context.cluster.stack.namespace} -k"
    commands = [f"{delete} {folder}" for folder in folders]
    text = f"In `{context.name}`. Volumes, Secrets and CRDs stay until you delete them."
    for release in reversed(releases):
        if release.chart.uninstall_warning and not release.existing:
            commands.append(f"# {release.undo()}")
            text += f" {release.chart.uninstall_warning}"
        else:
            commands.append(release.undo())
    if context.cluster.stack.mode == "plain":
        text += " First give Prometheus, Alertmanager and Grafana their own files back."
    if not context.cluster.stack.managed and any(release.existing for release in releases):
        text += " An upgrade with only your own values puts back what the patch changed."
    return "\n".join([text, "", "```sh", *commands, "```"])
