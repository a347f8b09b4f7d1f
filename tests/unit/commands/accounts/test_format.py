"""Format 1 of a folder of accounts. Users keep these folders for years, so never change what is written out here."""

import json

import pytest

from fleetgen.commands.accounts.export.dimensions import DimensionWriter
from fleetgen.commands.accounts.export.models import ModelNames
from fleetgen.commands.accounts.folder import AccountsFolder, connect
from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.problems import RefusedError
from tests.support import fleetgen, spec, write_spec
from tests.support.accounts import hourly, write_accounts

HOUR = {"TIMESTAMP": "hour"}
SEEN = {"TIMESTAMP": "first_hour last_hour"}
DAILY = {
    "hours": HOUR
    | {
        "VARCHAR": "cluster tier currency",
        "DOUBLE": "recorded_seconds",
        "STRUCT(from_second DOUBLE, to_second DOUBLE, tier VARCHAR)[]": "spans",
    },
    "gpu_seconds": HOUR
    | {
        "VARCHAR": "cluster pool node team namespace workload state node_id provider model",
        "DOUBLE": "gpu_seconds idle_gpu_seconds unpriced_gpu_seconds cost",
    },
    "node_hours": {
        "TIMESTAMP": "hour created",
        "VARCHAR": "cluster pool node provider_id model pricing node_id provider",
        "DOUBLE": "gpus recorded_seconds cost minimum_seconds",
    },
    "workload_hours": HOUR
    | {
        "VARCHAR": "cluster team namespace workload kind",
        "DOUBLE": "peak_gpus peak_activity peak_memory input_tokens output_tokens",
    },
    "pending": HOUR | {"VARCHAR": "cluster team", "DOUBLE": "gpu_seconds"},
    "unused_commitments": HOUR | {"VARCHAR": "cluster pool", "DOUBLE": "gpu_seconds cost"},
}
DIMENSIONS = {
    "nodes": {
        "TIMESTAMP": "created first_hour last_hour",
        "VARCHAR": "node_id cluster node provider_id provider pool model",
        "DOUBLE": "gpus",
    },
    "teams": SEEN | {"VARCHAR": "team"},
    "workloads": SEEN | {"VARCHAR": "cluster namespace workload team kind", "DOUBLE": "peak_gpus"},
    "accelerators": SEEN | {"VARCHAR": "model vendor", "DOUBLE": "memory_gb power_watts"},
    "providers": SEEN | {"VARCHAR": "provider"},
}
FILES = {
    path.format(name): {column: kind for kind, columns in table.items() for column in columns.split()}
    for path, tables in (("{}/east/2026-11-01.parquet", DAILY), ("{}.parquet", DIMENSIONS))
    for name, table in tables.items()
}


def test_a_written_folder_has_exactly_the_files_columns_and_types_of_format_1(tmp_path):
    folder = write_accounts(tmp_path / "accounts", gpu_seconds=hourly("2026-11-01", 1, state="free", gpu_seconds=1))
    with connect() as database:
        DimensionWriter(database, folder, ModelNames(load(write_spec(tmp_path, spec()), all_sections())[0])).write()
        found = {
            path: {
                name: kind
                for name, kind, *_ in database.execute("DESCRIBE FROM read_parquet(?)", [str(file)]).fetchall()
            }
            for file in folder.path.rglob("*.parquet")
            if not (path := file.relative_to(folder.path).as_posix()).startswith("summaries/")
        }
    assert found == FILES
    assert json.loads((folder.path / "accounts.json").read_text()) == {"format": 1, "fleet": "acme"}


def test_report_reads_a_folder_of_format_1_that_no_code_of_fleetgen_wrote(tmp_path):
    """Two GPUs for an hour, at a cost of 5."""
    values = {"hour": "2026-11-01", "cluster": "east", "pool": "train", "team": "ads", "state": "busy", "tier": "live"}
    values |= {"gpu_seconds": 7200, "cost": 5, "recorded_seconds": 3600, "currency": "USD"}
    (data := tmp_path / "accounts").mkdir()
    (data / "accounts.json").write_text('{"format": 1, "fleet": "acme"}')
    with connect() as database:
        for path, columns in FILES.items():
            (data / path).parent.mkdir(parents=True, exist_ok=True)
            row = ", ".join(f"?::{kind} AS {name}" for name, kind in columns.items())
            query = f"SELECT {row} LIMIT {int(path.startswith(('hours/', 'gpu_seconds/')))}"
            database.sql(query, params=[values.get(name) for name in columns]).write_parquet(str(data / path))
    result = fleetgen("report", write_spec(tmp_path, spec() | {"name": "acme"}), "--data", data, "--format", "json")
    team = json.loads(result.stdout)["teams"]["ads"]
    assert (team["gpu_hours"], team["cost"]) == (2, 5)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "accounts.json").write_text('{"format": 2, "fleet": "acme"}')
    with pytest.raises(RefusedError, match="has the format 2, and this fleetgen reads 1"):
        AccountsFolder.open(tmp_path)
