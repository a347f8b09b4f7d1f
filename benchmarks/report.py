"""Time and peak memory of `fleetgen report` on two years of 10,000 GPUs: python -m benchmarks.report

It writes simulated accounts with SQL, through the code that `export` writes them with, which takes far longer than the
reports: `--keep` saves them for the next run. It then runs each report as a whole process on two cores, and exits 1 if
a target is missed or if the report's totals are not those of the fact table.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from pathlib import Path

from benchmarks._process import Cost, cost_of, use_two_cores
from fleetgen.commands.accounts.folder import AccountsFolder, connect, empty, unglobbed
from fleetgen.commands.accounts.month_summaries import write_missing_summaries
from fleetgen.commands.accounts.tables import TABLES

FIRST_DAY = date(2024, 1, 1)
CLUSTERS = ("east", "west")
SECONDS, MEGABYTES = 10, 2000

# A node has one to eight holders, and some jobs span two nodes. Each place runs one job after another, of 2 to 96
# hours, and a tenth of those places are empty. A third of the nodes are spot, and each is replaced every 3 to 72 hours.
# The price falls each quarter, and one hour in 500 is not recorded. The day's rows follow from `held`.
HELD = """
CREATE OR REPLACE TABLE held AS
WITH places AS (
  SELECT $day::TIMESTAMP + to_hours(h) AS hour, $cluster AS cluster, n, slot,
    n % 3 = 0 AS is_spot, (3 + hash(cluster, n) % 70)::BIGINT AS life,
    if(is_spot, hour - to_hours((epoch(hour)::BIGINT // 3600 + n) % life), TIMESTAMP '2023-12-01') AS created,
    'gpu-' || hex(hash(cluster, n, created) // 65536).lower() AS node,
    [1, 1, 1, 1, 2, 2, 4, 8][n // 4 % 8 + 1] AS holders,
    if(holders = 1, (n - n % (1 + n // 32 % 2)) * 8, n * 8 + slot) AS place,
    hash(cluster, holders, place) AS place_seed, 2 + place_seed % 95 AS length,
    (epoch(hour)::BIGINT // 3600 + place_seed % 1000) // length AS turn, hash(place_seed, turn) AS seed
  FROM range(24) AS hours(h), range($nodes) AS nodes(n), range(8) AS slots(slot)
  WHERE slot < holders AND hash(cluster, hour) % 500 > 0
)
SELECT hour, cluster, node, created, is_spot, if(is_spot, 'spot', 'reserved') AS pool, 'h100' AS model,
  'example' AS provider, 'example://zone/' || node AS provider_id,
  concat_ws('/', cluster, node, provider_id) AS node_id,
  if(is_spot, 1.4, 2.5) * pow(0.97, date_diff('quarter', DATE '2024-01-01', hour)) AS price,
  8 / holders AS gpus, seed % 10 = 0 AS is_free,
  'team-' || floor($teams * pow(if(holders = 4, place_seed, seed) // 10 % 1000 / 1000, 2))::INTEGER AS team,
  team || '-jobs' AS namespace,
  CASE
    WHEN holders <= 2 THEN 'training' WHEN holders = 4 THEN 'inference' WHEN seed // 7 % 2 = 0 THEN 'interactive'
    ELSE 'other'
  END AS kind,
  if(kind = 'inference', 'server-' || place_seed % 1000000, kind || '-' || hex(seed // 65536).lower()) AS workload,
  seed // 100000 % 100 AS fate, hash(seed, hour) % 1000 / 1000 AS noise,
  CASE
    WHEN fate < 4 THEN 0
    WHEN fate < 10 THEN 0.06 + 0.04 * noise
    WHEN kind = 'training' THEN 0.62 + fate / 500 + 0.05 * noise
    WHEN kind = 'interactive' THEN if(hour(hour) BETWEEN 9 AND 16, 0.2 + 0.1 * noise, 0)
    ELSE 0.3 + fate / 500 + 0.1 * noise
  END AS activity,
  fate = 99 AS is_unmeasured
FROM places
"""
ROWS = {
    "gpu_seconds": """
        SELECT hour, cluster, pool, node, node_id, provider, model, state,
          gpus * 3600 * share AS gpu_seconds, gpus * share * price AS cost,
          if(is_free, NULL, team) AS team, if(is_free, NULL, namespace) AS namespace,
          if(is_free, NULL, workload) AS workload, 0 AS unpriced_gpu_seconds,
          if(state = 'stranded' AND activity = 0, gpus * 3600, 0) AS idle_gpu_seconds
        FROM (
          SELECT *, CASE state WHEN 'busy' THEN activity WHEN 'stranded' THEN 1 - activity ELSE 1 END AS share
          FROM (
            SELECT *, unnest(
              CASE WHEN is_free THEN ['free'] WHEN is_unmeasured THEN ['unmeasured'] ELSE ['busy', 'stranded'] END
            ) AS state FROM held
          )
        )""",
    "node_hours": """
        SELECT DISTINCT hour, cluster, pool, node, node_id, provider, provider_id, created, model, 8 AS gpus,
          3600 AS recorded_seconds, 8 * price AS cost, if(is_spot, 'spot', 'committed') AS pricing,
          if(is_spot, 60, 0) AS minimum_seconds
        FROM held""",
    "unused_commitments": """
        SELECT DISTINCT hour, cluster, pool, 8 * 3600 AS gpu_seconds, 8 * price AS cost FROM held WHERE NOT is_spot""",
    "workload_hours": """
        SELECT hour, cluster, team, namespace, workload, kind, sum(gpus) AS peak_gpus,
          max(activity) * 1.1 AS peak_activity, if(max(fate) < 8, 0.15, 0.85) AS peak_memory,
          sum(activity * 3e7) FILTER (kind = 'inference') AS input_tokens,
          sum(activity * 1e7) FILTER (kind = 'inference') AS output_tokens
        FROM held WHERE NOT is_free GROUP BY ALL""",
    "hours": "SELECT DISTINCT hour, cluster, 3600 AS recorded_seconds, 'live' AS tier, 'USD' AS currency FROM held",
}


def generate(path: Path, nodes: int, teams: int, days: int) -> None:
    """Writes `fleet.yaml`, and the days that `accounts` lacks."""
    pools = {"gpus": {"model": "h100", "nodes": nodes // len(CLUSTERS), "gpus_per_node": 8}}
    spec = {
        "version": 1,
        "name": "large",
        "clusters": {cluster: {"pools": pools} for cluster in CLUSTERS},
        "teams": {f"team-{n}": {"namespaces": [f"team-{n}-jobs"]} for n in range(teams)},
    }
    folder = AccountsFolder.create(path / "accounts", "large")
    wanted = {(cluster, FIRST_DAY + timedelta(days=offset)) for cluster in CLUSTERS for offset in range(days)}
    for cluster, day in sorted(wanted - set(folder.days())):
        with connect() as database:
            database.execute(HELD, {"day": day, "cluster": cluster, "nodes": nodes // len(CLUSTERS), "teams": teams})
            for table in TABLES:
                database.execute(f"CREATE OR REPLACE VIEW new_{table.name} AS {ROWS.get(table.name, empty(table))}")
            folder.write_day(database, cluster, day)
    with connect() as database:
        write_missing_summaries(database, folder)
    (path / "fleet.yaml").write_text(json.dumps(spec))


def facts(path: Path) -> dict[str, float]:
    """The size and the totals of the fact table, read without the report's code or its summaries."""
    query = """
        SELECT count(*) AS rows, approx_count_distinct(workload) AS workloads, approx_count_distinct(node) AS nodes,
          fsum(gpu_seconds) FILTER (team IS NOT NULL) / 3600 AS gpu_hours, fsum(cost) FILTER (team IS NOT NULL) AS cost
        FROM read_parquet(?)"""
    with connect() as database:
        result = database.execute(query, [f"{unglobbed(path)}/accounts/gpu_seconds/*/*.parquet"])
        return dict(zip((column[0] for column in result.description), result.fetchall()[0], strict=True))


def run_report(path: Path, output: Path, label: str, *arguments: str) -> Cost:
    """Reports on the accounts under `path`, and prints the cost as a row of a table."""
    with output.open("w") as file:
        cost = cost_of("report", path / "fleet.yaml", "--data", path / "accounts", *arguments, stdout=file)
    if not cost:
        sys.exit("The report failed.")
    print(f"| `{label}` | {cost.wall:.1f} | {cost.cpu:.1f} | {cost.megabytes:.0f} |", flush=True)
    return cost


def measure(path: Path, output: Path, *arguments: str) -> bool:
    cost = run_report(path, output, " ".join(arguments), *arguments)
    return cost.wall < SECONDS and cost.megabytes < MEGABYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1250, help="of eight GPUs each")
    parser.add_argument("--teams", type=int, default=300)
    parser.add_argument("--days", type=int, default=731)
    parser.add_argument("--keep", type=Path, help="a folder to keep the accounts in, and to take them from next time")
    options = parser.parse_args()
    use_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        path = options.keep or Path(scratch)
        # A child's peak memory starts at its parent's, so the heavy steps run in another process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            if not (path / "fleet.yaml").exists():
                worker.submit(generate, path, options.nodes, options.teams, options.days).result()
            found = worker.submit(facts, path).result()
        print(f"Simulated: {found['rows']:,} fact rows, about {found['workloads']:,} workloads", end="")
        print(f" and {found['nodes']:,} machines\n\n| Arguments | Wall (s) | CPU (s) | Peak (MB) |\n|---|---|---|---|")
        last_month = f"{FIRST_DAY + timedelta(days=options.days - 1):%Y-%m}"
        met = [
            measure(path, path / "all.json", "--format", "json"),
            measure(path, path / "all.html", "--format", "html"),
            measure(path, path / "month.html", "--month", last_month, "--format", "html"),
        ]
        data = json.loads((path / "all.json").read_text())
    for name in ("gpu_hours", "cost"):
        total = sum(team[name] for team in data["teams"].values())
        print(f"\nThe teams' {name}: {total:,.2f} in the report, {found[name]:,.2f} in the fact table", end="")
        met.append(abs(total - found[name]) <= 0.01 * len(data["months"]))  # each month is rounded to cents
    print()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
