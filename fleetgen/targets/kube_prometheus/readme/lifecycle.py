"""What a user does before and after the install, for all that a deployment has: pull secrets, pruning, uninstalling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.model import Site
from fleetgen.model.storage import homes
from fleetgen.plan.model import Plan
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.targets.artifacts import Deployment, Note, Part, Step
from fleetgen.targets.kube_prometheus.helm.releases import Release

# Every kind that an output may have had. What controllers make of ours can inherit our label, but not our name.
_KINDS = (
    "prometheusrules,servicemonitors,podmonitors,scrapeconfigs,alertmanagerconfigs,prometheuses,thanosrulers,"
    "configmaps,services,deployments,statefulsets,ingresses,networkpolicies,serviceaccounts,roles,rolebindings"
)


def upkeep(plan: Plan, deployment: Deployment) -> Iterator[Part]:
    for site in (cluster.site for cluster in plan.clusters):
        owners = [None, site.name] if site.cluster in homes(plan.fleet) else [site.name]
        folders, releases = [f"{names.folder(owner)}/manifests" for owner in owners], deployment.releases(site.name)
        yield from _pull_secrets(site, releases)
        yield Note("Remove what an update drops", _prune(site, folders))
        yield Note("Uninstall", _uninstall(site, folders, releases))


def _pull_secrets(site: Site, releases: Sequence[Release]) -> Iterator[Step]:
    secrets = deploy_settings(site.fleet, site.cluster).pull_secrets
    commands = []
    namespaces = [site.cluster.stack.namespace, *(ours.namespace for ours in releases if not ours.theirs)]
    for namespace in dict.fromkeys(namespaces) if secrets else ():
        commands.append(f"kubectl create namespace {namespace} --dry-run=client -o yaml | kubectl apply -f -")
        commands += [
            f"kubectl create secret docker-registry {secret} --namespace {namespace} --from-file=.dockerconfigjson=FILE"
            for secret in secrets
        ]
    if commands:
        text = "FILE is a Docker `config.json` with the registry's credentials. Do this once, unless they exist."
        yield Step(site.name, 5, "Create the pull secrets", text, tuple(commands))


def _prune(site: Site, folders: list[str]) -> str:
    """`kubectl apply --prune` passes over what was applied server-side."""
    namespace = f"--namespace {site.cluster.stack.namespace}"
    current = " && ".join(f"kubectl get {namespace} -o name -k {folder}" for folder in folders)
    return (
        f"`kubectl apply` deletes nothing. In `{site.name}`, after an update, this deletes the objects that have left "
        f"the output. Argo CD and Flux do that themselves.\n\n```sh\ncurrent=$({current}) &&\n"
        f"kubectl get {namespace} -o name --selector app.kubernetes.io/managed-by=fleetgen \\\n  {_KINDS} |\n"
        f'  grep /fleetgen- | grep -vxF "$current" | xargs -r kubectl delete {namespace}\n```'
    )


def _uninstall(site: Site, folders: list[str], releases: Sequence[Release]) -> str:
    delete = f"kubectl delete --ignore-not-found --namespace {site.cluster.stack.namespace} -k"
    commands = [f"{delete} {folder}" for folder in folders]
    text = f"In `{site.name}`. Volumes, Secrets and CRDs stay until you delete them."
    for release in reversed(releases):
        if release.chart == names.OPERATOR_CHART and not release.theirs:
            commands.append(f"# {release.undo()}")
            text += (
                " Removing the GPU Operator takes the driver and the device plugin with it, so that line is a comment."
            )
        else:
            commands.append(release.undo())
    if not site.cluster.stack.managed:
        text += " An upgrade with only your own values puts back what the patch changed."
    return "\n".join([text, "", "```sh", *commands, "```"])
