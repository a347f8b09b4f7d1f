"""Time and peak memory of `fleetgen report --invoice` on a bill of a million rows: python -m benchmarks.invoice

The bill and the accounts are simulated: a month of 1,000 nodes, billed by the hour, and 280,000 rows of other services,
each for a resource of its own. It exits 1 if the causes differ from those that were planted.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks._process import use_two_cores
from benchmarks.report import generate, run_report
from fleetgen.commands.accounts.folder import connect, literal

NODES, DAYS, OTHER_ROWS = 1000, 30, 280_000
# A node costs 20.00 an hour in the accounts, and 20.50 on the bill. Each other row costs a cent.
PLANTED = {"price": NODES * DAYS * 24 * 0.5, "not_a_gpu": OTHER_ROWS / 100, "unexplained": 0}

BILL = f"""
WITH charges AS (
  SELECT h, 20.5 AS BilledCost, cluster || n AS ResourceId, 'Compute' AS ServiceCategory, 'Hours' AS ConsumedUnit,
    '$20.50 per On Demand Linux p5.48xlarge Instance Hour' AS ChargeDescription
  FROM range({DAYS * 24}) AS hours(h), range({NODES // 2}) AS nodes(n), unnest(['east', 'west']) AS clusters(cluster)
  UNION ALL
  SELECT n % {DAYS * 24}, 0.01, 'arn:example:functions:123456789012:' || md5(n::VARCHAR), 'Compute', 'Seconds',
    'Functions, by the second, in tier ' || n % 500
  FROM range({OTHER_ROWS}) AS others(n)
)
SELECT * EXCLUDE (h), BilledCost AS EffectiveCost, 'USD' AS BillingCurrency, 'Usage' AS ChargeCategory,
  1 AS ConsumedQuantity, TIMESTAMP '2024-01-01' + to_hours(h) AS ChargePeriodStart,
  ChargePeriodStart + INTERVAL 1 HOUR AS ChargePeriodEnd,
  '2024-01-01T00:00:00Z' AS BillingPeriodStart, '2024-02-01T00:00:00Z' AS BillingPeriodEnd,
  '{{"application": "training", "environment": "production", "note": "' || repeat('x', 300) || '"}}' AS Tags
FROM charges
"""


def measure(path: Path, bill: Path) -> bool:
    run_report(path, path / "report.json", bill.name, "--invoice", str(bill), "--format", "json")
    found = json.loads((path / "report.json").read_text())["reconciliation"]["differences"]
    return all(abs(found[cause] - amount) < 0.015 for cause, amount in PLANTED.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder to keep the inputs in, and to take them from next time")
    options = parser.parse_args()
    use_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        path = options.keep or Path(scratch)
        bills = [path / "bill.csv.gz", path / "bill.parquet"]
        if not all(bill.exists() for bill in bills):
            generate(path, NODES, 300, DAYS)
            with connect() as database:
                for bill in bills:
                    database.execute(f"COPY ({BILL}) TO {literal(str(bill))}")
        print("| Bill | Wall (s) | CPU (s) | Peak (MB) |\n|---|---|---|---|")
        right = [measure(path, bill) for bill in bills]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
