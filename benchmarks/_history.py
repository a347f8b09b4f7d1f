"""A large fleet's history, for any release's rules: a small simulated fleet's, copied under other names."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from benchmarks._fleets import compiled, h100_cluster
from fleetgen.commands.simulate import backfill, harness
from fleetgen.durations import MINUTE, seconds
from fleetgen.plan.ordering import inputs_first
from fleetgen.process import servers
from fleetgen.promapi import remote_write
from fleetgen.promapi.client import Client
from fleetgen.promql.tree import parse_any
from fleetgen.sim import build

NODES = 4  # of the fleet that is copied. It has one team
_RENAMED = ("node", "UUID", "namespace", "pod", "uid", "team", "workload", "lease")
_SHARED_NAMESPACE = "kube-node-lease"
Group = dict[str, Any]


def _renamed(value: str, copy: int) -> str:
    return f"c{copy}-{value}" if copy and value != _SHARED_NAMESPACE else value


def fleet(copies: int, **more: object) -> dict[str, Any]:
    """The spec of so many copies. Each team has a quota, a namespace and a glob."""
    names = (_renamed("t0", copy) for copy in range(copies))
    teams = {team: {"namespaces": [team, f"{team}-*"], "quota_gpus": 8 * NODES} for team in names}
    return h100_cluster(NODES * copies, 0, **more) | {"teams": teams}


def rule_groups(code: Path, spec: Mapping[str, Any]) -> list[Group]:
    """The rule groups that the fleetgen in the folder `code` builds from the spec."""
    with servers.scratch() as folder:
        (folder / "fleet.yaml").write_text(json.dumps(spec), encoding="utf-8")
        command = [sys.executable, "-m", "fleetgen", "build", str(folder / "fleet.yaml"), "-o", str(folder / "out")]
        if (built := subprocess.run(command, cwd=code, capture_output=True, text=True, check=False)).returncode:
            sys.exit(built.stderr)
        files = [path.read_bytes() for path in sorted(folder.glob("out/**/rules/*.yaml"))]
    return [group for text in files for group in yaml.load(text, yaml.CSafeLoader)["groups"]]


def interval_of(group: Group) -> int:
    return seconds(group["interval"]) or MINUTE  # Prometheus' default


def write_scrapes(client: Client, spec: dict[str, Any], start: int, end: int) -> None:
    """Writes what is scraped from the small fleet, which has a busy pod on every GPU."""
    result = compiled(spec)
    (cluster,) = result.plan.clusters
    extent = backfill.Extent(end - start, result.plan.fleet.interval, end - start)
    with harness.targets(result, cluster, build.full_cluster(cluster.context)) as targets:
        backfill.backfill_scrapes(client, targets, extent, end)


def write_records(client: Client, groups: Iterable[Group], start: int, end: int) -> None:
    """Has the server evaluate each record at its group's interval, after those that it reads."""
    records = [(rule, interval_of(group)) for group in groups for rule in group["rules"] if "record" in rule]
    places = {rule["record"]: place for place, (rule, _) in enumerate(records)}

    def inputs(place: int) -> Iterator[int]:
        return (places[name] for name in parse_any(records[place][0]["expr"]).metrics if name in places)

    for rule, step in (records[place] for place in inputs_first(range(len(records)), inputs)):
        own = {**rule.get("labels", {}), "__name__": rule["record"]}
        results = client.query_range(rule["expr"], end - (end - start) // step * step, end, step)
        remote_write.write(client, ((each["metric"] | own, _ended(each["values"], step, end)) for each in results))


def _ended(values: list[tuple[float, str]], step: int, end: int) -> remote_write.Points:
    last = values[-1][0]
    return [*((at, float(value)) for at, value in values), *([(last + step, None)] if last + step <= end else [])]


def copy_all(small: Client, large: Client, copies: int, start: int, end: int) -> None:
    """Writes each series of the small fleet once for each copy or, if it has nothing to rename, once."""

    def copied() -> Iterator[tuple[Mapping[str, str], bytes]]:
        for series in small.api("query", query=f'{{__name__=~".+"}}[{end - start + 1}s]', time=end)["result"]:
            points = remote_write.encoded((at, float(value)) for at, value in series["values"])
            own = {label: value for label, value in series["metric"].items() if label in _RENAMED}
            for copy in range(copies if own else 1):
                yield series["metric"] | {label: _renamed(value, copy) for label, value in own.items()}, points

    remote_write.write_encoded(large, copied())
