"""The values that make AMD's GPU Operator, or the exporter's own chart, run the exporter as the rules need it."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model import ClusterContext
from fleetgen.problems import Check
from fleetgen.spec.fleet import Selector
from fleetgen.spec.sections.deploy import Deploy, deploy_settings
from fleetgen.targets.amd.charts import EXPORTER_IMAGE, INIT_IMAGE, OPERATOR
from fleetgen.targets.artifacts import Artifact, Data, Values
from fleetgen.targets.kubernetes import match_expressions
from fleetgen.targets.placement import mirrored
from fleetgen.targets.releases import Release
from fleetgen.vendors.amd.exporter.settings import CONFIG_MAP, TESTED_VERSION
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.labels import PRESENT_LABEL, VIRTUAL_PRESENT_LABEL
from fleetgen.vendors.amd.vendor import AMD

ONE_SECRET = Check("amd-exporter/one-pull-secret", "The chart of AMD's exporter takes one pull secret.", warning=True)

# Not `NoExecute`: AMD's way to partition a card evicts the exporter by such a taint, so that it finds the new devices.
_TOLERATIONS = [{"operator": "Exists", "effect": "NoSchedule"}]


def exporter_values(release: Release) -> Iterator[Artifact]:
    context = release.context
    deploy = deploy_settings(context.fleet, context.cluster)
    if release.chart is OPERATOR:
        yield Values(context.name, release.values, {"deviceConfig": {"spec": _device_config(release, deploy)}})
        return
    yield Values(context.name, release.values, _chart_values(context, deploy))
    if len(deploy.pull_secrets) > 1 and not release.raw.last("image.pullSecrets"):
        cause = f"AMD's exporter in `{context.name}` pulls with `{deploy.pull_secrets[0]}` alone"
        fix = "Name the secret that it needs as `image.pullSecrets` in `amd_exporter.values`."
        yield ONE_SECRET(context.cluster.at, cause, fix)


def _device_config(release: Release, deploy: Deploy) -> Data:
    exporter: Data = {"enable": True, "config": {"name": CONFIG_MAP}}
    if release.existing:  # an exporter that runs already keeps its image, its placement and any monitor
        return {"metricsExporter": exporter}
    exporter |= {
        "image": f"{EXPORTER_IMAGE}:{TESTED_VERSION}",  # the chart's default tag is `latest`
        "tolerations": _TOLERATIONS,
        "prometheus": {"serviceMonitor": {"enable": False}},
    }
    secrets = [{"name": name} for name in deploy.pull_secrets]
    if secrets:
        exporter["imageRegistrySecret"] = secrets[0]
    # The exporter's own setting takes one secret, and only the setting for all the operator's pods takes more.
    common = {"commonConfig": {"imageRegistrySecrets": secrets[1:]}} if secrets[1:] else {}
    return {"metricsExporter": exporter, **common}


def _chart_values(context: ClusterContext, deploy: Deploy) -> Data:
    """By default the chart puts a pod on every node, where it waits for a driver, and none on a tainted one."""
    terms = [match_expressions(selector) for selector in _exporter_nodes(context)]
    values: Data = {
        "configMap": CONFIG_MAP,
        "serviceMonitor": {"enabled": False},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "tolerations": _TOLERATIONS,
    }
    image = {"pullSecrets": deploy.pull_secrets[0]} if deploy.pull_secrets else {}
    if deploy.registry:
        image["repository"] = mirrored(EXPORTER_IMAGE, deploy.registry)
        image["initContainerImage"] = mirrored(INIT_IMAGE, deploy.registry)
    return values | ({"image": image} if image else {})


def _exporter_nodes(context: ClusterContext) -> list[Selector]:
    """The pools' nodes, and any other that is labelled as having AMD's cards, unless some of those run no exporter."""
    selectors = [pool.selector for pool in AMD_EXPORTER.pools_of(context)]
    if any(pool.vendor is AMD and not pool.allocation.has_exporter for pool in context.pools):
        return selectors
    labelled: list[Selector] = [{label: ("true",)} for label in (PRESENT_LABEL, VIRTUAL_PRESENT_LABEL)]
    return [*selectors, *(selector for selector in labelled if selector not in selectors)]
