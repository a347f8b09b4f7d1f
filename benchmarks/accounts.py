"""Reads the GPU-hours of short jobs back from the long tiers, and compares them with what the jobs held.

Two simulated clusters and their hub run in real time, for about 20 minutes, at the emitted intervals. One cluster has
two replicas.
"""

from __future__ import annotations

import time

from benchmarks._fleets import compiled, conditions
from benchmarks._hub import running_fleet, start_job, two_clusters
from fleetgen.sim import build

JOB, INTERVAL, ROLLUP = 360, 30, 300  # seconds
GPUS = {"vision": {"east": 8, "west": 2}, "speech": {"west": 4}}


def main() -> int:
    result = compiled(two_clusters())
    sims = {cluster.name: build.empty_cluster(cluster.context) for cluster in result.plan.clusters}
    with running_fleet(result, sims, {"east": 2}) as running:

        def show_for(seconds: int) -> None:
            for harness in running.harnesses.values():
                harness.refresh()
            time.sleep(seconds)

        show_for(4 * INTERVAL)
        jobs = [
            (sims[cluster], start_job(sims[cluster], 0, team, gpus))
            for team in GPUS
            for cluster, gpus in GPUS[team].items()
        ]
        show_for(JOB)
        for sim, pod in jobs:
            build.remove_pod(sim, pod)
        show_for(2 * ROLLUP + 2 * INTERVAL)

        print(f"Simulated GPUs. {conditions(running.harnesses['east'].prometheus)}.")
        good = True
        for name in ("fleetgen-5m", "fleetgen-1h"):
            client = running.receivers[name].client
            held = {f'team:gpus_allocated:avg5m{{team="{team}"}}': sum(GPUS[team].values()) for team in GPUS}
            for series, gpus in (*held.items(), ("fleet:gpus_allocated:avg5m", sum(held.values()))):
                hours = client.value(f"sum(sum_over_time({series}[1h])) / 12") or 0
                print(f"{name}  {series}: {hours:.3f} GPU-hours, of {gpus * JOB / 3600:.3f}")
                good &= abs(hours * 3600 / gpus - JOB) <= INTERVAL * 1.001  # a job's ends are seen to one interval
    return 0 if good else 1


if __name__ == "__main__":
    raise SystemExit(main())
