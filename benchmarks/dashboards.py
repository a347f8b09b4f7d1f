"""Times the dashboards' stats and tables on a real Prometheus that scrapes a large simulated fleet, unfiltered.

Each time is the least of three.
"""

from __future__ import annotations

import argparse
import re
from functools import partial
from timeit import repeat

from benchmarks._fleets import compiled, conditions, h100_cluster
from fleetgen.commands.simulate.harness import serving
from fleetgen.plan.dashboards.model import PlannedPanel
from fleetgen.sim import build


def queries(panel: PlannedPanel) -> list[str]:
    """Returns a panel's queries with each variable at All, over the last hour."""
    exprs = (series.query.expr.replace("$__range", "1h") for series in panel.series)
    return [re.sub(r"\$\w+|\$\{\w+:regex\}", ".*", expr) for expr in exprs]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1250)
    parser.add_argument("--teams", type=int, default=100)
    options = parser.parse_args()
    result = compiled(h100_cluster(options.nodes, options.teams))
    with serving(
        result, build.full_cluster(result.plan.clusters[0].context), every=result.plan.fleet.interval
    ) as harness:
        harness.wait_for_rules(3)
        client = harness.prometheus.client
        print(
            f"{client.value('cluster:gpus_reporting:sum') or 0:,.0f} simulated cards. {conditions(harness.prometheus)}."
        )
        print(f"{'panel':50}{'series':>8}{'slowest query':>15}{'all':>8}")
        for dashboard in (d for d in result.plan.dashboards if not d.declared.per_team):
            for panel in dashboard.panels:
                if panel.declared.kind in ("stat", "table") and panel.declared.tier == "live":
                    series = sum(len(client.query(expr)) for expr in queries(panel))
                    seconds = [min(repeat(partial(client.query, expr), repeat=3, number=1)) for expr in queries(panel)]
                    name = f"{dashboard.declared.name}: {panel.declared.title}"
                    print(f"{name:50}{series:8}{max(seconds):14.2f}s{sum(seconds):7.2f}s")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
