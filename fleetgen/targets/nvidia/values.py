"""The values that make the GPU Operator, or NVIDIA's own chart, run dcgm-exporter as the rules need it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.model import ClusterContext
from fleetgen.plan.model import ClusterPlan
from fleetgen.spec.fleet import Pool, Selector
from fleetgen.spec.sections.deploy import Deploy, deploy_settings
from fleetgen.targets.artifacts import Artifact, Data, Step, Values
from fleetgen.targets.kubernetes import match_expressions
from fleetgen.targets.nvidia.charts import NVIDIA_IMAGES, OPERATOR, exporter_release
from fleetgen.targets.placement import mirrored, pull_secrets
from fleetgen.targets.releases import Release
from fleetgen.vendors.nvidia.exporter import versions
from fleetgen.vendors.nvidia.exporter.claims import DRA_VARIABLE, with_claims
from fleetgen.vendors.nvidia.exporter.counters_file import counters_file
from fleetgen.vendors.nvidia.labels import DEPLOY_PLUGIN_LABEL, GPU_RESOURCE, PRESENT_LABEL
from fleetgen.vendors.nvidia.vendor import dcgm_settings, nvidia_pools

# Labels that mark a node with NVIDIA cards, so that one in no pool gets an exporter too.
_GPU_NODES: tuple[Selector, ...] = (
    {PRESENT_LABEL: ("true",)},
    {"cloud.google.com/gke-accelerator": ()},
    {"kubernetes.azure.com/accelerator": ("nvidia",)},
    {"karpenter.k8s.aws/instance-gpu-manufacturer": ("nvidia",)},
)


def exporter_install(cluster: ClusterPlan) -> Iterator[Artifact]:
    """The values and the README step of the release that runs the exporter, if fleetgen manages one."""
    context = cluster.context
    if not (release := exporter_release(context)):
        return
    counters = "".join(f"{row.line}\n" for row in counters_file(context, cluster.scraped))
    operator = release.chart is OPERATOR
    yield Values(cluster.name, release.values, (_operator_values if operator else _chart_values)(cluster, counters))
    if not release.existing:  # a release that runs already keeps its image and its placement
        deploy = deploy_settings(context.fleet, context.cluster)
        placement = _operator_placement(deploy) if operator else _chart_placement(context, deploy)
        yield Values(cluster.name, release.values, placement)
    yield _install(release)


def _environment(cluster: ClusterPlan) -> list[Data]:
    context, exporter = cluster.context, dcgm_settings(cluster.context.cluster)
    environment = {"DCGM_EXPORTER_INTERVAL": str(context.fleet.interval * 1000)}
    if exporter.operator_version and versions.release(exporter.operator_version) < (25,):
        # These operators keep their defaults in the list that ours replaces.
        environment |= {"DCGM_EXPORTER_LISTEN": ":9400", "DCGM_EXPORTER_KUBERNETES": "true"}
    if exporter.virtual_gpus:
        environment["KUBERNETES_VIRTUAL_GPUS"] = "true"
    if renamed := sorted({pool.shared_resource for pool in nvidia_pools(context.cluster)} - {GPU_RESOURCE}):
        environment["NVIDIA_RESOURCE_NAMES"] = ",".join(renamed)
    if exporter.reports_partitioned_cards:
        environment["DCGM_EXPORTER_DEVICES_STR"] = "g+i"
    if exporter.gke_plugin:
        environment["DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE"] = "device-name"
    if exporter.enables_dra and exporter.install == "operator":
        environment[DRA_VARIABLE] = "true"
    return [{"name": name, "value": value} for name, value in environment.items()]


def _own_monitor(cluster: ClusterPlan) -> Data:
    """Switches the chart's own ServiceMonitor off, unless the user keeps their scrape."""
    own = cluster.context.cluster
    kept = dcgm_settings(own).scraped_elsewhere and own.stack.mode != "plain"  # there, the chart would lack its CRD
    return {} if kept else {"serviceMonitor": {"enabled": False}}


def _operator_values(cluster: ClusterPlan, counters: str) -> Data:
    # The file is a subPath mount, so only a new name makes the pods restart and read it.
    name = names.object_name("dcgm-counters", names.digest(counters))
    values = {"enabled": True, "config": {"name": name, "create": True, "data": counters}, "env": _environment(cluster)}
    if dcgm_settings(cluster.context.cluster).needs_host_pids:
        values |= {"hostPID": True, "enablePodUID": True}
    if dcgm_settings(cluster.context.cluster).enables_dra:
        values["enablePodUID"] = True  # without it the operator mounts no token, and the exporter ignores claims
    return {"dcgmExporter": values | _own_monitor(cluster)}


def _operator_placement(deploy: Deploy) -> Data:
    values: Data = {"imagePullSecrets": list(deploy.pull_secrets)} if deploy.pull_secrets else {}
    if deploy.registry:
        values["repository"] = mirrored(NVIDIA_IMAGES, deploy.registry)
    return {"dcgmExporter": values}


def _chart_values(cluster: ClusterPlan, counters: str) -> Data:
    volume, file = "exporter-metrics-volume", "default-counters.csv"
    config_map = {"name": "exporter-metrics-config-map", "items": [{"key": "metrics", "path": file}]}
    values: Data = {
        "customMetrics": counters,
        "podAnnotations": {"checksum/counters": names.digest(counters)},  # nothing else restarts the pods on an edit
        "extraEnv": _environment(cluster),
        # The chart mounts the counters by these two defaults, which any other entry would replace.
        "extraConfigMapVolumes": [{"name": volume, "configMap": config_map}],
        "extraVolumeMounts": [{"name": volume, "mountPath": f"/etc/dcgm-exporter/{file}", "subPath": file}],
    }
    if dcgm_settings(cluster.context.cluster).needs_host_pids:
        values |= {"hostPID": True, "kubernetes": {"enablePodUID": True}}
    if dcgm_settings(cluster.context.cluster).enables_dra:
        values["kubernetesDRA"] = {"enabled": True}  # the variable, the token and the rights
    return values | _own_monitor(cluster)


def _chart_placement(context: ClusterContext, deploy: Deploy) -> Data:
    """The exporter chart's values for its image and nodes.

    By default the chart puts a pod on every node, where it crashes without a card, and none on a tainted one.
    """
    terms = list(_node_terms(nvidia_pools(context.cluster)))
    values: Data = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "tolerations": [{"operator": "Exists"}],
        **pull_secrets(deploy),
    }
    if deploy.registry:
        values["image"] = {"repository": mirrored(f"{NVIDIA_IMAGES}/dcgm-exporter", deploy.registry)}
    if dcgm_settings(context.cluster).gke_plugin:
        # GKE has no NVIDIA container runtime to mount the driver and the devices.
        driver = "nvidia-install-dir-host"
        values |= {
            "extraHostVolumes": [{"name": driver, "hostPath": "/home/kubernetes/bin/nvidia"}],
            "extraVolumeMounts": [{"name": driver, "mountPath": "/usr/local/nvidia", "readOnly": True}],
            "securityContext": {"privileged": True, "allowPrivilegeEscalation": True},
            "priorityClassName": "",  # outside kube-system, GKE admits the chart's class only under a quota
        }
    return values


def _node_terms(pools: Sequence[Pool]) -> Iterator[Data]:
    """The affinity's alternatives. A node is in the first pool that selects it, which may have no exporter."""
    avoided: list[Selector] = []
    for pool in pools:
        if pool.allocation.has_exporter:
            yield from _terms_outside(pool.selector, avoided)
        else:
            avoided.append(pool.selector)
    for selector in _GPU_NODES:
        yield from _terms_outside(selector, avoided)


def _terms_outside(selector: Selector, avoided: Sequence[Selector]) -> Iterator[Data]:
    """The terms for nodes that match the selector and no avoided one. A node escapes one by any of its labels."""
    escapes: list[dict[str, set[str]]] = [{}]
    for other in avoided:
        if any(selector.get(key) and set(values).isdisjoint(selector[key]) for key, values in other.items()):
            continue
        widened = (
            escape | {key: {*escape.get(key, ()), *values}} for escape in escapes for key, values in other.items()
        )
        escapes = []
        for escape in widened:
            # Dropping the terms that an earlier one implies keeps pools that share a label from doubling their count.
            if not any(all(values <= escape.get(key, set()) for key, values in kept.items()) for kept in escapes):
                escapes.append(escape)
    for escape in escapes:
        negated = ({"key": key, "operator": "NotIn", "values": sorted(values)} for key, values in escape.items())
        yield {"matchExpressions": [*match_expressions(selector)["matchExpressions"], *negated]}


def _runs_plugin_beside_claims(context: ClusterContext) -> bool:
    exporter = dcgm_settings(context.cluster)
    plugin = exporter.raw.last("devicePlugin.enabled")
    return bool(with_claims(context.pools)) and not exporter.dra_mode and (not plugin or bool(plugin.scalar))


def _install(release: Release) -> Step:
    operator = release.chart is OPERATOR
    subject = "the GPU Operator" if operator else "dcgm-exporter"
    if release.existing:
        title = f"Patch {subject}"
        text = "Use your release's name, if it differs. This restarts the exporter and nothing else. "
        if release.context.cluster.stack.kube_prometheus:
            text += "Go straight on to the manifests, which bring its monitor. "
        text += release.advice
        if dcgm_settings(release.context.cluster).dra_mode is not False:
            text += " Do not leave your values out: Helm would take an operator in DRA mode back to the device plugin."
    else:
        title, text = f"Install {subject}", "The exporter runs on the nodes of the spec's pools, whatever their taints."
        if operator:
            text = (
                "fleetgen sets only the exporter's values. If the operator is installed already, use its release's "
                "name, and first name your own values in `gpu_operator.values_files`, or Helm resets your driver, MIG "
                "and sharing settings."
            )
        if operator and _runs_plugin_beside_claims(release.context):
            text += (
                " Its device plugin would also offer the cards of the `dra` pools, so label their nodes "
                f"`{DEPLOY_PLUGIN_LABEL}=false` first."
            )
        if not release.version:
            text += " The spec names no version, and these values need v25.3 or later: add `--version` to pin one."
    return Step(release.context.name, 30, title, text, release.install(), (release,))
