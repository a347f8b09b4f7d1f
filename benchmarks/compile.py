"""Time and peak memory of `fleetgen build` and `init`, beside the first release's: python -m benchmarks.compile

Whole processes are measured, the two releases in turn, and each figure is the least of its runs. It exits 1 if a target
is missed. Targets apply to wall time, or with --cpu to CPU time, which a busy machine disturbs less.
"""

from __future__ import annotations

import argparse
import compileall
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks._nodes import write_nodes
from benchmarks._process import Cost, cost_of
from benchmarks._release import FIRST_RELEASE, ROOT, release

Target = tuple[str, float, float]  # what is measured, its figure, and the most that it may be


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


@dataclass(frozen=True)
class Measurer:
    """Measures commands, and prints a row for each."""

    earlier: Path  # the first release's files
    scratch: Path

    def spec(self, data: dict[str, Any]) -> Path:
        (path := self.scratch / "fleet.yaml").write_text(yaml.safe_dump(data, sort_keys=False))
        return path

    def _run(self, code: Path, arguments: tuple[object, ...]) -> Cost:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder, tempfile.TemporaryFile("w+") as log:
            cost = cost_of(*arguments, "-o", Path(folder, "out"), stdout=subprocess.DEVNULL, stderr=log, cwd=code)
            if not cost:
                log.seek(0)
                sys.exit(log.read())
        return cost

    def measure(self, name: str, runs: int, *arguments: object, beside: bool = True) -> list[Cost]:
        """Today's cost and, with `beside`, the first release's. A relative path is of each one's own files."""
        codes = [ROOT, self.earlier] if beside else [ROOT]
        rounds = [[self._run(code, arguments) for code in codes] for _ in range(runs)]
        costs = [Cost(*map(min, zip(*of_one, strict=True))) for of_one in zip(*rounds, strict=True)]
        cells = [f"{cost.wall:.2f} | {cost.cpu:.2f} | {cost.megabytes:.0f}" for cost in costs]
        print(f"| {name} | {' | '.join(cells)} |{'' if beside else ' | | |'}", flush=True)
        return costs


def targets(measurer: Measurer, runs: int, by_cpu: bool) -> list[Target]:
    def seconds(cost: Cost) -> float:
        return cost.cpu if by_cpu else cost.wall

    def build(name: str, spec: dict[str, Any], runs: int = runs, beside: bool = False) -> list[Cost]:
        return measurer.measure(name, runs, "build", measurer.spec(spec), beside=beside)

    def init(form: str, beside: bool) -> Cost:
        nodes = write_nodes(measurer.scratch / f"nodes.{form.lower()}", 10_000)
        name = f"`init` on 10,000 nodes, {nodes.stat().st_size / 1e6:.0f} MB of {form}"
        return measurer.measure(name, 1, "init", "--from-nodes", nodes, beside=beside)[0]

    acme, acme_before = measurer.measure("`specs/acme.yaml`", 3 * runs, "build", "specs/acme.yaml")
    large, large_before = build("100,000 GPUs, 20 clusters, 500 teams", fleet(20, 500), beside=True)
    many_teams, _ = build("10,000 GPUs, 2 clusters, 5,000 teams", fleet(2, 5000), 1, beside=True)
    from_json, from_yaml = init("JSON", beside=True), init("YAML", beside=False)
    (base,) = build("10,000 GPUs, 2 clusters, 50 teams", fleet(2, 50))
    (nodes,) = build("The same, with 100 times the nodes", fleet(2, 50, scale=100))
    (teams,) = build("The same, with 10 times the teams", fleet(2, 500))
    (clusters,) = build("The same, with 10 times the clusters", fleet(20, 50), 1)
    return [
        ("`specs/acme.yaml`, time over the first release's", seconds(acme) / seconds(acme_before), 0.7),
        ("`specs/acme.yaml`, seconds", seconds(acme), 1),
        ("100,000 GPUs, time over the first release's", seconds(large) / seconds(large_before), 1),
        ("100,000 GPUs, seconds", seconds(large), 10),
        ("100,000 GPUs, MB", large.megabytes, 300),
        ("5,000 teams, MB", many_teams.megabytes, 500),
        ("`init` from JSON, MB", from_json.megabytes, 500),
        ("`init` from YAML, MB", from_yaml.megabytes, 500),
        ("100 times the nodes, time ratio", seconds(nodes) / seconds(base), 1.2),
        ("10 times the teams, time ratio", seconds(teams) / seconds(base), 10),
        ("10 times the teams, memory ratio", teams.megabytes / base.megabytes, 10),
        ("10 times the clusters, time ratio", seconds(clusters) / seconds(base), 10),
        ("10 times the clusters, memory ratio", clusters.megabytes / base.megabytes, 10),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="runs of most builds; acme has three times as many")
    parser.add_argument("--cpu", action="store_true", help="compare CPU time with the targets, in place of wall time")
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "fleetgen", quiet=1)  # as pip does when it installs
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores\n")
    print(f"| Input | Wall (s) | CPU (s) | Peak (MB) | {FIRST_RELEASE}: wall | CPU | Peak |\n{'|---' * 7}|")
    with release() as earlier, tempfile.TemporaryDirectory() as scratch:
        found = targets(Measurer(earlier, Path(scratch)), options.runs, options.cpu)
    print("\n| Target | Measured | At most | |\n|---|---|---|---|")
    for name, measured, most in found:
        print(f"| {name} | {measured:.3g} | {most} | {'met' if measured <= most else 'MISSED'} |")
    return int(any(measured > most for _, measured, most in found))


if __name__ == "__main__":
    sys.exit(main())
