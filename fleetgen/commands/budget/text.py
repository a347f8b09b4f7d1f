"""The ways under a budget and the lines to put in a spec, as text and as data."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fleetgen.budget.overruns import Allowance
from fleetgen.budget.tables import escaped, format_size
from fleetgen.commands.budget.savings import Advice, Figures, Saving
from fleetgen.load.patches import PatchLine

_WIDTH, _MOST_NAMED = 120, 4


def joined(blocks: Iterable[str], markdown: bool) -> str:
    """The blocks as one text. A server's words or a file's name could steer a terminal."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", "\n\n".join(blocks)) + "\n"
    return escaped(text) if markdown else text


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def line_text(line: PatchLine, markdown: bool) -> str:
    text = f"{line.text}  # {line.place}"
    return f"   ```yaml\n   {text}\n   ```" if markdown else f"   {text}"


def _listed(items: Sequence[str], most: int = _MOST_NAMED) -> str:
    *others, last = [*items[: most - 1], f"{len(items) - most + 1} more"] if len(items) > most else items
    return f"{', '.join(others)} and {last}" if others else last


def _amount(allowance: Allowance, amount: float) -> str:
    if allowance.unit == "dollars a month":
        return f"${amount:,.2f} a month"
    if allowance.unit.startswith("bytes"):
        return f"{format_size(amount)}{allowance.unit.removeprefix('bytes')} {allowance.where}"
    return f"{math.ceil(amount):,} {allowance.unit} {allowance.where}"


def _amounts(figures: Figures) -> list[str]:
    return [_amount(allowance, amount) for allowance, amount in figures.items() if amount > 0]


def _effect(saving: Saving) -> str:
    saved, units = _amounts(saving.saved), {allowance.unit for allowance in saving.saved}
    if saving.series > 0 and len(saved) > _MOST_NAMED:  # too many to list, so the sum goes first
        saved = [f"{saving.series:,} series in all, with {_listed(saved)}"]
    elif saving.series > 0 and "series" not in units:
        saved.insert(0, f"{saving.series:,} series")
    if saving.dollars >= 1 and "dollars a month" not in units:
        saved.append(f"about ${saving.dollars:,.0f} a month")
    added = _amounts({allowance: -amount for allowance, amount in saving.saved.items()})
    text = f"Saves {_listed(saved)}{f', but adds {_listed(added)}' if added else ''}. Gives up {saving.way.gives_up}."
    lost = [f"{saving.panels} panel{'s' * (saving.panels > 1)}"] if saving.panels > 0 else []
    lost += [f"the alert{'s' * (len(saving.alerts) > 1)} {_listed(saving.alerts)}"] if saving.alerts else []
    return f"{text} That loses {' and '.join(lost)}." if lost else text


def _verdict(advice: Advice) -> str:
    numbers = [str(advice.savings.index(saving) + 1) for saving in advice.enough]
    if not numbers:
        over = _amounts({allowance: figure - allowance.allowed for allowance, figure in advice.left.items()})
        which = "all that add nothing" if any(saving.adds for saving in advice.savings) else "all of them"
        short = f": with {which}, it is still over by {_listed(over)}" if over else ""
        return f"These are not enough{short}. Raise the limit, or split the cluster."
    spare = _amounts({allowance: allowance.allowed - figure for allowance, figure in advice.left.items()})
    which = f"Way {numbers[0]} is" if len(numbers) == 1 else f"Ways {_listed(numbers, len(numbers))} together are"
    return f"{which} enough" + (f", with {_listed(spare)} to spare." if spare else ".")


def advice_text(advice: Advice, markdown: bool = False) -> str:
    def blocks() -> Iterator[str]:
        over = f"The spec is over budget by {_listed(_amounts(advice.excess))}."
        if not advice.savings:
            yield wrapped(f"{over} No line of the spec lowers that.")
            return
        yield wrapped(f"{over} The ways under, the least loss first:")
        for number, saving in enumerate(advice.savings, 1):
            lines = (line_text(line, markdown) for line in saving.lines)
            yield "\n".join([wrapped(f"{number}. {_effect(saving)}", "   "), *lines])
        together = advice.lines if len(advice.enough) > 1 else ()
        yield "\n".join([wrapped(_verdict(advice)), *(line_text(line, markdown) for line in together)])

    return joined(blocks(), markdown)


def advice_data(advice: Advice) -> dict[str, Any]:
    return {
        "limits": [
            {
                "unit": allowance.unit,
                "where": allowance.where,
                "allowed": round(allowance.allowed, 2),
                "excess": round(excess, 2),
            }
            for allowance, excess in advice.excess.items()
        ],
        "ways": [
            {
                "change": saving.way.patch,
                "spec_lines": [line.data() for line in saving.lines],
                "saves": [round(amount, 2) for amount in saving.saved.values()],
                "series": saving.series,
                "dollars_per_month": round(saving.dollars, 2),
                "gives_up": saving.way.gives_up,
                "alerts_lost": saving.alerts,
                "panels_lost": saving.panels,
                "needed": saving in advice.enough,
            }
            for saving in advice.savings
        ],
        "enough": bool(advice.enough),
        "spec_lines": [line.data() for line in advice.lines],
    }
