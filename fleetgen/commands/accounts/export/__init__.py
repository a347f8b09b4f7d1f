"""`fleetgen export`: adds to a folder of accounts the finished hours that it lacks, from any servers that have them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import duckdb

from fleetgen.commands.accounts.export.copies import LedgerCopy, copies_on
from fleetgen.commands.accounts.export.days import DayWriter, exported_hours
from fleetgen.commands.accounts.export.dimensions import DimensionWriter
from fleetgen.commands.accounts.export.hours import ExportedHour, HourChange, change_of
from fleetgen.commands.accounts.export.live import LiveDay
from fleetgen.commands.accounts.export.models import ModelNames
from fleetgen.commands.accounts.export.outcome import ClusterOutcome, ExportOutcome
from fleetgen.commands.accounts.export.parts import PATIENCE, DayOfCopy
from fleetgen.commands.accounts.export.rollups import RollupDay
from fleetgen.commands.accounts.export.spans import DAY_MS, HOUR_MS, SECOND_MS, Span, as_datetime, as_time
from fleetgen.commands.accounts.folder import AccountsFolder, Connection, connect
from fleetgen.commands.accounts.month_summaries import write_missing_summaries
from fleetgen.compiler import all_packs
from fleetgen.plan.later_names import renamed_records
from fleetgen.plan.planner import packs_for
from fleetgen.problems import Check, Problem, RefusedError
from fleetgen.promapi.client import Client
from fleetgen.promapi.history import HistoryError, HistoryReader
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.accounts import ACCOUNTS

FAILED_SERVER = Check("export/server", "Hours that are read from a part of a server's data would be silently short.")
NO_LEDGER = Check("export/no-ledger", "A wrong address would otherwise look like a fleet without hours.")
FAILED_FILE = Check("export/folder", "The folder cannot be written or read. The days that it has stay as they were.")
NO_SOURCE = Check("export/no-source", "A cluster that no server holds gets no hours.", warning=True)
OTHER_CLUSTER = Check("export/other-cluster", "Only the spec's clusters are exported.", warning=True)
LEFT_OUT = Check("export/left-out", "Samples that contradict each other count as missing.", warning=True)


def export(
    fleet: Fleet,
    clients: Sequence[Client],
    path: Path,
    start: datetime | None = None,
    end: datetime | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> ExportOutcome:
    """Exports the hours from `start` up to `end`, and tells `say` how far it is.

    A server that fails is an error among the outcome's problems, and the other servers are still read. Raises
    RefusedError if the folder cannot be used.
    """
    readers = [HistoryReader(client, on_retry=say) for client in clients]
    bounds = (as_time(moment) if moment else None for moment in (start, end))
    with _file_errors(path), AccountsFolder.held(path, fleet.name) as folder, connect() as database:
        return _Export(fleet, folder, database, say).run(readers, *bounds)


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, duckdb.IOException, duckdb.InvalidInputException) as error:
        reason = (getattr(error, "strerror", None) or str(error)).splitlines()[0].rstrip(".")
        fix = "Check the path and its rights. If a file is damaged, restore or delete it. Then export again."
        if any(words in reason.lower() for words in ("no space", "quota", "too large")):
            fix = "Free some space, and export again. The days that were written are whole."
        raise RefusedError(FAILED_FILE(None, f"{path} cannot be used: {reason}.", fix)) from None


class _Export:
    def __init__(self, fleet: Fleet, folder: AccountsFolder, database: Connection, say: Callable[[str], None]) -> None:
        self._fleet, self._folder, self._database, self._say = fleet, folder, database, say
        self._models, self._outcome = ModelNames(fleet), ExportOutcome()
        self._dimensions = DimensionWriter(database, folder, self._models)
        self._failed: set[str] = set()

    def run(self, readers: Sequence[HistoryReader], start: int | None, end: int | None) -> ExportOutcome:
        exported = exported_hours(self._database, self._folder)
        copies = self._copies(readers, start, end)
        if copies:
            now = max(copy.now for copy in copies)
            asked = Span(start or 0, min(end or now, now // HOUR_MS * HOUR_MS))
            self._outcome.clusters = [ClusterOutcome(cluster.name) for cluster in self._fleet.clusters]
            for cluster in self._outcome.clusters:
                own = [copy for copy in copies if copy.cluster == cluster.name]
                self._export_cluster(cluster, own, exported.get(cluster.name, {}), asked)
            exported = exported_hours(self._database, self._folder)
            for cluster in self._outcome.clusters:
                cluster.hours = exported.get(cluster.name, {})
            first = start or min((hour for hours in exported.values() for hour in hours), default=None)
            if first is not None:
                self._outcome.period = Span(first, min(asked.end, (now - PATIENCE) // HOUR_MS * HOUR_MS))
        self._dimensions.write()
        write_missing_summaries(self._database, self._folder)
        return self._outcome

    def _copies(self, readers: Sequence[HistoryReader], start: int | None, end: int | None) -> list[LedgerCopy]:
        wanted, copies = {cluster.name for cluster in self._fleet.clusters}, list[LedgerCopy]()
        when = " in that period" if start or end else ""
        renamed = renamed_records(packs_for(self._fleet, all_packs()))
        for reader in readers:
            url = reader.client.url
            try:
                found = list(copies_on(reader, renamed, start, end))
            except HistoryError as error:
                self._fail(error)
                continue
            copies += [copy for copy in found if copy.cluster in wanted]
            others = ", ".join(f"`{name}`" for name in sorted({copy.cluster for copy in found} - wanted)[:10])
            if not any(copy.cluster in wanted for copy in found):
                has = f" It has the ledger of {others}." if others else ""
                cause = f"{url} has no ledger of a cluster of the spec{when}.{has}"
                fix = (
                    "Give each cluster's own Prometheus: a hub's live server has only a part of the ledger. "
                    "`fleetgen doctor` shows why a Prometheus records none."
                )
                self._report(NO_SOURCE(None, cause, fix))
            elif others:
                cause = f"{url} also has the ledger of {others}, which the spec does not list."
                self._report(OTHER_CLUSTER(None, cause, "To export a removed cluster, use the spec that had it."))
        if not copies and not self._failed:
            raise RefusedError(*(NO_LEDGER(None, each.cause, each.fix) for each in self._outcome.problems))
        for cluster in self._fleet.clusters if copies else ():
            if not any(copy.cluster == cluster.name for copy in copies):
                cause = f"No server that answered has the ledger of the cluster `{cluster.name}`{when}."
                fix = "Give its Prometheus with another `--prometheus`, or in another export to the same folder."
                self._report(NO_SOURCE(None, cause, fix))
        return copies

    def _export_cluster(
        self, outcome: ClusterOutcome, copies: Sequence[LedgerCopy], exported: dict[int, ExportedHour], asked: Span
    ) -> None:
        """Goes from the oldest day to the newest, since the oldest is the first to pass out of retention."""
        for day in sorted({day for copy in copies for day in copy.days}):
            hours = [Span(start, start + HOUR_MS) for start in range(day, day + DAY_MS, HOUR_MS)]
            usable = [copy for copy in copies if day in copy.days]
            hours = [hour for hour in hours if hour.within([asked]) and _may_gain(hour, exported.get(hour.start))]
            while hours and (usable := [copy for copy in usable if copy.reader.client.url not in self._failed]):
                try:
                    self._export_day(outcome, usable, exported, day, hours)
                    break
                except HistoryError as error:
                    self._fail(error)

    def _export_day(
        self,
        outcome: ClusterOutcome,
        copies: Sequence[LedgerCopy],
        exported: dict[int, ExportedHour],
        day: int,
        hours: Sequence[Span],
    ) -> None:
        span, date = Span(day, day + DAY_MS), as_datetime(day).date()
        sources = [self._day_of(copy, span) for copy in copies]
        writer, changed = None, []
        changes = _side_by_side(lambda hour: change_of(hour, exported.get(hour.start), sources), hours)
        for hour, change in zip(hours, changes, strict=True):
            old = exported.get(hour.start)
            for doubt in change.doubts:
                fix = "Export also from each cluster's own Prometheus, and from each of its replicas."
                self._report(LEFT_OUT(None, f"For `{outcome.name}`, {doubt}. They were left out.", fix))
            if change.parts:
                exists = any(start in exported for start in range(*span, HOUR_MS))
                writer = writer or DayWriter(self._database, self._folder, outcome.name, date, exists)
                writer.add(hour.start, change, old.currency if old else ACCOUNTS.of(self._fleet).currency)
                changed.append(old)
        if writer:
            self._dimensions.before_writing(outcome.name, date)
            writer.write()
            outcome.added += changed.count(None)
            outcome.improved += len(changed) - changed.count(None)
            self._say(f"{outcome.name} {date}: wrote {len(changed)} of its hours.")

    def _day_of(self, copy: LedgerCopy, day: Span) -> DayOfCopy:
        if copy.live:
            return LiveDay(copy, day, self._fleet.interval * SECOND_MS, self._models)
        return RollupDay(copy, day, self._models)

    def _fail(self, error: HistoryError) -> None:
        self._failed.add(error.url)
        self._report(FAILED_SERVER(None, f"{error.url}: {error.cause}", error.fix))

    def _report(self, problem: Problem) -> None:
        if problem not in self._outcome.problems:
            self._outcome.problems.append(problem)


def _side_by_side(read: Callable[[Span], HourChange], hours: Sequence[Span]) -> Iterator[HourChange]:
    """Reads two hours at a time, so that a server works on one while this process works on the other."""
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(read, hours)


def _may_gain(hour: Span, exported: ExportedHour | None) -> bool:
    return exported is None or not exported.is_live or bool(exported.gaps(hour))
