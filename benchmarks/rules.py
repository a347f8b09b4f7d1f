"""Times each rule group on a real Prometheus that scrapes a large simulated fleet, with a pod on every GPU."""

from __future__ import annotations

import argparse
import statistics
from collections import defaultdict

from benchmarks._fleets import compiled, h100_cluster, peak_memory, setting
from fleetgen.live.rig import serving
from fleetgen.sim import build

LIMIT = 0.1  # of a group's interval


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--teams", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5, help="evaluations to time, after four to fill the records")
    options = parser.parse_args()
    result = compiled(h100_cluster(options.nodes, options.teams))
    cluster = result.plan.clusters[0]
    groups: dict[str, dict[str, float]] = defaultdict(dict)  # seconds, by the time of the evaluation
    rules: dict[tuple[str, str], list[float]] = defaultdict(list)
    failed = set()
    with serving(result, build.full_fleet(cluster.site), every=result.plan.fleet.interval) as rig:
        rig.wait_for_rules(3)
        for _ in range(options.rounds):
            rig.wait_for_rules(0)
            for group in rig.prometheus.client.api("rules")["groups"]:
                groups[group["name"]][group["lastEvaluation"]] = group["evaluationTime"]
                for rule in group["rules"]:
                    rules[group["name"], rule["name"]].append(rule["evaluationTime"])
                    failed |= {f"{rule['name']}: {rule['lastError']}"} if rule["health"] == "err" else set()
        client = rig.prometheus.client
        print(
            f"{client.value('cluster:gpus_busy:sum + cluster:gpus_stranded:sum') or 0:,.0f} simulated GPUs measured, "
            f"{client.value('count(count by (team) (team:gpus_allocated:sum))') or 0:,.0f} teams, "
            f"{client.api('status/tsdb')['headStats']['numSeries']:,} series in "
            f"{peak_memory(rig.prometheus) / 1e6:,.0f} MB. {setting(rig.prometheus)}."
        )
        intervals = {group.name: group.interval for group in rig.groups.values()}

    shares = {name: statistics.median(times.values()) / intervals[name] for name, times in groups.items()}
    print(f"{'group':32}{'least':>9}{'median':>9}{'of interval':>13}")
    for name in sorted(shares, key=lambda name: -shares[name]):
        print(f"{name:32}{min(groups[name].values()):8.2f}s{shares[name] * intervals[name]:8.2f}s{shares[name]:13.1%}")
    print("The slowest rules, at their best:")
    for group, rule in sorted(rules, key=lambda key: -min(rules[key]))[:25]:
        print(f"{min(rules[group, rule]):8.2f}s  {group}  {rule}")
    print(*sorted(failed), sep="\n", end="")
    return 1 if failed or max(shares.values()) >= LIMIT else 0


if __name__ == "__main__":
    raise SystemExit(main())
