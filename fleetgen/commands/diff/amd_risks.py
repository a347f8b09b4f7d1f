"""What a change to a spec does to the pods of AMD's GPU Operator and exporter."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fleetgen.commands.diff.wording import first_few
from fleetgen.compiler import Compiled
from fleetgen.targets.amd.charts import OPERATOR, exporter_release
from fleetgen.targets.amd.config_map import exporter_config
from fleetgen.targets.merge import leaves, value_at
from fleetgen.targets.releases import Release
from fleetgen.vendors.amd.exporter.settings import CONFIG_MAP, OPERATOR_EXPORTER
from fleetgen.vendors.amd.vendor import AMD, amd_settings


@dataclass(frozen=True)
class _Install:
    """What one output installs of AMD's exporter in a cluster."""

    release: Release
    exporter: dict[str, Any]  # the Helm values that shape the exporter's pods, by dotted path
    rest: dict[str, Any]  # the operator's other values
    config: dict[str, Any]


def exporter_risks(cluster: str, old: Compiled, new: Compiled) -> Iterator[str]:
    was, now = _install(old, cluster), _install(new, cluster)
    if was and now and _identity(was.release) == _identity(now.release):
        yield from _changes(cluster, was, now)
    elif was:
        by = "is replaced. Remove the old one first" if now else "is no longer installed by the output"
        yield (
            f"AMD's exporter in `{cluster}` {by}. Keep the ConfigMap `{CONFIG_MAP}` in `{was.release.namespace}` for "
            "as long as a DeviceConfig or a pod names it."
        )
    elif now and any(other.name == cluster for other in old.plan.clusters_with(AMD)):
        yield (
            f"The output now installs AMD's exporter in `{cluster}`. Remove any other from those nodes, since two "
            "would share one socket for the cards' health."
        )


def _identity(release: Release) -> tuple[str, ...]:
    return release.name, release.namespace, amd_settings(release.context.cluster).device_config


def _changes(cluster: str, was: _Install, now: _Install) -> Iterator[str]:
    upgraded = was.release.version != now.release.version
    if now.release.chart is OPERATOR and (upgraded or was.rest != now.rest):
        yield f"AMD's GPU Operator in `{cluster}` changes version or values, which may restart its pods on GPU nodes."
        changed = (path for path in {*was.rest, *now.rest} if was.rest.get(path) != now.rest.get(path))
        if now.rest.get("crds.defaultCR.upgrade"):
            yield (
                f"With `crds.defaultCR.upgrade`, Helm resets the DeviceConfig in `{cluster}` to the values. A driver "
                "or partitions that were set by `kubectl edit` may be lost."
            )
        elif unapplied := sorted(path for path in changed if path.startswith("deviceConfig.")):
            paths = first_few(unapplied)
            yield f"`helm upgrade` leaves the DeviceConfig in `{cluster}` alone, so set these by hand: {paths}."
    if was.exporter != now.exporter or (upgraded and now.release.chart is not OPERATOR):
        yield f"AMD's exporter restarts on every AMD node of `{cluster}`: a short gap in its metrics and health checks."
    before, after = (value_at(side.config, "GPUConfig.Fields") for side in (was, now))
    if after and not before:
        yield f"AMD's exporter in `{cluster}` stops publishing every field but those in its `config.json`."
    elif after and (gone := sorted({*before} - {*after})):
        yield f"AMD's exporter in `{cluster}` stops publishing {first_few([name.lower() for name in gone])}."
    for path, effect in (
        ("CommonConfig.MetricsFieldPrefix", "changes its prefix, so any other scrape of it stores other names"),
        ("GPUConfig.HealthThresholds", "changes its health thresholds, by which Kubernetes withdraws cards"),
    ):
        if (value_at(was.config, path) or None) != (value_at(now.config, path) or None):
            yield f"AMD's exporter in `{cluster}` {effect}."


def _install(compiled: Compiled, name: str) -> _Install | None:
    cluster = next((cluster for cluster in compiled.plan.clusters_with(AMD) if cluster.name == name), None)
    if not cluster or not (release := exporter_release(cluster.context)):
        return None
    values = dict(leaves(compiled.deployment.values[name, release.values]))
    own = f"{OPERATOR_EXPORTER}." if release.chart is OPERATOR else ""
    exporter = {path: value for path, value in values.items() if path.startswith(own) and "serviceMonitor" not in path}
    rest = {path: value for path, value in values.items() if not path.startswith(own)}
    return _Install(release, exporter, rest, exporter_config(cluster))
