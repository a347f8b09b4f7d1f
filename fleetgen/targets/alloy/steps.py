"""The README's steps for an `alloy` cluster."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import ClusterPlan
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.sections.alloy import GATEWAY, GRAFANA_CLOUD, KERNEL_LOG, destination_of, kernel_log_selector
from fleetgen.targets.alloy.charts import alloy_release, crds_release
from fleetgen.targets.alloy.components import device_scrapes
from fleetgen.targets.artifacts import GOOD_TO_KNOW, Artifact, Note, Step, manifests_folder
from fleetgen.targets.kubernetes import create_namespace, create_secret
from fleetgen.targets.readme.check import check_step

_HOLDS = {"username": "the user name", "password": "the password", "token": "the token", "ca": "the CA's certificate"}


def steps(cluster: ClusterPlan, installs_crds: bool) -> Iterator[Artifact]:
    own = cluster.context.cluster
    yield from _credentials(cluster)
    if installs_crds:
        crds = crds_release(cluster.context)
        text = (
            "Alloy reads ServiceMonitors and PodMonitors, and its chart does not bring their CRDs. Skip this step if "
            "`kubectl get crd servicemonitors.monitoring.coreos.com podmonitors.monitoring.coreos.com` finds both."
        )
        yield Step(cluster.name, 15, "Install the monitors' CRDs", text, crds.install(), (crds,))
    release, replicas = alloy_release(cluster.context), GATEWAY.of(own)
    text = (
        f"{f'A gateway of {replicas} replicas' if replicas else 'One collector'} sends to <{destination_of(own).url}>. "
        "**If you run this chart already, first name its release in `stack.release` and its values in "
        "`stack.values_files`**: this command replaces a release's values with the generated ones."
    )
    yield Step(cluster.name, 20, "Install Alloy", text, release.install(), (release,))
    apply = f"kubectl apply --server-side --namespace {own.stack.namespace} -k {manifests_folder(cluster.name)}"
    yield Step(
        cluster.name,
        40,
        "Apply the monitors",
        "",
        (apply,),
        applies={manifests_folder(cluster.name): own.stack.namespace},
    )
    yield check_step(own, "in the hosted store")
    if KERNEL_LOG.of(own):
        yield Note(GOOD_TO_KNOW, f"In Loki, `{kernel_log_selector(own.name, 'NODE')}` is a GPU node's kernel log.")


def _credentials(cluster: ClusterPlan) -> Iterator[Step]:
    own = cluster.context.cluster
    if not (secrets := _secrets(cluster, own)):
        return
    lines = [
        "The collector does not start without these. DIR is a private folder with a file for each key, which has no "
        "newline at its end.",
        "",
        *(
            f"- `{key}` in `{name}`: {', and '.join(uses)}"
            for name, keys in secrets.items()
            for key, uses in keys.items()
        ),
    ]
    if destination_of(own).store == GRAFANA_CLOUD:
        lines += ["", "On Grafana Cloud, a user name is an instance's number, and a password an access policy's token."]
    commands = (
        create_secret(name, own.stack.namespace, {key: f"DIR/{key}" for key in keys}) for name, keys in secrets.items()
    )
    yield Step(
        own.name, 10, "Create the credentials", "\n".join(lines), (create_namespace(own.stack.namespace), *commands)
    )


def _secrets(cluster: ClusterPlan, own: Cluster) -> dict[str, dict[str, list[str]]]:
    """What each key holds, by Secret and key."""
    log = KERNEL_LOG.of(own)
    logins = {"metrics": destination_of(own).auth, "the kernel log": log.auth if log else {}}
    for scrape in device_scrapes(cluster):
        given = zip(("ca", "username", "password"), (scrape.declared.ca, *(scrape.declared.login or ())), strict=False)
        logins[f"`{scrape.name}`"] = {role: entry for role, entry in given if entry}
    found: dict[str, dict[str, list[str]]] = {}
    for purpose, auth in logins.items():
        for role, entry in auth.items():
            found.setdefault(entry.secret, {}).setdefault(entry.key, []).append(f"{_HOLDS[role]} for {purpose}")
    return found
