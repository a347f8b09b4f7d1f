"""`fleetgen budget --prometheus`: the comparison with a live server, as text or as data."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleetgen.budget.json_data import budget_data
from fleetgen.budget.tables import PREFIXES, format_table, source_title
from fleetgen.commands.budget.assumptions import Correction, correction
from fleetgen.commands.budget.comparison import BudgetComparison, compare, cost_of
from fleetgen.commands.budget.measured import BASE_LINES, LiveCount
from fleetgen.commands.budget.server import SeriesCounter
from fleetgen.commands.budget.text import joined, line_text, wrapped
from fleetgen.commands.doctor import first_contact
from fleetgen.compiler import Compiled
from fleetgen.model.doctor import PrometheusApiError
from fleetgen.model.metrics import Basis
from fleetgen.plan.model import ClusterPlan
from fleetgen.problems import Check, RefusedError
from fleetgen.promapi.client import Client

NO_SERVER = Check("budget/server", "A budget that is corrected from the wrong server, or from none, would be false.")
NOT_A_FILE = Check("budget/not-a-file", "The comparison reads the spec again, to compile it with its corrections.")
TOTAL = "measured lines"


@dataclass(frozen=True)
class _Line:
    name: str
    budget: int | None
    basis: Basis
    count: LiveCount
    corrected: int | None = None
    parts: tuple[_Line, ...] = ()

    @property
    def difference(self) -> float | None:
        return self.count.series / self.budget - 1 if self.budget and self.count.series is not None else None

    def data(self) -> dict[str, Any]:
        return {
            "budget": self.budget,
            "basis": self.basis,
            "server": self.count.series,
            "difference": self.difference and round(self.difference, 3),
            "corrected": self.corrected,
            "note": self.count.note or None,
            **({"parts": {part.name: part.data() for part in self.parts}} if self.parts else {}),
        }

    def rows(self, indent: str = "") -> Iterator[list[str]]:
        budget, corrected = ("" if n is None else f"{PREFIXES[self.basis]}{n:,}" for n in (self.budget, self.corrected))
        series = "not measured" if self.count.series is None else f"{self.count.series:,}"
        difference = "" if self.difference is None else f"{round(100 * self.difference):+}%"
        yield [indent + source_title(self.name), budget, series, difference, corrected]
        yield from (row for part in self.parts for row in part.rows("  "))


@dataclass(frozen=True)
class LiveReport:
    compiled: Compiled
    url: str
    comparison: BudgetComparison
    correction: Correction
    lines: tuple[_Line, ...]  # those of the cluster's own server, and then their total
    head: int | None

    @property
    def _tiers(self) -> list[_Line]:
        elsewhere = LiveCount(None, "Another server holds it.")
        tiers = cost_of(self.compiled, self.comparison.cluster.name).tiers.values()
        return [_Line(tier.tier, tier.series, tier.total.basis, elsewhere) for tier in tiers if tier.series]

    def as_json(self) -> str:
        *lines, total = self.lines
        live = {
            "cluster": self.comparison.cluster.name,
            "prometheus": self.url,
            "pool_nodes": self.comparison.nodes,
            "sources": {line.name: line.data() for line in lines},
            "total": total.data(),
            "tiers": {tier.name: tier.data() for tier in self._tiers},
            "head_series": self.head,
            "assume": self.correction.assume,
            "spec_lines": [line.data() for line in self.correction.lines],
            "notes": self.correction.notes,
        }
        return json.dumps(budget_data(self.compiled.plan.fleet, self.compiled.cost) | {"live": live}, indent=2) + "\n"

    def as_tables(self, markdown: bool) -> str:
        lines, changes = [*self.lines, *self._tiers], self.correction.lines
        rows = [
            ["Series of", "Budget", "Server", "Difference", "Corrected"],
            *(row for line in lines for row in line.rows()),
        ]
        noted: dict[str, list[str]] = {}
        for line in (each for whole in lines for each in (whole, *whole.parts) if each.count.note):
            noted.setdefault(line.count.note, []).append(f"`{source_title(line.name)}`")
        notes = [*(f"{', '.join(names)}: {note}" for note, names in noted.items()), *self._remarks()]
        blocks = [
            f"{'### ' * markdown}{self.comparison.cluster.name}: the budget beside {self.url}",
            format_table([row if changes else row[:-1] for row in rows], markdown),
            "\n".join(wrapped(f"- {note}", "  ") for note in notes),
            "To correct the budget, put this in the spec:" if changes else "No measured line calls for an assumption.",
            *(line_text(line, markdown) for line in changes),
        ]
        return joined(blocks, markdown)

    def _remarks(self) -> Iterator[str]:
        yield "~ is an estimate, and <= an upper bound. Every line allows for a pod on each GPU."
        if nodes := self.comparison.nodes:
            sizes = ", ".join(f"{count:,} in `{pool}`" for pool, count in nodes.items())
            yield f"The budget is shown for the nodes that the autoscaled pools have now: {sizes}."
        if self.head is not None:
            yield f"The server has {self.head:,} series in memory, with those that ended lately or are written to it."
        yield from self.correction.notes


def live_report(spec: Path, compiled: Compiled, cluster: ClusterPlan, client: Client) -> LiveReport:
    """Raises RefusedError if the server does not answer, or is not the cluster's."""
    if not spec.is_file():
        raise RefusedError(NOT_A_FILE(None, f"{spec} can be read only once.", "Save the spec as a file."))
    contact = first_contact(compiled, cluster, client)
    for finding in contact.layer.findings:
        cause = f"{finding.evidence}: {', '.join(finding.subjects)}." if finding.subjects else f"{finding.evidence}."
        raise RefusedError(NO_SERVER(None, cause, finding.fix))
    counter = SeriesCounter(client, contact.now, cluster.name if contact.narrowed else None)
    try:
        comparison = compare(compiled, cluster, counter)
        if all(count.series is None for count in comparison.live.counts.values()):
            cause = f"No line of `{cluster.name}` can be measured. {comparison.lines[0][1].note}"
            raise RefusedError(NO_SERVER(None, cause, "`fleetgen doctor` says what the server lacks."))
        corrected = correction(spec, compiled, comparison)
        if not contact.narrowed and (other := next(iter({*contact.clusters} - {"", cluster.name}), None)):
            doubt = f"The server calls its cluster `{other}`. Correct nothing unless that is `{cluster.name}`."
            corrected = replace(corrected, notes=(*corrected.notes, doubt))
        return LiveReport(
            compiled, client.url, comparison, corrected, _lines(comparison, corrected), counter.head_series()
        )
    except PrometheusApiError as error:
        raise RefusedError(NO_SERVER(None, error.cause, error.fix)) from None


def _lines(comparison: BudgetComparison, corrected: Correction) -> tuple[_Line, ...]:
    estimated, after = comparison.budget.parts, corrected.budget.loads
    parts = tuple(_Line(name, estimated.get(name), "estimate", count) for name, count in comparison.live.parts.items())
    lines = [
        _Line(
            load.source,
            load.series,
            load.basis,
            count,
            after[load.source].series if load.source in after else 0,
            parts if load.source in BASE_LINES else (),
        )
        for load, count in comparison.lines
    ]
    measured = [(line.budget or 0, line.count.series, line.corrected or 0) for line in lines if line.count.series]
    budget, series, with_changes = (sum(figures) for figures in zip((0, 0, 0), *measured, strict=True))
    return (*lines, _Line(TOTAL, budget, "estimate", LiveCount(series), with_changes))
