"""Takes one node of a plan through its steps. Each step starts from a new reading of the node and of its faults."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from fleetgen import names
from fleetgen.commands.operations.cluster import KubeClient, KubernetesError
from fleetgen.commands.operations.diag import jobs, records, verification
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.diag.verdicts import COULD_NOT_RUN, FAILED, NCCL, PASSED
from fleetgen.commands.operations.remediate import drain, wording
from fleetgen.commands.operations.remediate.audit import AuditTrail
from fleetgen.commands.operations.remediate.drain import NodePod
from fleetgen.commands.operations.remediate.nodes import ANNOTATION, STEPS, NodeView, Progress
from fleetgen.commands.operations.remediate.plan import (
    AWAITS_RESET,
    PlannedNode,
    Repair,
    RepairPlan,
    time_of,
    time_text,
)
from fleetgen.commands.operations.remediate.readings import NodeReading, Snapshot
from fleetgen.commands.operations.remediate.share import PoolShare
from fleetgen.problems import RefusedError

# `waiting` passes by itself, `held` when another node returns, and `person` only when someone acts.
NodeState = Literal["done", "left", "waiting", "held", "person"]

_EVENTS: dict[NodeState, str] = {
    "done": "Skipped",
    "left": "LeftAlone",
    "waiting": "Waiting",
    "held": "Held",
    "person": "NeedsPerson",
}
_MAX_CONFLICTS = 10
_UNSEEN = "Prometheus lacks live telemetry for one of its cards, so nothing shows whether its faults are gone."


class Telemetry(Protocol):
    def snapshot(self) -> Snapshot: ...


@dataclass(frozen=True)
class Standing:
    """Where a node has stopped, and why."""

    node: str
    state: NodeState
    message: str
    how: str = ""  # the commands for what a person is to do


@dataclass(frozen=True)
class Application:
    """What the nodes of one run share."""

    plan: RepairPlan
    plan_id: str
    approver: str
    kube: KubeClient
    telemetry: Telemetry
    audit: AuditTrail


@dataclass
class NodeRun:
    """One node during one run. `repaired` is a person's word that they have done what the step `repair` asks."""

    application: Application
    planned: PlannedNode
    repaired: bool = False
    _asked: set[str] = field(default_factory=set)  # the pods whose eviction is in the audit file

    def advance(self) -> Standing:
        """Takes every step that can be taken now."""
        conflicts, name = 0, self.planned.node
        while True:
            snapshot = self.application.telemetry.snapshot()
            data = self.application.kube.get("nodes", name)
            if not data or NodeView(data).created != self.planned.created:
                what = "was replaced by a new node of its name" if data else "has left the cluster"
                self.application.audit.write("Gone", message := f"The node {what}.", name)
                return Standing(name, "done", message)
            try:
                if standing := _Step(self, NodeView(data), snapshot).take():
                    return standing
            except KubernetesError as error:
                conflicts += 1
                if error.code not in (404, 409) or conflicts > _MAX_CONFLICTS:
                    raise

    def evict(self, pod: NodePod) -> drain.EvictionReply:
        audit, name = self.application.audit, self.planned.node
        if pod.uid not in self._asked:
            audit.write("Evicting", f"Asking to evict {pod}.", name, uid=pod.uid)
            self._asked.add(pod.uid)
        reply = drain.evict(self.application.kube, pod)
        if reply.outcome == "accepted":
            audit.write("Evicted", f"The server accepted the eviction of {pod}.", name, uid=pod.uid)
        return reply


class _Step:
    """The next step of a node, by one reading. Methods return None once the node has changed."""

    def __init__(self, run: NodeRun, node: NodeView, snapshot: Snapshot) -> None:
        self.run, self.node, self.snapshot, self.now = run, node, snapshot, int(snapshot.now)
        self.app, self.planned, self.plan = run.application, run.planned, run.application.plan
        self.policy, self.pool = self.plan.policy, self.plan.pools[self.planned.pool]
        self.reading = snapshot.nodes.get(node.name) or NodeReading(self.planned.pool, observed=False)
        self.firing = {fault.name for fault in self.reading.faults}
        # A reboot, or a restart of Prometheus, makes a fault wait out its `for` again. It has not cleared.
        self.showing = self.firing | self.reading.pending

    def take(self) -> Standing | None:
        try:
            progress = self.node.progress()
        except ValueError as error:
            fix = f"Remove it and the label `{names.REMEDIATION_LABEL}`, and plan again."
            return self._stop("person", f"Its annotation `{ANNOTATION}` is damaged: {error} {fix}")
        if progress:
            self._announce(progress)  # a run that was killed may not have
        if not progress or progress.step == "done":
            return self._label(progress)
        if progress.plan != self.app.plan_id:
            return self._take_on(progress)
        if not self.node.labelled:
            return self._let_go(progress, "removed its label")
        if (progress.step != "cordon" or self.planned.cordoned) and not self.node.cordoned:
            return self._let_go(progress, "uncordoned it")
        if holder := self.node.holder(self.policy.leave_alone):
            if progress.step == "cordon":
                return self._finish(progress, "LeftAlone", f"It is held by {holder}.")
            return self._stop("left", f"It is held by {holder}, so nothing is done until that ends.")
        if progress.step != "repair":
            self.run.repaired = False  # a word that was given before the drain, or has been used
        steps: dict[str, Callable[[Progress], Standing | None]] = {
            "cordon": self._cordon,
            "drain": self._drain,
            "repair": self._repair,
            "verify": self._verify,
            "return": self._return,
        }
        return steps[progress.step](progress)

    def _label(self, earlier: Progress | None) -> Standing | None:
        made = time_of(self.plan.made)
        if earlier and (earlier.plan == self.app.plan_id or earlier.since > made):
            state: NodeState = "done" if earlier.reason in ("Returned", "Cleared") else "left"
            if earlier.reason != "Held":
                return Standing(self.node.name, state, earlier.message)
        if not self.planned.faults:
            return self._stop("done", "It is no longer under way, and the plan has no fault of it.")
        if self.now > time_of(self.plan.expires):
            return self._stop("person", f"The plan expired at {self.plan.expires}. Plan again.")
        if holder := self.node.holder(self.policy.leave_alone):
            return self._stop("left", f"It is held by {holder}.")
        if self.planned.cordoned and not self.node.cordoned:
            return self._stop("left", "Someone has uncordoned it since the plan was made.")
        if self.showing.isdisjoint(self.planned.faults):
            if not self.reading.observed:
                return self._stop("waiting", _UNSEEN)
            return self._stop("done", "Its faults have cleared, so nothing was done.")
        if objection := self._objection():
            return self._stop("held", objection)
        repair, message = self.planned.repair, f"Taken on for {', '.join(self.planned.faults)}."
        if (returned := self.node.returned) and self.now - returned < self.policy.relapse_within:
            repair = replace(repair, actions=wording.after_a_relapse(repair))
            message += f" {wording.relapse(returned)}"
        serial = earlier.serial if earlier else 0
        progress = Progress(self.app.plan_id, made, self.app.approver, self.planned.faults, repair, serial=serial)
        return self._change(progress, "Labelled", message)

    def _take_on(self, progress: Progress) -> Standing | None:
        """Goes on with a node that another plan began."""
        made = time_of(self.plan.made)
        if made < progress.plan_made:
            return self._stop("left", f"A later plan, {progress.plan}, has it.")
        if self.now > time_of(self.plan.expires):
            return self._stop("person", f"The plan {progress.plan} has it, and this one has expired. Plan again.")
        if not self.node.labelled:
            return self._let_go(progress, "removed its label")
        was, wanted = progress.repair, self.planned.repair
        if new := [fault for fault in self.planned.faults if fault not in progress.faults]:
            repair = Repair(
                _union(was.actions, wanted.actions),
                _union(was.otherwise, wanted.otherwise),
                _union(was.checks, wanted.checks),
            )
            progress = replace(progress, faults=_union(progress.faults, new), repair=repair)
            if STEPS.index(progress.step) > STEPS.index("repair"):
                progress = replace(progress, step="repair", boot=self.node.boot)
        message = f"Taken over from the plan {progress.plan}, at the step `{progress.step}`."
        return self._change(replace(progress, plan=self.app.plan_id, plan_made=made), "TakenOver", message)

    def _cordon(self, progress: Progress) -> Standing | None:
        if self.showing.isdisjoint(progress.faults):
            if not self.reading.observed:
                return self._stop("waiting", _UNSEEN)
            return self._finish(progress, "Cleared", "Its faults cleared before the cordon, so its label is removed.")
        # The label is a claim, which every other run counts. So of two runs that both found room, one sees the other.
        if objection := self._objection():
            self._finish(progress, "Held", objection)
            return Standing(self.node.name, "held", objection)
        pods = [pod for pod in self._pods(None) if not pod.terminating]
        progress = replace(
            progress,
            step="drain",
            cordoned_at=self.now,
            own_cordon=not self.node.cordoned,
            load=tuple(pod.uid for pod in [pod for pod in pods if pod.holds_gpus] or pods),
            boot=self.node.boot,
        )
        if self.node.cordoned:
            return self._change(progress, "Cordoned", "Someone else has cordoned it, and only they will undo that.")
        return self._change(progress, "Cordoned", "Cordoned.", spec={"unschedulable": True})

    def _drain(self, progress: Progress) -> Standing | None:
        if not (pods := self._pods(progress)):
            return self._change(replace(progress, step="repair", boot=self.node.boot), "Drained", "Its pods are gone.")
        staying = {str(pod): pod for pod in pods if not pod.terminating}
        # Heat and link errors end with the load that shows them, and a reboot clears most faults. So the end of a fault
        # means health only under the whole load, and in the same boot.
        whole_load = progress.load and {pod.uid for pod in staying.values()}.issuperset(progress.load)
        if self.showing.isdisjoint(progress.faults) and whole_load and self.node.boot == progress.boot:
            if not self.reading.observed:
                return self._stop("waiting", _UNSEEN)
            if other := self._barring(self.firing):
                return self._stop(
                    "person", f"Its faults have cleared, and it now has {wording.some(other)}. Plan again."
                )
            message = "Its faults cleared while all its jobs still ran, so the drain is called off."
            return self._finish(progress, "Cleared", message, uncordon=True)
        if progress.own_cordon and not self.node.has_own_cordon(progress):
            return self._let_go(progress, "uncordoned it and cordoned it again")
        if unapproved := [name for name, pod in staying.items() if pod.holds_gpus and name not in self.planned.pods]:
            fix = "Plan again. If the new plan lacks it too, have its owner delete it."
            return self._stop("person", f"The plan lacks {wording.some(unapproved)}, which holds GPUs. {fix}")
        running = [job.job for job in self.planned.jobs_lost if job.let_finish and staying.keys() & job.pods_here]
        if running and self.now < (until := progress.cordoned_at + self.policy.longest_wait):
            return self._stop("waiting", f"Letting {wording.some(running)} finish, until {time_text(until)}.")
        if (ownerless := [name for name, pod in staying.items() if not pod.owned]) and not self.policy.evict_ownerless:
            fix = "Have its owner delete it, or set `remediation.evict_ownerless` and plan again."
            return self._stop("person", f"No controller would start {wording.some(ownerless)} again. {fix}")
        return self._evict(pods, staying.values())

    def _evict(self, pods: Sequence[NodePod], staying: Collection[NodePod]) -> Standing | None:
        replies = []
        for pod in staying:  # a node's evictions can take a minute, in which a person may cancel
            node = NodeView(self.app.kube.get("nodes", self.node.name) or {"metadata": {}})
            if not (node.cordoned and node.labelled) or node.holder(self.policy.leave_alone):
                return None
            replies.append((pod, self.run.evict(pod)))
        for outcome in "refused", "blocked":
            if stuck := [
                f"{pod} cannot be evicted: {r.why.rstrip('.')}." for pod, r in replies if r.outcome == outcome
            ]:
                return self._stop("person" if outcome == "refused" else "waiting", " ".join(stuck))
        message = f"Waiting for {wording.some([str(pod) for pod in pods])} to go."
        if not self.node.ready:
            message += " The node is not Ready, and only its kubelet can report a pod's end: reboot it."
        return self._stop("waiting", message)

    def _repair(self, progress: Progress) -> Standing | None:
        if any(pod.holds_gpus for pod in self._pods(progress)):
            return self._change(replace(progress, step="drain"), "Busy", "A pod holds its GPUs again.")
        actions = progress.repair.actions
        verifying = replace(progress, step="verify", checks_from=self.now, checking=False)
        if self.run.repaired:
            return self._change(verifying, "Repaired", f"{self.app.approver} says that it is repaired.")
        by_reboot = wording.BY_REBOOT.issuperset(actions)
        if by_reboot and progress.boot and self.node.boot not in ("", progress.boot):
            return self._change(verifying, "Repaired", "It has been rebooted.")
        name = shlex.quote(self.node.name)
        message = f"It is drained. Now {wording.actions(actions)}, and apply the plan again with `--repaired {name}`."
        how = self.pool.how_to_reset.replace("NODE", name) if "reset" in actions else ""
        if not by_reboot and self.node.data.get("spec", {}).get("providerID"):
            how = "If its hardware is a cloud's, replace the drained node instead. Its page has the command."
        elif "reboot" in actions:
            how = "Reboot it from its BMC or your cloud's console, or with `systemctl reboot` on the node."
        return replace(
            self._stop("person", message + (" After a reboot, that flag is not needed." if by_reboot else "")), how=how
        )

    def _verify(self, progress: Progress) -> Standing | None:
        last = records.last_check(self.node.data)
        if last and last.verdict == FAILED and last.started >= progress.checks_from:
            return self._back_to_a_person(progress, f"It failed its checks. {last.summary}")
        if not progress.checking:
            return self._begin_checks(progress)
        if faults := self._barring(self.firing):  # the checks' load may be all that shows it
            return self._back_to_a_person(progress, f"It had a fault during its checks: {wording.some(faults)}.")
        try:
            verdict = verification.verify(
                self.app.kube,
                self.node.name,
                self._request(progress),
                since=progress.checks_from,
                wait=0,
                now=lambda: self.snapshot.now,
                tell=self._tell,
            )
        except KubernetesError:
            raise
        except RefusedError as error:
            return self._stop("person", f"{error.problems[0].cause} {error.problems[0].fix}")
        if verdict is None:
            return self._stop("waiting", "Its checks are running.")
        if verdict.verdict == COULD_NOT_RUN:
            return self._stop("person", f"Its checks could not run. {verdict.summary} Apply the plan again to retry.")
        if last and verdict.verdict == PASSED and self._has_passed(progress):
            return self._change(replace(progress, step="return"), "Verified", f"It passed its checks. {last.summary}")
        self.app.audit.write("Verdict", verdict.summary, self.node.name)
        return None  # the next reading finds it in the node's record

    def _begin_checks(self, progress: Progress) -> Standing | None:
        if not self.node.ready:
            return self._stop("waiting", "Waiting for it to be Ready.")
        if faults := self._barring(self.showing):
            otherwise = wording.actions(wording.after_a_relapse(progress.repair))
            message = f"Waiting for this to clear: {wording.some(faults)}. If it stays for 35 minutes, {otherwise}."
            if AWAITS_RESET in faults:
                message += " If the card was reset and nothing shows it, give the label `fleetgen/reset` a new value."
            return self._stop("waiting", message)
        return self._change(replace(progress, checking=True), "Checking", "No fault shows, so its checks begin.")

    def _return(self, progress: Progress) -> Standing | None:
        if faults := self._barring(self.firing):
            return self._back_to_a_person(progress, f"It has a fault after its checks: {wording.some(faults)}.")
        if faults := self._barring(self.showing):
            return self._stop("waiting", f"Waiting to see whether this lasts: {wording.some(faults)}.")
        if not self.node.ready:
            return self._stop("waiting", "Waiting for it to be Ready.")
        if not self.reading.observed:
            return self._stop("waiting", _UNSEEN)
        if not self._has_passed(progress):
            return self._change(replace(progress, step="verify"), "Unverified", "Its pass no longer holds.")
        if self.now - progress.since > self.policy.plan_expires:
            return self._change(
                replace(progress, step="verify", checks_from=self.now), "Unverified", "Its pass is old."
            )
        pods = self.app.kube.list("pods", fields=f"spec.nodeName={self.node.name}", labels=jobs.CHECK_LABEL)
        if checks := [pod["metadata"]["name"] for pod in pods if jobs.is_check(pod) and not jobs.is_over(pod)]:
            return self._stop("waiting", f"Waiting for a check to leave its cards: {wording.some(checks)}.")
        returned = {names.RETURNED_LABEL: str(self.now)}
        message = "Its repair is finished."
        if self.reading.in_maintenance:
            message += " End its `maintenance` window, which keeps its alerts quiet."
        return self._finish(progress, "Returned", message, uncordon=True, labels=returned)

    def _has_passed(self, progress: Progress) -> bool:
        """Whether the node's record has a pass of its checks, from after its repair and from its present boot."""
        last = records.last_check(self.node.data)
        known = last.answer(self.node.data, self._request(progress), progress.checks_from) if last else None
        return known is not None and known.verdict == PASSED

    def _back_to_a_person(self, progress: Progress, why: str) -> Standing | None:
        self._stop_checks(progress)
        repair = replace(progress.repair, actions=wording.after_a_relapse(progress.repair))
        return self._change(replace(progress, step="repair", repair=repair), "CheckFailed", why)

    def _let_go(self, progress: Progress, what: str) -> Standing | None:
        self._stop_checks(progress)
        return self._finish(progress, "LetGo", f"Someone {what}, so fleetgen has let go of it.")

    def _stop_checks(self, progress: Progress) -> None:
        """A check requests no GPU, so the scheduler would put a job on the cards that it is loading."""
        if progress.step == "verify" and progress.checking:
            verification.stop_checks(self.app.kube, self.node.name, self._request(progress), self._tell)

    def _tell(self, text: str) -> None:
        self.app.audit.write("Job", text, self.node.name)

    def _barring(self, faults: set[str]) -> set[str]:
        return faults.intersection(self.plan.faults_that_bar_a_return)

    def _request(self, progress: Progress) -> CheckRequest:
        return replace(self.pool.checks, communication=NCCL in progress.repair.checks)

    def _pods(self, progress: Progress | None) -> list[NodePod]:
        cordoned_at = progress.cordoned_at if progress else None
        return drain.pods_to_drain(self.app.kube, self.node.name, self.reading.pods, cordoned_at, self.pool.checks)

    def _objection(self) -> str:
        """Prometheus says which nodes the pool has, and the API server, which has no lag, says which are out."""
        readings = {name: entry for name, entry in self.snapshot.nodes.items() if entry.pool == self.planned.pool}
        listed = (NodeView(data) for data in self.app.kube.list("nodes"))
        nodes = {node.name: node for node in listed if node.name in readings or node.name == self.node.name}
        under_way = {name for name, node in nodes.items() if node.labelled}
        down = {name for name, node in nodes.items() if node.cordoned or not node.ready}
        down |= {name for name, entry in readings.items() if entry.in_maintenance and name in nodes}
        held = {name for name, node in nodes.items() if node.holder(self.policy.leave_alone)}
        share = PoolShare(
            self.planned.pool, self.policy.max_share, self.pool.min_nodes, nodes, under_way | down | held, under_way
        )
        busy = not self.node.cordoned or any(pod.holds_gpus for pod in self._pods(None))
        return share.objection(self.node.name, cordoned=self.node.cordoned, busy=busy)

    def _stop(self, state: NodeState, message: str) -> Standing:
        key = f"{self.app.plan_id} {self.node.labels.get(names.REMEDIATION_LABEL)}"
        self.app.audit.announce(self.node, key, _EVENTS[state], message, self.app.approver)
        return Standing(self.node.name, state, message)

    def _finish(
        self,
        progress: Progress,
        reason: str,
        message: str,
        uncordon: bool = False,
        labels: dict[str, str] | None = None,
    ) -> Standing | None:
        spec = {}
        if uncordon and self.node.has_own_cordon(progress):
            spec, message = {"unschedulable": None}, f"{message} It is back in service."
        elif self.node.cordoned:
            whose = "stays" if self.node.has_own_cordon(progress) else "is not fleetgen's, and stays"
            message += f" Its cordon {whose} until someone runs `kubectl uncordon {self.node.name}`."
        return self._change(replace(progress, step="done"), reason, message, spec=spec, labels=labels)

    def _change(
        self,
        progress: Progress,
        reason: str,
        message: str,
        *,
        spec: dict[str, Any] | None = None,
        labels: dict[str, str] | None = None,
    ) -> Standing | None:
        """Changes the node and its progress in one patch, which fails if the node has changed since it was read."""
        node = self.node
        progress = replace(
            progress,
            approver=self.app.approver,
            since=self.now,
            serial=progress.serial + 1,
            reason=reason,
            message=message,
        )
        step = None if progress.step == "done" else progress.step
        metadata = {
            "labels": {names.REMEDIATION_LABEL: step, **(labels or {})},
            "annotations": {ANNOTATION: progress.text()},
        }
        self.app.audit.write("Changing", f"About to record `{reason}` on the node.", node.name)
        changes = {"metadata": metadata, **({"spec": spec} if spec else {})}
        self.app.kube.patch("nodes", node.name, changes, version=node.metadata["resourceVersion"])
        self._announce(progress)
        return None

    def _announce(self, progress: Progress) -> None:
        key = f"{progress.plan} {progress.serial}"
        self.app.audit.announce(self.node, key, progress.reason, progress.message, progress.approver)


def _union(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))
