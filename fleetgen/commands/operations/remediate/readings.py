"""Reads a cluster's nodes, faults and jobs from Prometheus. It refuses data that is missing or stale."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from fleetgen import names
from fleetgen.commands.operations.remediate.plan import AWAITS_RESET, return_time
from fleetgen.durations import DAY, MINUTE
from fleetgen.model.doctor import PrometheusApiError, Row
from fleetgen.problems import Check, RefusedError
from fleetgen.promapi import answers
from fleetgen.promapi.client import Client
from fleetgen.promql.text import quote

NO_DATA = Check(
    "remediate/no-data", "A healthy node has no fault series either, so missing data must not pass for health."
)

FAULTS, RESETS = "node:gpu_fault:info", "gpu:awaits_reset:info"
_POOLS, _PODS, _CARDS = "node:gpu_pool:info", "pod:gpus_allocated:sum", "gpu:reporting:info"
_CONDITIONS = names.CONDITIONS
_READ = (FAULTS, RESETS, _CONDITIONS, "node:gpu_fault_due_seconds:max", _POOLS, _PODS, _CARDS)
_USERS = f'pod!~"{names.CHECK_PREFIX}.*"'
_DOCTOR = "`fleetgen doctor` finds the broken layer."
_NOT_EVIDENCE = ("__name__", "cluster", "node", "pool", "fault", "prometheus", "prometheus_replica")


@dataclass(frozen=True)
class SeenFault:
    name: str
    labels: Mapping[str, str]


@dataclass(frozen=True)
class NodeReading:
    pool: str
    faults: tuple[SeenFault, ...] = ()
    pending: frozenset[str] = frozenset()  # the faults whose condition holds, be it too briefly for an alert
    observed: bool = True  # each of its cards has live telemetry, so a fault that does not show is gone
    out: bool = False  # cordoned, NotReady, in maintenance or under remediation
    in_maintenance: bool = False
    pods: frozenset[str] = frozenset()  # those that hold GPUs, as namespace/name


@dataclass(frozen=True)
class Snapshot:
    """A cluster's GPU nodes at one instant of Prometheus' clock."""

    now: float
    nodes: Mapping[str, NodeReading]


@dataclass(frozen=True)
class NodeFacts:
    """What only planning reads of a node. Applying asks the API server."""

    created: float | None
    system_uuid: str
    cordoned: bool
    step: str  # of a remediation that is under way
    returned: int | None


@dataclass(frozen=True)
class GpuPod:
    namespace: str
    name: str
    node: str
    job: str
    team: str
    gpus: float
    age: float | None
    age_is_exact: bool  # False where only Prometheus' history shows it, which may have begun later


@contextmanager
def _answered() -> Iterator[None]:
    try:
        yield
    except PrometheusApiError as error:
        raise RefusedError(NO_DATA(None, f"Prometheus cannot be read. {error.cause}", error.fix)) from None


@dataclass
class ClusterReader:
    """Each method raises RefusedError if Prometheus cannot give what it is asked for."""

    client: Client
    cluster: str
    interval: int
    delay: int = 0  # how many seconds behind the clock a hosted ruler dates its records
    _rules_seen: float = field(default=-math.inf, init=False)
    _slow_runs: set[float] = field(default_factory=set, init=False)  # of the slow groups, whose results we read

    @property
    def _max_age(self) -> int:
        return max(3 * self.interval, 2 * MINUTE)

    def _own(self, record: str, matcher: str = "") -> str:
        return f"{record}{{{', '.join(filter(None, (f'cluster={quote(self.cluster)}', matcher)))}}}"

    def _fresh(self, series: str) -> str:
        return f"(time() - timestamp({series}) < {self._max_age + self.delay})"

    def _scraped(self, now: float) -> str:
        """The matcher for kube-state-metrics' series, which have `cluster` for sure only in a server of several."""
        shared = len(self.client.query("group by (cluster) (kube_node_status_capacity)", now)) > 1
        return f"{{cluster={quote(self.cluster)}}}" if shared else ""

    def _by_node(self, query: str, now: float) -> dict[str, Row]:
        return {row.labels.get("node", ""): row for row in self.client.query(query, now)}

    def snapshot(self) -> Snapshot:
        with _answered():
            now = answers.server_time(self.client.query("time()"))
            pools = self._pools(now)
            self._require_rules(now)
            faults: dict[str, list[SeenFault]] = {}
            for record in FAULTS, RESETS:
                for row in self.client.query(self._own(record), now):
                    faults.setdefault(row.labels.get("node", ""), []).append(_fault(row))
            pending: dict[str, set[str]] = {}
            for row in self.client.query(f"group by (node, fault) ({self._own(_CONDITIONS)})", now):
                pending.setdefault(row.labels.get("node", ""), set()).add(row.labels.get("fault", ""))
            pods: dict[str, set[str]] = {}
            for row in self.client.query(f"group by (node, namespace, pod) ({self._own(_PODS)})", now):
                pods.setdefault(row.labels.get("node", ""), set()).add("/".join(_pod(row)))
            live = f"{self._fresh(self._own(_CARDS))} unless on (UUID) {self._own('gpu:frozen:info')}"
            # A slow rule knows nothing of a card that was away when it last ran, as during a reboot.
            for seconds in sorted({max(1, round(now - ran)) for ran in self._slow_runs}):
                live += f" and on (node, UUID) {self._own(_CARDS)} offset {seconds}s"
            cards = f"max by (node) ({self._own('node:gpu_cards:max')})"
            observed = self._by_node(f"count by (node) (group by (node, UUID) ({live})) >= {cards}", now)
            in_service = self._by_node(
                f"({self._own('node:gpu_schedulable:info')} or {self._own('node:gpu_passthrough:info')}) "
                f"unless on (node) {self._own('node:gpu_out_of_service:info')} "
                f"""unless on (node) {self._own("node:gpu_remediation:info", 'step!=""')}""",
                now,
            )
            windows = self._by_node(self._own("node:gpu_out_of_service:info", 'why="maintenance"'), now)
        nodes = {
            node: NodeReading(
                pool,
                tuple(sorted(faults.get(node, ()), key=lambda fault: (fault.name, sorted(fault.labels.items())))),
                pending=frozenset(pending.get(node, ())),
                observed=node in observed,
                out=node not in in_service,
                in_maintenance=node in windows,
                pods=frozenset(pods.get(node, ())),
            )
            for node, pool in sorted(pools.items())
        }
        return Snapshot(now, nodes)

    def _pools(self, now: float) -> dict[str, str]:
        if not (rows := self._by_node(self._fresh(self._own(_POOLS)), now)):
            held = {row.labels.get("cluster", "") for row in self.client.query(f"group by (cluster) ({_POOLS})", now)}
            if held and self.cluster not in held:
                cause = f"{self.client.url} holds {', '.join(sorted(held))}, and not `{self.cluster}`."
                raise RefusedError(NO_DATA(None, cause, f"Give the address of the Prometheus of `{self.cluster}`."))
            raise RefusedError(NO_DATA(None, f"Prometheus has no recent GPU node of `{self.cluster}`.", _DOCTOR))
        conditions = self._fresh(f"kube_node_status_condition{self._scraped(now)}")
        if not self.client.query(f"count({conditions})", now):
            raise RefusedError(NO_DATA(None, "kube-state-metrics' data is missing or stale.", _DOCTOR))
        return {node: row.labels.get("pool", names.NO_POOL) for node, row in rows.items()}

    def _require_rules(self, now: float) -> None:
        """A record without series says "none" only if its rule is loaded, works, and ran a moment ago."""
        if now - self._rules_seen < self.interval:
            return
        groups = answers.rule_groups(self.client.api("rules", type="record"))
        own = [
            (group, rule)
            for group in groups
            for rule in group.rules
            if (rule.name in _READ or rule.name.startswith("condition:")) and rule.labels.get("cluster") == self.cluster
        ]
        if FAULTS not in {rule.name for _, rule in own}:
            fix = "Build and install this version's output, and give the address of the server that evaluates it."
            raise RefusedError(NO_DATA(None, f"The server does not evaluate `{FAULTS}` for `{self.cluster}`.", fix))
        for group, rule in own:
            if rule.error:
                raise RefusedError(NO_DATA(None, f"The rule `{rule.name}` fails: {rule.error}", _DOCTOR))
            max_age = max(self._max_age, (group.interval or 0) + MINUTE)
            if group.last_evaluation is None or now - group.last_evaluation > max_age:
                raise RefusedError(NO_DATA(None, f"The rule `{rule.name}` has not run lately.", _DOCTOR))
        self._rules_seen = now
        runs = {(group.last_evaluation or now, group.interval or 0) for group, _ in own}
        # A run's conditions take one more interval to reach the fault records.
        self._slow_runs = {
            ran if now - ran > self.interval else ran - every for ran, every in runs if every > self.interval
        }

    def node_facts(self, snapshot: Snapshot) -> dict[str, NodeFacts]:
        with _answered():
            now, own = snapshot.now, self._scraped(snapshot.now)
            created = self._by_node(f"max by (node) (kube_node_created{own})", now)
            machines = self._by_node(f"group by (node, system_uuid) (kube_node_info{own})", now)
            cordoned = self._by_node(f"kube_node_spec_unschedulable{own} > 0", now)
            marked = self._by_node(self._own("node:gpu_remediation:info"), now)
        facts = {}
        for node in snapshot.nodes:
            marks = marked[node].labels if node in marked else {}
            facts[node] = NodeFacts(
                created[node].value if node in created and math.isfinite(created[node].value) else None,
                machines[node].labels.get("system_uuid", "") if node in machines else "",
                node in cordoned,
                marks.get("step", ""),
                return_time(marks.get("returned", "")),
            )
        return facts

    def first_seen(self, node: str, now: float) -> dict[str, float]:
        """When each of a node's faults first showed in the last day."""
        found: dict[str, float] = {}
        with _answered():
            for record in FAULTS, RESETS:
                times = f"timestamp({self._own(record, f'node={quote(node)}')})"
                for row in self.client.query(f"min by (fault) (min_over_time({times}[{DAY}s:1m]) or {times})", now):
                    found[_fault(row).name] = row.value
        return found

    def gpu_pods(self, nodes: list[str], now: float) -> list[GpuPod]:
        """Each pod that holds GPUs in the cluster. Its age is sought in the history only if it is on one of `nodes`."""
        with _answered():
            own = self._scraped(now)
            if not set(nodes) <= self._by_node(self._own("node:gpus_allocated:sum"), now).keys():
                raise RefusedError(NO_DATA(None, "Prometheus does not know who holds the faulty nodes' GPUs.", _DOCTOR))
            held = self.client.query(f"max by (node, namespace, pod) ({self._own(_PODS, _USERS)})", now)
            jobs = {_pod(row): row.labels for row in self.client.query(self._own("pod:gpu_workload:info"), now)}
            started: dict[tuple[str, str], float] = {}
            for metric in "kube_pod_created", "kube_pod_start_time":  # the latter leaves out the wait in a queue
                query = f"max by (namespace, pod) ({metric}{own}) and on (namespace, pod) {self._own(_PODS)}"
                started |= {_pod(row): row.value for row in self.client.query(query, now)}
            seen: dict[tuple[str, str], float] = {}
            for node in {row.labels.get("node") for row in held if _pod(row) not in started}.intersection(nodes):
                times = f"timestamp({self._own(_PODS, f'node={quote(str(node))}')})"
                query = f"min by (namespace, pod) (min_over_time({times}[30d:5m]) or {times})"
                seen |= {_pod(row): row.value for row in self.client.query(query, now)}
        return [
            GpuPod(
                *key,
                node=row.labels.get("node", ""),
                job=jobs.get(key, {}).get("workload", key[1]),
                team=jobs.get(key, {}).get("team", "unknown"),
                gpus=row.value,
                age=max(0, now - start) if (start := started.get(key, seen.get(key))) is not None else None,
                age_is_exact=key in started,
            )
            for key, row in sorted((_pod(row), row) for row in {_pod(row): row for row in held}.values())
        ]


def _pod(row: Row) -> tuple[str, str]:
    return row.labels.get("namespace", ""), row.labels.get("pod", "")


def _fault(row: Row) -> SeenFault:
    labels = {key: value for key, value in sorted(row.labels.items()) if key not in _NOT_EVIDENCE}
    return SeenFault(row.labels.get("fault", AWAITS_RESET), labels)
