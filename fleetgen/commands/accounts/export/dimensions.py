"""Keeps the dimensions in step with the days. Only the days that changed are read, unless an export was killed."""

from __future__ import annotations

from collections.abc import Collection
from datetime import date
from functools import partial

from fleetgen.commands.accounts import staging
from fleetgen.commands.accounts.export.days import insert, merged_columns
from fleetgen.commands.accounts.export.models import ModelNames
from fleetgen.commands.accounts.folder import AccountsFolder, Connection, copy_to, empty, rows_in
from fleetgen.commands.accounts.tables import DIMENSIONS, Dimension

_BEHIND = ".dimensions-behind"  # exists from before a day is written until the dimensions have that day
_SEEN = ("first_hour", "last_hour")


class DimensionWriter:
    def __init__(self, database: Connection, folder: AccountsFolder, models: ModelNames) -> None:
        self._database, self._folder, self._models = database, folder, models
        self._files = {dimension.name: folder.path / f"{dimension.name}.parquet" for dimension in DIMENSIONS}
        self._flag = folder.path / _BEHIND
        self._anew = self._flag.exists() or not all(file.exists() for file in self._files.values())
        self._changed: set[tuple[str, date]] = set()

    def before_writing(self, cluster: str, day: date) -> None:
        self._flag.touch()
        self._changed.add((cluster, day))

    def write(self) -> None:
        if not self._anew and not self._changed:
            return
        days = [day for day in self._folder.days() if self._anew or day in self._changed]
        writers = {self._files[d.name]: partial(copy_to, self._database, self._query(d, days)) for d in DIMENSIONS}
        staging.replace_files(self._folder.path, writers)
        self._flag.unlink(missing_ok=True)

    def _query(self, dimension: Dimension, days: Collection[tuple[str, date]]) -> str:
        source = dimension.source
        shared = ", ".join(name for name in dimension.columns if name in source.columns)
        rows = rows_in(source, (self._folder.file(source, *day) for day in days))
        known = " AND ".join(f"{name} IS NOT NULL" for name in dimension.key)
        new = (
            f"SELECT {shared}, min(hour) AS first_hour, max(hour) AS last_hour FROM ({rows}) WHERE {known} GROUP BY ALL"
        )
        if facts := [name for name in dimension.columns if name not in (*source.columns, *_SEEN)]:
            self._database.execute(f"CREATE OR REPLACE TABLE catalogue AS {empty(dimension)}")
            insert(self._database, "catalogue", dimension.columns, self._models.catalogue())
            new = f"SELECT seen.*, {', '.join(facts)} FROM ({new}) AS seen LEFT JOIN catalogue USING (model)"
        old = rows_in(dimension, [] if self._anew else [self._files[dimension.name]])
        parts = f"(({old}) UNION ALL BY NAME ({new})) AS parts"
        return f"SELECT {merged_columns(dimension.columns)} FROM {parts} GROUP BY ALL ORDER BY ALL"
