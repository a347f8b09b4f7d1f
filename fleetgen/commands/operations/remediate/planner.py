"""Turns the faults that Prometheus shows into a repair plan, by each alert's remedy and the spec's policy."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fleetgen import names
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.diag.suites import request_for
from fleetgen.commands.operations.remediate import wording
from fleetgen.commands.operations.remediate.plan import (
    AWAITS_RESET,
    FaultEvidence,
    KnownNode,
    LostJob,
    PlannedNode,
    PoolFacts,
    Repair,
    RepairPlan,
    time_text,
)
from fleetgen.commands.operations.remediate.readings import (
    NO_DATA,
    ClusterReader,
    GpuPod,
    NodeFacts,
    SeenFault,
    Snapshot,
)
from fleetgen.commands.operations.remediate.share import PoolShare
from fleetgen.durations import DAY, MINUTE, format_duration
from fleetgen.model import Alert, Remedy
from fleetgen.model.pack import declared_by
from fleetgen.model.remedies import ACTIONS, RemedySteps
from fleetgen.plan.model import ClusterPlan
from fleetgen.problems import Check, Problem, RefusedError, suggest
from fleetgen.spec.fleet import Pool
from fleetgen.spec.sections.remediation import REMEDIATION, RemediationPolicy
from fleetgen.spec.sections.ruler import records_delay

UNKNOWN_NODE = Check("remediate/unknown-node", "A misspelt node must not look like a node that needs nothing.")
UNSEEN = Check(
    "remediate/no-telemetry", "A node without telemetry shows no fault, and may still have one.", warning=True
)

_RESET = Remedy("reset", drain="when-free", checks=("diag",), otherwise="replace")
_KNOWN_NODES = 5
_NO_RANKS = "unknown, since only `sources.training` tells which pods form a job"


@dataclass(frozen=True)
class _Planner:
    cluster: ClusterPlan
    reader: ClusterReader
    snapshot: Snapshot
    facts: Mapping[str, NodeFacts]
    alerts: Mapping[str, Alert]
    policy: RemediationPolicy
    confirmed: Collection[str]

    def remedy(self, fault: SeenFault) -> Remedy | None:
        if fault.name == AWAITS_RESET:
            return _RESET
        alert = self.alerts.get(fault.name)
        return alert.remedy.for_labels(fault.labels) if alert and alert.remedy else None

    def draining(self, node: str) -> list[tuple[SeenFault, Remedy]]:
        """The node's faults that take it out of service."""
        modes = ("now", "when-free", *(["if-confirmed"] if node in self.confirmed else []))
        remedies = ((fault, self.remedy(fault)) for fault in self.snapshot.nodes[node].faults)
        return [(fault, remedy) for fault, remedy in remedies if remedy and remedy.drain in modes]

    def urgent(self, node: str) -> bool:
        return any(remedy.drain == "now" for _, remedy in self.draining(node))

    def passed_over(self, node: str) -> tuple[str, ...]:
        planned, reasons = [fault for fault, _ in self.draining(node)], []
        for fault in (fault for fault in self.snapshot.nodes[node].faults if fault not in planned):
            if not (remedy := self.remedy(fault)):
                reasons.append(f"{fault.name}: the spec has no such alert, so the installed rules are not this spec's.")
            elif remedy.drain == "if-confirmed":
                reasons.append(f"{fault.name} has harmless causes too. If its runbook confirms it, add --confirm.")
            else:
                reasons.append(f"{fault.name} needs no drain: {ACTIONS[remedy.action]}.")
        return tuple(dict.fromkeys(reasons))

    def planned(self, node: str, pods: Sequence[GpuPod]) -> PlannedNode:
        faults, facts, policy = self.draining(node), self.facts[node], self.policy
        if facts.created is None:
            cause = f"Prometheus has no `kube_node_created` for {node}, by which a plan knows its cluster."
            raise RefusedError(NO_DATA(None, cause, "`fleetgen doctor` finds what drops it."))
        repair = Repair(
            _distinct(remedy.action for _, remedy in faults),
            _distinct(remedy.otherwise for _, remedy in faults if remedy.otherwise),
            _distinct(["diag", *(check for _, remedy in faults for check in remedy.checks)]),
        )
        notes, shown = [], repair
        if facts.step:
            notes.append(f"The node is under way, at the step `{facts.step}`. This plan takes it on from there.")
        elif facts.returned and self.snapshot.now - facts.returned < policy.relapse_within:
            notes.append(wording.relapse(facts.returned))
            shown = replace(repair, actions=wording.after_a_relapse(repair))
        waits = policy.let_finish == "always" or (policy.let_finish == "when-safe" and not self.urgent(node))
        jobs = self._jobs(node, pods, waits and bool(policy.longest_wait))
        seen = self.reader.first_seen(node, self.snapshot.now)
        return PlannedNode(
            node,
            self.snapshot.nodes[node].pool,
            time_text(facts.created),
            facts.cordoned,
            tuple(notes),
            tuple(self._evidence(fault, seen.get(fault.name, self.snapshot.now)) for fault, _ in faults),
            jobs,
            self._steps(facts, jobs, shown),
            repair,
        )

    def _evidence(self, fault: SeenFault, since: float) -> FaultEvidence:
        age, alert = self.snapshot.now - since, self.alerts.get(fault.name)
        return FaultEvidence(
            fault.name,
            alert.doc if alert else "The card had an error that needs a reset, and has not had one.",
            dict(fault.labels),
            "a day or more" if age > DAY - 2 * MINUTE else wording.age(age),
            names.runbook_path(alert.name) if alert else "",
        )

    def _jobs(self, node: str, pods: Sequence[GpuPod], waits: bool) -> tuple[LostJob, ...]:
        jobs = []
        knows_jobs = "kube_pod_labels" in self.cluster.records["pod:gpu_workload:info"].query.metrics
        for namespace, job in dict.fromkeys((pod.namespace, pod.job) for pod in pods if pod.node == node):
            ranks = [pod for pod in pods if (pod.namespace, pod.job) == (namespace, job)]
            here, oldest = [pod for pod in ranks if pod.node == node], max(ranks, key=lambda pod: pod.age or 0)
            others = tuple(f"{pod.name} on {pod.node}" for pod in ranks if pod.node != node)
            age = "unknown" if oldest.age is None else wording.age(oldest.age)
            jobs.append(
                LostJob(
                    f"{namespace}/{job}",
                    here[0].team,
                    age if oldest.age_is_exact or oldest.age is None else f"at least {age}",
                    round(sum(pod.gpus for pod in here), 3),
                    tuple(f"{namespace}/{pod.name}" for pod in here),
                    others if knows_jobs else (_NO_RANKS,),
                    # Without its start time, a job may be older than Prometheus' history.
                    let_finish=waits and (not oldest.age_is_exact or (oldest.age or 0) >= self.policy.long_job),
                )
            )
        return tuple(jobs)

    def _steps(self, facts: NodeFacts, jobs: Sequence[LostJob], repair: Repair) -> dict[str, str]:
        drain = "Evict every pod but those of DaemonSets and static pods, and wait until they are gone."
        if waited := [job.job for job in jobs if job.let_finish]:
            drain = f"Wait up to {format_duration(self.policy.longest_wait)} for {', '.join(waited)} to end. {drain}"
        theirs = facts.cordoned and not facts.step
        return {
            "label": f"Label the node `{names.REMEDIATION_LABEL}`.",
            "cordon": "Nothing: someone else has cordoned the node." if theirs else "Stop new pods.",
            "drain": drain,
            "repair": f"Wait for a person to {wording.actions(repair.actions) or 'do what the earlier plan asked'}.",
            "verify": f"Once no fault shows, run these checks: {', '.join(repair.checks)}.",
            "return": "If they pass, remove the label and " + ("leave the cordon." if theirs else "uncordon the node."),
        }

    def within_shares(self, nodes: Sequence[PlannedNode], pools: Mapping[str, PoolFacts]) -> list[PlannedNode]:
        """The nodes, with a note on each that would be one too many for its pool."""
        readings, noted = self.snapshot.nodes, []
        under_way = {node for node, facts in self.facts.items() if facts.step}
        for planned in nodes:
            node, own = planned.node, {name for name, other in readings.items() if other.pool == planned.pool}
            out = {name for name in own if readings[name].out or name in under_way}
            least = pools[planned.pool].min_nodes
            share = PoolShare(planned.pool, self.policy.max_share, least, own, out, under_way & own)
            objection = share.objection(node, cordoned=planned.cordoned, busy=bool(planned.jobs_lost))
            if objection and node not in under_way:
                noted.append(replace(planned, notes=(*planned.notes, f"It must wait its turn. {objection}")))
            else:
                noted.append(planned)
                under_way.add(node)
        return noted


def make_plan(
    cluster: ClusterPlan, reader: ClusterReader, only: Collection[str] = (), confirmed: Collection[str] = ()
) -> tuple[RepairPlan, list[Problem]]:
    """The plan and its warnings. `only` limits the nodes, and on `confirmed` ones a person has confirmed the faults."""
    fleet, snapshot = cluster.context.fleet, reader.snapshot()
    if unknown := [node for node in (*only, *confirmed) if node not in snapshot.nodes]:
        fix = "Name a node as `kubectl get nodes` does."
        raise RefusedError(
            *(UNKNOWN_NODE(None, f"`{node}` is no GPU node.", suggest(node, snapshot.nodes, fix)) for node in unknown)
        )
    facts, alerts = reader.node_facts(snapshot), {alert.name: alert for alert in cluster.declared(Alert)}
    policy, scope = REMEDIATION.of(fleet), [node for node in snapshot.nodes if not only or node in only]
    planner = _Planner(cluster, reader, snapshot, facts, alerts, policy, confirmed)
    chosen = [node for node in scope if planner.draining(node) or facts[node].step]
    chosen.sort(key=lambda node: (not facts[node].step, not planner.urgent(node)))
    pods = reader.gpu_pods(chosen, snapshot.now) if chosen else []
    declared = {pool.name: pool for pool in cluster.context.pools}
    pools = {name: _pool_facts(cluster, declared.get(name)) for name in (snapshot.nodes[node].pool for node in chosen)}
    unwatched = {name for name, pool in declared.items() if not pool.allocation.has_exporter}
    watched = [node for node in scope if snapshot.nodes[node].pool not in unwatched]
    unseen = tuple(node for node in watched if not snapshot.nodes[node].observed)
    if unseen and len(unseen) == len(watched) and not chosen:
        cause = f"No fault can be ruled out, since no node has telemetry for all its cards: {wording.some(unseen)}."
        raise RefusedError(NO_DATA(None, cause, "`fleetgen doctor` finds the broken layer."))
    oldest = sorted((entry.created, node) for node, entry in facts.items() if entry.created is not None)
    plan = RepairPlan(
        fleet=fleet.name,
        cluster=cluster.name,
        made=time_text(snapshot.now),
        expires=time_text(snapshot.now + policy.plan_expires),
        prometheus=reader.client.url,
        nodes=tuple(planner.within_shares([planner.planned(node, pods) for node in chosen], pools)),
        not_planned={node: reasons for node in scope if (reasons := planner.passed_over(node))},
        no_telemetry=unseen,
        policy=policy,
        pools=pools,
        known_nodes=tuple(
            KnownNode(node, time_text(created), facts[node].system_uuid) for created, node in oldest[:_KNOWN_NODES]
        ),
        faults_that_bar_a_return=(AWAITS_RESET, *sorted(name for name, alert in alerts.items() if _may_drain(alert))),
        interval_seconds=fleet.interval,
        delay_seconds=records_delay(fleet, cluster.context.cluster),
    )
    cause = f"These nodes lack telemetry for a card, so they may have faults that do not show: {wording.some(unseen)}."
    return plan, [UNSEEN(None, cause, "`fleetgen doctor` finds the broken layer.")] if unseen else []


def _may_drain(alert: Alert) -> bool:
    return bool(alert.remedy and any(r.drain != "never" for r in (alert.remedy, *alert.remedy.by_value.values())))


def _pool_facts(cluster: ClusterPlan, pool: Pool | None) -> PoolFacts:
    """`pool` is None for the nodes that are in no pool."""
    packs = [pack for pack in cluster.context.packs if pool is None or pack.vendor is pool.vendor]
    how_to_reset = "\n\n".join(steps.reset for steps in declared_by(packs, RemedySteps))
    if pool is None:
        why = "The node is in no pool, so fleetgen does not know its cards."
        return PoolFacts(0, CheckRequest("", level=3, communication=False, cards=1, unsupported=why), how_to_reset)
    return PoolFacts(pool.nodes.min, request_for(cluster.context.fleet, cluster.context.cluster, pool), how_to_reset)


def _distinct(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(words))
