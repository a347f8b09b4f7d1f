"""The sentences of a report that have figures in them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.commands.accounts.report.answers import COMPARABLE, Report, shown_coverage
from fleetgen.commands.accounts.report.chargeback import Amount, Statement, total_of
from fleetgen.durations import DAY


def hours(gpu_hours: float) -> str:
    return f"{gpu_hours:,.{0 if gpu_hours >= 100 else 1}f} GPU-hours"


def percent(share: float) -> str:
    """A whole percentage, which is 0% or 100% only if the share is."""
    share = round(share, 6)
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def coverage(statement: Statement) -> str:
    return f"{shown_coverage(statement.coverage):.1%}"


def worth(report: Report, amount: Amount) -> str:
    """The GPU-hours, and their cost as far as that is known."""
    if amount.is_unpriced:
        return f"{hours(amount.gpu_hours)} without a price"
    unpriced = (
        f", without the {hours(amount.unpriced_gpu_hours)} that have no price" if amount.unpriced_gpu_hours else ""
    )
    return f"{hours(amount.gpu_hours)} ({amount.cost:,} {report.currency}{unpriced})"


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def utilization_paragraph(report: Report) -> str:
    use = report.utilization.hours
    if not report.statement.coverage:
        return "No hour of the period was recorded, so its utilization is unknown."
    recorded = f"These figures are for the {coverage(report.statement)} of the period that was recorded."
    if report.statement.coverage == 1:
        recorded = "The whole period was recorded."
    if not use.installed:
        return f"No GPU was installed. {recorded}"
    sentences = [
        f"Of {hours(use.installed)} installed, {percent(use.held / use.installed)} were held by teams, "
        f"{percent(use.free / use.installed)} were free and {percent(use.unavailable / use.installed)} unavailable."
    ]
    if use.measured:
        sentences.append(
            f"The GPUs were busy for {percent(use.busy / use.installed)} of the installed time, and for "
            f"{percent(use.busy / use.measured)} of the time that was held and measured. They sat idle for "
            f"{percent(use.idle / use.measured)} of that time."
        )
    if use.unmeasured > use.held * 1e-6:
        sentences.append(
            f"Of the held time, {percent(use.unmeasured / use.held)} is unmeasured, and counts as neither "
            f"busy nor wasted. Had it all been busy, {percent((use.busy + use.unmeasured) / use.installed)} of the "
            "installed time would have been."
        )
    elif use.held:
        sentences.append("All the held time was measured.")
    sentences.append(
        "Busy means that a card's processors had work (SM activity, or the coarser utilization on cards that do not "
        "report it). It does not show that the work was useful, and a well-fed training job reaches about 75%."
    )
    return " ".join([*sentences, recorded])


def cost_paragraph(report: Report) -> str:
    statement, previous = report.statement, report.previous
    held, unheld = total_of(statement.held.values()), total_of(statement.unheld.values())
    payer = "which the platform pays for"
    if statement.shared_cost:
        payer = "which the teams share in proportion to the cost of what each held in the month"
    text = (
        f"This period had {worth(report, statement.total)} at a coverage of {coverage(statement)}. "
        f"Teams held {worth(report, held)}. Nobody held the other {worth(report, unheld)}, {payer}."
    )
    if not previous.coverage:
        return f"{text} The period before was not recorded."
    if not report.same_currency:
        return f"{text} The period before, {previous.period}, has costs in another currency, and is not compared."
    text += f" The period before, {previous.period}, had {worth(report, previous.total)}"
    text += f" at a coverage of {coverage(previous)}."
    if min(statement.coverage, previous.coverage) < COMPARABLE:
        text += f" No change is stated, since that needs a coverage of {COMPARABLE:.0%} in both periods."
    elif previous.period.seconds != statement.period.seconds:
        text += (
            f" It had {previous.period.seconds / DAY:g} days, and this period has {statement.period.seconds / DAY:g}."
        )
    return text


def waste_paragraph(report: Report) -> str:
    waste, use = report.waste, report.utilization.hours
    if not use.measured:
        return "No held GPU was measured, so no waste can be judged."
    if use.without_workload >= use.held * 0.999999:
        return "The period was exported from a long-term tier, which names no workloads, so no waste can be judged."
    if not waste.teams:
        return "No workload was idle for long, or far below the baseline of its kind."
    team, remedies = next(iter(waste.teams.items()))
    remedy = max(remedies, key=lambda name: remedies[name].cost if waste.by_cost else remedies[name].gpu_hours)
    text = (
        f"Workloads wasted {worth(report, waste.total)}, which is {percent(waste.total.gpu_hours / use.held)} of what "
        f"was held. The team that wasted most is {team}, with {worth(report, total_of(remedies.values()))}, "
        f"and its main remedy is to {remedy}."
    )
    return f"{text} {rightsizing_sentence(report)}"


def rightsizing_sentence(report: Report) -> str:
    if not (count := len(report.waste.oversized)):
        return "No wasteful workload is known to fit on fewer GPUs."
    which = {1: "the one oversized workload", 10: "the ten most oversized workloads"}
    workloads = which.get(count, f"all {count} oversized workloads")
    return f"Rightsizing {workloads} would have saved {worth(report, report.waste.saving)}."


def tokens_sentence(report: Report) -> str:
    priced = [each for each in report.tokens if each.cost is not None]
    if not (tokens := sum(each.input_tokens + each.output_tokens for each in priced)):
        return "No workload that has a price served a token, so the cost of a million is unknown."
    cost = float(sum(each.cost or 0 for each in priced))
    which = (
        f"{len(priced):,} {'priced ' * (len(priced) < len(report.tokens))}inference workload{'s' * (len(priced) > 1)}"
    )
    text = f"Over {which}, whatever the model, a million tokens cost {cost / tokens * 1e6:,.3f} {report.currency}."
    if compared := [each.beats_api for each in priced if each.beats_api is not None]:
        text += f" At their loads, {sum(compared):,} of {len(compared):,} cost less than the API would have."
    return text


def cautions(report: Report) -> Iterator[str]:
    """What a reader must know before trusting the totals."""
    statement = report.statement
    if statement.coverage < 1:
        text = "No hour of the period was recorded, so its totals are unknown."
        if statement.coverage:
            text = f"Only {coverage(statement)} of the period was recorded. The other hours are missing from every "
            text += "total, and were not estimated."
        if report.coverage_so_far is not None:
            text += f" The period is not over: {shown_coverage(report.coverage_so_far):.1%} of its finished hours "
            text += "were recorded."
        shares = statement.recorded.shares
        if statement.coverage and (absent := [name for name, share in shares.items() if not share]):
            text += f" Nothing was recorded of {listed(absent)}."
        yield text
    if unpriced := statement.total.unpriced_gpu_hours:
        yield f"{hours(unpriced)} had no price. They are counted in the hours, and are missing from the costs."
