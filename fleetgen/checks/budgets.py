"""Checks the plan against the spec's budgets, and against the limits of a remote store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleetgen.budget.additions import without_additions
from fleetgen.budget.cost import REMOTE, ClusterCost, CostEstimate, estimate_cost, team_series
from fleetgen.budget.overruns import Allowance, Overrun
from fleetgen.budget.sizing import GIB, USABLE, Sizing, by_source, memory_within, rounded_up, volume_for
from fleetgen.checks import hosted_limits
from fleetgen.durations import format_duration
from fleetgen.model import ClusterContext, Metric
from fleetgen.plan.model import ClusterPlan, Plan, StoredMetric
from fleetgen.plan.remote_write import remote_writes
from fleetgen.problems import Check, Problem, suggest
from fleetgen.spec.sections.alloy import DESTINATION
from fleetgen.spec.sections.budgets import BUDGETS, COST_SHARE, POD_LABEL_VALUES, Budgets
from fleetgen.spec.sections.plain import plain_settings
from fleetgen.spec.sections.pod_labels import POD_LABELS
from fleetgen.spec.sections.retention import RETENTION

SERIES = Check("budget/series", "A Prometheus with more series than it was sized for runs out of memory.")
TEAM_SERIES = Check("budget/team-series", "Nothing caps one team's series on a shared exporter at run time.")
LABEL_VALUES = Check("budget/label-values", "Each value of a label is a series, and an entry in every block's index.")
LABELS = Check("budget/labels-per-series", "A store rejects each sample of a series that has too many labels.")
MEMORY = Check("budget/memory", "A Prometheus that is killed for memory needs as much again to replay its log.")
VOLUME = Check("budget/volume", "On a volume that is too small, history is silently cut short or the disk fills.")
NO_VOLUME = Check(
    "budget/no-such-volume", "A volume size for a tier server that is not installed would have no effect."
)
NO_CLUSTER = Check(
    "budget/no-such-cluster", "A `base_series` for a misspelt cluster would be ignored, and the estimate used."
)
STORE_SERIES = Check("budget/store-series", "Past its limit, a remote store rejects every new series.")
COST = Check("budget/cost", "Monitoring would cost a larger share of the GPUs' cost than the spec allows.")
COSTLY = Check(
    "budget/costly", "Monitoring that costs over 1% of the GPUs' cost usually stores more than it needs.", warning=True
)


def excusing_additions(plan: Plan, problems: Sequence[Problem]) -> Sequence[Problem]:
    """Makes a warning of each budget's error that only the series added or counted since the first release cause."""
    later = plan.clusters_on("alloy") or BUDGETS.of(plan.fleet).describes_nodes  # that release had neither
    if later or all(problem.warning for problem in problems):
        return problems
    earlier = without_additions(plan)
    found = budget_problems(earlier, estimate_cost(earlier, as_released=True))
    remaining = {(problem.id, problem.at) for problem in found if not problem.warning}
    return [p if p.warning or (p.id, p.at) in remaining else _excused(p) for p in problems]


def _excused(problem: Problem) -> Problem:
    """A build that goes ahead does not try the ways under, so the warning says what does."""
    why = ". This only warns, since the spec fits by the lower count of fleetgen's first release"
    more = " `fleetgen budget` lists the ways under." if isinstance(problem, Overrun) else ""
    return replace(problem, warning=True, cause=problem.cause + why, fix=problem.fix + more)


def budget_problems(plan: Plan, estimate: CostEstimate) -> Iterator[Problem]:
    budgets = BUDGETS.of(plan.fleet)
    for cluster in estimate.clusters:
        yield from _series(cluster, budgets)
        yield from _teams(cluster.plan, budgets)
        yield from _label_values(cluster.plan, budgets)
        yield from _labels(plan, cluster.plan, budgets)
        for sizing in cluster.servers:
            yield from _server(cluster, sizing, budgets, estimate)
    yield from _remote_series(plan, estimate)
    yield from hosted_limits.problems(plan, estimate)
    yield from _cost(plan, estimate, budgets)
    clusters = [cluster.name for cluster in plan.clusters]
    for name in sorted(budgets.assume.base_series.keys() - set(clusters)):
        yield NO_CLUSTER(budgets.at["base_series"], f"there is no cluster `{name}`", suggest(name, clusters))
    for tier in sorted(budgets.volumes_gib.keys() - {n.tier for cluster in estimate.clusters for n in cluster.servers}):
        fix = "Remove it. `fleetgen budget` lists the tiers that there are."
        yield NO_VOLUME(budgets.at[tier], f"this spec installs no {tier}{'' if ' ' in tier else ' tier server'}", fix)


def _sources(sizing: Sizing) -> str:
    return ", ".join(f"{load.source} {load.series:,} ({load.basis})" for load in sizing.loads if load.series)


def _series(cluster: ClusterCost, budgets: Budgets) -> Iterator[Problem]:
    series, plan = cluster.raw.series, cluster.plan
    if budgets.series and series > budgets.series:
        metric = max(plan.metrics.values(), key=lambda stored: stored.series)
        pool = max(plan.context.pools, key=lambda pool: pool.cards)
        cause = (
            f"{plan.name} needs {series:,} series, {series - budgets.series:,} over its budget of "
            f"{budgets.series:,}: {_sources(cluster.raw)}. The largest pool is `{pool.name}`, with {pool.nodes.max:,} "
            f"nodes, and the largest metric that is read is {metric.name}, with {metric.series:,} series"
        )
        fix = (
            f"Raise `budgets.series` to {rounded_up(series, 1000)}, lower `nodes` in `{pool.name}`, or move pools to "
            "another cluster. `fleetgen budget --prometheus` checks the estimate against a live server."
        )
        name, tier = plan.name, cluster.raw.tier
        allowance = Allowance("series", f"in {name}", budgets.series, lambda cost: cost.server(name, tier).series, name)
        yield Overrun.of(SERIES(budgets.at["series"], cause, fix), allowance)


def _teams(cluster: ClusterPlan, budgets: Budgets) -> Iterator[Problem]:
    if not (limit := budgets.series_per_team):
        return
    counts, name, listed = team_series(cluster), cluster.name, cluster.context.fleet.teams

    def largest(estimate: CostEstimate) -> int:
        return max(max(team_series(cost.plan).values()) for cost in estimate.clusters if cost.plan.name == name)

    allowance = Allowance("series", f"of the largest team in {name}", limit, largest, name)
    for team in listed:
        if (series := counts.get(team.name, 0)) > limit:
            holding = "every GPU, having no quota" if team.quota_gpus is None else f"{team.quota_gpus:g} GPUs"
            cause = (
                f"`{team.name}` would cause about {series:,} series in {cluster.name} by holding {holding}, and "
                f"`budgets.series_per_team` is {limit:,}"
            )
            fix = f"Give it a lower `quota_gpus`, or raise that budget to {series}."
            yield Overrun.of(TEAM_SERIES(team.at, cause, fix), allowance)


def _label_values(cluster: ClusterPlan, budgets: Budgets) -> Iterator[Problem]:
    context, limit = cluster.context, budgets.label_values
    for label in POD_LABELS.of(context.fleet):
        if label.values > (limit or POD_LABEL_VALUES):
            cause = f"`{label.key}` has {label.values:,} values, and a label may have {limit or POD_LABEL_VALUES:,}"
            yield LABEL_VALUES(label.at, cause, "Leave it to your logs, or raise `budgets.label_values`.")
    value_counts = {
        "pod": context.pods,
        "UUID": context.cards,
        "node": context.nodes,
        "namespace": context.namespaces,
        "team": context.teams,
    }
    name, values = max(value_counts.items(), key=lambda entry: entry[1])
    if limit and values > limit:
        cause = f"`{name}` has up to {values:,} values in {cluster.name}, and a label may have {limit:,}"
        yield LABEL_VALUES(budgets.at["label_values"], cause, f"Raise it to {values}, or split the cluster.")


def _label_count(stored: StoredMetric) -> int:
    count = 1 + len(stored.labels)
    return count + stored.declared.source.unread_labels if isinstance(stored.declared, Metric) else count


def _later_labels(stored: StoredMetric) -> int:
    return len(stored.declared.source.later_labels) if isinstance(stored.declared, Metric) else 0


def _labels(plan: Plan, cluster: ClusterPlan, budgets: Budgets) -> Iterator[Problem]:
    limits = []
    if budgets.labels_per_series:
        limits.append(("the budget", budgets.labels_per_series, budgets.at["labels_per_series"], [*cluster.metrics]))
    if hosted := DESTINATION.of(cluster.context.cluster):
        limits.append(("the hosted store", hosted.labels_per_series, hosted.at, [*cluster.metrics]))
    elif remote := RETENTION.of(plan.fleet).remote:
        sent = [name for write in remote_writes(plan, cluster) if not write.to for name in write.metrics]
        limits.append(("the remote store", remote.labels_per_series, remote.at, sent))
    for whose, limit, at, metrics in limits:
        widest = max((cluster.metrics[name] for name in metrics if name in cluster.metrics), key=_label_count)
        if (count := _label_count(widest)) > limit:
            cause = f"a series of {widest.name} has up to {count} labels, and {whose} allows {limit}"
            fewer = "List fewer `pod_labels`" if POD_LABELS.of(plan.fleet) else "Do without that metric"
            fix = f"{fewer}, or raise `labels_per_series` to {count} if the store takes as many."
            released = (_label_count(m) - _later_labels(m) for name in metrics if (m := cluster.metrics.get(name)))
            yield replace(LABELS(at, cause, fix), warning=max(released) <= limit and not hosted)


def _server(cluster: ClusterCost, sizing: Sizing, budgets: Budgets, estimate: CostEstimate) -> Iterator[Problem]:
    name = cluster.plan.name
    whose = f"the Prometheus of {name}" if sizing.tier == "raw" else f"the {sizing.tier} tier server in {name}"
    only = name if sizing is cluster.raw else None  # a tier may hold every cluster's series

    def changed(estimate: CostEstimate) -> Sizing:
        return estimate.server(name, sizing.tier)

    if budgets.memory_gib and sizing.memory_bytes and sizing.memory_mib > 1024 * budgets.memory_gib:
        cause = (
            f"{whose} needs {sizing.memory_mib / 1024:g} GiB of memory for {sizing.series:,} series and "
            f"{sizing.total.churn:,.0f} new ones a day, and the budget is {budgets.memory_gib:g} GiB: "
            f"{_sources(sizing)}"
        )
        fix = f"Raise `budgets.memory_gib` to {rounded_up(sizing.memory_mib / 1024, 1)}, or split the cluster."
        allowed = memory_within(budgets.memory_gib)
        allowance = Allowance("bytes of memory", f"in {whose}", allowed, lambda e: changed(e).memory_bytes, only)
        yield Overrun.of(MEMORY(budgets.at["memory_gib"], cause, fix), allowance)
    if sizing.tier in budgets.volumes_gib and sizing.disk_bytes > USABLE * sizing.volume_gib * GIB:
        cause = (
            f"{whose} needs {sizing.disk_bytes / GIB:,.1f} GiB for {format_duration(sizing.retention)} of samples, and "
            f"may fill {USABLE:.0%} of its volume of {sizing.volume_gib:,} GiB"
        )
        # The key is for all clusters, so it must fit the largest.
        most = max(
            other.disk_bytes for each in estimate.clusters for other in each.servers if other.tier == sizing.tier
        )
        fix = (
            f"Raise `budgets.volumes_gib.{sizing.tier}` to at least {volume_for(most)}, and grow the volume itself if "
            f"it exists. Or shorten {_retention_key(cluster.plan.context, sizing.tier)}."
        )
        allowed = USABLE * sizing.volume_gib * GIB
        allowance = Allowance("bytes of disk", f"in {whose}", allowed, lambda e: changed(e).disk_bytes, only)
        yield Overrun.of(VOLUME(budgets.at[sizing.tier], cause, fix), allowance)


def _remote_store(estimate: CostEstimate) -> Sizing:
    """The sum over all clusters, since they write to one tenant, with a hub or without."""
    sent = (load for cluster in estimate.clusters if REMOTE in cluster.tiers for load in cluster.tiers[REMOTE].loads)
    return Sizing(REMOTE, by_source(sent), 0, 0)


def _retention_key(context: ClusterContext, tier: str) -> str:
    """The key that says how long a server keeps its samples."""
    if tier == "raw" and (plain := plain_settings(context.cluster)) and plain.retention:
        return "`stack.plain.retention`"
    if RETENTION.of(context.fleet).local:
        return "`retention.local`"
    return f"`retention.{'raw' if tier == 'live' else tier}`"


def _remote_series(plan: Plan, estimate: CostEstimate) -> Iterator[Problem]:
    remote, sizing = RETENTION.of(plan.fleet).remote, _remote_store(estimate)
    if remote and remote.series and sizing.series > remote.series:
        cause = f"the remote store would get {sizing.series:,} series, and takes {remote.series:,}: {_sources(sizing)}"
        fix = (
            f"Have its limit raised and set `series: {rounded_up(sizing.series, 1000)}`, or send less: shorten `also`, "
            "and give `hub.url` so that live records go to a tier server."
        )
        allowance = Allowance("series", "in the remote store", remote.series, lambda cost: _remote_store(cost).series)
        yield Overrun.of(STORE_SERIES(remote.at, cause, fix), allowance)


def _cost(plan: Plan, estimate: CostEstimate, budgets: Budgets) -> Iterator[Problem]:
    limit = COST_SHARE if budgets.cost_share is None else budgets.cost_share
    if estimate.share is None or estimate.share <= limit:
        return
    name, costliest = max(((c.plan.name, n) for c in estimate.clusters for n in c.servers), key=lambda e: e[1].dollars)
    cause = (
        f"monitoring costs about ${estimate.dollars:,.0f} a month, {estimate.share:.2%} of the GPUs' "
        f"${estimate.gpu_dollars:,.0f}, which is over {100 * limit:g}%. "
        f"The costliest part is `{costliest.tier}` in {name}, at ${costliest.dollars:,.0f}"
    )
    if estimate.unpriced:
        cause += f", and {estimate.unpriced:,} GPUs have no price"
    fix = "See `fleetgen budget`. Keep less, check `budgets.prices`, or accept it with `budgets.cost_share`."
    if budgets.cost_share is None:
        yield COSTLY(plan.fleet.at, cause, fix)
    else:
        # The first release claimed no more than the data takes, so the rest of a default claim refuses no spec.
        spare = sum(max(0, n.claim_gib - n.volume_gib) for cluster in estimate.clusters for n in cluster.servers)
        fitted = estimate.dollars - spare * budgets.prices.disk_gib <= limit * estimate.gpu_dollars
        allowance = Allowance("dollars a month", "", limit * estimate.gpu_dollars, lambda cost: cost.dollars)
        yield Overrun.of(replace(COST(budgets.at["cost_share"], cause, fix), warning=fitted), allowance)
