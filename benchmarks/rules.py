"""Times each rule group on a real Prometheus that scrapes a large simulated fleet, with a pod on every GPU.

Prometheus' own timings are the result, and need a quiet machine. Each group's queries are then also run alone, for a
CPU time that depends little on the machine's load and leaves out the writing of results.
"""

from __future__ import annotations

import argparse
import signal
import statistics
import time
from collections import defaultdict

from benchmarks._fleets import compiled, conditions, cpu_seconds, h100_cluster, peak_memory
from fleetgen.commands.simulate.harness import PrometheusHarness, serving
from fleetgen.sim import build

LIMIT = 0.1  # the share of its interval that a group may take


def _timed(harness: PrometheusHarness, rounds: int) -> tuple[dict[str, float], set[str]]:
    """Returns each group's median evaluation time in seconds, and the errors of any rules."""
    seconds: dict[str, list[float]] = defaultdict(list)
    errors = set()
    for _ in range(rounds):
        harness.wait_for_rules(0)
        for group in harness.prometheus.client.api("rules")["groups"]:
            seconds[group["name"]].append(group["evaluationTime"])
            errors |= {f"{rule['name']}: {rule['lastError']}" for rule in group["rules"] if rule["health"] == "err"}
    return {name: statistics.median(times) for name, times in seconds.items()}, errors


def _alone(harness: PrometheusHarness) -> dict[str, dict[str, float]]:
    """Stops all scraping and evaluation, and returns each rule's CPU seconds by group.

    Each figure is the least of three runs, since a garbage collection may fall into any one.
    """
    server, at = harness.prometheus, time.time()
    (server.folder / "prometheus.yml").write_text("{}", encoding="utf-8")
    server.process.send_signal(signal.SIGHUP)
    server.until(lambda: not server.client.api("rules")["groups"], "unloading the rules")

    def once(expr: str) -> float:
        before = cpu_seconds(server)
        server.client.query(f"count({expr}\n)", at)
        return cpu_seconds(server) - before

    rules = [(group.name, rule) for group in harness.groups.values() for rule in group.rules]
    passes = [[once(rule.expr) for _, rule in rules] for _ in range(3)]
    seconds: dict[str, dict[str, float]] = defaultdict(dict)
    for (group, rule), *times in zip(rules, *passes, strict=True):
        seconds[group][rule.name] = min(times)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--teams", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5, help="evaluations to time, after three to fill the records")
    options = parser.parse_args()
    result = compiled(h100_cluster(options.nodes, options.teams))
    with serving(
        result, build.full_cluster(result.plan.clusters[0].context), every=result.plan.fleet.interval
    ) as harness:
        harness.wait_for_rules(2)
        seconds, errors = _timed(harness, options.rounds)
        client = harness.prometheus.client
        print(
            f"{client.value('cluster:gpus_busy:sum + cluster:gpus_stranded:sum') or 0:,.0f} simulated GPUs measured, "
            f"{client.value('count(count by (team) (team:gpus_allocated:sum))') or 0:,.0f} teams, "
            f"{client.api('status/tsdb')['headStats']['numSeries']:,} series in "
            f"{peak_memory(harness.prometheus) / 1e6:,.0f} MB. {conditions(harness.prometheus)}."
        )
        shares = {group.name: seconds[group.name] / group.interval for group in harness.groups.values()}
        cpu = _alone(harness)

    print(f"{'group':30}{'median':>8}{'of interval':>13}{'CPU alone':>11}  slowest rule")
    for name in sorted(shares, key=lambda name: -shares[name]):
        slowest = max(cpu[name], key=cpu[name].__getitem__)
        print(f"{name:30}{seconds[name]:7.2f}s{shares[name]:13.1%}{sum(cpu[name].values()):10.2f}s  {slowest}")
    print(*sorted(errors), sep="\n", end="")
    return 1 if errors or max(shares.values()) >= LIMIT else 0


if __name__ == "__main__":
    raise SystemExit(main())
