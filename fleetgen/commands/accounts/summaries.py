"""A summary of each cluster's day, with a row for each workload, which `report` reads in place of the facts.

A summary is only a cache. Its name has a stamp of the files that it was made from, so it is never read for other
files, and whoever finds none runs QUERY on the day itself.
"""

from __future__ import annotations

import glob
import zlib
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import duckdb

from fleetgen.commands.accounts.tables import GPU_SECONDS, HELD_STATES, HOURS, NODE_HOURS, WORKLOAD_HOURS

SUMMARIES = "summaries"
WORKING = 0.03  # the mean activity from which a workload worked in an hour, as the idle alert has it by default
_SOURCES = (HOURS, GPU_SECONDS, WORKLOAD_HOURS)
_TAIL_BYTES = 16_384  # a Parquet file ends with each column's size and range

# GPUs that nobody held are in the row without a team. Times are in GPU-seconds unless their names say otherwise.
QUERY = f"""
WITH counted AS (
  SELECT cluster, hour FROM read_parquet($hours, hive_partitioning = false) WHERE hour >= $start AND hour < $end
), facts AS (
  SELECT cluster, hour, team, namespace, workload,
    sum(if(state IN {HELD_STATES}, gpu_seconds, 0)) AS held,
    sum(if(state IN ('busy', 'stranded'), gpu_seconds, 0)) AS measured,
    sum(if(state = 'busy', gpu_seconds, 0)) AS busy,
    sum(if(state = 'free', gpu_seconds, 0)) AS free,
    sum(if(state = 'unavailable', gpu_seconds, 0)) AS unavailable,
    sum(if(state = 'stranded', idle_gpu_seconds, NULL)) AS recorded_idle,
    sum(if(state IN {HELD_STATES}, unpriced_gpu_seconds, 0)) AS held_unpriced,
    sum(if(state = 'free', unpriced_gpu_seconds, 0)) AS free_unpriced,
    sum(if(state = 'unavailable', unpriced_gpu_seconds, 0)) AS unavailable_unpriced,
    sum(if(state IN {HELD_STATES}, cost, 0)) AS held_cost,
    sum(if(state IN ('busy', 'stranded'), cost, 0)) AS measured_cost,
    sum(if(state = 'free', cost, 0)) AS free_cost,
    sum(if(state = 'unavailable', cost, 0)) AS unavailable_cost
  FROM read_parquet($gpu_seconds, hive_partitioning = false) SEMI JOIN counted USING (cluster, hour)
  GROUP BY ALL
), usage AS (
  SELECT cluster, hour, team, namespace, workload, min(nullif(kind, 'other')) AS kind, max(peak_gpus) AS peak_gpus,
    max(peak_activity) AS peak_activity, max(peak_memory) AS peak_memory,
    sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens
  FROM read_parquet($workload_hours, hive_partitioning = false)
  GROUP BY ALL
), hourly AS (
  SELECT *,
    measured > 0 AND busy >= {WORKING} * measured AS working,
    least(held / nullif(peak_gpus, 0), 3600) AS clock_seconds,
    -- Rules from before `gpus_idle` recorded no idle time. Half an hour or more without work stands in for it.
    coalesce(recorded_idle, if(NOT working AND measured >= 1800 * peak_gpus, measured - busy, 0)) AS idle,
    peak_gpus <= max(peak_gpus) OVER (PARTITION BY cluster, team, namespace, workload, hour::DATE) - 1 AS incomplete,
    coalesce(input_tokens + output_tokens, input_tokens, output_tokens) AS tokens
  FROM facts LEFT JOIN usage USING (cluster, hour, team, namespace, workload)
)
SELECT hour::DATE AS day, cluster, team, namespace, workload, min(kind) AS kind,
  sum(held) AS held, sum(measured) AS measured, sum(busy) AS busy, sum(idle) AS idle,
  sum(free) AS free, sum(unavailable) AS unavailable,
  coalesce(sum(held_unpriced), 0) AS held_unpriced,
  coalesce(sum(free_unpriced), 0) AS free_unpriced,
  coalesce(sum(unavailable_unpriced), 0) AS unavailable_unpriced,
  coalesce(sum(held_cost), 0) AS held_cost,
  coalesce(sum(measured_cost), 0) AS measured_cost,
  coalesce(sum(measured_cost * idle / nullif(measured, 0)), 0) AS idle_cost,
  coalesce(sum(free_cost), 0) AS free_cost,
  coalesce(sum(unavailable_cost), 0) AS unavailable_cost,
  max(peak_gpus) AS peak_gpus, max(peak_activity) AS peak_activity, max(peak_memory) AS peak_memory,
  -- A bit for each hour of the day.
  bit_or(if(measured > 0, 1 << hour(hour), 0))::INTEGER AS measured_hours,
  bit_or(if(working, 1 << hour(hour), 0))::INTEGER AS working_hours,
  -- Idle while it held fewer GPUs than at another time of the day, as a job is that waits for its other pods.
  sum(if(incomplete AND NOT working, idle, 0)) AS waiting,
  sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
  sum(held_cost) FILTER (tokens IS NOT NULL) AS serving_cost,
  sum(held_unpriced) FILTER (tokens IS NOT NULL) AS serving_unpriced,
  sum(clock_seconds) FILTER (tokens IS NOT NULL) AS serving_clock_seconds
FROM hourly
GROUP BY ALL
"""


def parameters(
    root: Path, days: Sequence[str], start: datetime = datetime.min, end: datetime = datetime.max
) -> dict[str, object]:
    """What QUERY needs to summarize some days, each named `<cluster>/<day>`, or only their hours in a period."""
    pattern = glob.escape(str(root.absolute()))  # DuckDB reads every path as a pattern
    files = {table.name: [f"{pattern}/{table.name}/{glob.escape(day)}.parquet" for day in days] for table in _SOURCES}
    return {**files, "start": start, "end": end}


def summary_file(root: Path, day: str) -> Path:
    """Where the summary of the day's files, as they are now, would be. A changed QUERY changes that too."""
    stamp = zlib.crc32(QUERY.encode())
    for table in (*_SOURCES, NODE_HOURS):  # a month's summaries have its nodes, and are stamped with its days' stamps
        with (root / table.name / f"{day}.parquet").open("rb") as file:
            size = file.seek(0, 2)
            file.seek(max(0, size - _TAIL_BYTES))
            stamp = zlib.crc32(b"%d:%b" % (size, file.read()), stamp)
    return root / SUMMARIES / f"{day}.{stamp:08x}.parquet"


def remove_summary(root: Path, day: str) -> None:
    folder, _, name = day.rpartition("/")
    for suffix in ("parquet", "staged"):
        for file in (root / SUMMARIES / folder).glob(f"{name}.{'[0-9a-f]' * 8}.{suffix}"):
            file.unlink()


def write_summary(database: duckdb.DuckDBPyConnection, root: Path, day: str) -> None:
    query = f"{QUERY} ORDER BY team, namespace, workload"
    write_rows(database, query, parameters(root, [day]), summary_file(root, day))


def write_rows(database: duckdb.DuckDBPyConnection, query: str, values: dict[str, object], file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    staged = file.with_suffix(".staged")
    copy = f"COPY ({query}) TO $staged (FORMAT parquet, USE_TMP_FILE false)"
    database.execute(copy, values | {"staged": str(staged.absolute())})
    staged.replace(file)
