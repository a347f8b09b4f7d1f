"""Invented machines and their bills in FOCUS."""

import csv
import io
from datetime import datetime, timedelta

from fleetgen.commands.accounts.folder import connect
from fleetgen.commands.accounts.invoice.causes import CAUSES
from fleetgen.commands.accounts.period import month_start
from tests.support.accounts import hourly

CAUSE_KEYS = [cause.key for cause in CAUSES]


def machine(name, start, hours, holders, price=2, *, seconds=3600, cluster="east", **node):
    """The rows of a node that is steady for some hours. `holders` has the GPUs of each team, or of an unheld state."""
    key = {"cluster": cluster, "node": name}
    facts = []
    for holder, gpus in holders.items():
        state = {"state": holder} if holder in ("free", "unavailable") else {"state": "unmeasured", "team": holder}
        money = {"unpriced_gpu_seconds": gpus * seconds} if price is None else {"cost": gpus * price * seconds / 3600}
        facts += hourly(start, hours, **key, **state, **money, gpu_seconds=gpus * seconds)
    gpus = sum(holders.values())
    cost = None if price is None else gpus * price * seconds / 3600
    node = {"provider_id": f"nimbus:///zone-a/vm-{name}", "gpus": gpus, "cost": cost} | node
    return {"gpu_seconds": facts, "node_hours": hourly(start, hours, **key, **node, recorded_seconds=seconds)}


def charge(cost, start="2026-11-01", hours=1, **columns):
    """One row, on the bill of the month in which it starts."""
    first = datetime.fromisoformat(str(start))
    times = {
        "ChargePeriodStart": first,
        "ChargePeriodEnd": first + timedelta(hours=hours),
        "BillingPeriodStart": month_start(first),
        "BillingPeriodEnd": month_start(first, 1),
    }
    row = {"BilledCost": cost, "EffectiveCost": cost, "BillingCurrency": "USD", "ChargeCategory": "Usage"}
    return row | {name: f"{time.isoformat()}Z" for name, time in times.items()} | columns


def running(resource, start, rows, cost, hours=1, **columns):
    """Consecutive rows of a machine that ran throughout, each of `hours` and `cost`."""
    first = datetime.fromisoformat(start)
    usage = {"ChargeDescription": "Compute", "ConsumedQuantity": hours, "ConsumedUnit": "Hours", "ResourceId": resource}
    return [charge(cost, first + timedelta(hours=hours * row), hours, **usage | columns) for row in range(rows)]


def csv_text(rows, **dialect):
    text = io.StringIO()
    columns = dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(text, list(columns), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def write_bill(path, rows):
    """A name that ends in `.parquet` gives Parquet, with numbers and times in their own types."""
    path.write_text(csv_text(rows), encoding="utf-8")
    if path.suffix == ".parquet":
        with connect() as database:
            database.execute("CREATE TABLE bill AS FROM read_csv(?)", [str(path)])
            database.execute("COPY bill TO ? (FORMAT parquet)", [str(path)])
    return path


def differences(reconciliation):
    """The causes that are not zero."""
    return {cause: amount for cause, amount in reconciliation["differences"].items() if amount}
