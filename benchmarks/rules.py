"""Measures what the rules cost a real Prometheus: the first release's, today's, and today's with `detail: lean`.

Each in turn gets a server with an hour of a simulated fleet's history, scraped and recorded, and a pod on every GPU.
The scraped series are written ahead, so while the rules then run at their own intervals, the server does nothing else,
and all of its CPU time is theirs. The times of the groups are Prometheus' own, and need a quiet machine.

The exit status is 1 if a rule fails, if the ledger does not have the fleet's GPUs, or if a target is missed.
"""

from __future__ import annotations

import argparse
import signal
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks import _history
from benchmarks._fleets import conditions, cpu_seconds
from benchmarks._history import NODES, Group, interval_of
from benchmarks._release import FIRST_RELEASE, ROOT, release
from fleetgen.commands.simulate import backfill
from fleetgen.durations import HOUR, MINUTE
from fleetgen.process import servers

VARIANTS = {FIRST_RELEASE: {}, "today": {}, "lean": {"collection": {"detail": "lean"}}}
_FLAGS = (*backfill.FLAGS, "--web.enable-remote-write-receiver")
_SETTLING = 30  # seconds between loading the rules and measuring them


@dataclass
class Cost:
    recorded: int  # series
    exported: int  # the GPU exporter's series that the rules or the panels read
    cpu: float = 0  # seconds for each second
    shares: dict[str, float] = field(default_factory=dict)  # each group's median time, as a share of its interval
    errors: set[str] = field(default_factory=set)


def measure(code: Path, more: dict[str, object], copies: int, seconds: int, profiled: int) -> Cost:
    groups = _history.rule_groups(code, _history.fleet(copies, **more))
    recorded_until = (int(time.time()) - HOUR) // HOUR * HOUR
    start, end = recorded_until - HOUR, recorded_until + seconds + 2 * MINUTE
    with servers.prometheus({}, *_FLAGS) as started:
        large = replace(started, client=replace(started.client, timeout=600))
        with servers.prometheus({}, *_FLAGS) as small:
            _history.write_scrapes(small.client, _history.fleet(1, **more), start, end)
            own = _history.rule_groups(code, _history.fleet(1, **more))
            _history.write_records(small.client, own, start, recorded_until)
            _history.copy_all(small.client, large.client, copies, start, end)

        def count(query: str, at: float) -> int:
            return round(sum(row.value for row in large.client.query(query, at)))

        recorded, exported = (
            count(f'count({{__name__=~"{names}"}})', recorded_until) for names in (".+:.+", "DCGM_.+")
        )
        cost = Cost(recorded, exported)
        if profiled:
            _print_profile(large, groups, recorded_until, profiled)
        if seconds:
            _run(large, groups, recorded_until, seconds, cost)
            measured = count("cluster:gpus_busy:sum + cluster:gpus_stranded:sum", recorded_until + seconds)
            if measured != 8 * NODES * copies:
                cost.errors.add(f"The ledger has {measured:,} measured GPUs.")
            print(f"{conditions(large)}.", flush=True)
    return cost


def _run(server: servers.Server, groups: list[Group], since: int, seconds: int, cost: Cost) -> None:
    """Lets the rules go on from the time `since`, and fills in what they cost."""
    behind = [group | {"query_offset": f"{int(time.time()) - since}s"} for group in groups]
    files = {"rules.yaml": {"groups": behind}, "prometheus.yml": {"rule_files": ["rules.yaml"]}}
    servers.unpack({name: servers.as_json(data) for name, data in files.items()}, server.folder)
    server.process.send_signal(signal.SIGHUP)
    time.sleep(_SETTLING)
    times: dict[str, dict[str, float]] = defaultdict(dict)
    began, before = time.monotonic(), cpu_seconds(server)
    while (left := began + seconds - time.monotonic()) > 0:
        time.sleep(min(left, 25))
        for group in server.client.api("rules", exclude_alerts="true")["groups"]:
            if group["evaluationTime"]:
                times[group["name"]][group["lastEvaluation"]] = group["evaluationTime"] / group["interval"]
            cost.errors |= {f"{r['name']}: {r['lastError']}" for r in group["rules"] if r["health"] == "err"}
    cost.cpu = (cpu_seconds(server) - before) / (time.monotonic() - began)
    cost.shares = {name: statistics.median(shares.values()) for name, shares in times.items()}


def _print_profile(server: servers.Server, groups: list[Group], at: int, rows: int) -> None:
    """Runs each rule's query alone. A figure is the least of three, since a garbage collection may fall into one."""

    def once(expr: str) -> float:
        before = cpu_seconds(server)
        server.client.query(f"count({expr}\n)", at)
        return cpu_seconds(server) - before

    rules = [(group, rule) for group in groups for rule in group["rules"]]
    passes = [[once(rule["expr"]) for _, rule in rules] for _ in range(3)]
    costs = [(min(runs), group, rule) for (group, rule), *runs in zip(rules, *passes, strict=True)]
    by_group: dict[str, float] = defaultdict(float)
    for cpu, group, _ in costs:
        by_group[group["name"]] += cpu / interval_of(group)
    print(f"Queries alone, without writing their results, take {1000 * sum(by_group.values()):.1f} ms each second:")
    for name in sorted(by_group, key=lambda name: -by_group[name])[:rows]:
        print(f"{1000 * by_group[name]:8.2f} ms  {name}")
    print("The dearest rules, each second and each time:")
    for cpu, group, rule in sorted(costs, key=lambda cost: -cost[0] / interval_of(cost[1]))[:rows]:
        name = rule.get("record") or rule["alert"]
        print(f"{1000 * cpu / interval_of(group):8.2f} ms{1000 * cpu:8.1f} ms  {name} ({group['name']})")


def _targets(costs: dict[str, Cost]) -> Iterator[tuple[str, float, float]]:
    """Each figure that has a target, and the most that it may be."""
    first, today, lean = (costs.get(name) for name in VARIANTS)
    if today and today.shares:
        yield "Slowest group, as a share of its interval", max(today.shares.values()), 0.05
    if today and first:
        yield "Recorded series, to the first release's", today.recorded / first.recorded, 1.15
    if lean:
        yield "Lean: recorded series, to its own exporter's", lean.recorded / lean.exported, 1
    if lean and first:
        yield "Lean: recorded series, to the first release's exporter's", lean.recorded / first.exported, 1
    for label, cost, most in (("CPU", today, 0.5), ("Lean: CPU", lean, 0.25)):
        if cost and first and first.cpu:
            yield f"{label}, to the first release's", cost.cpu / first.cpu, most


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpus", type=int, default=16_000, help=f"each {8 * NODES} have a team of their own")
    parser.add_argument("--minutes", type=int, default=4, help="how long the rules run, best a multiple of 4")
    parser.add_argument("--profile", type=int, default=0, metavar="ROWS", help="also list the dearest groups and rules")
    parser.add_argument("--only", action="append", choices=VARIANTS, help="measure only these rules")
    options = parser.parse_args()
    copies, costs = max(1, options.gpus // (8 * NODES)), {}
    print(f"{8 * NODES * copies:,} simulated GPUs and {copies} teams.")
    with release() as first:
        for name in options.only or VARIANTS:
            print(f"\n{name}", flush=True)
            code = first if name == FIRST_RELEASE else ROOT
            costs[name] = cost = measure(code, dict(VARIANTS[name]), copies, options.minutes * MINUTE, options.profile)
            print(f"{cost.recorded:,} recorded series, and {cost.exported:,} of the exporter.")
            if cost.shares:
                slowest = sorted(cost.shares, key=lambda group: -cost.shares[group])[:4]
                print(f"{cost.cpu:.3f} s of CPU each second.", *(f"{g} {cost.shares[g]:.1%}" for g in slowest))
            print(*sorted(cost.errors), sep="\n", end="\n" if cost.errors else "", flush=True)
    print()
    targets = list(_targets(costs))
    for label, figure, most in targets:
        print(f"{label}: {figure:.3f}, for a target of {most}.{' Missed.' * (figure > most)}")
    return 1 if any(cost.errors for cost in costs.values()) or any(f > most for _, f, most in targets) else 0


if __name__ == "__main__":
    raise SystemExit(main())
