"""Doctor's upper layers: the rules, what they cannot account for, the tiers, and the spec against the cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding, PlannedRule
from fleetgen.model.storage import STORE_JOB
from fleetgen.packs.doctor.common import Findings, counted, gpu_nodes
from fleetgen.promql.text import quote
from fleetgen.promql.tree import Binary, Call, Literal, Query, QueryError, Select, parse, walk
from fleetgen.spec.sections.budgets import BUDGETS

_LEDGER = "cluster:gpus_installed:sum"
_APPLY = "Build the output again and apply its manifests."
_NOT_A_STORE = f"job!={quote(STORE_JOB)}"
_LATE = 15 * MINUTE  # for a remote write; rollups are sent every five


def _rules(doctor: DoctorContext) -> Findings:
    listed = (doctor.api("rules") or {}).get("groups") or ()
    ours = [group for group in listed if group["name"] in doctor.groups]
    if not ours and doctor.ask(_LEDGER):
        yield f"`{_LEDGER}` is current; this server does not list the rules that record it"
        return
    loaded = Counter(group["name"] for group in ours)
    if missing := [name for name in doctor.groups if name not in loaded]:
        labels = ", ".join(f"`{key}: {value}`" for key, value in doctor.context.cluster.stack.labels.items())
        fix = (
            "Apply the cluster's and the fleet's manifests. If they are applied, Prometheus' `ruleSelector` must "
            f"match their labels ({labels or 'none'}); `kubectl get events -A` shows a PrometheusRule that was refused."
        )
        yield Finding(f"{len(missing)} of {len(doctor.groups)} rule groups are not loaded", fix, missing)
    if twice := [name for name, count in loaded.items() if count > 1]:
        fix = "Delete the older copy: `kubectl get prometheusrule -A`."
        yield Finding("These rule groups are loaded more than once", fix, twice)
    now = doctor.ask("time()")[0].value
    for group in ours:
        for rule in (rule for rule in group["rules"] if rule.get("health") == "err"):
            fix = "For duplicates, look for a second scrape of the exporter or a second copy of the rules."
            yield Finding(f"A rule fails ({rule.get('lastError', '')[:200]})", fix, [rule["name"]])
        last = datetime.fromisoformat(group.get("lastEvaluation", "0001-01-01T00:00:00Z"))
        if last.year > 1 and now - last.timestamp() > 3 * group["interval"] + MINUTE:  # year 1: it has just been loaded
            fix = "Give Prometheus more CPU, or raise `collection.interval`."
            yield Finding("These rule groups have missed their last three evaluations", fix, [group["name"]])
        if Counter(map(_installed, group["rules"])) != Counter(map(_planned, doctor.groups[group["name"]])):
            yield Finding("These rule groups differ from what the spec gives now", _APPLY, [group["name"]])
    yield f"{counted(len(ours), 'group')} loaded, healthy and current"


def _planned(rule: PlannedRule) -> object:
    return rule.name, _essence(rule.query), rule.for_, frozenset(rule.labels.items())


def _installed(rule: Mapping[str, Any]) -> object:
    try:
        return _planned(
            PlannedRule(rule["name"], parse(rule["query"]), rule.get("duration", 0), rule.get("labels", {}))
        )
    except QueryError:
        return None


def _essence(query: Query) -> tuple[object, ...]:
    """Prometheus gives a query back in its own spelling, with the matchers in its own order."""
    parts: list[object] = []
    for node in walk(query.root):
        match node:
            case Select():
                parts.append((replace(node, matchers=()), frozenset(node.matchers)))
            case Literal():
                parts.append(str(node.value))
            case Call():
                parts.append(node.function)
            case Binary():
                parts.append((node.operator, frozenset(node.on or node.ignoring), frozenset(node.include)))
            case _:
                parts.append((node.operator, frozenset(node.labels)))
    return tuple(parts)


def _teams(doctor: DoctorContext) -> Findings:
    if not (doctor.context.fleet.teams or doctor.context.fleet.team_label):
        return
    teams = {row.labels["namespace"]: row.labels["team"] for row in doctor.ask("$teams")}
    if unowned := sorted(namespace for namespace, team in teams.items() if team == names.NO_TEAM):
        evidence = f"These namespaces have GPU pods and no team, so `{names.NO_TEAM}` is billed"
        fix = "List them under a team's `namespaces`, or give them the spec's `team_label`."
        yield Finding(evidence, fix, unowned, warning=True)
    yield f"{counted(len(teams), 'namespace')} with GPU pods, each with a team"


def _tiers(doctor: DoctorContext) -> Findings:
    def own(metric: str, template: str = "{}") -> dict[str, float]:
        series = f"prometheus_remote_storage_{metric}{{{_NOT_A_STORE}}}"
        return doctor.by("remote_name", f"max by (remote_name) ({template.format(series)})")

    if doctor.writes and not doctor.ask("group(prometheus_build_info)"):
        evidence = "Prometheus' own metrics are not here, so nothing shows whether these remote writes work"
        yield Finding(evidence, "Ask the cluster's own Prometheus.", doctor.writes, warning=True)
        return
    newest = "queue_highest_sent_timestamp_seconds"
    sent, earlier = own(newest), own(newest, f"{{}} offset {_LATE}s")
    failed, retried = own("samples_failed_total", f"increase({{}}[{_LATE}s])"), own("samples_retried_total")
    now = doctor.ask("time()")[0].value
    log = "The sender's log has the receiver's answer: check its pods, the route to it and the Secrets."
    for name in doctor.writes:
        if name not in sent:
            fix = "Install the stack with the output's values, after your own: a later `remoteWrite` list undoes ours."
            yield Finding("Prometheus does not have these remote writes", fix, [name])
        elif failed.get(name):
            yield Finding("Remote writes have their samples refused", log, [name])
        elif now - sent[name] > _LATE and (sent[name] or retried.get(name) or name in earlier):
            yield Finding("Remote writes have sent no recent sample", log, [name])
    if down := doctor.by("instance", f"max by (instance) (up{{job={quote(STORE_JOB)}}}) == 0"):
        fix = f"`kubectl get pods,pvc -n {doctor.context.cluster.stack.namespace}` shows why."
        yield Finding("These stores do not answer", fix, sorted(down))
    if failing := doctor.by("instance", "increase(thanos_shipper_upload_failures_total[15m]) > 0"):
        fix = "Correct the Secret that `retention.bucket` names, or the bucket's policy."
        yield Finding("Blocks do not reach the Thanos bucket", fix, sorted(failing))
    if doctor.writes:
        yield ", ".join(
            f"{name} {'receives' if sent.get(name) else 'awaits its first sample'}" for name in doctor.writes
        )


def _budget(doctor: DoctorContext) -> Findings:
    budget = BUDGETS.of(doctor.context.fleet).series
    wanted = [metric.name for metric in doctor.scraped if metric.source in doctor.context.exporters]
    planned = sum(doctor.series[name] for name in wanted)
    live = sum(row.value for name in wanted for row in doctor.ask(f"count({name}{{$exporter}})"))
    if live > 1.1 * planned:
        evidence = f"The exporter has {live:,.0f} series, and the budget allows for {planned:,}"
        yield Finding(evidence, "Bring the spec's pools, MIG layouts and sharing up to date.", warning=True)
    head = sum(row.value for row in doctor.ask(f"max(prometheus_tsdb_head_series{{{_NOT_A_STORE}}})"))
    if budget and head > budget:
        fix = "Prometheus' TSDB Status page shows what grew. Drop it, or raise the budget together with its memory."
        yield Finding(f"Prometheus holds {head:,.0f} series, and `budgets.series` is {budget:,}", fix)
    whole = f"; Prometheus holds {head:,.0f}" + (f" of {budget:,}" if budget else "") if head else ""
    if live or head:
        yield f"the exporter has {live:,.0f} of {planned:,} planned series{whole}"


def _spec(doctor: DoctorContext) -> Findings:
    nodes, context = gpu_nodes(doctor), doctor.context
    fix = "Correct the spec, or the nodes. `fleetgen init --from-nodes` describes them as they are."
    for node in nodes:
        product, model = node.label(node.vendor.product_label), node.model(context.fleet.models)
        if not (pool := node.pool):
            yield Finding(f"No pool selects these nodes{f' with {product}' * bool(product)}", fix, [node.name])
        elif model and model.product not in (known.product for known in pool.models):
            yield Finding(f"`{pool.name}` does not list the model {model.product} of these nodes", fix, [node.name])
        elif node.cards and not pool.gpus_per_node.min <= node.cards <= pool.gpus_per_node.max:
            declared = pool.gpus_per_node.fixed or f"up to {pool.gpus_per_node.max}"
            yield Finding(f"`{pool.name}` has {declared} cards a node, and these have {node.cards}", fix, [node.name])
    for pool in context.pools:
        count, span = sum(node.pool is pool for node in nodes), pool.nodes
        if not span.min <= count <= span.max:
            declared = span.fixed or f"{span.min} to {span.max}"
            yield Finding(f"`{pool.name}` has {counted(count, 'node')}, and the spec says {declared}", fix)
    yield "each node is in a pool, and each pool is as declared"


PACK = Pack(
    "doctor-rules",
    (
        DoctorCheck("rules", 70, _rules),
        DoctorCheck("teams", 80, _teams, needs=("inventory", "rules")),
        DoctorCheck("tiers", 100, _tiers),
        DoctorCheck("budget", 110, _budget),
        DoctorCheck("spec", 120, _spec, needs=("inventory",)),
    ),
)
