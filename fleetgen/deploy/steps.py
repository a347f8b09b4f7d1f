"""The steps that apply the manifests, check the result, and undo it all."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.deploy._fleet import fleet_clusters
from fleetgen.deploy._helm import releases
from fleetgen.deploy._parts import Note, Part, Step
from fleetgen.kit import Site
from fleetgen.plan.model import Plan
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.spec.sections.hub import HUB

# Every kind that an output may have had. Not pods or volume claims, which can inherit our label.
_KINDS = (
    "prometheusrules,servicemonitors,podmonitors,scrapeconfigs,alertmanagerconfigs,prometheuses,thanosrulers,"
    "configmaps,services,deployments,statefulsets,ingresses,networkpolicies"
)


def parts(plan: Plan) -> Iterator[Part]:
    for cluster in plan.fleet.clusters:
        namespace = cluster.stack.namespace
        apply = f"kubectl apply --server-side --namespace {namespace} -k"
        yield Step(
            cluster.name,
            40,
            "Apply the monitor and the rules",
            "",
            (f"{apply} {names.folder(cluster.name)}/manifests",),
        )
        if cluster in fleet_clusters(plan):
            yield Step(cluster.name, 50, "Apply the fleet's rules and dashboards", "", (f"{apply} fleet/manifests",))
        yield Step(
            cluster.name,
            90,
            "Check it",
            "After two minutes, `cluster:gpus_installed:sum` and `cluster:gpus_reporting:sum` at "
            "<http://localhost:9090> should both be your number of physical cards.",
            (f"kubectl port-forward --namespace {namespace} service/prometheus-operated 9090",),
        )
    for site in (cluster.site for cluster in plan.clusters):
        yield from _pull_secrets(site)
        owners = [None, site.name] if site.cluster in fleet_clusters(plan) else [site.name]
        folders = [f"{names.folder(owner)}/manifests" for owner in owners]
        yield Note("Remove what an update drops", _prune(site, folders))
        yield Note("Uninstall", _uninstall(site, folders))
    if not HUB.of(plan.fleet):
        yield Note(
            "Good to know", 'The spec has no `hub`, so `fleet/` goes to every cluster, and "fleet" means that cluster.'
        )
    yield Note("Good to know", "GPUs handed out by Dynamic Resource Allocation are not counted.")


def _pull_secrets(site: Site) -> Iterator[Step]:
    secrets = deploy_settings(site.fleet, site.cluster).pull_secrets
    commands = []
    namespaces = [site.cluster.stack.namespace, *(ours.namespace for ours in releases(site) if not ours.theirs)]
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
        f'  grep -vxF "$current" | xargs -r kubectl delete {namespace}\n```'
    )


def _uninstall(site: Site, folders: list[str]) -> str:
    delete = f"kubectl delete --ignore-not-found --namespace {site.cluster.stack.namespace} -k"
    commands = [f"{delete} {folder}" for folder in folders]
    text = f"In `{site.name}`. Volumes, Secrets and CRDs stay until you delete them."
    for release in reversed(releases(site)):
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
