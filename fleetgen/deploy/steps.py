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
        yield Note("Uninstall", _uninstall(site, site.cluster in fleet_clusters(plan)))
    if not HUB.of(plan.fleet):
        yield Note(
            "Good to know", 'The spec has no `hub`, so `fleet/` goes to every cluster, and "fleet" means that cluster.'
        )
    yield Note("Good to know", "GPUs handed out by Dynamic Resource Allocation are not counted.")


def _pull_secrets(site: Site) -> Iterator[Step]:
    secrets = deploy_settings(site.fleet, site.cluster).pull_secrets
    commands = []
    for namespace in dict.fromkeys(release.namespace for release in releases(site)) if secrets else ():
        commands.append(f"kubectl create namespace {namespace} --dry-run=client -o yaml | kubectl apply -f -")
        commands += [
            f"kubectl create secret docker-registry {secret} --namespace {namespace} --from-file=.dockerconfigjson=FILE"
            for secret in secrets
        ]
    if commands:
        text = "FILE is a Docker `config.json` with the registry's credentials. Do this once, unless they exist."
        yield Step(site.name, 5, "Create the pull secrets", text, tuple(commands))


def _uninstall(site: Site, has_fleet: bool) -> str:
    folders = ["fleet"] * has_fleet + [names.folder(site.name)]
    delete = f"kubectl delete --ignore-not-found --namespace {site.cluster.stack.namespace} -k"
    commands = [f"{delete} {folder}/manifests" for folder in folders]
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
