"""Time and peak memory of `fleetgen build`, as whole processes: python -m benchmarks.compile

Each figure is the least of several runs into a new folder. It exits 1 if a target is missed. Targets apply to wall
time, or with --cpu to CPU time, which a busy machine disturbs less.
"""

from __future__ import annotations

import argparse
import compileall
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

import fleetgen
from benchmarks._process import Cost, cost_of

ACME = Path(__file__).resolve().parents[1] / "specs/acme.yaml"


def fleet(clusters: int, teams: int, scale: int = 1) -> dict[str, Any]:
    """A spec with 5,000 GPUs a cluster, times `scale`. The clusters differ, so none can reuse all of another's work."""
    mig = {"strategy": "mixed", "profiles": {"1g.10gb": 4, "3g.40gb": 1}}

    def cluster(n: int) -> dict[str, Any]:
        pools = {
            f"train-{n}": {"model": "h100", "nodes": 600 * scale, "gpus_per_node": 8, "cost_per_gpu_hour": 2 + n / 100},
            "sliced": {"model": "a100-80gb", "nodes": 20 * scale, "gpus_per_node": 8, "mig": mig},
            "shared": {"model": "l4", "nodes": {"max": 20 * scale}, "gpus_per_node": 2, "sharing": {"replicas": 4}},
        }
        return {"gpu_operator": {"version": ("v26.7.0", "v26.3.3")[n % 2]}, "pools": pools}

    return {
        "name": "large",
        "clusters": {f"c{n}": cluster(n) for n in range(clusters)},
        "teams": {f"team-{n}": {"namespaces": [f"t{n}", f"t{n}-*"], "quota_gpus": 200} for n in range(teams)},
        "hub": {"cluster": "c0", "url": "https://metrics.example.com"},
        "retention": {"raw": "7d", "5m": "90d", "1h": "3y"},
    }


def build(spec: Path, output: Path) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        if not (cost := cost_of("build", spec, "-o", output, stdout=log, stderr=log)):
            log.seek(0)
            sys.exit(log.read())
    shutil.rmtree(output)
    return cost


def measure(name: str, spec: Path | dict[str, Any], runs: int) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(spec, dict):
            Path(scratch, "fleet.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
            spec = Path(scratch, "fleet.yaml")
        costs = [build(spec, Path(scratch, "out")) for _ in range(runs)]
    cost = Cost(*map(min, zip(*costs, strict=True)))
    print(f"| {name} | {cost.wall:.2f} | {cost.cpu:.2f} | {cost.megabytes:.0f} |", flush=True)
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="how many times to build each spec")
    parser.add_argument("--cpu", action="store_true", help="compare CPU time with the targets, in place of wall time")
    options = parser.parse_args()
    compileall.compile_dir(Path(fleetgen.__file__).parent, quiet=1)  # as pip does when it installs
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores\n")
    print("| Spec | Wall (s) | CPU (s) | Peak (MB) |\n|---|---|---|---|")
    acme = measure("`specs/acme.yaml`", ACME, options.runs)
    large = measure("100,000 GPUs, 20 clusters, 500 teams", fleet(20, 500), options.runs)
    base = measure("10,000 GPUs, 2 clusters, 50 teams", fleet(2, 50), options.runs)
    nodes = measure("The same, with 100 times the nodes", fleet(2, 50, scale=100), options.runs)
    teams = measure("The same, with 10 times the teams", fleet(2, 500), options.runs)
    clusters = measure("The same, with 10 times the clusters", fleet(20, 50), options.runs)

    def seconds(cost: Cost) -> float:
        return cost.cpu if options.cpu else cost.wall

    targets = [
        ("`specs/acme.yaml`, seconds", seconds(acme), 1),
        ("100,000 GPUs, seconds", seconds(large), 10),
        ("100,000 GPUs, MB", large.megabytes, 500),
        ("100 times the nodes, time ratio", seconds(nodes) / seconds(base), 1.2),
        ("10 times the teams, time ratio", seconds(teams) / seconds(base), 10),
        ("10 times the teams, memory ratio", teams.megabytes / base.megabytes, 10),
        ("10 times the clusters, time ratio", seconds(clusters) / seconds(base), 10),
        ("10 times the clusters, memory ratio", clusters.megabytes / base.megabytes, 10),
    ]
    print("\n| Target | Measured | At most | |\n|---|---|---|---|")
    for name, measured, most in targets:
        print(f"| {name} | {measured:.3g} | {most} | {'met' if measured <= most else 'MISSED'} |")
    return int(any(measured > most for _, measured, most in targets))


if __name__ == "__main__":
    sys.exit(main())
