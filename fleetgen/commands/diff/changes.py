"""Describes a change to a spec, in plain sentences with names in backticks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fleetgen import names
from fleetgen.commands.diff.allocation_risks import allocation_risks
from fleetgen.commands.diff.cost_delta import cost_delta
from fleetgen.commands.diff.leftovers import leftovers
from fleetgen.commands.diff.maintenance import window_changes
from fleetgen.commands.diff.owners import moves
from fleetgen.commands.diff.prices import accounts_risks, price_facts
from fleetgen.commands.diff.risks import risks
from fleetgen.commands.diff.wording import code, first_few, listed
from fleetgen.compiler import Compiled
from fleetgen.durations import format_duration
from fleetgen.model.plain import ALERTMANAGER_FILE, PROMETHEUS_FILE
from fleetgen.plan.model import AlertSettings, Plan, RuleSet
from fleetgen.spec.allocation import DEVICE_PLUGIN
from fleetgen.spec.fleet import Fleet, Pool
from fleetgen.spec.sections.hub import HUB


@dataclass(frozen=True)
class Changes:
    risks: Sequence[str]
    cost_delta: Sequence[Sequence[str]]  # a table with its heading row, or nothing
    others: Mapping[str, Sequence[str]]  # the lines of each other section, by its title

    def sections(self) -> list[tuple[str, Sequence[str]]]:
        return [(title, lines) for title, lines in {"Take care": self.risks, **self.others}.items() if lines]


def changes(old: Compiled | None, new: Compiled) -> Changes:
    """What differs between two compiled specs. `old` is None if the spec is new."""
    refused = [f"The build is refused: {code(problem.id)}." for problem in new.errors]
    if old is None:
        summary = f"The spec is new: {len(new.plan.alerts)} alerts and {len(_dashboards(new))} dashboards."
        others = {"Maintenance": list(window_changes(None, new.plan.fleet)), "Output": [summary]}
        return Changes(refused, cost_delta(None, new.plan), others)
    dashboards = _compared(_dashboards(old), _dashboards(new))
    return Changes(
        risks=[
            *dict.fromkeys(refused),
            *risks(old, new),
            *allocation_risks(old, new),
            *accounts_risks(old.plan.fleet, new.plan.fleet),
            *_lost_pages(old.plan, new.plan),
            *leftovers(old, new),
        ],
        cost_delta=cost_delta(old.plan, new.plan),
        others={
            "Pools": list(_pools(old.plan.fleet, new.plan.fleet)),
            "Namespaces that change team": list(_owners(old.plan.fleet, new.plan.fleet)),
            "Maintenance": list(window_changes(old.plan.fleet, new.plan.fleet)),
            "Alerts": list(_alerts(old.plan, new.plan)),
            "Dashboards": [f"{how.capitalize()}: {first_few(found)}." for how, found in dashboards.items() if found],
            "Output": list(_output(old, new)),
        },
    )


def _where(clusters: Sequence[str], fleet: Fleet) -> str:
    """The words that name the clusters, or nothing if they are all of the fleet's."""
    everywhere = {cluster.name for cluster in fleet.clusters} <= set(clusters)
    return "" if everywhere or not any(clusters) else f" in {listed(sorted(filter(None, clusters)))}"


def _compared(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[str]]:
    return {
        "added": [key for key in new if key not in old],
        "removed": [key for key in old if key not in new],
        "changed": [key for key in new if key in old and old[key] != new[key]],
    }


def _output(old: Compiled, new: Compiled) -> Iterator[str]:
    files = _compared(old.files, new.files)
    if counts := [f"{len(paths):,} {how}" for how, paths in files.items() if paths]:
        yield f"Files: {', '.join(counts)}."
    if values := [path for path in files["added"] + files["changed"] if path.split("/")[-2:-1] == ["values"]]:
        yield f"Helm must be run again for {first_few(values)}."
    touched = [path for paths in files.values() for path in paths]
    for cluster in new.plan.clusters_on("plain"):
        own = names.folder(cluster.name)
        read = {
            "Prometheus": (
                f"{own}/{PROMETHEUS_FILE}",
                f"{own}/rules/",
                *(() if HUB.of(new.plan.fleet) else ("fleet/rules/",)),
            ),
            "Alertmanager": (f"{own}/{ALERTMANAGER_FILE}",),
        }
        for server in (server for server, paths in read.items() if any(path.startswith(paths) for path in touched)):
            yield f"{server} in `{cluster.name}` must be given its new files, and reloaded."


def _dashboards(compiled: Compiled) -> dict[str, bytes]:
    found = ((re.fullmatch(r"dashboards/(.*)\.json", path), data) for path, data in compiled.files.items())
    return {match[1]: data for match, data in found if match}


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    changed = (key for key in {**old, **new} if old.get(key) != new.get(key))
    return "; ".join(f"{key} {old.get(key) or 'none'} -> {new.get(key) or 'none'}" for key in changed)


def _pool_facts(pool: Pool, other: Pool) -> dict[str, str]:
    """What a change is described by. `other` is the pool on the change's other side."""
    return {
        "vendor": pool.vendor.title,
        "model": listed(model.product for model in pool.models),
        "GPUs": f"{pool.cards:,}",
        "minimum nodes": f"{pool.nodes.min:,}",
        "selector": listed(f"{key}={','.join(values)}" for key, values in pool.own_selector.items()),
        "MIG": listed(f"{count} x {name}" for name, count in pool.mig.profiles.items()) if pool.mig else "",
        "allocation": code(pool.allocation.name),
        "partitions": str(pool.partitions),
        "replicas": str(pool.replicas),
        **price_facts(pool, other),
    }


def _pool_summary(pool: Pool) -> str:
    parts = f", each in {pool.partitions} partitions" if pool.partitions > 1 else ""
    allocation = "" if pool.allocation is DEVICE_PLUGIN else f", under {pool.allocation.title}"
    return f"{pool.cards:,} x {listed(model.product for model in pool.models)}{parts}{allocation}"


def _pools(old: Fleet, new: Fleet) -> Iterator[str]:
    before, after = ({f"{c.name}/{p.name}": p for c in fleet.clusters for p in c.pools} for fleet in (old, new))
    was, now = (
        {name: _pool_facts(pool, other.get(name, pool)) for name, pool in side.items()}
        for side, other in ((before, after), (after, before))
    )
    for how, found in _compared(was, now).items():
        for name in found:
            if how == "changed":
                yield f"{code(name)}: {_differences(was[name], now[name])}."
            else:
                yield f"{code(name)} is {how}: {_pool_summary((before | after)[name])}."


def _owners(old: Fleet, new: Fleet) -> Iterator[str]:
    found = moves(old, new)
    for move, clusters in found.items():
        but = f" (except {listed(move.exceptions)})" if move.exceptions else ""
        both = "What matches both " if len(move.patterns) > 1 else ""
        what = f"{both}{listed(move.patterns, ' and ')}{but}{_where(clusters, new)}"
        yield f"{what}: {code(move.before)} -> {code(move.after)}."
    if old.team_label != new.team_label:
        was, now = (code(fleet.team_label) if fleet.team_label else "none" for fleet in (old, new))
        yield f"`team_label`: {was} -> {now}. Namespaces that carry either label may change team."
    elif found and new.team_label:
        yield f"A namespace with the label {code(new.team_label)} follows it, unless a team lists its exact name."


def _rule_sets(old: Plan, new: Plan) -> Iterator[tuple[str, RuleSet, RuleSet]]:
    """The name and the old and new rules of each cluster that is in both plans, then the hub's with an empty name."""
    before = {cluster.name: cluster for cluster in old.clusters}
    yield from ((c.name, before[c.name], c) for c in new.clusters if c.name in before)
    yield "", old.hub, new.hub


def _alert_rules(rule_set: RuleSet) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = defaultdict(list)
    for rule in rule_set.rules:
        if rule.name not in rule_set.records:
            found[rule.name].append((rule.expr, rule.labels, rule.for_, rule.keep_firing, rule.annotations))
            if condition := rule_set.records.get(names.condition_record(rule.name)):
                found[rule.name].append(condition.expr)
    return dict(found)


def _settings_facts(settings: AlertSettings) -> dict[str, str]:
    return {
        "enabled": str(settings.enabled).lower(),
        "for": format_duration(settings.for_),
        "severity": settings.severity,
        **{code(name): f"{limit:g}" for name, limit in settings.thresholds.items()},
        **{f"label {code(name)}": code(value) for name, value in settings.labels.items()},
    }


def _settings_changes(old: Sequence[AlertSettings], new: Sequence[AlertSettings]) -> Iterator[str]:
    """How an alert's settings change. A pool or team is named only if its change differs from the general one."""
    was, now = ({(s.pool, s.team): _settings_facts(s) for s in side} for side in (old, new))
    said: dict[tuple[str | None, str | None], str] = {}
    for pool, team in sorted({**was, **now}, key=lambda scope: (scope[0] or "", scope[1] or "")):
        scopes = [(pool, team), (None, team), (pool, None), (None, None)]
        text = _differences(*(next((side[s] for s in scopes if s in side), {}) for side in (was, now)))
        if text and text not in map(said.get, scopes):
            whose = "".join(f"{kind} {code(name)}: " for kind, name in (("pool", pool), ("team", team)) if name)
            yield whose + text
        said[pool, team] = text


def _alerts(old: Plan, new: Plan) -> Iterator[str]:
    found = defaultdict(list)
    for cluster, was, now in _rule_sets(old, new):
        for how, alerts in _compared(_alert_rules(was), _alert_rules(now)).items():
            for name in alerts:
                settings = _settings_changes(was.alert_settings.get(name, ()), now.alert_settings.get(name, ()))
                detail = f": {'; '.join(settings) or 'its query or text'}" if how == "changed" else ""
                found[name, how, detail].append(cluster)
    for (name, how, detail), clusters in sorted(found.items()):
        yield f"{code(name)} is {how}{_where(clusters, new.fleet)}{detail}."


def _lost_pages(old: Plan, new: Plan) -> Iterator[str]:
    lost = defaultdict(list)
    for cluster, *sides in _rule_sets(old, new):
        was, now = ({rule.name for rule in side.rules if rule.labels.get("severity") == "critical"} for side in sides)
        for name in was - now:
            lost[name].append(cluster)
    for name, clusters in sorted(lost.items()):
        yield f"{code(name)} no longer pages{_where(clusters, new.fleet)}."
