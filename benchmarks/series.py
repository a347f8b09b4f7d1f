"""Compares budget.json with a real Prometheus that scrapes a simulated fleet through the emitted relabeling."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from typing import Any

from benchmarks._fleets import compiled, conditions, h100_cluster, peak_memory
from fleetgen.commands.simulate.harness import PrometheusHarness, serving
from fleetgen.sim import build
from fleetgen.spec.fleet import DETAILS, STANDARD

KINDS: dict[str, Callable[[str], bool]] = {
    "exporter": lambda name: name.startswith("DCGM_"),
    "recorded": lambda name: ":" in name and not name.startswith("fleet:"),
}


def budget_of(spec: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(compiled(spec).files["budget.json"])["clusters"]["east"])


def stored(harness: PrometheusHarness) -> dict[str, int]:
    rows = harness.prometheus.client.query('count by (__name__) ({__name__=~".+"})')
    return {row.labels["__name__"]: int(row.value) for row in rows}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--every", type=int, default=10, help="seconds between scrapes, and between evaluations")
    parser.add_argument("--detail", choices=DETAILS, default=STANDARD)
    options = parser.parse_args()
    spec = h100_cluster(options.nodes, teams=12, collection={"detail": options.detail})
    result = compiled(spec)
    sim = build.full_cluster(result.plan.clusters[0].context)
    with serving(result, sim, every=options.every) as harness:
        harness.wait_for_rules(5)
        seen = stored(harness)
        for pod in sim.pods:
            pod.name += "-again"
        harness.refresh()
        harness.wait_for_rules(5)
        memory = peak_memory(harness.prometheus)
        print(f"{options.nodes} x 8 simulated GPUs. {conditions(harness.prometheus)}.")

    # No base stack runs here, so its estimate must not pad the figure. The head holds 3 hours: one change of pods.
    others = sum(count for name, count in seen.items() if not any(kind(name) for kind in KINDS.values()))
    budget = budget_of(spec | {"budgets": {"assume": {"base_series": {"east": others}, "pod_lifetime": "3h"}}})
    good = budget["memory_bytes"] >= memory
    for label, kind in KINDS.items():
        predicted, real = (sum(n for name, n in counts.items() if kind(name)) for counts in (budget["metrics"], seen))
        print(f"{label} series: {predicted:,} in the budget, {real:,} stored, {predicted / real - 1:+.1%}")
        good &= 0.95 * real <= predicted <= 1.10 * real
    print(f"memory: {budget['memory_bytes'] / 1e6:,.0f} MB in the budget, {memory / 1e6:,.0f} MB resident at the peak")
    for name in sorted(budget["metrics"], key=lambda name: -abs(budget["metrics"][name] - seen.get(name, 0))):
        if (
            any(kind(name) for kind in KINDS.values())
            and abs(budget["metrics"][name] - seen.get(name, 0)) > options.nodes / 2
        ):
            print(f"  {name}: {budget['metrics'][name]:,} in the budget, {seen.get(name, 0):,} stored")
    return 0 if good else 1


if __name__ == "__main__":
    raise SystemExit(main())
