"""What one copy of the ledger gives for a part of an hour, and what every kind of copy can be asked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fleetgen.commands.accounts.export.spans import MINUTE_MS, Span
from fleetgen.commands.accounts.tables import Table

_LAST_SAMPLES = 2 * MINUTE_MS  # remote write may deliver one series so much later than another
PATIENCE = 15 * MINUTE_MS  # after which a copy without newer samples has stopped, and is not merely late


@dataclass
class HourPart:
    tier: str
    spans: list[Span] = field(default_factory=list)
    recorded_seconds: float = 0
    # By table, and without `hour` and `cluster`. Rows with the same keys are merged when the day is written.
    rows: dict[str, list[dict[str, object]]] = field(default_factory=lambda: defaultdict(list))
    doubt: str = ""  # why samples were left out, as the end of a sentence that starts with the server's address

    def add(self, table: Table, **values: object) -> None:
        self.rows[table.name].append(values)


class DayOfCopy(Protocol):
    """One day of one copy. It knows at once when the copy has samples, and reads the figures only on demand."""

    @property
    def url(self) -> str: ...

    def offer(self, hour: Span, wanted: Sequence[Span]) -> tuple[str, float]:
        """The tier, and about how many of the wanted seconds it has. 0 if samples of the hour may be on their way."""

    def read(self, hour: Span, wanted: Sequence[Span]) -> HourPart: ...


def has_arrived(hour: Span, newest: int, now: int) -> bool:
    """Whether a copy whose newest sample is at this time has all that it will get of the hour."""
    return min(newest, now) >= hour.end + _LAST_SAMPLES or now >= hour.end + PATIENCE
