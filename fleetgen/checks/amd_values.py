"""Refuses settings in the user's values for AMD's charts that would take away what the rules read."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.checks.guards import Guards, guarded, is_off, is_on
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.vendors.amd.exporter.settings import CHART_CONFIG, CONFIG_MAP, OPERATOR_CONFIG, OPERATOR_EXPORTER
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.vendor import AMD, amd_settings

UNSEEN_CONFIG = Check(
    "values/unseen-config", "The output replaces the exporter's `config.json`, so it must be told what yours holds."
)
_OPERATOR: Guards = {
    f"{OPERATOR_EXPORTER}.rbacConfig.enable": (is_on, "the monitor has no credentials for that proxy"),
}
_CHART: Guards = {
    "monitor.resources.gpu": (is_off, "the exporter then reports no GPU"),
    "service.type": (
        lambda kind: kind not in ("ClusterIP", "NodePort"),
        "the chart gives the Service a port only as `ClusterIP` or `NodePort`",
    ),
}


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_with(AMD):
        if not AMD_EXPORTER.pools_of(cluster.context):
            continue
        exporter = amd_settings(cluster.context.cluster)
        chart = exporter.install == "chart"
        yield from guarded(exporter.raw, _CHART if chart else _OPERATOR)
        name = exporter.raw.last(CHART_CONFIG if chart else OPERATOR_CONFIG)
        if name and name.scalar and name.scalar != CONFIG_MAP and not exporter.config:
            cause = (
                f"your values mount the ConfigMap `{name.scalar}`, and the generated ones mount another in its place"
            )
            fix = "Save its `config.json` to a file, and name that in `amd_exporter.config`."
            yield UNSEEN_CONFIG(name.at, cause, fix)
