"""Merges the user's own Helm values with the generated ones, and refuses where both cannot have their way."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from fleetgen import names
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Check, Position, Problem
from fleetgen.spec.raw import RawValues
from fleetgen.targets.artifacts import Data, Deployment
from fleetgen.targets.merge import Path, at, beyond, identity, leaves, merged

CLASH = Check("values/clash", "Your values and the generated ones differ where the rules depend on the generated one.")
UNSEEN = Check("values/unseen-lists", "Helm replaces lists, and fleetgen can keep only the entries that it sees.", True)

_SPEC = "prometheus.prometheusSpec"
_STRATEGY = "alertmanager.alertmanagerSpec.alertmanagerConfigMatcherStrategy.type"
_SCRAPED_TWICE = "Remove it, since the output's monitor replaces that one; or set `exporter.scraped_elsewhere: true`."
_PER_POD = "Remove it, or each pod's utilization reads 0; or set `exporter.virtual_gpus: false`."
_OURS_OR_REFUSED = {  # at these paths and below
    f"{_SPEC}.thanos.objectStorageConfig": "Remove it, and name the bucket in `retention.bucket`.",
    "prometheus.thanosService.enabled": "Remove it. Thanos reads the newest data through that Service.",
    **dict.fromkeys(
        ("dcgmExporter.hostPID", "dcgmExporter.enablePodUID", "hostPID", "kubernetes.enablePodUID"), _PER_POD
    ),
    f"{_SPEC}.externalLabels.cluster": "Remove it, or give the cluster that name in the spec.",
    f"{_SPEC}.retention": "Set `retention.raw` in the spec instead, which the volume and the dashboards follow.",
    _STRATEGY: "Remove it, or set `None`: the GPU alerts are about other namespaces, and would not be routed.",
    "dcgmExporter.enabled": "Remove it. For an exporter that runs apart from the operator, set `exporter.install`.",
    "dcgmExporter.serviceMonitor.enabled": _SCRAPED_TWICE,
    "serviceMonitor.enabled": _SCRAPED_TWICE,
}
_ABSORBED = ("dcgmExporter.config.", "customMetrics")  # our counters file has their rows
_TEMPLATED = (
    *(f"{_SPEC}.{key}" for key in ("externalLabels", "scrapeClasses", "remoteWrite", "storageSpec", "secrets")),
    *(f"{_SPEC}.{key}" for key in ("additionalScrapeConfigs", "podMetadata")),
    *("grafana.additionalDataSources", "extraManifests"),
)


def merge_raw_values(plan: Plan, deployment: Deployment) -> None:
    for cluster in plan.clusters:
        for release in deployment.releases(cluster.name):
            key, raw = (cluster.name, release.values or release.chart), release.raw
            ours, filed = deployment.values[key], raw.filed.data
            theirs = merged(filed, raw.inline.data or {})
            if release.chart == names.STACK_CHART:
                ours = _beside(cluster, theirs, ours)
            whole = merged(theirs, ours, _ConflictResolver(raw, deployment.problems).settle)
            deployment.values[key] = beyond(whole, filed) if release.theirs else whole
            lists = [f"`{path}`" for path, value in leaves(ours) if isinstance(value, list) and not raw.last(path)]
            if lists and release.theirs and not raw.paths:
                cause = f"the patch for {release.chart} replaces these lists, if you have set them: {', '.join(lists)}"
                fix = f"Name the values that you install it with in `{release.files_key}`, to have them merged."
                deployment.problems.append(UNSEEN(cluster.context.cluster.at, cause, fix))


def _beside(cluster: ClusterPlan, theirs: Data, ours: Data) -> Data:
    """Our values for the stack, made to suit theirs. Takes their routes out of `theirs` and puts them among ours."""
    templated = (*_TEMPLATED, "alertmanager.config") if at(theirs, "alertmanager.tplConfig") else _TEMPLATED
    ours = {key: _as_text(value, templated, key) for key, value in ours.items()}
    if at(theirs, "kube-state-metrics.metricAllowlist"):
        read = sorted(metric.name for metric in cluster.metrics.values() if metric.source == "kube-state-metrics")
        ours.setdefault("kube-state-metrics", {})["metricAllowlist"] = read
    our_root, their_root = at(ours, "alertmanager.config.route"), at(theirs, "alertmanager.config.route")
    if our_root and isinstance(at(their_root, "routes"), list) and their_root["routes"]:
        # The first route that matches ends the search, so in one list either side would hide some of the other's.
        # An alert goes down both branches, and reaches their default receiver only if no route of either has it.
        taken = [{"receiver": "null", "matchers": route.get("matchers", [])} for route in our_root["routes"]]
        ours_first = {"receiver": "null", "continue": True, "routes": our_root["routes"]}
        our_root["routes"] = [ours_first, {"routes": [*their_root.pop("routes"), *taken]}]
    return ours


def _as_text(value: Any, templated: tuple[str, ...], path: str) -> Any:
    """Where the chart runs a value as a template, our `{{` must come out as it went in."""
    if isinstance(value, dict):
        return {key: _as_text(child, templated, f"{path}.{key}") for key, child in value.items()}
    if isinstance(value, list):
        return [_as_text(child, templated, path) for child in value]
    return value.replace("{{", "{{`{{`}}") if isinstance(value, str) and path.startswith(templated) else value


@dataclass
class _ConflictResolver:
    raw: RawValues
    problems: list[Problem]

    def settle(self, path: Path, theirs: Any, ours: Any) -> Any:
        """Theirs wins, unless that would lose an entry of ours or a setting that the rules need."""
        dotted = ".".join(path).replace(".[", "[")
        if dotted.startswith(_ABSORBED) or (theirs is None and isinstance(ours, dict | list)):
            return ours
        if (dotted, theirs) == (_STRATEGY, "None"):
            return theirs
        if dotted.endswith("[NVIDIA_RESOURCE_NAMES].value"):
            return ",".join(dict.fromkeys(filter(None, f"{theirs or ''},{ours}".split(","))))
        if dotted.endswith("[DCGM_EXPORTER_INTERVAL].value"):
            if str(theirs).isdecimal() and 0 < float(theirs) <= int(ours):
                return str(theirs)
            fix = "Remove it, or raise `collection.interval` to match."
        elif needed := next((key for key in _OURS_OR_REFUSED if f"{dotted}.".startswith(f"{key}.")), None):
            fix = _OURS_OR_REFUSED[needed]
        elif "[" in dotted:
            if isinstance(ours, str) and str(theirs).lower() == ours:
                return ours
            fix = "Remove yours or, if it is meant as another entry, give it another name."
        elif isinstance(ours, dict | list) and not isinstance(theirs, type(ours)):
            fix = f"Give {_shown(ours)}, as the chart expects."
        else:
            return theirs
        cause = f"your values set `{dotted}` to {_shown(theirs)}, and the generated ones need {_shown(ours)}"
        self.problems.append(CLASH(self._position(path), cause, fix))
        return ours

    def _position(self, path: Path) -> Position:
        found = []
        for value in (self.raw.filed, self.raw.inline):
            for step in path:
                value = next((entry for entry in value.elements or () if identity(entry.data) == step), value[step])
            found += [value.at] if value else []
        return found[-1] if found else self.raw.inline.at


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "a mapping"
    return f"`{json.dumps(value, ensure_ascii=False)}`"
