"""A report as a document: the answers first, and then what each rests on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from fleetgen.commands.accounts.documents import (
    Bar,
    BarChart,
    Block,
    Cell,
    DataTable,
    Document,
    Heading,
    KeyFigure,
    KeyFigures,
    Line,
    LineChart,
    Number,
    Paragraph,
    Preformatted,
)
from fleetgen.commands.accounts.report import prose
from fleetgen.commands.accounts.report.answers import COMPARABLE, Report, shown_coverage
from fleetgen.commands.accounts.report.baselines import FEWEST_WORKLOADS, HISTORY, spec_lines
from fleetgen.commands.accounts.report.chargeback import UNHELD, Amount, Statement, total_of
from fleetgen.commands.accounts.report.money import ZERO
from fleetgen.commands.accounts.report.tokens import TokenCost
from fleetgen.commands.accounts.report.waste import REMEDIES, WORST, WastefulWorkload

_BARS = 12  # the most teams in a chart
_SHORT_TABLE = 20  # a longer table of teams goes to the end
_MONTH_COLUMNS = 6  # the most months that fit beside each other
_MONTH_BARS = 24
_SOURCES = {
    "learnt": "The history",
    "thin history": f"The default: under {FEWEST_WORKLOADS} workloads",
    "low history": "The default: the median is lower",
}


def document(report: Report) -> Document:
    blocks: list[Block] = [Paragraph(text, caution=True) for text in prose.cautions(report)]
    reconciliation = report.reconciliation.blocks() if report.reconciliation else []
    if report.statement.coverage:
        teams = list(_teams(report))
        is_short = len(report.statement.held) <= _SHORT_TABLE
        blocks = [
            _key_figures(report),
            *blocks,
            *map(Paragraph, (prose.cost_paragraph(report), prose.waste_paragraph(report))),
            *_utilization(report),
            *_charges(report, teams if is_short else []),
            *reconciliation,
            *_waste(report),
            *_tokens(report),
            *_baselines(report),
            *_clusters(report),
            *([] if is_short else [Heading("Every team"), *teams]),
        ]
    else:
        blocks += [*reconciliation, *_clusters(report)]
    subtitle = f"{report.period}. Costs are in {report.currency}, and times in UTC."
    return Document(f"GPU accounts of {report.fleet}", blocks, subtitle)


def _cost(amount: Amount) -> Number:
    return Number(None if amount.is_unpriced else amount.cost, 2)


def _hours(gpu_hours: float | None) -> Number:
    return Number(gpu_hours, 1)


def _gpus(count: float | None) -> Number:
    return Number(count, 2 if count and round(count, 2) % 1 else 0)


def _share(share: float | None) -> Number:
    return Number(share, percent=True)


def _coverage(share: float) -> Number:
    return Number(shown_coverage(share), 1, percent=True)


def _covering(report: Report) -> str:
    return f"(coverage {prose.coverage(report.statement)})"


def _cost_change(report: Report, now: Amount, before: Amount) -> float | None:
    priced = report.same_currency and not now.unpriced_gpu_hours and not before.unpriced_gpu_hours
    return report.change(float(now.cost), float(before.cost)) if priced else None


def _key_figures(report: Report) -> KeyFigures:
    statement, use, waste = report.statement, report.utilization.hours, report.waste.total
    total, change = statement.total, _cost_change(report, statement.total, report.previous.total)
    note = f"of {'the priced' if total.unpriced_gpu_hours else 'all'} GPUs, held or not"
    if change is not None:
        note = f"{change:+z.1%} on the period before"
    cost = ("Unknown", "no GPU had a price") if total.is_unpriced else (_rounded(total), note)
    figures = [
        KeyFigure(f"Cost, {report.currency}", *cost),
        KeyFigure("Coverage", prose.coverage(statement), "of the period was recorded"),
    ]
    if use.installed:
        figures.append(KeyFigure("Held", prose.percent(use.held / use.installed), "of the installed GPU time"))
    if use.measured:
        figures.append(KeyFigure("Busy", prose.percent(use.busy / use.installed), "of the installed GPU time"))
    if waste.gpu_hours:
        share, whole = prose.percent(waste.gpu_hours / use.held), "of the held GPU time"
        if report.waste.by_cost:
            figures.append(KeyFigure(f"Wasted, {report.currency}", _rounded(waste), f"{share} {whole}"))
        else:
            figures.append(KeyFigure("Wasted", share, whole))
    return KeyFigures(figures)


def _rounded(amount: Amount) -> str:
    """A cost for a headline or a chart, where the cents of a large one are noise."""
    return str(Number(amount.cost, 0 if abs(amount.cost) >= 100 else 2))


def _utilization(report: Report) -> Iterator[Block]:
    yield Heading("What is our utilization?")
    yield Paragraph(prose.utilization_paragraph(report))
    by_day, period, use = report.utilization.gpus_by_day, report.period, report.utilization.hours
    if use.installed:
        held = {
            "Held and busy": use.busy,
            "Held, between work": use.stranded - use.idle,
            "Held and idle": use.idle,
            "Held and unmeasured": use.unmeasured,
        }
        bars = [
            Bar(name, [part], prose.percent(part / use.installed), muted=name not in held)
            for name, part in (held | {"Free": use.free, "Unavailable": use.unavailable}).items()
        ]
        yield BarChart(f"Where the installed GPU time went {_covering(report)}", bars)
    if len(by_day) > 1:
        days = [period.first_day + timedelta(days=n) for n in range((period.last_day - period.first_day).days + 1)]
        lines = [
            Line(name, [(day, getattr(by_day[day], state) if day in by_day else None) for day in days], dashed)
            for name, state, dashed in (
                ("Held", "held", False),
                ("Busy", "busy", False),
                ("Installed", "installed", True),
            )
            if state != "busy" or use.measured
        ]
        gaps = ". A gap is a day that was not recorded in every cluster" if len(by_day) < len(days) else ""
        yield LineChart(f"GPUs on each day{gaps}", lines)


def _charges(report: Report, teams: Sequence[Block]) -> Iterator[Block]:
    statement = report.statement
    yield Heading("Who pays?")
    charged, by_hours = list(statement.teams.items()), statement.total.is_unpriced
    if len(charged) > _BARS + 1:
        rest = charged[_BARS:]
        charged = [*charged[:_BARS], (f"{len(rest)} other teams", total_of(amount for _, amount in rest))]

    def bar(name: str, amount: Amount, muted: bool = False, note: str = "") -> Bar:
        if by_hours:
            return Bar(name, [amount.gpu_hours], f"{_hours(amount.gpu_hours)}{note}", muted)
        return Bar(name, [float(amount.cost)], f"{'no price' if amount.is_unpriced else _rounded(amount)}{note}", muted)

    bars = [bar(*team) for team in charged]
    if by_hours or statement.platform.cost:
        bars.append(bar("Held by nobody", statement.platform, muted=True))
    figure = "GPU-hours" if by_hours else f"Cost in {report.currency}"
    yield BarChart(f"{figure} by team {_covering(report)}", bars)
    yield from teams or [Paragraph(f"All {len(statement.held)} teams are listed at the end.")]
    if unheld := [(UNHELD[name], amount) for name, amount in statement.unheld.items() if amount != Amount()]:
        rows: list[list[Cell]] = [
            [name, _hours(amount.gpu_hours), _cost(amount)]
            for name, amount in (*unheld, ("Total", total_of(statement.unheld.values())))
        ]
        title = f"Held by nobody {_covering(report)}"
        yield DataTable(("What", "GPU-hours", "Cost"), rows[:-1], rows[-1], title)
    if len(report.months) > 1:
        bars = [
            bar(_month(month), month.total, month.coverage < COMPARABLE, f" (coverage {prose.coverage(month)})")
            if month.coverage
            else Bar(_month(month), [], "not recorded")
            for month in report.months[-_MONTH_BARS:]
        ]
        yield BarChart(f"{figure} by month", bars)
        rows = [[_month(month), *_month_cells(month)] for month in report.months]
        columns = ("Month", "Coverage", "GPU-hours held", "Teams' cost", "Platform's cost", "Total cost")
        yield DataTable(columns, rows, ["Total", *_month_cells(statement)], "By month")


def _month(month: Statement) -> str:
    return f"{month.period.start:%b %Y}{'' if month.period.is_whole_months else ' (part)'}"


def _month_cells(month: Statement) -> list[Cell]:
    teams = total_of(month.teams.values())
    figures = [_hours(teams.gpu_hours), _cost(teams), _cost(month.platform), _cost(month.total)]
    return [_coverage(month.coverage), *(figures if month.coverage else [Number(None)] * len(figures))]


def _teams(report: Report) -> Iterator[Block]:
    now, before = report.statement, report.previous
    compared = bool(before.coverage) and report.same_currency
    teams, earlier = now.teams, before.teams if compared else {}
    entries = [
        *(
            (team, teams.get(team, Amount()), earlier.get(team, Amount()), now.shared.get(team, ZERO))
            for team in teams | earlier
        ),
        ("Held by nobody", now.platform, before.platform, -now.shared_cost),
        ("Total", now.total, before.total, ZERO),
    ]
    columns: dict[str, list[Cell]] = {
        "Team": [name for name, *_ in entries],
        "GPU-hours": [_hours(amount.gpu_hours) for _, amount, *_ in entries],
    }
    if now.total.unpriced_gpu_hours:
        columns["Without a price"] = [_hours(amount.unpriced_gpu_hours) for _, amount, *_ in entries]
    if now.shared:
        columns["Own cost"] = [_cost(amount + Amount(cost=-shared)) for _, amount, _, shared in entries]
        columns["Shared"] = [Number(shared, 2) for *_, shared in entries]
    columns["Cost"] = [_cost(amount) for _, amount, *_ in entries]
    title = f"By team (coverage {prose.coverage(now)})"
    if compared:
        title += f", against {before.period} (coverage {prose.coverage(before)})"
        columns["GPU-hours before"] = [_hours(old.gpu_hours) for _, _, old, _ in entries]
        columns["Cost before"] = [_cost(old) for _, _, old, _ in entries]
        changes = {"Change in cost": [_cost_change(report, amount, old) for _, amount, old, _ in entries]}
        if now.total.is_unpriced:
            changes = {"Change in hours": [report.change(new.gpu_hours, old.gpu_hours) for _, new, old, _ in entries]}
        for name, values in changes.items():
            if any(value is not None for value in values):
                columns[name] = [Number(value, 1, percent=True, signed=True) for value in values]
    *rows, total = zip(*columns.values(), strict=True)
    yield DataTable(list(columns), rows, total, title)
    if len(report.months) > _MONTH_COLUMNS:
        yield Paragraph("The CSV and JSON forms of this report have each team in each month.")
    elif len(report.months) > 1 and teams:
        yield _teams_by_month(report)


def _teams_by_month(report: Report) -> DataTable:
    by_hours = report.statement.total.is_unpriced

    def row(name: str, amounts: Sequence[Amount]) -> list[Cell]:
        figures = (_hours(amount.gpu_hours) if by_hours else _cost(amount) for amount in amounts)
        return [
            name,
            *(cell if month.coverage else Number(None) for month, cell in zip(report.months, figures, strict=True)),
        ]

    monthly = [month.teams for month in report.months]
    rows = [row(team, [teams.get(team, Amount()) for teams in monthly]) for team in report.statement.teams]
    columns = ["Team", *(f"{_month(month)}, {prose.coverage(month)}" for month in report.months)]
    title = f"{'GPU-hours' if by_hours else 'Cost'} by team and month, with each month's coverage"
    return DataTable(columns, rows, row("All teams", [total_of(teams.values()) for teams in monthly]), title)


def _name(report: Report, workload: WastefulWorkload | TokenCost) -> str:
    name = f"{workload.namespace}/{workload.workload}"
    return f"{name} in {workload.cluster}" if len(report.recorded) > 1 else name


def _waste(report: Report) -> Iterator[Block]:
    waste, use, coverage = report.waste, report.utilization.hours, _covering(report)
    if not waste.teams and not use.without_workload:
        return
    yield Heading("Who wastes most?")
    if use.without_workload:
        text = f"{prose.hours(use.without_workload)} come from a long-term tier, which names no workloads."
        yield Paragraph(f"{text} Their waste is not judged.", caution=True)
    if not waste.teams:
        return
    yield Paragraph(
        "Waste is idle time, and the time that a workload far below its kind's baseline would not have needed at the "
        "typical activity. Reclaim what is idle, rightsize what would fit on less, and reschedule what works only "
        "part of the time."
    )
    teams: list[tuple[str, Mapping[str, Amount]]] = list(waste.teams.items())
    if len(teams) > WORST + 1:
        rest = {remedy: total_of(remedies[remedy] for _, remedies in teams[WORST:]) for remedy in REMEDIES}
        teams = [*teams[:WORST], (f"{len(teams) - WORST} other teams", rest)]
    unit = report.currency if waste.by_cost else "GPU-hours"

    def figure(amount: Amount) -> Number:
        return _cost(amount) if waste.by_cost else _hours(amount.gpu_hours)

    def label(amount: Amount) -> str:
        return _rounded(amount) if waste.by_cost else str(figure(amount))

    def row(name: str, remedies: Mapping[str, Amount]) -> list[Cell]:
        return [name, *map(figure, remedies.values()), figure(total_of(remedies.values()))]

    parts = [remedy.capitalize() for remedy in REMEDIES]
    bars = [
        Bar(team, [float(figure(part).value or 0) for part in remedies.values()], label(total_of(remedies.values())))
        for team, remedies in list(waste.teams.items())[:WORST]
    ]
    yield BarChart(f"The teams that waste most, by remedy, in {unit} {coverage}", bars, parts)
    rows = [row(*team) for team in teams]
    yield DataTable(["Team", *parts, "Total"], rows, row("Total", waste.remedies), f"Waste in {unit} {coverage}")
    yield DataTable(
        ("Workload", "Team", "Kind", "Busy", f"Waste, {unit}", "Remedy"),
        [
            [
                _name(report, w),
                w.team,
                w.kind,
                _share(w.activity),
                figure(w.wasted),
                f"{w.remedy.capitalize()}. {w.reason}",
            ]
            for w in waste.worst
        ],
        title=f"The worst workloads {coverage}",
    )
    yield Heading("What would rightsizing have saved?")
    yield Paragraph(prose.rightsizing_sentence(report))
    if waste.oversized:
        yield Paragraph(
            "Each size keeps the workload's peak activity within 80% and its peak memory within 90%. The saving "
            "assumes that the workload can be packed so and take no longer, and that the freed GPUs are given up or "
            "used by others."
        )
        rows = [
            [
                *(_name(report, w), w.team, _share(w.peak_activity), _share(w.peak_memory)),
                *(_gpus(w.peak_gpus), _gpus(w.fits_gpus), _hours(w.saving.gpu_hours), _cost(w.saving)),
            ]
            for w in waste.oversized
        ]
        columns = ("Workload", "Team", "Peak busy", "Peak memory", "GPUs held", "Would fit", "GPU-hours saved", "Saved")
        total: list[Cell] = ["Total", "", "", "", "", "", _hours(waste.saving.gpu_hours), _cost(waste.saving)]
        yield DataTable(columns, rows, total, f"The most oversized workloads {coverage}")


def _tokens(report: Report) -> Iterator[Block]:
    if not report.tokens and not report.api_price:
        return
    yield Heading("What do a million tokens cost?")
    if not report.tokens:
        yield Paragraph(
            "The period has no token counts to compare with the API's price. They need the inference source."
        )
        return
    yield Paragraph(prose.tokens_sentence(report))
    text = (
        "Tokens are those of prompts and answers together. The cost is that of the GPUs held while tokens were counted."
    )
    columns = ["Workload", "Team", "Million tokens", "Cost", "Per million", "Tokens/s"]
    if report.api_price:
        text += " A workload beats the API above its break-even load, if its GPUs can serve that much."
        columns += ["Break-even tokens/s", "API per million", "Cheaper"]
    yield Paragraph(text)
    rows: list[Sequence[Cell]] = [
        (
            *(_name(report, t), t.team, Number((t.input_tokens + t.output_tokens) / 1e6, 1), Number(t.cost, 2)),
            *(Number(t.cost_per_million_tokens, 3), Number(t.tokens_per_second)),
            *(Number(t.break_even_tokens_per_second), Number(t.api_cost_per_million_tokens, 3)),
            {True: "Ours", False: "The API", None: ""}[t.beats_api],
        )[: len(columns)]
        for t in report.tokens[:WORST]
    ]
    yield DataTable(columns, rows, title=f"Inference workloads {_covering(report)}")
    if len(report.tokens) > len(rows):
        yield Paragraph(f"These are the costliest. The JSON form of this report has all {len(report.tokens):,}.")


def _baselines(report: Report) -> Iterator[Block]:
    if report.baselines or report.thresholds:
        yield Heading("What is normal here?")
    if report.baselines:
        rows: list[Sequence[Cell]] = [
            (b.kind, Number(b.workloads), _share(b.median), _share(b.typical), _share(b.floor), _SOURCES[b.source])
            for b in report.baselines
        ]
        columns = ("Kind", "Workloads", "Median", "Typical", "Wasteful below", "From")
        days = f"{HISTORY.days} days to {report.history.last_day.day} {report.history.last_day:%B %Y}"
        yield DataTable(columns, rows, title=f"How busy each kind of workload is when not idle, in the {days}")
    if report.thresholds:
        yield Paragraph("These alert thresholds fit what is normal. To use them, merge the lines into the spec.")
        yield Preformatted(spec_lines(report.thresholds))


def _clusters(report: Report) -> Iterator[Block]:
    shares = report.statement.recorded.shares
    names = sorted({*shares, *report.recorded})
    if report.statement.coverage == 1 and len(names) == 1:
        return
    yield Heading("What was recorded?")
    rows: list[Sequence[Cell]] = []
    for name in names:
        note = "No longer in the spec, so counted up to its last hour." if name in report.removed else ""
        if name not in shares:
            note = (
                "Not counted: it was gone."
                if report.recorded[name].end <= report.period.start
                else "Not counted: it came later."
            )
        span = str(report.recorded.get(name, "Nothing"))
        rows.append((name, _coverage(shares[name]) if name in shares else Number(None), span, note))
    columns = ("Cluster", "Coverage", "The folder has", "Note")[: 4 if any(row[3] for row in rows) else 3]
    yield DataTable(columns, [row[: len(columns)] for row in rows])
