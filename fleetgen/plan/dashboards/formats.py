"""How a panel writes its figures: the unit, the decimals, and which colours it keeps."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.model.dashboards import GOOD, MONEY, NEUTRAL, Limit, Panel, Series
from fleetgen.model.storage import hub_clusters
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.accounts import ACCOUNTS

_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KRW": "₩"}
# Grafana's `locale` takes its decimals as the most to show, so a count has none. A unit that Grafana scales, as from
# W to kW, is not here: it keeps three digits.
_DECIMALS = {"short": 2, "locale": 1, "percentunit": 0, "percent": 0, "celsius": 0}


@dataclass(frozen=True)
class Format:
    unit: str  # one of Grafana's
    decimals: int | None


def format_of(fleet: Fleet, panel: Panel, series: Series | None, limits: tuple[Limit, ...]) -> Format:
    """The format of one of a panel's queries or, given None, of the panel."""
    unit = (series and series.unit) or panel.unit
    given = [series.decimals if series else None, panel.decimals if unit == panel.unit else None]
    decimals = next((number for number in given if number is not None), None)
    if unit == MONEY:
        return Format(_money(fleet), 2 if decimals is None else decimals)
    if panel.custom or panel.kind in ("timeseries", "timeline"):
        return Format(unit, decimals)
    if decimals is None:
        nearly_all = unit == "percentunit" and any(0.98 < limit.value < 1 for limit in limits)
        decimals = 1 if nearly_all else _DECIMALS.get(unit)  # or 98.6% would read as its limit of 99%
    return Format("locale" if unit == "short" else unit, decimals)


def _money(fleet: Fleet) -> str:
    """A unit that writes every digit. The one that also groups them is unknown to an older Grafana."""
    currency = ACCOUNTS.of(fleet).currency
    ours = all(cluster.stack.managed for cluster in hub_clusters(fleet))
    return f"{'currency:financial' if ours else 'prefix'}:{_SYMBOLS.get(currency, f'{currency} ')}"


def marking_only_bad(limits: tuple[Limit, ...]) -> tuple[Limit, ...]:
    """The limits with no colour for what is good, and without those that then change nothing."""
    kept: list[Limit] = []
    for limit in limits:
        colour = NEUTRAL if limit.colour == GOOD else limit.colour
        if colour != (kept[-1].colour if kept else NEUTRAL):
            kept.append(Limit(limit.value, colour))
    return tuple(kept)


def states_marking_only_bad(states: Mapping[int, tuple[str, str]]) -> dict[int, tuple[str, str]]:
    return {value: (word, NEUTRAL if colour == GOOD else colour) for value, (word, colour) in states.items()}
