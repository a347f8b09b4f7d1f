"""The settings of AMD's charts and of its exporter that change what the exporter reports, or where."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.checks.guards import is_off, is_on
from fleetgen.checks.values.node_choice import node_choice_hazards
from fleetgen.checks.values.settings import DEFEATS, Hazard, Setting, always, reported
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.fleet import Pool
from fleetgen.vendors.amd.exporter.config_reader import setting
from fleetgen.vendors.amd.exporter.settings import (
    DEFAULT_DEVICE_CONFIG,
    OPERATOR_EXPORTER,
    AmdSettings,
)
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.labels import PRESENT_LABEL, VIRTUAL_PRESENT_LABEL
from fleetgen.vendors.amd.vendor import AMD, amd_settings

HARMFUL_CONFIG = Check(
    "amd-exporter/harmful-config",
    "This setting of the exporter's `config.json` takes away something that the rules need.",
    warning=True,
)
UNSELECTED = Check(
    "amd-exporter/virtual-functions",
    "By default AMD's GPU Operator leaves out the nodes whose cards are virtual functions, as in a cloud's VMs.",
    warning=True,
)
TWO_DEVICE_CONFIGS = Check(
    "amd-exporter/two-device-configs", "AMD's GPU Operator lets only one DeviceConfig select a node.", warning=True
)

_PHYSICAL, _VIRTUAL = PRESENT_LABEL, VIRTUAL_PRESENT_LABEL
_READ_LABELS = ("namespace", "pod", "container", "serial_number")  # the exporter lets a custom label replace these
_VIRTUAL_FIX = f'Set `deviceConfig.spec.selector` to `{{{_VIRTUAL}: "true", {_PHYSICAL}: null}}`'


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_with(AMD):
        if not (pools := AMD_EXPORTER.pools_of(cluster.context)):
            continue
        exporter = amd_settings(cluster.context.cluster)
        root = Setting.root(exporter.raw)
        yield from _config(exporter)
        if exporter.install == "existing":
            yield from _unpublished(cluster, exporter)
        elif exporter.install == "chart":
            yield from reported(_own_chart(root, pools))
        else:
            yield from reported(_operator(root, exporter, pools))
            yield from _unselected(root, exporter, pools)
            yield from _second_device_config(root, exporter)


def _config(exporter: AmdSettings) -> Iterator[Problem]:
    def harm(name: str, effect: str) -> Problem:
        return HARMFUL_CONFIG(exporter.at, f"this file sets `{name}`, so {effect}", "Remove that setting.")

    if setting(exporter.config, "GPUConfig", "Selector"):
        yield harm("GPUConfig.Selector", "the exporter reports only those devices, and any other seems to be missing")
    health = setting(exporter.config, "CommonConfig", "HealthService")
    if health is not None and health.get("Enable") is not True:
        yield harm("CommonConfig.HealthService", "without `Enable: true` there Kubernetes is told of no failed card")
    for key in ("CustomLabels", "ExtraPodLabels"):
        for label in setting(exporter.config, "GPUConfig", key) or ():
            if label.lower() in _READ_LABELS:
                yield harm(
                    f"GPUConfig.{key}.{label}", f"the label `{label.lower()}`, which the rules read, is replaced"
                )


def _unpublished(cluster: ClusterPlan, exporter: AmdSettings) -> Iterator[Problem]:
    """The fields that an exporter which the output does not configure leaves out. With no list it has them all."""
    listed = {name.upper() for name in setting(exporter.config, "GPUConfig", "Fields") or ()}
    read = {metric.name.upper() for metric in cluster.scraped if metric.source is AMD_EXPORTER}
    if listed and (missing := sorted(read - listed)):
        cause = f"this file's `GPUConfig.Fields` lack {len(missing)} that the rules read, so those rules stay silent"
        yield HARMFUL_CONFIG(exporter.at, cause, f"Have the exporter's owner add {', '.join(missing)}.")


def _own_chart(root: Setting, pools: Sequence[Pool]) -> Iterator[Hazard]:
    yield from node_choice_hazards(root, pools, "exporter")
    effect = "the exporter's pod waits for a network card's driver too, and the chart does not support both at once"
    yield Hazard(root["monitor.resources.nic"], is_on, effect, "Install the chart a second time for network cards.")
    yield Hazard(root["args"].flag("monitor-gpu"), is_off, "the exporter reports no GPU")
    effect = "Prometheus cannot scrape the exporter, and every held GPU is unmeasured"
    yield Hazard(root["args"].flag("bind"), lambda host: host in ("localhost", "127.0.0.1", "::1"), effect)


def _operator(root: Setting, exporter: AmdSettings, pools: Sequence[Pool]) -> Iterator[Hazard]:
    spec = root["deviceConfig.spec"]
    if exporter.device_config == DEFAULT_DEVICE_CONFIG and not exporter.has_other_readers:
        effect = "the chart writes no DeviceConfig, and the generated settings of the exporter have no effect"
        fix = "Remove it, or name your own DeviceConfig in `amd_gpu_operator.device_config`."
        yield Hazard(root["crds.defaultCR.install"], is_off, effect, fix)
    for key in ("enabled", "prometheus.serviceMonitor.enabled"):
        yield Hazard(root[OPERATOR_EXPORTER][key], always, "nothing changes: the chart's key is `enable`")
    if by_model := [f"`{pool.name}`" for pool in pools if AMD.product_label in pool.selector]:
        effect = f"the operator does not set `{AMD.product_label}`, which selects the nodes of {', '.join(by_model)}"
        fix = "Remove it, or give each pool another `selector`."
        yield Hazard(spec["devicePlugin.enableNodeLabeller"], is_off, effect, fix)
    if requested := [f"`{pool.name}`" for pool in pools if pool.allocation.name == "device-plugin"]:
        effect = f"unless another device plugin runs, the nodes of {', '.join(requested)} offer no GPU that is counted"
        yield Hazard(spec["devicePlugin.enableDevicePlugin"], is_off, effect)
    effect = "the nodes' cards go to virtual machines, and no pod can hold one"
    yield Hazard(spec["driver.driverType"], lambda kind: str(kind).endswith("-passthrough"), effect)


def _second_device_config(root: Setting, exporter: AmdSettings) -> Iterator[Problem]:
    own = exporter.device_config != DEFAULT_DEVICE_CONFIG
    if own and not exporter.has_other_readers and not is_off(root["crds.defaultCR.install"].data):
        cause = f"a first install of the chart writes the DeviceConfig `default` beside your `{exporter.device_config}`"
        fix = "Set `crds.defaultCR.install: false` in `amd_gpu_operator.values`."
        yield TWO_DEVICE_CONFIGS(exporter.at, cause, fix)


def _unselected(root: Setting, exporter: AmdSettings, pools: Sequence[Pool]) -> Iterator[Problem]:
    """The pools that the DeviceConfig's selector leaves without an exporter. Only the pools' own labels are known."""
    if exporter.device_config != DEFAULT_DEVICE_CONFIG:
        return
    own, shared = root[OPERATOR_EXPORTER]["selector"].filled, root["deviceConfig.spec.selector"]
    given = own or shared
    # Helm adds the user's labels to the chart's default one, which only `null` takes away.
    labels = {**({} if own else {_PHYSICAL: "true"}), **{key: value.scalar for key, value in given.value.items()}}
    wanted = {key: str(value).lower() for key, value in labels.items() if value is not None}
    if _PHYSICAL in wanted and _VIRTUAL in wanted:
        cause = f"`{given.name}` asks for both `{_VIRTUAL}` and `{_PHYSICAL}`, so no node gets an exporter"
        yield DEFEATS(given.at, cause, f"{_VIRTUAL_FIX}, since Helm keeps the chart's own label otherwise.")
        return
    for pool in pools:
        known = {key: {value.lower() for value in values} for key, values in pool.selector.items()}
        if any(known.get(key, {value}) != {value} for key, value in wanted.items()) and given:
            cause = f"your values set `{given.name}`, so nodes of `{pool.name}` get no exporter"
            yield DEFEATS(given.at, cause, "Widen it to every pool, or remove it.")
        elif _VIRTUAL in known and _PHYSICAL in wanted and (given or not exporter.has_other_readers):
            cause = f"the nodes of `{pool.name}` have virtual functions, so they get no exporter and no device plugin"
            yield UNSELECTED(pool.at, cause, f"{_VIRTUAL_FIX} in `amd_gpu_operator.values`.")
