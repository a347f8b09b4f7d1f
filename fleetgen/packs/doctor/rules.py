"""Doctor's checks of what follows the scrapes: rules, teams, remote writes, the series budget and the spec's pools."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Pack
from fleetgen.model.doctor import (
    Candidate,
    DoctorCheck,
    DoctorContext,
    Finding,
    LoadedGroup,
    LoadedRule,
    PlannedRule,
)
from fleetgen.model.plain import PROMETHEUS_FILE
from fleetgen.model.storage import STORE_JOB
from fleetgen.packs.doctor.allocation import declare
from fleetgen.packs.doctor.common import Findings, GpuNode, counted, gpu_nodes, runs_virtual_machines
from fleetgen.packs.doctor.stacks import by_stack
from fleetgen.promql.compare import fingerprint
from fleetgen.promql.text import quote
from fleetgen.spec.allocation import DRA, PASSTHROUGH
from fleetgen.spec.sections.budgets import BUDGETS

_LEDGER = "cluster:gpus_installed:sum"
_NOT_A_STORE = f"job!={quote(STORE_JOB)}"
_LATE = 15 * MINUTE  # how far a remote write may be behind; rollups are sent every five minutes
_RULE_ERRORS = {
    "duplicate series|many-to-many|same labelset|multiple matches": (
        Candidate("A second scrape doubles the rule's input.", "The series in the error then differ in `job`."),
        Candidate("A second copy of the rules records its input.", "{copies} then shows it."),
    ),
    "too many samples|timed out": (
        Candidate("The query is over a limit of Prometheus.", "Raise its `query.maxSamples` or `query.timeout`."),
    ),
}
_UNKNOWN_ERROR = (
    Candidate("Doctor does not know this error.", "Run the rule's query in Prometheus to see all of it."),
)
_UNRECORDED = Candidate(
    "The rules are loaded, and lack their inputs, fail, or do not send their results to this server.",
    "The Rules page of the cluster's own Prometheus then lists them. Run doctor against that one.",
)
_WHY_LATE = (
    Candidate(
        "The group takes longer than its interval.",
        "`prometheus_rule_group_last_duration_seconds` then shows it. Give Prometheus more CPU, or raise "
        "`collection.interval`.",
    ),
    Candidate("Prometheus' storage or query queue is stuck.", "Other groups are then late too, and its log says why."),
)


def _rules(doctor: DoctorContext) -> Findings:
    ours = [group for group in doctor.loaded_groups() or () if group.name in doctor.groups]
    if not ours and doctor.ask(_LEDGER):
        yield f"`{_LEDGER}` is current; this server does not list the rules that record it"
        return
    if doctor.loaded_groups() is None:
        evidence = f"`{_LEDGER}` has no series, and this server does not show which rules are loaded"
        yield Finding.caused_by(evidence, [*_why_unloaded(doctor, none=True), _UNRECORDED])
        return
    loaded = Counter(group.name for group in ours)
    if missing := [name for name in doctor.groups if name not in loaded]:
        evidence = f"{len(missing)} of {len(doctor.groups)} rule groups are not loaded"
        yield Finding.caused_by(evidence, _why_unloaded(doctor, none=not ours), missing)
    if twice := [name for name, count in loaded.items() if count > 1]:
        fix = f"Delete the older copy: {_copies(doctor)}."
        yield Finding("These rule groups are loaded more than once", fix, twice)
    for group in ours:
        yield from _group_findings(doctor, group)
    yield f"{counted(len(ours), 'group')} loaded, healthy and current"


def _copies(doctor: DoctorContext) -> str:
    """What lists every copy of the rules."""
    plain = "`rule_files` in Prometheus' configuration"
    return by_stack(doctor, "`kubectl get prometheusrule -A`", plain=plain, alloy="`mimirtool rules list`")


def _reinstall(doctor: DoctorContext) -> str:
    how = by_stack(
        doctor,
        "apply its manifests",
        plain="give Prometheus its files, with a SIGHUP",
        alloy="load its rules into the ruler, as its README says",
    )
    return f"Build the output again and {how}."


def _why_unloaded(doctor: DoctorContext, none: bool) -> Sequence[Candidate]:
    """All the output's rules have the same labels, so Prometheus' selector is a cause only if `none` is loaded."""
    labels = ", ".join(f"`{key}: {value}`" for key, value in doctor.context.cluster.stack.labels.items())
    unapplied = Candidate(
        "The cluster's and the fleet's manifests are not applied, or are of an older build.",
        "`kubectl get prometheusrule -A -o yaml` then lacks these groups.",
    )
    unselected = Candidate(
        "Prometheus does not select them.",
        f"`ruleSelector` in `kubectl get prometheus -A -o yaml` must match their labels ({labels or 'none'}).",
    )
    refused = Candidate(
        "The Prometheus operator or Prometheus refused them.",
        "`kubectl get events -A` or Prometheus' log then says why. The layer `versions` shows if either is too old.",
    )
    plain = [
        Candidate(
            "Prometheus lacks the output's rule files, or has those of an older build.",
            f"It skips a missing file in silence. Where it runs, `promtool check config {PROMETHEUS_FILE}` names each.",
        ),
        Candidate("Prometheus was not reloaded, or refused a file.", "Send it a SIGHUP, and read its log."),
    ]
    alloy = Candidate(
        "The rules are not loaded into the ruler, or it refused them for a limit.",
        "Load them as the output's README says: `mimirtool` prints the ruler's answer.",
    )
    return by_stack(doctor, [unapplied, *([unselected] if none else []), refused], plain=plain, alloy=[alloy])


def _group_findings(doctor: DoctorContext, group: LoadedGroup) -> Iterator[Finding]:
    for rule in group.rules:
        if rule.error is not None:
            causes = next((c for words, c in _RULE_ERRORS.items() if re.search(words, rule.error)), _UNKNOWN_ERROR)
            causes = tuple(Candidate(cause, check.format(copies=_copies(doctor))) for cause, check in causes)
            yield Finding.caused_by(f"A rule fails ({rule.error[:200]})", causes, [rule.name])
    if group.last_evaluation and group.interval and doctor.now - group.last_evaluation > 3 * group.interval + MINUTE:
        yield Finding.caused_by("These rule groups have missed their last three evaluations", _WHY_LATE, [group.name])
    if _has_drifted(group.rules, doctor.groups[group.name]):
        yield Finding("These rule groups differ from what the spec gives now", _reinstall(doctor), [group.name])


def _has_drifted(loaded: Sequence[LoadedRule], planned: Sequence[PlannedRule]) -> bool:
    """Whether the rules differ in a name, query, `for`, `keep_firing_for` or label."""
    # Not every server with Prometheus' API lists `keep_firing_for`.
    lists_keep_firing = any(rule.keep_firing is not None for rule in loaded)

    def compared(rule: LoadedRule | PlannedRule) -> object:
        keep_firing = (rule.keep_firing or 0) if lists_keep_firing else 0
        labels = frozenset((name, value) for name, value in rule.labels.items() if value)  # an empty label is no label
        return rule.name, fingerprint(rule.expr), rule.for_, keep_firing, labels

    return Counter(map(compared, loaded)) != Counter(map(compared, planned))


def _teams(doctor: DoctorContext) -> Findings:
    if not (doctor.context.fleet.teams or doctor.context.fleet.team_label):
        return
    teams = {row.labels.get("namespace", ""): row.labels.get("team", names.NO_TEAM) for row in doctor.ask("$teams")}
    if unowned := sorted(namespace for namespace, team in teams.items() if team == names.NO_TEAM):
        evidence = f"These namespaces have GPU pods and no team, so their GPUs count under `{names.NO_TEAM}`"
        fix = "List them under a team's `namespaces`, or give them the spec's `team_label`."
        yield Finding(evidence, fix, unowned, warning=True)
    yield f"{counted(len(teams), 'namespace')} with GPU pods, each with a team"


_WHY_UNWRITTEN = (
    Candidate(
        "The stack lacks the output's values, or a later file replaced their `remoteWrite`.",
        "`kubectl get prometheus -A -o yaml` then lacks these names. Install the output's values after your own.",
    ),
    Candidate(
        "The Prometheus operator could not apply them, for instance for want of a Secret.",
        "The same command then shows them, with the reason under `status`.",
    ),
)
_OTHER_FILE = Candidate(
    f"It does not run with the output's `{PROMETHEUS_FILE}`.", "Give it that file, and send it a SIGHUP."
)


def _tiers(doctor: DoctorContext) -> Findings:
    def by_write(metric: str, template: str = "{}") -> dict[str, float]:
        """One of this server's remote-write metrics, by the write's name. `template` is a query around it."""
        series = f"prometheus_remote_storage_{metric}{{{_NOT_A_STORE}}}"
        return doctor.by("remote_name", f"max by (remote_name) ({template.format(series)})")

    if doctor.writes and not doctor.ask("group(prometheus_build_info)"):
        evidence = "Prometheus' own metrics are not here, so nothing shows whether these remote writes work"
        yield Finding(evidence, "Run doctor against the cluster's own Prometheus.", doctor.writes, warning=True)
        return
    newest = "queue_highest_sent_timestamp_seconds"
    sent, earlier = by_write(newest), by_write(newest, f"{{}} offset {_LATE}s")
    failed = by_write("samples_failed_total", f"increase({{}}[{_LATE}s])")
    retried = by_write("samples_retried_total")
    log = "This Prometheus' log has the receiving server's answer. Check that server's pods, its route and the Secrets."
    for name in doctor.writes:
        if name not in sent:
            causes = _WHY_UNWRITTEN if doctor.context.cluster.stack.kube_prometheus else (_OTHER_FILE,)
            yield Finding.caused_by("Prometheus does not have these remote writes", causes, [name])
        elif failed.get(name):
            yield Finding("The receiving server refuses samples of these remote writes", log, [name])
        elif doctor.now - sent[name] > _LATE and (sent[name] or retried.get(name) or name in earlier):
            yield Finding("Remote writes have sent no recent sample", log, [name])
    if down := doctor.by("instance", f"max by (instance) (up{{job={quote(STORE_JOB)}}}) == 0"):
        fix = f"`kubectl get pods,pvc -n {doctor.context.cluster.stack.namespace}` shows why."
        yield Finding("These stores do not answer", fix, sorted(down))
    counters = (f"increase(thanos_shipper_{step}_failures_total[15m]) > 0" for step in ("dir_sync", "upload"))
    if failing := doctor.by("instance", " or ".join(counters)):
        fix = (
            "The log of Prometheus' container `thanos-sidecar` has the bucket's answer, which tells a wrong Secret "
            "(`retention.bucket`) from the bucket's policy and from the network."
        )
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
        causes = [
            Candidate(
                "The cluster has more cards, MIG instances or sharing than the spec says.",
                "`fleetgen init --from-nodes` describes it as it is. Bring the spec up to date.",
            ),
            Candidate("Each exporter is scraped twice under one job name.", "`up` then has two series for a node."),
        ]
        yield Finding.caused_by(evidence, causes, warning=True)
    head = sum(row.value for row in doctor.ask(f"max(prometheus_tsdb_head_series{{{_NOT_A_STORE}}})"))
    if budget and head > budget:
        fix = "Prometheus' TSDB Status page shows what grew. Drop it, or raise the budget together with its memory."
        yield Finding(f"Prometheus holds {head:,.0f} series, and `budgets.series` is {budget:,}", fix)
    summary = f"the exporter has {live:,.0f} of {planned:,} planned series"
    if head:
        summary += f"; Prometheus holds {head:,.0f} of {budget:,}" if budget else f"; Prometheus holds {head:,.0f}"
    if live or head:
        yield summary


def _passthrough(doctor: DoctorContext, node: GpuNode) -> Iterator[Finding]:
    """Holds what a node shows of virtual machines against its pool's `allocation`."""
    if node.allocation.has_exporter and not node.cards_in_machines and runs_virtual_machines(doctor, node):
        evidence = "The cards of these nodes go to virtual machines, and what the machines hold is not counted"
        yield Finding(evidence, declare(PASSTHROUGH, node.pool), [node.name], warning=True)
    # Some vendors offer cards to machines and to pods as one resource, and then only the exporter tells.
    for_pods = node.has_capacity and (node.reporting or node.vendor.vm_resource_pattern)
    if node.pool and not node.allocation.has_exporter and for_pods:
        evidence = f"`{node.pool.name}` is for virtual machines, and these nodes offer their cards to ordinary pods"
        fix = "Remove `allocation: passthrough` from the pool, or give these nodes a pool of their own."
        yield Finding(evidence, fix, [node.name])


def _spec(doctor: DoctorContext) -> Findings:
    nodes, context = gpu_nodes(doctor), doctor.context
    fix = "Correct the spec, or the nodes. `fleetgen init --from-nodes` describes them as they are."
    for node in nodes:
        product, model = node.label(node.vendor.product_label), node.model(context.fleet.models)
        yield from _passthrough(doctor, node)
        if not (pool := node.pool):
            if runs_virtual_machines(doctor, node):  # it also lacks the labels that pools select by default
                continue
            evidence = f"No pool selects these nodes with {product}" if product else "No pool selects these nodes"
            yield Finding(evidence, declare(DRA, None) if node.cards_in_slices else fix, [node.name])
        elif model and model.product not in (listed.product for listed in pool.models):
            yield Finding(f"`{pool.name}` does not list the model {model.product} of these nodes", fix, [node.name])
        elif node.cards and not pool.gpus_per_node.min <= node.cards <= pool.gpus_per_node.max:
            declared = pool.gpus_per_node.fixed or f"up to {pool.gpus_per_node.max}"
            causes = [Candidate("The nodes were built so.", fix)]
            if node.cards < pool.gpus_per_node.min:
                causes.append(
                    Candidate("They lost a card before they were labelled.", "Their kernel log then says so.")
                )
            evidence = f"`{pool.name}` has {declared} cards a node, and these have {node.cards}"
            yield Finding.caused_by(evidence, causes, [node.name])
    hosts = sum(not node.pool and runs_virtual_machines(doctor, node) for node in nodes)
    for pool in context.pools:
        count, size = sum(node.pool is pool for node in nodes), pool.nodes
        if not size.min <= count <= size.max:
            declared = size.fixed or f"{size.min} to {size.max}"
            evidence = f"`{pool.name}` has {counted(count, 'node')}, and the spec says {declared}"
            yield Finding(evidence, fix, warning=count < size.min <= count + hosts)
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
