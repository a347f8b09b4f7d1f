"""Plays a seeded, simulated week of a small healthy fleet through promtool, and counts its pages and tickets.

python -m scripts.healthy_week [--days N] [--seed N] [--detail lean]
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

from fleetgen.compiler import compile_spec
from fleetgen.durations import DAY, HOUR, MINUTE, format_duration
from fleetgen.model import ClusterContext, SimCluster, SimNode, SimPod, SimUnit
from fleetgen.promql.tree import parse
from fleetgen.sim import build, history, workloads
from fleetgen.sim.core import SimExporters
from fleetgen.spec.fleet import DETAILS, STANDARD
from fleetgen.spec.hardware import Mig
from scripts.emitted_tests import Case, rules_in, run

SPEC = """
name: week
collection: {interval: 1m, detail: $detail}
clusters:
  main:
    gpu_operator: {version: v26.7.0}
    pools:
      train: {model: h100, nodes: 2, gpus_per_node: 4}
      sliced: {model: a100-80gb, nodes: 1, gpus_per_node: 1, mig: {strategy: mixed, profiles: {3g.40gb: 2}}}
      shared: {model: l4, nodes: 1, gpus_per_node: 1, sharing: {replicas: 2}}
      burst: {model: l40s, nodes: {min: 0, max: 1}, gpus_per_node: 1}
teams:
  vision: {namespaces: [vision]}
  speech: {namespaces: [speech]}
"""
LAYOUTS = ({"2g.20gb": 3}, {"3g.40gb": 2})  # the sliced node's, on alternate days
LOUD = ("critical", "warning")
PAUSE_LABEL = "nvidia.com/gpu.deploy.dcgm-exporter"
SHAPES = {"train": workloads.training, "shared": workloads.notebook}


class Schedule:
    """A simulated cluster, and the events that happen to it at each second."""

    def __init__(self, context: ClusterContext, seed: int, days: int) -> None:
        self.context, self.random, self.end = context, random.Random(seed), days * DAY
        self.sim: SimCluster = build.empty_cluster(context, lambda pool: pool.nodes.min)
        self.events: dict[int, list[Callable[[], object]]] = defaultdict(list)
        self.counts: Counter[str] = Counter()
        self.shapes: dict[SimPod, workloads.Shape] = {}
        for node in self.sim.nodes:
            if node.pool == "sliced":
                self._relayouts(node)
            else:
                self._jobs(node, build.free_units(node), 0, self.end + DAY)
        for midday in range(0, self.end, DAY):
            self._maintenance(midday)
            self._burst(midday + self._minutes(30, 120))
        for second in range(0, self.end, 2 * MINUTE):
            self.events[second].append(partial(workloads.Workloads(self.shapes, seed).advance, second))

    def _minutes(self, shortest: int, longest: int) -> int:
        return MINUTE * self.random.randint(shortest, longest)

    def _jobs(self, node: SimNode, units: list[SimUnit], first: int, last: int) -> None:
        """A training job takes its whole node; on the others, each slice or replica has jobs of its own."""
        for held in [units] if node.pool == "train" else [[unit] for unit in units]:
            start = first
            while start < min(self.end, last - 40 * MINUTE):
                stop = min(last, start + self._minutes(40, 14 * 60))
                self._job(node, held, start, stop)
                start = stop + self._minutes(1, 45)

    def _relayouts(self, node: SimNode) -> None:
        """Each day the node's jobs end, and it has no exporter or device plugin while its card gets new slices."""
        (card,), pool = node.cards, next(pool for pool in self.context.pools if pool.name == node.pool)
        units, first = card.units, 0
        for midday, profiles in zip(range(0, self.end, DAY), cycle(LAYOUTS)):
            self.counts["MIG relayouts"] += 1
            start, length = midday + self._minutes(14 * 60, 16 * 60), self._minutes(4, 12)
            self._jobs(node, units, first, start - 5 * MINUTE)
            units = build.add_node(SimCluster(), node.name, replace(pool, mig=Mig(False, profiles))).cards[0].units
            self._phases(node, start, ("labels", {PAUSE_LABEL: "paused-for-mig-change"}, length))
            self._phases(node, start, ("exporter", "absent", length + MINUTE))
            self._phases(node, start, ("device_plugin", "restarting", length + 2 * MINUTE))
            self.events[start + length].append(partial(setattr, card, "units", units))
            first = start + length + 3 * MINUTE
        self._jobs(node, units, first, self.end + DAY)

    def _job(self, node: SimNode, units: list[SimUnit], start: int, stop: int) -> None:
        """Adds a job that loads its data for a few minutes before it works, and whose pod is listed after it is done.

        When it ends, its cards work on for a minute, and its memory takes some minutes more to drain.
        """
        self.counts["jobs"] += 1
        namespace, name = self.random.choice(["vision", "speech", "sandbox"]), f"job-{self.counts['jobs']}"
        pods: list[SimPod] = []
        shape = SHAPES.get(node.pool, workloads.inference)
        self.events[start].append(lambda: pods.append(build.start_pod(self.sim, namespace, name, node, units, 0)))
        self.events[start + self._minutes(1, 9)].append(lambda: self._work(pods[0], shape))
        self.events[stop].append(lambda: self._finish(pods[0]))
        self.events[stop + MINUTE].append(lambda: pods[0].state.update(activity=0))
        self.events[stop + self._minutes(2, 15)].append(lambda: pods[0].state.update(lingers=False))
        self.events[stop + 20 * MINUTE].append(lambda: build.remove_pod(self.sim, pods[0]))

    def _work(self, pod: SimPod, shape: workloads.Shape) -> None:
        pod.state["job"] = pod.name
        self.shapes[pod] = shape

    def _finish(self, pod: SimPod) -> None:
        del self.shapes[pod]
        pod.state.update(phase="Succeeded", lingers=True)

    def _maintenance(self, midday: int) -> None:
        start = midday + self._minutes(4 * 60, 8 * 60)
        for index, node in enumerate(self.sim.nodes):
            self._phases(node, start + 3 * index * MINUTE, ("exporter", "absent", MINUTE), ("exporter", "down", MINUTE))
        self._phases(self.random.choice(self.sim.nodes), midday + 10 * HOUR, ("cordoned", True, self._minutes(60, 180)))
        self._phases(self.sim.control, midday + 20 * HOUR, ("kube-state-metrics", "down", MINUTE))
        # The kubelet offers none of a stopped plugin's devices, and after five minutes drops them from its capacity.
        for index, node in enumerate(self.sim.nodes):
            restart = ("device_plugin", "restarting", 5 * MINUTE), ("device_plugin", "absent", self._minutes(1, 6))
            self._phases(node, midday + 18 * HOUR + 3 * index * MINUTE, *restart)
        self.counts.update(
            ["rolling exporter restarts", "cordons", "kube-state-metrics restarts", "rolling device plugin restarts"]
        )

    def _phases(self, node: SimNode, start: int, *phases: tuple[str, object, int]) -> None:
        """Each phase gives one of the node's settings a value for so many seconds."""
        for name, value, length in phases:
            self.events[start].append(partial(node.state.update, {name: value}))
            start += length
            self.events[start].append(partial(node.state.pop, name))

    def _burst(self, asked: int) -> None:
        """A pod waits for the autoscaler, whose node is NotReady and then without an exporter while it starts."""
        self.counts["autoscaled nodes"] += 1
        waiting = SimPod("speech", f"waiting-{asked}", requests={"nvidia.com/gpu": 1})
        node = build.add_node(SimCluster(), f"burst-{asked}", self.context.pools[-1])
        joins, works = asked + 3 * MINUTE, asked + 12 * MINUTE
        leaves = works + self._minutes(2 * 60, 7 * 60)
        node.state["created"] = joins
        self.events[asked].append(partial(self.sim.pods.append, waiting))
        self.events[joins].append(partial(self.sim.nodes.append, node))
        self._phases(node, joins, ("ready", False, 2 * MINUTE), ("exporter", "absent", 8 * MINUTE))
        self.events[works].append(partial(self.sim.pods.remove, waiting))
        self._job(node, build.free_units(node), works, leaves - 20 * MINUTE)
        self.events[leaves].append(partial(self.sim.nodes.remove, node))


def play(days: int, seed: int, detail: str = STANDARD) -> tuple[bool, str]:
    """Returns whether the fleet raised no page or ticket, and a report of what happened."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "week.yaml").write_text(SPEC.replace("$detail", detail))
        compiled = compile_spec(folder / "week.yaml")
    (cluster,) = compiled.plan.clusters
    schedule = Schedule(cluster.context, seed, days)
    simulation = SimExporters(cluster.context, cluster.scraped, cluster.allowlist)
    played = history.play(simulation, schedule.sim, schedule.events, schedule.end, MINUTE)
    time_range = format_duration(schedule.end + MINUTE)
    loud = f'severity=~"{"|".join(LOUD)}"'
    end = schedule.end
    expected = [
        (end, f'count by (alertname) (max_over_time(ALERTS{{alertstate="firing", {loud}}}[{time_range}]))', None),
        # So that silence cannot come from rules that saw nothing: conditions did hold, but never for long enough.
        (end, f'group(max_over_time(ALERTS{{alertstate="pending", {loud}}}[{time_range}]))', 1),
        # A job that has just ended must not take its cards from the free ones.
        (end, f"max_over_time(node:gpus_unrequested:sum[{time_range}])", None),
    ]
    # A day at a time, since promtool loads at most 10,000 samples for a query.
    recorded = "sum(count_over_time(cluster:gpus_reporting:sum[23h59m30s]))"
    expected += [(second, recorded, DAY // MINUTE) for second in range(DAY, end + 1, DAY)]
    test = {
        "name": "a healthy fleet",
        "interval": "1m",
        "input_series": [{"series": history.selector(s), "values": history.notation(r)} for s, r in played.items()],
        "promql_expr_test": [
            {
                "expr": expr,
                "eval_time": format_duration(second),
                "exp_samples": [{"labels": "{}", "value": value}] if value else [],
            }
            for second, expr, value in expected
        ],
    }
    rules = [rule for group in cluster.groups for rule in rules_in(compiled.files[f"clusters/main/rules/{group.file}"])]
    case = Case("week", {"group_eval_order": [group.name for group in cluster.groups]}, test, tuple(rules))
    asked = {metric for _, expr, _ in expected for metric in parse(expr).metrics}
    wanted = (
        rule
        for rule in rules
        if rule.data.get("labels", {}).get("severity") in LOUD or rule.data.get("record") in asked
    )
    result = run([case.narrowed_to(wanted)])
    if result.returncode:
        return False, result.stdout + result.stderr
    events = ", ".join(f"{count} {what}" for what, count in schedule.counts.items())
    return True, f"0 critical or warning alerts in {days} simulated days, with {events}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--detail", choices=DETAILS, default=STANDARD)
    options = parser.parse_args()
    quiet, report = play(options.days, options.seed, options.detail)
    print(report)
    return int(not quiet)


if __name__ == "__main__":
    sys.exit(main())
