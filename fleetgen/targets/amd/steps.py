"""The README's steps that install AMD's exporter, and its note on taking the exporter's configuration away."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator

from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.targets.amd.charts import OPERATOR
from fleetgen.targets.amd.config_map import config_folder
from fleetgen.targets.artifacts import Data, Note, Step
from fleetgen.targets.kubernetes import create_namespace
from fleetgen.targets.merge import value_at
from fleetgen.targets.releases import Release
from fleetgen.vendors.amd.exporter.settings import CONFIG_MAP, OPERATOR_EXPORTER
from fleetgen.vendors.amd.vendor import amd_settings

_CERT_MANAGER = (
    "kubectl get crd certificates.cert-manager.io ||\n"
    "  helm install cert-manager cert-manager --repo https://charts.jetstack.io --version v1.15.1 \\\n"
    "  --namespace cert-manager --create-namespace --set crds.enabled=true --wait"
)


def install(release: Release) -> Iterator[Step]:
    cluster = release.context.name
    yield _configure(release)
    if release.chart is not OPERATOR:
        text = "The exporter runs on the nodes of the spec's AMD pools. It needs their driver, and Kubernetes 1.29."
        yield Step(cluster, 33, "Install AMD's exporter", text, release.install(), (release,))
    elif release.existing:
        text = f"Use your release's name, if it differs. {release.advice}"
        yield Step(cluster, 33, "Patch AMD's GPU Operator", text, release.install(), (release,))
    else:
        yield from _cert_manager(release)
        yield Step(cluster, 33, "Install AMD's GPU Operator", _operator_advice(release), release.install(), (release,))


def _configure(release: Release) -> Step:
    cluster, exporter = release.context.name, amd_settings(release.context.cluster)
    text = "The exporter's pods do not start without this ConfigMap. They read a change to it without a restart."
    if release.chart is OPERATOR:
        text = (
            "Do this first, with Argo CD or Flux too: while this ConfigMap is missing, the operator acts on no part "
            "of its DeviceConfig, not even the device plugin."
        )
        if not exporter.config:
            text += (
                " **If the exporter runs already with a `config.json` of yours, name that file in "
                "`amd_exporter.config` and build again**, or it loses its prefix and its health thresholds."
            )
    apply = f"kubectl apply --server-side --namespace {release.namespace} -k {config_folder(cluster)}"
    commands = (apply,) if release.existing else (create_namespace(release.namespace), apply)
    return Step(
        cluster,
        31,
        "Apply the configuration of AMD's exporter",
        text,
        commands,
        applies={config_folder(cluster): release.namespace},
    )


def _cert_manager(release: Release) -> Iterator[Step]:
    """Only the operator's subchart for kernel modules has certificates."""
    if (kmm := release.raw.last("kmm.enabled")) and kmm.scalar is False:
        return
    context = release.context
    text = "AMD's GPU Operator needs it. This installs the version that AMD documents, unless the cluster has one."
    commands: tuple[str, ...] = (_CERT_MANAGER,)
    deploy = deploy_settings(context.fleet, context.cluster)
    if deploy.charts or deploy.registry:
        text, commands = "AMD's GPU Operator needs it. Unless the cluster has it, install it from your mirror.", ()
    yield Step(context.name, 32, "Install cert-manager", text, commands)


def _operator_advice(release: Release) -> str:
    text = (
        "It needs Kubernetes 1.29. fleetgen sets only the exporter's values, and by default the operator expects the "
        "nodes to have the `amdgpu` driver. If the operator is installed already, use its release's name, and first "
        "name your own values in `amd_gpu_operator.values_files`, or Helm resets them."
    )
    if len(release.context.cluster.vendors) > 1 and not release.raw.last("node-feature-discovery.enabled"):
        text += (
            " A cluster needs one Node Feature Discovery. If the other vendor's operator brings one, and it runs on "
            "AMD's nodes too, set `node-feature-discovery.enabled: false` in `amd_gpu_operator.values`."
        )
    return text


def patch(release: Release, values: Data) -> Iterator[Step]:
    """The step that gives the exporter's settings to a DeviceConfig that exists already.

    The chart's `crds.defaultCR.upgrade` would do so too, but it also resets the driver, the device plugin and the
    partitions to the Helm values, and AMD tells users to change those with `kubectl edit`.
    """
    if release.chart is not OPERATOR:
        return
    given = value_at(values, OPERATOR_EXPORTER) or {}
    # An empty `selector` would mean every node to the operator. The chart leaves empty values out too.
    exporter = {key: value for key, value in given.items() if value not in (None, {}, [], "")}
    text = (
        "After the first install, `helm upgrade` leaves the DeviceConfig alone. This changes the exporter's part of "
        "it and no other, which restarts only the exporter. Setting `crds.defaultCR.upgrade` would instead reset the "
        "whole DeviceConfig to the Helm values, with any driver or partitions that you set by `kubectl edit`."
    )
    command = _patch_command(release, exporter | {"enable": True, "config": {"name": CONFIG_MAP}})
    yield Step(release.context.name, 34, "Update the exporter in AMD's DeviceConfig", text, (command,))


def _patch_command(release: Release, exporter: Data) -> str:
    name = amd_settings(release.context.cluster).device_config
    body = shlex.quote(json.dumps({"spec": {"metricsExporter": exporter}}))
    return f"kubectl patch deviceconfig {name} --namespace {release.namespace} --type merge \\\n  --patch {body}"


def uninstall(release: Release) -> Note:
    cluster = release.context.name
    text = f"Then, in `{cluster}`, delete the configuration of AMD's exporter."
    commands = [f"kubectl delete --ignore-not-found --namespace {release.namespace} -k {config_folder(cluster)}"]
    if release.chart is OPERATOR:
        text += (
            " An operator that stays must first be told to do without it, or it stops acting on its DeviceConfig. If "
            'the exporter had a ConfigMap of yours, put `{"name": "YOURS"}` in the place of `null`.'
        )
        commands.insert(0, _patch_command(release, {"config": None}))
    return Note("Uninstall", "\n".join([text, "", "```sh", *commands, "```"]))
