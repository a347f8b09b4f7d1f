"""Objectives for the telemetry itself, and alerts on how fast their error budgets burn."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import HOUR, MINUTE, format_duration
from fleetgen.model import Alert, AlertTest, Pack, Record, Runbook, TestContext, Threshold
from fleetgen.model.inhibitions import Inhibit
from fleetgen.promql.text import constants, first_of, labelled, substitute
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section

_FAST, _SLOW = "GPUTelemetryBudgetFastBurn", "GPUTelemetryBudgetSlowBurn"

# Each indicator covers only the nodes that should have telemetry, so a node that is new, paused, NotReady or out of
# service uses no budget.
_IN_SERVICE = f"unless on (node) {names.OUT_OF_SERVICE}"
_INDICATORS = {
    "completeness": (
        "The share of installed cards that report.",
        """
        1 - sum(clamp_min(node:gpus_expected:sum - on (node) max by (node) (node:gpus_reporting:sum), 0) $in_service)
        / (sum(node:gpus_expected:sum $in_service) > 0)
        """,
    ),
    "freshness": (
        "The share of reporting cards whose values are not frozen.",
        "1 - (count(gpu:frozen:info $in_service) or vector(0)) / sum(node:gpu_uuids:count $in_service)",
    ),
    "continuity": (
        "The share of the GPU exporters' expected scrapes that succeed.",
        """
        avg(
          (max by (node) (up{$exporter}) and on (node) node:gpu_watched:info or on (node) 0 * node:gpu_watched:info)
          $in_service
        )
        """,
    ),
}

TARGETS = Section(
    "slos",
    s.record(
        "Service-level objectives for the GPU telemetry. Each is the share that must be reached.",
        {name: s.real(doc, 0.99, minimum=0.95, maximum=0.99999) for name, (doc, _) in _INDICATORS.items()},
    ),
    lambda value: {name: float(target.scalar) for name, target in value.items()},
)


def _burn_alert(name: str, how_fast: str, long: int, short: int, rate: float, for_: int) -> Alert:
    def cases(test: TestContext) -> Iterator[AlertTest]:
        for slo, target in TARGETS.of(test.context.fleet).items():
            series, limit = f'cluster:gpu_telemetry_good:ratio{{slo="{slo}"}}', test["burn_rate"] * (1 - target)
            yield AlertTest(f"{slo} is lost", True, given={series: (None, max(0, 1 - 2 * limit))}, labels={"slo": slo})
        yield AlertTest("the budget burns slowly", False, given={series: (None, 1 - limit / 2)})

    return Alert(
        name,
        f"The error budget of a telemetry objective in `slos` burns {how_fast}, over both the last "
        f"{format_duration(long)} and the last {format_duration(short)}.",
        "warning",
        for_,
        substitute(
            """
            (1 - avg_over_time(cluster:gpu_telemetry_good:ratio[$long])) / on (slo) $budget > $burn_rate
            and
            (1 - avg_over_time(cluster:gpu_telemetry_good:ratio[$short])) / on (slo) $budget > $burn_rate
            """,
            long=format_duration(long),
            short=format_duration(short),
            budget="(1 - cluster:gpu_telemetry_target:ratio)",
        ),
        thresholds={
            "burn_rate": Threshold(
                rate, "The burn rate at which the alert fires. At a rate of 1, the error budget is just used up.", 1, 19
            )
        },
        labels=("slo",),
        summary="GPU telemetry is missing its {{ $labels.slo }} objective.",
        description="The {{ $labels.slo }} error budget burns at {{ $value | humanize }} times the rate that the "
        "objective allows.",
        runbook=Runbook(
            means="Too much telemetry is missing or old. Short faults add up here even when none lasts long enough for "
            "an alert of its own.\n\n" + "\n".join(f"- `{slo}`: {doc}" for slo, (doc, _) in _INDICATORS.items()),
            affects="Usage figures have more unmeasured GPUs, and hardware faults can pass unseen.",
            confirm="`count by (node) (count_over_time(gpu:frozen:info[6h]))` lists the nodes whose values froze.",
            act="Fix the exporters that restart or time out. The usual causes are a low memory limit and too little "
            "CPU. If the fleet is too small for the objective, lower it under `slos` in the spec.",
        ),
        cases=cases,
        dashboard="pipeline",
        group="slo-burn",
    )


PACK = Pack(
    "slos",
    (
        Record(
            "cluster:gpu_telemetry_good:ratio",
            "The share of the GPU telemetry that is good, by `slo`: completeness, freshness and continuity.",
            first_of(
                [
                    labelled(substitute(expr, in_service=_IN_SERVICE), "slo", name)
                    for name, (_, expr) in _INDICATORS.items()
                ]
            ),
            lambda context: len(_INDICATORS),
        ),
        Record(
            "cluster:gpu_telemetry_target:ratio",
            "The spec's target for each telemetry objective, by `slo`.",
            lambda context: constants("slo", TARGETS.of(context.fleet)),
            lambda context: len(_INDICATORS),
            group="slo-burn",
        ),
        Inhibit(("GPUExporterAbsent", "GPUExporterDown", "GPUMissing", "GPUTelemetryStale"), (_FAST, _SLOW)),
        Inhibit((_FAST,), (_SLOW,), equal=("slo",)),
        _burn_alert(_FAST, "fast", HOUR, 5 * MINUTE, 14.4, 10 * MINUTE),
        _burn_alert(_SLOW, "steadily", 6 * HOUR, 30 * MINUTE, 6, HOUR),
    ),
)
