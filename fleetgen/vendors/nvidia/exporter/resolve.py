"""Resolves how dcgm-exporter runs in a cluster, and whether anything else scrapes it."""

from __future__ import annotations

import re

from fleetgen import names
from fleetgen.problems import Check
from fleetgen.spec.allocation import DRA
from fleetgen.spec.fleet import Pool, Selector
from fleetgen.spec.raw import RawValues
from fleetgen.spec.stack import Stack
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import SpecFiles
from fleetgen.vendors.nvidia.exporter import claims
from fleetgen.vendors.nvidia.exporter.counters import Counter, default_counters
from fleetgen.vendors.nvidia.exporter.counters_reader import read_counters
from fleetgen.vendors.nvidia.exporter.extra_fields import extra_rows
from fleetgen.vendors.nvidia.exporter.settings import (
    EXPORTER_CHART,
    EXPORTER_CHART_VERSION,
    OPERATOR_CHART,
    DcgmSettings,
)
from fleetgen.vendors.nvidia.exporter.versions import EXPORTER_OF_OPERATOR, KNOWN, SUPPORTED, TESTED_OPERATORS, release

UNKNOWN_VERSION = Check(
    "exporter/unknown-version",
    "A field or setting that the exporter does not know makes it crash-loop, so fleetgen does not guess.",
    warning=True,
)
NO_EFFECT = Check("exporter/no-effect", "The key has no effect with this value of `exporter.install`.")
DOUBLED = Check("exporter/doubled", "Two scrapes with `exported_pod` would double the sums that autoscalers read.")
SHARED_JOB = Check("exporter/shared-job", "The rules tell the generated scrape from yours by its job.")
NO_DISCOVERY = Check(
    "exporter/no-feature-discovery",
    "Without the GPU Operator, nothing gives nodes the `nvidia.com/gpu.product` label that a pool selects by default.",
    warning=True,
)
UNLABELLED = Check(
    "exporter/unlabelled-pool",
    "Nodes whose cards go to claims or to virtual machines may lack the label that a pool selects by default.",
    warning=True,
)
ONE_HOLDER = Check(
    "exporter/one-holder",
    "Without `KUBERNETES_VIRTUAL_GPUS`, the exporter names one of the pods on a shared card. The rest are unmeasured.",
    warning=True,
)
UNSURE_PLUGIN = Check(
    "exporter/device-plugin",
    "GKE's device plugin names cards `nvidia0` and NVIDIA's by UUID. With the wrong id type, no card has a pod.",
    warning=True,
)

# The values of `exporter.install` with which each key has an effect.
_ONLY_WITH = {
    ("gpu_operator", "values"): ("operator",),
    ("gpu_operator", "values_files"): ("operator",),
    ("exporter", "values"): ("chart",),
    ("exporter", "values_files"): ("chart",),
    ("exporter", "version"): ("chart", "existing"),
    ("exporter", "namespace"): ("chart", "existing"),
    ("exporter", "selector"): ("existing",),
    ("exporter", "port"): ("existing",),
    ("exporter", "device_plugin"): ("operator", "chart"),
    ("exporter", "extra_fields"): ("operator", "chart"),
}


def resolve_exporter(cluster: Value, pools: tuple[Pool, ...], stack: Stack, files: SpecFiles) -> DcgmSettings:
    value, operator = cluster["exporter"], cluster["gpu_operator"]
    install = value["install"].scalar
    _refuse_unused_keys(cluster, install)
    chart, existing = install == "chart", install == "existing"
    raw = files.raw_values(value, EXPORTER_CHART) if chart else files.raw_values(operator, OPERATOR_CHART)
    given = value["version"] if chart or value["version"] else operator["version"]
    version, versions = _exporter_versions(given) if given is value["version"] else _operator_versions(given)
    if chart and not given:
        version, versions = EXPORTER_CHART_VERSION, (EXPORTER_CHART_VERSION,)
    at = (value["counters"] or value["install"]).at if existing else given.at
    # An image tag in the user's values overrides the exporter version that the chart would bring.
    if (tag := raw.last("image.tag" if chart else "dcgmExporter.version")) and tag.scalar:
        versions, at = _exporter_versions(tag)[1], tag.at

    in_values = raw.last("customMetrics" if chart else "dcgmExporter.config.data")
    own_counters = _own_counters(value["counters"], in_values, files, in_use=existing)
    elsewhere = _flag(value["scraped_elsewhere"], existing and stack.mode == "existing")
    if elsewhere and value["keep_exported_labels"].scalar:
        cause = "the other monitor gives these labels already"
        value["keep_exported_labels"].report(DOUBLED, cause, "Remove this, or that monitor and `scraped_elsewhere`.")
    if elsewhere and value["job"]:
        cause = "your own scrape stays and keeps its job, so the generated one needs another"
        value["job"].report(SHARED_JOB, cause, "Remove this, or that scrape and `scraped_elsewhere`.")
    environment = {
        e["name"].scalar: e["value"].scalar for e in raw.entries("extraEnv" if chart else "dcgmExporter.env")
    }
    shared = any(pool.plugin_replicas > 1 for pool in pools)
    already_virtual = str(environment.get("KUBERNETES_VIRTUAL_GPUS")).lower() in ("true", "t", "1")
    virtual = _flag(value["virtual_gpus"], already_virtual or (shared and not existing))
    if shared and not virtual and not value["virtual_gpus"]:
        fix = "Have its owner set `KUBERNETES_VIRTUAL_GPUS=true`. Then, or if not, say so in `exporter.virtual_gpus`."
        value["install"].report(ONE_HOLDER, "the exporter is taken to name only one pod on each shared card", fix)
    _warn_of_pools_selected_by_model(cluster, pools, chart)
    operator_version = None if given is value["version"] else version
    dra_mode = install == "operator" and claims.operator_in_dra_mode(pools, operator_version, raw)
    # With KUBERNETES_VIRTUAL_GPUS, the exporter skips claims.
    can_name_claims = bool(claims.with_claims(pools)) and not virtual and not existing
    can_name_claims &= release(versions[0]) >= release(claims.FIRST_WITH_V1)
    # The DRA mode sets the variable itself, and would list it twice.
    enables_dra = can_name_claims and dra_mode is False and claims.values_allow_dra(raw, chart)
    counters = own_counters or default_counters(chart, recent=release(versions[-1]) > release("4.0.4"))
    keeps_fields = _flag(value["keep_fields"], not stack.installed or (bool(own_counters) and not existing))
    # The job of the monitor that the generated one replaces or, if that monitor stays, a job of its own.
    job = names.object_name(EXPORTER_CHART) if elsewhere else EXPORTER_CHART if chart else claims.OPERATOR_APP
    return DcgmSettings(
        operator_version=operator_version,
        versions=versions,
        namespace=value["namespace"].scalar or (EXPORTER_CHART if chart else operator["namespace"].scalar),
        virtual_gpus=virtual,
        reports_partitioned_cards=not existing
        and any(pool.mig for pool in pools)
        and release(versions[0]) >= release("4.8.3"),
        at=at,
        raw=raw,
        job=value["job"].scalar or job,
        install=install,
        chart_version=version if chart else None,
        selector=_chart_selector(raw) if chart else _service_selector(value["selector"], pools),
        port=_port(value["port"].scalar or ("metrics" if chart else "gpu-metrics")),
        counters=counters,
        own_counters=bool(own_counters),
        keeps_fields=keeps_fields,
        extra_rows=extra_rows(value["extra_fields"], counters, keeps_fields, versions),
        exported_labels=_flag(value["keep_exported_labels"], stack.mode == "existing" and not elsewhere),
        scraped_elsewhere=elsewhere,
        gke_plugin=not existing and _gke_plugin(cluster, pools, raw),
        dra_mode=dra_mode,
        enables_dra=enables_dra,
        names_claim_holders=enables_dra or (can_name_claims and bool(dra_mode)),
    )


def _flag(value: Value, default: bool) -> bool:
    """A boolean key's value, or the default if the spec leaves it out."""
    return bool(value.scalar) if value else default


def _port(text: str) -> str | int:
    return int(text) if text.isascii() and text.isdigit() else text


def _refuse_unused_keys(cluster: Value, install: str) -> None:
    if cluster["exporter"]["install"].flawed:
        return
    for (parent, key), installs in _ONLY_WITH.items():
        if cluster[parent][key] and install not in installs:
            fix = f"Remove it, or set `exporter.install` to `{'` or `'.join(installs)}`."
            cause = f"`{parent}.{key}` has no effect with `install: {install}`"
            cluster[parent][key].report(NO_EFFECT, cause, fix, key=True)
    if install == "chart" and cluster["gpu_operator"]:
        cause = "`install: chart` is for clusters without the GPU Operator, which would bring a second exporter"
        cluster["gpu_operator"].report(NO_EFFECT, cause, "Remove one of the two.", key=True)


def _warn_of_pools_selected_by_model(cluster: Value, pools: tuple[Pool, ...], chart: bool) -> None:
    for pool in (pool for pool in pools if not pool.own_selector):
        if pool.allocation is DRA or not pool.allocation.has_exporter:
            cause = (
                f"with {pool.allocation.title}, feature discovery may not run, and the nodes of `{pool.name}` then "
                f"lack `{pool.vendor.product_label}` and are not counted in it"
            )
            cluster["pools"][pool.name].report(UNLABELLED, cause, "Give the pool a `selector`.")
        elif chart:
            cause = f"unless feature discovery runs here, the nodes of `{pool.name}` count as `{names.NO_POOL}`"
            cluster["pools"][pool.name].report(NO_DISCOVERY, cause, "Give the pool a `selector`.")


def _operator_versions(given: Value) -> tuple[str | None, tuple[str, ...]]:
    """The GPU Operator's version, if it is given, and each exporter version that it may run."""
    if not given or given.flawed:
        return None, SUPPORTED
    version = "v" + given.scalar.removeprefix("v")
    if version in EXPORTER_OF_OPERATOR:
        return version, (EXPORTER_OF_OPERATOR[version],)
    cause = f"gpu-operator {version} is not known, so only what every supported exporter accepts is used"
    given.report(UNKNOWN_VERSION, cause, f"Ignore this if the version is right. Tested: {', '.join(TESTED_OPERATORS)}.")
    return version, KNOWN if release(version) < (25,) else SUPPORTED


def _exporter_versions(given: Value) -> tuple[str | None, tuple[str, ...]]:
    """The exporter version in a version or an image tag, if one is given, and each known version that it may be."""
    if not given or given.flawed:
        return None, SUPPORTED
    # An image tag starts with DCGM's version, as in `4.5.3-4.8.2-distroless`.
    found = re.match(r"(?:[0-9.]+-)?([0-9]{1,4}(?:\.[0-9]{1,4}){2})\b", str(given.scalar))
    version = found[1] if found else str(given.scalar)
    if version in KNOWN:
        return version, (version,)
    cause = f"dcgm-exporter {version} is not known, so only what every supported exporter accepts is used"
    given.report(UNKNOWN_VERSION, cause, f"Ignore this if the version is right. Known: {', '.join(KNOWN)}.")
    return version, KNOWN if found and release(version) < (4,) else SUPPORTED


def _own_counters(path: Value, in_values: Value | None, files: SpecFiles, *, in_use: bool) -> tuple[Counter, ...]:
    """The user's counters, from their Helm values or from the file that the spec names. Empty if they give none."""
    if in_values and in_values.scalar:
        if path:
            path.report(NO_EFFECT, f"the values hold the counters already, at {in_values.at}", "Remove one of the two.")
        return read_counters(str(in_values.scalar), in_values)
    file = files.named_file(path) if path else None
    return read_counters(file[1], path, file[0], in_use=in_use) if file else ()


def _service_selector(given: Value, pools: tuple[Pool, ...]) -> Selector:
    """The labels of the exporter's Service. The operator has only one of its two Services, whichever its mode."""
    if given.data:
        return {key: (label,) for key, label in given.data.items()}
    return {"app": (claims.OPERATOR_APP, claims.DRA_MODE_APP) if claims.with_claims(pools) else (claims.OPERATOR_APP,)}


def _chart_selector(raw: RawValues) -> Selector:
    """The labels of the chart's Service, without the release's, so that a release of any name is found."""
    renamed = raw.last("nameOverride")
    return {"app.kubernetes.io/name": (str(renamed.scalar) if renamed and renamed.scalar else EXPORTER_CHART,)}


def _gke_plugin(cluster: Value, pools: tuple[Pool, ...], raw: RawValues) -> bool:
    """Whether GKE's device plugin hands out the cards, and not NVIDIA's."""
    value = cluster["exporter"]
    if value["device_plugin"]:
        return bool(value["device_plugin"].scalar == "gke")
    keys = [key for pool in pools for key in pool.own_selector]
    gke = any(key.startswith("cloud.google.com/") for key in keys)
    gke &= "gke-no-default-nvidia-gpu-device-plugin" not in keys
    if not gke or value["install"].scalar == "chart":
        return gke
    if enabled := raw.last("devicePlugin.enabled"):  # a node can have only one of the two plugins
        return enabled.scalar is False
    fix = "Set `exporter.device_plugin` to `nvidia`, or to `gke` if GKE's plugin runs in its place."
    cluster.report(UNSURE_PLUGIN, "the pools are GKE's, and the operator's plugin is taken to hand out the cards", fix)
    return False
