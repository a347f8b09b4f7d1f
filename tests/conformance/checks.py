"""Turns a case's expectations into queries, each with a function that says what is wrong with its answer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.conformance.facts import CORE_ALERTS
from tests.conformance.promtool import Query

TOLERANCE = 0.005  # A value may be off by this much, or by this much for each 10 of a value above 10.
# The exporter's series and every record but the fleet's own, which budget.json lists under no cluster.
BUDGETED_SERIES = 'count by (__name__) ({__name__=~"DCGM_.+|.+:.+", __name__!~"fleet:.+"})'


class Check(NamedTuple):
    query: Query
    problem: Callable[[list], str | None]


def checks_of(case, output):
    for expr, expected in case.values.items():
        yield Check(Query(case.minutes, expr), partial(_wrong_value, expr, expected))
    for alerts in case.firing:
        yield _must_fire(alerts)
    for alerts in case.quiet:
        yield _must_be_quiet(alerts)
    yield _no_false_alarms(case)
    if case.checks_budget:
        yield Check(Query(case.minutes, BUDGETED_SERIES), partial(_wrong_budget, output.budget()))


def _wrong_value(expr, expected, samples):
    actual = sum(value for _, value in samples) if samples else None
    if actual is None or expected is None:
        right = actual is expected
    else:
        right = abs(actual - expected) <= TOLERANCE * max(1, abs(expected) / 10)
    return None if right else f"{expr} is {_in_words(actual)}, and should be {_in_words(expected)}."


def _in_words(value):
    return "empty" if value is None else f"{value:.6g}"


def _must_fire(alerts):
    contract = CORE_ALERTS[alerts.name]
    matchers = _matchers(alerts) + [f'{label}!=""' for label in contract.labels if label not in alerts.labels]
    if "severity" not in alerts.labels:
        matchers.append(f'severity="{contract.severity}"')
    message = f"No alert {{{','.join(matchers)}}} is firing at minute {alerts.minute}, and one should be."
    return Check(Query(alerts.minute, _firing(matchers)), lambda samples: None if samples else message)


def _must_be_quiet(alerts):
    matchers = _matchers(alerts)

    def problem(samples):
        if not samples:
            return None
        found = "".join(f"\n    {labels}" for labels, _ in samples)
        return f"No alert {{{','.join(matchers)}}} should be firing at minute {alerts.minute}, and these are:{found}"

    return Check(Query(alerts.minute, _firing(matchers)), problem)


def _no_false_alarms(case):
    allowed = {*case.tolerated, *(alerts.name for alerts in case.firing)}
    others = "|".join(name for name in CORE_ALERTS if name not in allowed)
    selector = _firing([f'alertname=~"{others}"'])

    def problem(samples):
        names = ", ".join(labels["alertname"] for labels, _ in samples)
        return f"These alerts fired, and nothing in the case calls for them: {names}." if samples else None

    return Check(Query(case.minutes, f"count by (alertname) (max_over_time({selector}[1d]))"), problem)


def _wrong_budget(budget, samples):
    predicted = budget["metrics"]
    stored = {labels["__name__"]: int(count) for labels, count in samples}
    if not stored:
        return "No series was stored."
    if missing := sorted(set(stored) - set(predicted)):
        return f"budget.json does not count {', '.join(missing)}."
    if budget["series"] < sum(predicted[name] for name in stored):
        return f"budget.json's total of {budget['series']} series is less than its own metrics add up to."
    kinds = {
        "exporter": [name for name in stored if ":" not in name],
        # No spec says how many namespaces there are, so their counts are only estimates.
        "recorded": [name for name in stored if ":" in name and not name.startswith("namespace:")],
    }
    for kind, names in kinds.items():
        actual, expected = sum(stored[name] for name in names), sum(predicted[name] for name in names)
        if not 0.95 * actual <= expected <= 1.10 * actual:
            worst = max(names, key=lambda name: abs(stored[name] - predicted[name]))
            return (
                f"budget.json predicts {expected} {kind} series, which is not within -5% and +10% of the {actual} "
                f"stored. The furthest off is {worst}, with {predicted[worst]} predicted and {stored[worst]} stored."
            )
    return None


def _matchers(alerts):
    name = f'alertname="{alerts.name}"' if alerts.name else 'alertname=~"GPU.+"'
    return [name, *(f'{label}="{value}"' for label, value in alerts.labels.items())]


def _firing(matchers):
    return f'ALERTS{{alertstate="firing",{",".join(matchers)}}}'
