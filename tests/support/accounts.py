"""Writes a folder of accounts from plain rows, in place of `fleetgen export`."""

import json
from datetime import datetime, timedelta

from fleetgen.commands.accounts.folder import AccountsFolder, connect
from fleetgen.commands.accounts.tables import TABLES

DEFAULTS = {
    "hours": {"recorded_seconds": 3600, "tier": "live", "currency": "USD"},
    "gpu_seconds": {"pool": "train", "node": "node-1", "idle_gpu_seconds": 0, "unpriced_gpu_seconds": 0},
    "node_hours": {"pool": "train", "node": "node-1", "recorded_seconds": 3600, "pricing": "on-demand"},
    "workload_hours": {"kind": "other"},
    "unused_commitments": {"pool": "train"},
}


def hourly(start, hours, /, **row):
    """A copy of the row for each of some hours, from a start such as "2026-11-01T06"."""
    first = datetime.fromisoformat(start)
    return [{"hour": first + timedelta(hours=offset), **row} for offset in range(hours)]


def write_accounts(path, fleet="acme", **tables):
    """Writes the rows, given as a list of dicts under each table's name, and returns the folder.

    A row's cluster is "east" unless it says otherwise, and its other columns are those of DEFAULTS, or NULL. Without
    `hours`, each hour that has a row in any table was recorded in full. Each day is six files, so use few.
    """
    assert set(tables) <= {table.name for table in TABLES}
    rows = {name: [{"cluster": "east", **row} for row in given] for name, given in tables.items()}
    if "hours" not in rows:
        keys = dict.fromkeys((row["cluster"], row["hour"]) for given in rows.values() for row in given)
        rows["hours"] = [{"cluster": cluster, "hour": hour} for cluster, hour in keys]
    folder = AccountsFolder.create(path, fleet)
    with connect() as database:
        for table in TABLES:
            full = [DEFAULTS.get(table.name, {}) | row for row in rows.get(table.name, ())]
            assert {name for row in full for name in row} <= set(table.columns), table.name
            types = [{name: column.type for name, column in table.columns.items()}]
            database.execute(
                f"CREATE TABLE new_{table.name} AS SELECT unnest(from_json_strict(?, ?), recursive := true)",
                [json.dumps([dict.fromkeys(table.columns) | row for row in full], default=str), json.dumps(types)],
            )
        for cluster, day in database.execute("SELECT DISTINCT cluster, hour::DATE FROM new_hours").fetchall():
            folder.write_day(database, cluster, day)
    return folder


def attached(folder):
    """A database that has the folder's tables as views."""
    database = connect()
    folder.attach(database)
    return database
