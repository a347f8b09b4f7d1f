"""Runs or resumes the checks of one drained node. All that a run must remember is in its Jobs and on the node."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fleetgen.commands.operations.cluster import KubeClient, KubeObject, KubernetesError
from fleetgen.commands.operations.diag import jobs, records
from fleetgen.commands.operations.diag.jobs import JOBS, JobEnd
from fleetgen.commands.operations.diag.occupancy import BUSY, refuse_unless_drained
from fleetgen.commands.operations.diag.records import LastCheck
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.diag.suites import SUITES
from fleetgen.commands.operations.diag.verdicts import DIAG, NCCL, PASSED, CheckVerdict, NodeVerdict, Verdict, not_run
from fleetgen.problems import Check, RefusedError

NO_NODE = Check("diag/no-node", "The node must be in the cluster that the kubeconfig's context names.")
NOT_READY = Check("diag/not-ready", "A node that is not Ready starts no pod.")
OTHER_JOB = Check("diag/other-job", "A node runs one check at a time, and fleetgen deletes no Job but its own.")

_STARTED, _OUTAGE = "fleetgen/started", "fleetgen/outage"
_POLL = 10
_MAX_SUMMARY = 1000


def verify(
    client: KubeClient,
    node: str,
    request: CheckRequest,
    *,
    since: float | None = None,
    wait: float = math.inf,
    now: Callable[[], float] = time.time,
    sleep: Callable[[float], None] = time.sleep,
    tell: Callable[[str], None] = lambda text: None,
) -> NodeVerdict | None:
    """Runs or resumes the checks, and records their verdict on the node. None if they still run after `wait` seconds.

    With `since` (Unix seconds), no Job that began earlier counts, and a later record can stand in for a run: a pass of
    at least these checks, or a person's verdict. A call after any other verdict starts a new run.
    Raises RefusedError if the node is busy, not cordoned or not Ready. The first two also stop a check that runs.

    It needs the rights to get and patch nodes, to list pods and to get resourceclaims; and in `request.namespace` to
    get, create and delete Jobs, to get pods and their logs, to list events, and to create resourceclaimtemplates.
    """
    run, until = _Run(client, node, request, since, now, tell), now() + wait
    while not (verdict := run.advance()) and now() < until:
        sleep(min(_POLL, max(until - now(), 0)))
    return verdict


def record_own_check(
    client: KubeClient, node: str, request: CheckRequest, verdict: Verdict, by: str, note: str, now: int
) -> NodeVerdict:
    """Records the verdict of a check that a person ran on the drained node."""
    found = read_node(client, node)
    refuse_unless_drained(client, found, request)
    summary, earlier = f"{by} checked the node: {note}"[:_MAX_SUMMARY], records.last_check(found)
    record = LastCheck(verdict, now, records.outage_of(found), summary, jobs=earlier.jobs if earlier else "", by=by)
    records.write(client, node, record, {DIAG: (verdict, now)})
    return NodeVerdict(node, (CheckVerdict(DIAG, verdict, notes=(summary,)),))


def stop_checks(client: KubeClient, node: str, request: CheckRequest, tell: Callable[[str], None]) -> None:
    """Deletes each of the node's Jobs that has not ended."""
    if request.unsupported:
        return
    pods = client.list("pods", fields=f"spec.nodeName={node}", labels=jobs.CHECK_LABEL)
    for check in DIAG, NCCL:
        name = jobs.objects_for(check, node, request)[-1]["metadata"]["name"]
        job = client.get(JOBS, name, request.namespace)
        if job and jobs.is_check(job) and _is_active(job, pods):
            client.delete(JOBS, name, request.namespace)
            tell(f"Stopped {_named(job)}.")


def read_node(client: KubeClient, name: str) -> KubeObject:
    if not (node := client.get("nodes", name)):
        raise RefusedError(NO_NODE(None, f"The cluster has no node {name}.", "Check the name, and --context."))
    return node


@dataclass
class _Run:
    client: KubeClient
    name: str
    request: CheckRequest
    since: float | None
    now: Callable[[], float]
    tell: Callable[[str], None]
    watched: set[str] = field(default_factory=set)  # the UIDs of the Jobs that this call has taken for its own

    def advance(self) -> NodeVerdict | None:
        """Looks at the node and its Jobs once, and takes the next step."""
        node, request = read_node(self.client, self.name), self.request
        if not request.unsupported:
            request = SUITES[request.vendor].for_node(request, node["metadata"].get("labels", {}))
        pods = self._pods_of_drained(node, request)
        last = records.last_check(node)
        if self.since is not None and last and (known := last.answer(node, request, self.since)):
            stop_checks(self.client, self.name, self.request, self.tell)
            return known
        if request.unsupported:
            own = (
                "Check the cards with the vendor's tools, and record the result with "
                f"`fleetgen diag SPEC {self.name} --record passed --by NAME --note TEXT`."
            )
            return NodeVerdict(self.name, (not_run(DIAG, request.cards, request.unsupported, own),))
        ended: list[tuple[KubeObject, JobEnd, CheckVerdict]] = []
        for check in (DIAG, NCCL):
            if check not in request.checks:
                break
            earliest = _started(ended[0][0]) if ended else int(self.since or 0)
            if not (found := self._ended_job(check, node, pods, request, earliest)):
                return None
            verdict = self._read(check, *found, request)
            ended.append((*found, verdict))
            if verdict.verdict != PASSED:
                break
            request = replace(request, cards=max(request.cards, len(verdict.cards)))
        return self._conclude(node, request, ended)

    def _pods_of_drained(self, node: KubeObject, request: CheckRequest) -> list[KubeObject]:
        try:
            return refuse_unless_drained(self.client, node, request)
        except KubernetesError:
            raise
        except RefusedError:
            stop_checks(self.client, self.name, self.request, self.tell)
            raise

    def _ended_job(
        self, check: str, node: KubeObject, pods: Sequence[KubeObject], request: CheckRequest, earliest: int
    ) -> tuple[KubeObject, JobEnd] | None:
        """The check's Job, once it has ended. Starts one where there is none, or only one of an earlier run."""
        *needs, wanted = jobs.objects_for(check, self.name, request)
        if job := self._job(wanted):
            own = [
                p
                for p in self.client.list("pods", request.namespace, labels=jobs.CHECK_LABEL)
                if jobs.belongs_to(p, job)
            ]
            if self._is_current(job, own, wanted, node, earliest):
                end = jobs.end_of(job, own, self.now() - _started(job))
                if not end and job["metadata"]["uid"] not in self.watched:
                    self.tell(f"Resumed {_named(job)}.")
                self.watched.add(job["metadata"]["uid"])
                return (job, end) if end else None
            self._delete(job)
        if not self._is_free(node, pods):
            return None
        # The caller's clock dates the Job, as it dates `since`: the server's may differ.
        wanted["metadata"]["annotations"] |= {
            _STARTED: str(max(int(self.now()), earliest)),
            _OUTAGE: records.outage_of(node),
        }
        for item in (*needs, wanted):
            try:
                made = self.client.create(item)
            except KubernetesError as error:
                if error.code != 409:
                    raise
            else:
                self.watched.add(made["metadata"]["uid"])
                self.tell(f"Created {_named(item)}.")
        return None

    def _is_current(
        self, job: KubeObject, pods: Sequence[KubeObject], wanted: KubeObject, node: KubeObject, earliest: int
    ) -> bool:
        """Whether the Job belongs to this run. Refuses one that is not fleetgen's, or that runs with other settings."""
        uid, annotations = job["metadata"]["uid"], job["metadata"].get("annotations", {})
        alike = annotations.get(jobs.SETTINGS) == wanted["metadata"]["annotations"][jobs.SETTINGS]
        recent = _is_of_this_outage(job, node) and _started(job) >= earliest
        if not jobs.is_check(job) or (recent and not alike and _is_active(job, pods)):
            why = "runs with other settings, such as another level" if jobs.is_check(job) else "is not fleetgen's"
            fix = f"Wait for it, or `kubectl delete job -n {job['metadata']['namespace']} {job['metadata']['name']}`."
            raise RefusedError(OTHER_JOB(None, f"{_named(job)} {why}.", fix))
        last = records.last_check(node)
        reported = set(last.jobs.split()) if last else set()
        # Another caller may have reported the run that this one waits for.
        return alike and recent and (uid not in reported or bool(reported & self.watched))

    def _is_free(self, node: KubeObject, pods: Sequence[KubeObject]) -> bool:
        """Whether a Job can start now. It must wait for the pod of an earlier check to go."""
        conditions = node.get("status", {}).get("conditions", ())
        if not any((entry["type"], entry["status"]) == ("Ready", "True") for entry in conditions):
            raise RefusedError(NOT_READY(None, f"Node {self.name} is not Ready.", "Try again when it is."))
        earlier = [pod["metadata"] for pod in pods if jobs.is_check(pod) and not jobs.is_over(pod)]
        for pod in earlier:
            if (deleted := pod.get("deletionTimestamp")) and self.now() - jobs.seconds(deleted) > jobs.TIME_TO_START:
                cause = f"Pod {pod['namespace']}/{pod['name']}, of an earlier check, does not stop."
                raise RefusedError(BUSY(None, cause, "A process may hang on a card. Reboot the node."))
        return not earlier

    def _read(self, check: str, job: KubeObject, end: JobEnd, request: CheckRequest) -> CheckVerdict:
        if not end.pod:
            return not_run(check, request.cards, end.reason, *self._warnings_of(job))
        # An error here is no verdict. The Job stays, and the next call reads it again.
        verdict = SUITES[request.vendor].read(
            check, self.client.logs(end.pod, request.namespace), end.exit_status, request
        )
        return verdict.with_note(f"Output: `kubectl logs -n {request.namespace} {end.pod}`.")

    def _warnings_of(self, job: KubeObject) -> list[str]:
        """The Job's last warning, which alone says why its pod was not admitted."""
        fields = f"involvedObject.uid={job['metadata']['uid']},type=Warning"
        try:
            events = self.client.list("events", self.request.namespace, fields=fields)
        except KubernetesError:
            return []
        return [event.get("message", "") for event in events[-1:]]

    def _conclude(
        self, node: KubeObject, request: CheckRequest, ended: Sequence[tuple[KubeObject, JobEnd, CheckVerdict]]
    ) -> NodeVerdict:
        checks = [verdict for _, _, verdict in ended]
        if request.communication and len(checks) == 1:
            why = "The node has one card, and needs no" if request.cards == 1 else "Only a pass is followed by the"
            checks[0] = checks[0].with_note(f"{why} communication test.")
        verdict = NodeVerdict(self.name, tuple(checks))
        record = LastCheck(
            verdict.verdict,
            _started(ended[0][0]),
            records.outage_of(node),
            verdict.summary[:_MAX_SUMMARY],
            request.level,
            request.communication,
            " ".join(job["metadata"]["uid"] for job, _, _ in ended),
        )
        runs = {check.check: (check.verdict, end.finished or int(self.now())) for _, end, check in ended}
        records.write(self.client, self.name, record, runs)
        for job in (job for job, end, _ in ended if end.stuck):
            self._delete(job)
        return verdict

    def _job(self, wanted: KubeObject) -> KubeObject | None:
        return self.client.get(JOBS, wanted["metadata"]["name"], wanted["metadata"]["namespace"])

    def _delete(self, job: KubeObject) -> None:
        self.client.delete(JOBS, job["metadata"]["name"], job["metadata"]["namespace"])


def _is_active(job: KubeObject, pods: Sequence[KubeObject]) -> bool:
    end = jobs.end_of(job, [pod for pod in pods if jobs.belongs_to(pod, job)], 0)
    return not end or end.stuck


def _is_of_this_outage(job: KubeObject, node: KubeObject) -> bool:
    """Whether the node has neither rebooted nor been cordoned anew. A Job made from `--print` has only its date."""
    noted = job["metadata"].get("annotations", {}).get(_OUTAGE)
    return _started(job) >= records.outage_began(node) if noted is None else noted == records.outage_of(node)


def _started(job: KubeObject) -> int:
    """When the Job was made. One that a person made from `--print` has only the server's date."""
    given = job["metadata"].get("annotations", {}).get(_STARTED, "")
    return int(given) if re.fullmatch("[0-9]{1,12}", given) else jobs.seconds(job["metadata"]["creationTimestamp"])


def _named(item: KubeObject) -> str:
    return f"{item['kind']} {item['metadata']['namespace']}/{item['metadata']['name']}"
