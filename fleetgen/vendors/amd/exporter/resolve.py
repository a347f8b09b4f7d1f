"""Resolves how AMD's exporter runs in a cluster."""

from __future__ import annotations

from fleetgen import names
from fleetgen.problems import Check
from fleetgen.spec.fleet import Pool
from fleetgen.spec.stack import Stack
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import SpecFiles
from fleetgen.vendors.amd.exporter.config_reader import prefix_of, read_config
from fleetgen.vendors.amd.exporter.settings import (
    EXPORTER_CHART,
    EXPORTER_RELEASE,
    OPERATOR_CHART,
    TESTED_VERSION,
    AmdSettings,
)

NO_EFFECT = Check("amd-exporter/no-effect", "The key has no effect with this value of `amd_exporter.install`.")
UNTESTED_VERSION = Check(
    "amd-exporter/untested-version",
    "Another version may have other values, metrics or labels, and the exporter ignores a field that it does not know.",
    warning=True,
)
NO_LABELLER = Check(
    "amd-exporter/no-node-labeller",
    "Without AMD's GPU Operator, nothing may give nodes the label that a pool selects by default.",
    warning=True,
)

# The values of `amd_exporter.install` with which each key has an effect.
_ONLY_WITH = {
    ("amd_gpu_operator", "version"): ("operator",),
    ("amd_gpu_operator", "values"): ("operator",),
    ("amd_gpu_operator", "values_files"): ("operator",),
    ("amd_exporter", "version"): ("chart",),
    ("amd_exporter", "values"): ("chart",),
    ("amd_exporter", "values_files"): ("chart",),
    ("amd_exporter", "namespace"): ("chart", "existing"),
    ("amd_exporter", "selector"): ("existing",),
    ("amd_exporter", "port"): ("existing",),
}


def resolve_exporter(cluster: Value, pools: tuple[Pool, ...], stack: Stack, files: SpecFiles) -> AmdSettings:
    value, operator = cluster["amd_exporter"], cluster["amd_gpu_operator"]
    install = value["install"].scalar
    _refuse_unused_keys(cluster, install)
    chart = install == "chart"
    owner = value if chart else operator
    device_config = operator["device_config"].scalar
    selector = {"app.kubernetes.io/service": f"{device_config}-metrics-exporter"}
    if chart:
        selector = {"app": f"{EXPORTER_RELEASE}-amdgpu-metrics-exporter"}
        _warn_of_pools_selected_by_model(cluster, pools)
    port = value["port"].scalar or ("http" if chart else "exporter-port")
    config = read_config(value["config"], files)
    return AmdSettings(
        install=install,
        job=names.object_name("amd-exporter"),
        namespace=value["namespace"].scalar or operator["namespace"].scalar,
        selector=value["selector"].data or selector,
        port=int(port) if port.isascii() and port.isdigit() else port,
        at=(value["config"] or value["install"] or owner["version"] or cluster["pools"][pools[0].name]["model"]).at,
        version=_version(owner["version"]),
        device_config=device_config,
        raw=files.raw_values(owner, EXPORTER_CHART if chart else OPERATOR_CHART),
        config=config,
        prefix=prefix_of(config),
        has_other_readers=not stack.installed and not chart,
    )


def _version(given: Value) -> str | None:
    if not given or given.flawed:
        return None
    version: str = "v" + given.scalar.removeprefix("v")
    if version != TESTED_VERSION:
        cause = f"the output is written for AMD's {TESTED_VERSION}, and not for {version}"
        given.report(UNTESTED_VERSION, cause, "After the install, run `fleetgen doctor` to see what is missing.")
    return version


def _refuse_unused_keys(cluster: Value, install: str) -> None:
    if cluster["amd_exporter"]["install"].flawed:
        return
    if install == "chart" and cluster["amd_gpu_operator"]:
        cause = "`install: chart` is for clusters without AMD's GPU Operator, which would bring a second exporter"
        cluster["amd_gpu_operator"].report(NO_EFFECT, cause, "Remove one of the two.", key=True)
    for (parent, key), installs in _ONLY_WITH.items():
        if cluster[parent][key] and install not in installs:
            fix = f"Remove it, or set `amd_exporter.install` to `{'` or `'.join(installs)}`."
            cause = f"`{parent}.{key}` has no effect with `install: {install}`"
            cluster[parent][key].report(NO_EFFECT, cause, fix, key=True)


def _warn_of_pools_selected_by_model(cluster: Value, pools: tuple[Pool, ...]) -> None:
    for pool in pools:
        if not pool.own_selector:
            cause = f"unless AMD's node labeller runs here, the nodes of `{pool.name}` count as `{names.NO_POOL}`"
            cluster["pools"][pool.name].report(NO_LABELLER, cause, "Give the pool a `selector`.")
