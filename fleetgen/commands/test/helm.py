"""Runs `helm template` with an output's values, for each chart that is available. It never adds a repository."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fleetgen.commands.test.verify import Outcome, outcome
from fleetgen.compiler import Compiled
from fleetgen.model.dra_exporter import dra_pools
from fleetgen.process import programs, servers
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.targets.artifacts import values_path
from fleetgen.targets.releases import Release

_FIX = "Check the values that the spec passes on, and that this is the chart version which the spec names."


def render_charts(compiled: Compiled, charts: Path | None) -> Iterator[Outcome]:
    with servers.scratch() as folder:

        @cache
        def pulled(url: str, chart: str, version: str | None) -> Path | str:
            return _pull(url, chart, version, folder / f"{chart}@{version}")

        for cluster in compiled.plan.clusters:
            mirror = deploy_settings(compiled.plan.fleet, cluster.context.cluster).charts
            for release in compiled.deployment.releases(cluster.name):
                values = values_path(cluster.name, release.values)
                if not programs.find("helm"):
                    chart: Path | str = "`helm` is not on PATH"
                elif charts:
                    chart = _in_folder(release, charts)
                else:
                    chart = pulled(mirror or release.chart.url, release.chart.name, release.version)
                if isinstance(chart, str):
                    yield Outcome(f"helm template {values}", skipped=chart)
                    continue
                theirs = (release.raw.from_files.data or {}) if release.existing else {}
                servers.unpack({values: compiled.files[values], "theirs.json": servers.as_json(theirs)}, folder)
                command = ["helm", "template", release.name, str(chart), "--namespace", release.namespace]
                if dra_pools(cluster.context):  # a chart may refuse to render unless it sees that DRA is served
                    command += ("--api-versions", "resource.k8s.io/v1/DeviceClass")
                name = f"helm template {values} ({chart.name})"
                yield outcome(folder, name, (*command, "-f", "theirs.json", "-f", values), _FIX)


def _in_folder(release: Release, folder: Path) -> Path | str:
    """The path of the release's chart in the folder, or the reason why there is none."""
    stem = f"{release.chart.name}-{release.version}"
    wanted = [*([f"{stem}.tgz", stem] if release.version else []), release.chart.name]
    found = [folder / name for name in wanted if (folder / name).exists()]
    if not release.version:
        found += sorted(folder.glob(f"{release.chart.name}-[v0-9]*"))[-1:]
    return found[0].absolute() if found else f"{folder} has no {' or '.join(wanted)}"


def _pull(url: str, chart: str, version: str | None, into: Path) -> Path | str:
    """The path of the chart, fetched from a repository that Helm has, or the reason why there is none."""
    listed = programs.run("helm", "repo", "list", "--output", "json")
    added = {entry["url"].rstrip("/"): entry["name"] for entry in json.loads(listed.stdout or "[]")}
    if not (alias := added.get(url.rstrip("/"))):
        return f"Helm has no repository for {url}; add it, or give --charts"
    into.mkdir(exist_ok=True)
    result = programs.run("helm", "pull", f"{alias}/{chart}", *(("--version", version) if version else ()), cwd=into)
    return next(into.glob("*.tgz"), f"Helm could not fetch the chart: {' '.join(result.stderr.split())[:300]}")
