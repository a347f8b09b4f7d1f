"""The values of the GPU Operator and of dcgm-exporter's chart that change what the exporter reports, or where."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.checks.guards import is_off, is_on
from fleetgen.checks.nvidia_values import environment_guards
from fleetgen.checks.values.node_choice import node_choice_hazards
from fleetgen.checks.values.quantities import above, amount, below
from fleetgen.checks.values.settings import Hazard, Setting, always, reported, words
from fleetgen.dataclass import dataclass
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Problem
from fleetgen.spec.fleet import Pool
from fleetgen.vendors.nvidia.exporter import claims
from fleetgen.vendors.nvidia.exporter.settings import DcgmSettings
from fleetgen.vendors.nvidia.labels import GPU_RESOURCE, PRODUCT_LABEL
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings, nvidia_pools

# The flags that outrank each of the exporter's variables, as of dcgm-exporter 4.8.2 (`pkg/cmd/app.go`).
_FLAGS = {
    "DCGM_EXPORTER_COLLECTORS": ("collectors", "f"),
    "DCGM_EXPORTER_CONFIGMAP_DATA": ("configmap-data", "m"),
    "DCGM_EXPORTER_DEVICES_STR": ("devices", "d"),
    "DCGM_EXPORTER_INTERVAL": ("collect-interval", "c"),
    "DCGM_EXPORTER_KUBERNETES": ("kubernetes", "k"),
    "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS": ("kubernetes-enable-pod-labels",),
    "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID": ("kubernetes-enable-pod-uid",),
    "DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE": ("kubernetes-gpu-id-type",),
    "DCGM_EXPORTER_LISTEN": ("address", "a"),
    "DCGM_EXPORTER_USE_FAKE_GPUS": ("fake-gpus",),
    "DCGM_EXPORTER_USE_OLD_NAMESPACE": ("use-old-namespace", "o"),
    "DCGM_EXPORTER_WEB_CONFIG_FILE": ("web-config-file",),
    "DCGM_EXPORTER_XID_COUNT_WINDOW_SIZE": ("xid-count-window-size", "x"),
    "DCGM_POD_RESOURCES_KUBELET_SOCKET": ("pod-resources-kubelet-socket",),
    "KUBERNETES_ENABLE_DRA": ("kubernetes-enable-dra",),
    "KUBERNETES_VIRTUAL_GPUS": ("kubernetes-virtual-gpus",),
    "NVIDIA_RESOURCE_NAMES": ("nvidia-resource-names",),
}
_SOCKET_FOLDER = "/var/lib/kubelet/pod-resources"  # where both charts mount the kubelet's
_UNMEASURED = "the exporter names no pod, and every held GPU is unmeasured"
_NO_TARGET = "Prometheus cannot scrape the exporter, and every held GPU is unmeasured"


@dataclass(frozen=True)
class _Exporter:
    """The user's values for whichever chart runs the exporter in a cluster."""

    cluster: ClusterPlan
    settings: DcgmSettings
    pools: tuple[Pool, ...]
    root: Setting

    @property
    def own_chart(self) -> bool:
        return self.settings.install == "chart"

    @property
    def environment(self) -> Setting:
        return self.root["extraEnv" if self.own_chart else "dcgmExporter.env"]

    def flag(self, variable: str) -> Setting:
        return self.root["arguments" if self.own_chart else "dcgmExporter.args"].flag(*_FLAGS[variable])

    def option(self, variable: str) -> Setting:
        """The flag that outranks a variable, or else the variable."""
        return self.flag(variable) or self.environment.variable(variable)


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_with(NVIDIA):
        settings = dcgm_settings(cluster.context.cluster)
        if settings.raw.whole.entries:
            pools = tuple(pool for pool in nvidia_pools(cluster.context.cluster) if pool.allocation.has_exporter)
            exporter = _Exporter(cluster, settings, pools, Setting.root(settings.raw))
            of_chart = (_own_chart,) if exporter.own_chart else (_operator_mode, _operator)
            for table in (_sampling, _holders, _claims, _devices, _address, *of_chart):
                yield from reported(table(exporter))


def _sampling(exporter: _Exporter) -> Iterator[Hazard]:
    for variable, (harms, why) in environment_guards(exporter.cluster).items():  # the variables are refused
        if (flag := exporter.flag(variable)).name not in ("-f", "--collectors"):  # and so are these two
            yield Hazard(flag, harms, f"it outranks `{variable}`, and {why}")
    for variable in _FLAGS:
        effect = "fleetgen cannot check this variable, which changes what the rules read"
        yield Hazard(exporter.environment.entry(variable)["valueFrom"], always, effect, "Give it a `value`.")
    interval = exporter.cluster.context.fleet.interval
    effect = f"the exporter samples less often than every {interval}s: its values repeat, and may look frozen"
    fix = "Remove it, or raise `collection.interval` to match."
    yield Hazard(exporter.flag("DCGM_EXPORTER_INTERVAL"), above(1000 * interval), effect, fix)
    memory = exporter.root["resources.limits.memory" if exporter.own_chart else "dcgmExporter.resources.limits.memory"]
    effect = "the exporter has less than half of the 512Mi that its own chart gives it, and may be killed"
    yield Hazard(memory, below(amount("256Mi")), effect, "Raise it to 512Mi.")
    window = exporter.option("DCGM_EXPORTER_XID_COUNT_WINDOW_SIZE")
    yield Hazard(window, below(2000 * interval), f"an XID can pass unseen by a scrape every {interval}s")
    yield Hazard(window, above(600_000), "the XID alerts last longer than they say, and miss a repeat")


def _holders(exporter: _Exporter) -> Iterator[Hazard]:
    settings = exporter.settings
    id_type, plugin = ("device-name", "GKE's") if settings.gke_plugin else ("uid", "NVIDIA's")
    yield Hazard(
        exporter.option("DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE"),
        lambda given: given != id_type,
        f"with {plugin} device plugin {_UNMEASURED}",
        "Remove it, or name the plugin that runs in `exporter.device_plugin`.",
    )
    mounts = [_SOCKET_FOLDER, *(str(mount["mountPath"].data) for mount in exporter.root["extraVolumeMounts"])]
    effect = f"the socket is outside the mounted `{_SOCKET_FOLDER}`: {_UNMEASURED}"
    socket = exporter.option("DCGM_POD_RESOURCES_KUBELET_SOCKET")
    yield Hazard(socket, lambda path: not str(path).startswith(tuple(mounts)), effect)
    if settings.virtual_gpus:
        effect = "the exporter names one pod on each shared card, and the others are unmeasured"
        yield Hazard(exporter.flag("KUBERNETES_VIRTUAL_GPUS"), is_off, effect)
    if settings.needs_host_pids:
        effect = "each pod's own utilization reads 0"
        yield Hazard(exporter.option("DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID"), is_off, effect)
    renamed = {pool.shared_resource for pool in exporter.pools} - {GPU_RESOURCE}
    effect = f"pods that hold {', '.join(sorted(renamed))} are unmeasured"
    fix = "Move the names to the variable `NVIDIA_RESOURCE_NAMES`, where they are merged."
    yield Hazard(exporter.flag("NVIDIA_RESOURCE_NAMES"), lambda listed: renamed - {*words(listed)}, effect, fix)


def _claims(exporter: _Exporter) -> Iterator[Hazard]:
    settings, variable = exporter.settings, exporter.option(claims.DRA_VARIABLE)
    if settings.dra_mode:
        effect = "the exporter's pod lists that variable twice, since the operator's DRA mode sets it too"
        yield Hazard(exporter.environment.variable(claims.DRA_VARIABLE), always, effect)
    elif claims.with_claims(exporter.pools) and not settings.is_at_least(claims.FIRST_WITH_V1):
        effect = (
            f"an exporter older than {claims.FIRST_WITH_V1} may never start: it waits for `resource.k8s.io/v1beta1`, "
            "which Kubernetes 1.34 does not serve by default"
        )
        yield Hazard(variable or exporter.root["kubernetesDRA.enabled"], is_on, effect)
    if settings.enables_dra:
        yield Hazard(exporter.flag(claims.DRA_VARIABLE), is_off, "the exporter does not name the pods of claims")


def _devices(exporter: _Exporter) -> Iterator[Hazard]:
    devices, sliced = exporter.option("DCGM_EXPORTER_DEVICES_STR"), [bool(pool.mig) for pool in exporter.pools]
    chosen, most = str(devices.data), max((pool.gpus_per_node.max for pool in exporter.pools), default=0)
    effect = ""
    if "+" in chosen and not exporter.settings.is_at_least("4.8.3"):
        effect = "an exporter older than 4.8.3 does not start"
    elif ":" in chosen and (any(sliced) or not _names_cards(chosen, most)):
        effect = "the exporter reports only those devices, and any other seems to be missing"
    elif chosen == "g" and any(sliced):
        effect = "the exporter reports no MIG instance, and their pods are unmeasured"
    elif chosen == "i" and not all(sliced):
        effect = "the exporter reports no whole card, and those seem to be missing"
    elif chosen in ("f", "i") and exporter.settings.reports_partitioned_cards:
        effect = "the exporter reports a MIG card only as its instances, and the card's XIDs raise no alert"
    yield Hazard(devices, lambda value: effect, effect)
    yield Hazard(exporter.option("DCGM_EXPORTER_USE_FAKE_GPUS"), is_on, "the exporter runs in its mode for tests")


def _names_cards(devices: str, cards: int) -> bool:
    """Whether a list of devices, such as `g:0-3,4,5`, has each of a node's cards."""
    kind, _, listed = devices.partition(":")
    ranges = [(amount(part.partition("-")[0]), amount(part.rpartition("-")[2])) for part in words(listed)]
    return kind == "g" and all(any(first <= card <= last for first, last in ranges) for card in range(cards))


def _address(exporter: _Exporter) -> Iterator[Hazard]:
    service = exporter.root["service"]
    port = str(service["port"].data or 9400) if exporter.own_chart else "9400"
    address = exporter.option("DCGM_EXPORTER_LISTEN") or service["address"]

    def unreachable(given: object) -> bool:
        host, _, listens = str(given).rpartition(":")
        return listens != port or host in ("localhost", "127.0.0.1", "[::1]")

    yield Hazard(address, unreachable, _NO_TARGET, f"Make it `:{port}`, the port of the exporter's Service.")
    if not address:
        fix = f"Set `service.address` to `:{port}` too."
        yield Hazard(service["port"], lambda given: port != "9400", _NO_TARGET, fix)
    effect = f"if that file asks for TLS or a password, {_NO_TARGET}"
    yield Hazard(exporter.option("DCGM_EXPORTER_WEB_CONFIG_FILE"), words, effect)


def _own_chart(exporter: _Exporter) -> Iterator[Hazard]:
    root = exporter.root
    yield from node_choice_hazards(root, exporter.pools, "exporter")
    security = root["securityContext"]
    privileged = security["privileged"].data if security["privileged"] else exporter.settings.gke_plugin
    if any(model.profiling for pool in exporter.pools for model in pool.models):
        effect = "the exporter may not read the profiling fields, which say how busy a card is"
        if not privileged:
            added, fix = security["capabilities.add"], "Add `SYS_ADMIN`."
            yield Hazard(added, lambda listed: {"SYS_ADMIN", "ALL"}.isdisjoint(words(listed)), effect, fix)
        yield Hazard(security["runAsUser"], bool, effect, "Run it as user 0.")


def _operator_mode(exporter: _Exporter) -> Iterator[Hazard]:
    root, settings, switch = exporter.root, exporter.settings, exporter.root["gpuCluster.deployCR"]
    if not claims.has_dra_mode(settings.operator_version):
        effect = f"nothing changes: gpu-operator {settings.operator_version} has no DRA mode"
        yield Hazard(switch, is_on, effect, f"Remove it, or run {claims.FIRST_DRA_MODE} or later.")
    elif plugin_pools := claims.with_plugin(exporter.pools):
        effect = f"the operator runs no device plugin for {', '.join(f'`{pool.name}`' for pool in plugin_pools)}"
        if not claims.with_claims(exporter.pools):
            effect += ", and renames the exporter's Service, which the monitor then misses"
        yield Hazard(switch, is_on, effect, "Give every pool `allocation: dra`, or remove it.")
    elif not is_off(root["clusterPolicy.deployCR"].data):
        effect = "the chart refuses to render, as it would write a ClusterPolicy too"
        yield Hazard(switch, is_on, effect, "Set `clusterPolicy.deployCR` to `false`.")
    if not settings.dra_mode:
        effect = "the chart writes no ClusterPolicy, and the generated settings of the exporter have no effect"
        fix = "Remove it, or copy the generated `dcgmExporter` settings into your own ClusterPolicy."
        yield Hazard(root["clusterPolicy.deployCR"], is_off, effect, fix)


def _operator(exporter: _Exporter) -> Iterator[Hazard]:
    """The hazards of the values that only a ClusterPolicy reads."""
    root, pools = exporter.root, exporter.pools
    if exporter.settings.dra_mode:
        return
    if root["sandboxWorkloads.enabled"].data:
        effect = "nodes without a `nvidia.com/gpu.workload.config` label get no exporter and no device plugin"
        fix = "Label the pools' nodes with `nvidia.com/gpu.workload.config=container`."
        yield Hazard(root["sandboxWorkloads.defaultWorkload"], lambda kind: str(kind).startswith("vm-"), effect, fix)
    if by_model := [f"`{pool.name}`" for pool in pools if PRODUCT_LABEL in pool.selector]:
        effect = (
            f"the operator does not set `{PRODUCT_LABEL}`, by which the nodes of {', '.join(by_model)} are selected"
        )
        yield Hazard(root["gfd.enabled"], is_off, effect, "Remove it, or give each pool another `selector`.")
    if is_off(root["devicePlugin.enabled"].data):
        return
    config = root["devicePlugin.config"]
    if not config["name"].filled:  # a node's own configuration may choose another strategy
        for pool in claims.with_plugin(pools):
            if pool.mig and root["mig.strategy"].data != (strategy := "single" if pool.mig.single else "mixed"):
                effect = f"the nodes of `{pool.name}`, whose strategy is `{strategy}`, offer other resources"
                yield Hazard(root["mig.strategy"], always, effect, "Make the pool's `mig.strategy` agree with it.")
    default = Setting(f"{config.name}.data.{config['default'].data}", config["data"].value[str(config["default"].data)])
    declared = {pool.plugin_replicas for pool in pools}
    for kind in ("timeSlicing", "mps"):
        for resource in default.parsed()[f"sharing.{kind}.resources"]:
            effect = "nodes share their cards in a way that no pool declares, and the budget is too low"
            fix = "Give the pool `sharing: {replicas: N}`, with that number."
            yield Hazard(resource["replicas"], lambda count: amount(count) not in declared, effect, fix)
