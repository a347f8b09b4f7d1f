"""Finds out from a server's data which clusters it holds, in which tiers, and on which days."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from fleetgen.commands.accounts.export.spans import DAY_MS, Span
from fleetgen.model.rollups import rollup_name
from fleetgen.promapi.answers import StoredSeries
from fleetgen.promapi.history import HistoryReader
from fleetgen.promql.text import escape_regex, quote

INSTALLED = "cluster:gpus_installed:sum"  # every evaluation of the ledger writes it, after the nodes' and pods' records
COVERAGE = "cluster:gpu_coverage:sum"
# A hub gets only the records that its dashboards read. Its copy lacks the prices and the machines, and this record.
_WHOLE_LEDGER = "cluster:gpu_inventory:info"
LONGEST_HISTORY = 3650 * DAY_MS


@dataclass(frozen=True, eq=False)
class LedgerCopy:
    """One Prometheus' records of one cluster, or their rollups, on one server. A store may have each replica's."""

    reader: HistoryReader
    cluster: str
    labels: Mapping[str, str]  # those that tell it from the server's other copies; empty values for absent labels
    live: bool
    days: frozenset[int]  # the start of each day that may have samples
    now: int  # by the server's clock
    alone: bool  # the server holds no other cluster
    renamed: Mapping[str, str]  # the stored names of the records whose usual names the spec has for its own

    def select(self, *metrics: str, where: str = "", scraped: bool = False) -> str:
        """A selector for the copy's series of some metrics. A scraped series may lack the labels that rules add."""
        matchers = [
            f"{name}=~{quote(escape_regex(value) + '|')}"
            if scraped and (self.alone or name != "cluster")
            else f"{name}={quote(value)}"
            for name, value in {"cluster": self.cluster, **self.labels}.items()
        ]
        metrics = tuple(self.renamed.get(metric, metric) for metric in metrics)
        named = metrics[0] if len(metrics) == 1 else ""
        if not named:
            matchers.insert(0, f"__name__=~{quote('|'.join(metrics))}")
        return f"{named}{{{', '.join(filter(None, [*matchers, where]))}}}"

    def samples(self, span: Span, *metrics: str, scraped: bool = False) -> list[StoredSeries]:
        """The stored samples of some metrics in a span, both ends included, under the metrics' usual names."""
        usual = {self.renamed[metric]: metric for metric in metrics if metric in self.renamed}
        found = self.reader.samples(self.select(*metrics, scraped=scraped), *span)
        for series in found:
            if name := usual.get(series.labels.get("__name__", "")):
                series.labels["__name__"] = name
        return found


def tagged(queries: Mapping[str, str]) -> str:
    """One query with the results of several, each with its key as the label `of`."""
    return " or ".join(f'label_replace({query}, "of", {quote(tag)}, "", "")' for tag, query in queries.items())


def copies_on(
    reader: HistoryReader, renamed: Mapping[str, str], start: int | None, end: int | None
) -> Iterator[LedgerCopy]:
    """The server's copies that have samples between two times."""
    now = reader.now()
    asked = Span(start or now - LONGEST_HISTORY, min(end or now, now))
    first = asked.start // DAY_MS * DAY_MS
    if (steps := (asked.end - first) // DAY_MS + 3) < 1:
        return
    for live, metrics in ((True, (INSTALLED, _WHOLE_LEDGER)), (False, (rollup_name(INSTALLED, "avg", "5m"),))):
        query = " and ".join(f'count_over_time({metric}{{cluster!=""}}[1d])' for metric in metrics)
        days: dict[frozenset[tuple[str, str]], set[int]] = {}
        widest = replace(reader, resolution="0s" if live else "1h")
        for series in widest.stepped(query, first, steps, DAY_MS):
            # A day's first and last samples stand for a little of the days beside it.
            near = (time // DAY_MS * DAY_MS + shift * DAY_MS for time in series.times for shift in (-2, -1, 0))
            days.setdefault(frozenset(series.labels.items()), set()).update(near)
        found = [dict(labels) for labels in days]
        names = sorted({name for labels in found for name in labels} - {"cluster", "__name__"})
        alone = len({labels.get("cluster") for labels in found}) == 1
        own = replace(reader, resolution="0s" if live else "5m")
        for labels, held in zip(found, days.values(), strict=True):
            telling = {name: labels.get(name, "") for name in names}
            yield LedgerCopy(own, labels.get("cluster", ""), telling, live, frozenset(held), now, alone, renamed)
