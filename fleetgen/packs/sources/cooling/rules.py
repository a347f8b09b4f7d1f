"""Cooling's records, alerts and doctor check."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Declaration,
    Fault,
    Pack,
    Record,
    Runbook,
    TestContext,
    Threshold,
)
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.simulation import SimSetup
from fleetgen.packs.allocation.rack_layout import USUAL_NODES_PER_RACK
from fleetgen.packs.sources.absence import (
    absence_alert,
    absence_cases,
)
from fleetgen.packs.sources.common import job_matcher, with_state
from fleetgen.packs.sources.cooling.keys import (
    COOLING,
    FLOW,
    LEAK,
    PRESSURE,
    SIGNALS,
    SUPPLY,
    Signal,
    cooling_settings,
    has_cooling,
)
from fleetgen.packs.sources.cooling.metrics import CDUS, DOWN, LEAKING, scraped_metrics, set_up_racks
from fleetgen.packs.sources.cooling.panels import PANELS
from fleetgen.packs.sources.racks import OVERHEATING, nodes_in_racks, rack_label_problems, rack_name_check
from fleetgen.promql.text import bracket, constants, first_of, labelled, quote
from fleetgen.spec.fleet import Cluster, Fleet


def _rack_count(context: ClusterContext) -> int:
    return len(cooling_settings(context).racks) or max(1, context.nodes // USUAL_NODES_PER_RACK)


def _record(signal: Signal, cluster: Cluster | None = None) -> Record:
    """A signal's record. Each cluster has its own, so that a problem points to that cluster's line in the spec.

    The one without a cluster never has a query. It declares the name, for the reference and for rules that read it.
    """
    cooling = cluster and COOLING.of(cluster)
    given = cooling.signals.get(signal) if cooling else None
    # The comparison drops NaN, a sensor without a reading, which would pass for a dry or cool rack.
    expr = f"{signal.worst} by (rack) (\n{given.expr.strip()}\n) > -Inf" if given else None
    return Record(
        signal.record,
        signal.doc,
        lambda context: expr if context.cluster is cluster else None,
        _rack_count,
        basis="estimate",
        custom=given is not None,
        at=given.at if given else None,
    )


def _from_spec(fleet: Fleet) -> Iterator[Declaration]:
    coolings = [(cluster, cooling) for cluster in fleet.clusters if (cooling := COOLING.of(cluster))]
    yield from scraped_metrics(cooling for _, cooling in coolings)
    for cluster, cooling in coolings:
        yield from (_record(signal, cluster) for signal in cooling.signals)


def _silent(context: ClusterContext) -> str:
    """The signals that a rack does not report.

    If the spec lists no racks, each rack that reported in the last six hours is expected, and so is at least one.
    """
    cooling, branches = cooling_settings(context), []
    for signal in cooling.signals:
        expected = constants("rack", dict.fromkeys(cooling.racks, 1))
        expected = expected or f"group by (rack) (present_over_time({signal.record}[6h]))"
        missing = f"{bracket(expected)}\nunless on (rack) {signal.record}"
        branches.append(labelled(missing, "signal", signal.key))
        if not cooling.racks:
            nothing = labelled(f"vector(1) unless on () present_over_time({signal.record}[6h])", "rack", "any")
            branches.append(labelled(nothing, "signal", signal.key))
    return first_of(branches)


SILENT = Record(
    "rack:coolant_silent:info",
    "1 for each cooling `signal` that a rack should report and does not.",
    _silent,
    lambda context: 0,
)


def _lacking(context: ClusterContext) -> str:
    """The racks that lack a signal. With several exporters in a rack, each must answer, or one could hide another."""
    cooling = cooling_settings(context)
    branches = [labelled(f'{SILENT.name}{{signal="{s.key}"}}', "missing", s.key) for s in cooling.signals]
    if cooling.racks:
        branches.append(labelled(f"up{{{job_matcher(CDUS.name)}}} == 0", "missing", "the signals of one exporter"))
    return f"group by (rack, missing) {bracket(first_of(branches, on='rack'))}"


def _signal_cases(
    signal: Signal, fault: Fault, values: Callable[[TestContext], tuple[float, float]]
) -> Callable[[TestContext], Iterator[AlertTest]]:
    def cases(test: TestContext) -> Iterator[AlertTest]:
        cooling = cooling_settings(test.context)
        rack = next(iter(cooling.racks), "rack-0")
        bad, good = values(test)
        # The simulated rack must start out no nearer to the limit than the quiet case is.
        can_simulate = (
            cooling.racks and cooling.signals[signal].single_series and (signal.healthy - good) * (good - bad) >= 0
        )
        for name, fires, value in (("the signal is out of range", True, bad), ("the signal is in range", False, good)):
            if can_simulate:
                yield AlertTest(name, fires, (with_state(fault, **{signal.key: value}),), labels={"rack": rack})
            else:
                given = {f"{signal.record}{{rack={quote(rack)}}}": (good, value)}
                yield AlertTest(name, fires, given=given, labels={"rack": rack})

    return cases


def _absent_cases(test: TestContext) -> Iterator[AlertTest]:
    cooling = cooling_settings(test.context)
    racks = cooling.racks or ["rack-0"]
    first, *others = (f"{signal.record}{{rack={quote(rack)}}}" for signal in cooling.signals for rack in racks)
    if cooling.racks and all(given.single_series for given in cooling.signals.values()):
        yield from absence_cases(DOWN, rack=racks[0])
        return
    reporting: dict[str, tuple[float, float | None]] = dict.fromkeys(others, (1, 1))
    yield AlertTest(
        "a signal stops", True, given=reporting | {first: (1, None)}, labels={"rack": racks[0]}, settle=MINUTE
    )
    yield AlertTest("every signal is reported", False, given=reporting | {first: (1, 1)})


_RACK_NODES = "```sh\nkubectl get nodes -l RACK_LABEL=RACK\n```"
_AFFECTS = 'Every job with a rank in the rack: `workload:gpu_blast:info{scope="rack", part="RACK"}` lists them.'


def _too_low_alert(name: str, signal: Signal, what: str, unit: str, default: float, means: str) -> Alert:
    return Alert(
        name,
        f"A rack's coolant {what} is low.",
        "warning",
        5 * MINUTE,
        f"{signal.record} < $least",
        thresholds={
            "least": Threshold(
                default,
                f"The lowest {what} that is acceptable, in {unit}. Take it from the rack's data sheet.",
                0.01,
                1e6,
            )
        },
        labels=("rack",),
        summary=f"The coolant {what} of rack {{{{ $labels.rack }}}} is low.",
        description=f"The coolant {what} is {{{{ $value | humanize }}}} {unit}.",
        runbook=Runbook(
            means=means,
            affects=_AFFECTS,
            confirm=f"Read the CDU's own display, and the cards' temperatures on the rack's nodes:\n\n{_RACK_NODES}",
            act="Call the facility's staff, and keep new work off with `kubectl cordon -l RACK_LABEL=RACK`.",
        ),
        cases=_signal_cases(signal, LEAKING, lambda test: (0.9 * test["least"], 1.1 * test["least"])),
        dashboard="facility",
    )


def _observed_nodes(context: ClusterContext) -> str | None:
    """The nodes whose rack reports a signal that has an alert. Only such a signal can show that cooling is clear."""
    records = [signal.record for signal in cooling_settings(context).signals if signal.has_alert]
    return nodes_in_racks(context, bracket(first_of(records))) if records else None


PACK = Pack(
    "cooling",
    (
        *(LEAKING, DOWN, OVERHEATING),
        SimSetup(set_up_racks),
        *map(_record, SIGNALS),
        SILENT,
        Alert(
            "GPUCoolantLeak",
            "A leak detector in a rack is wet.",
            "critical",
            0,
            f"{LEAK.record} > 0",
            labels=("rack",),
            summary="Coolant leaks in rack {{ $labels.rack }}.",
            description="A leak detector is wet. Liquid on live equipment is a danger to people and to the hardware.",
            runbook=Runbook(
                means="A hose, coupling or cold plate leaks, or water has condensed.",
                affects=_AFFECTS,
                confirm=f"Do not wait for confirmation. These are the rack's nodes:\n\n{_RACK_NODES}",
                act="Call the facility's staff now, and follow the data centre's procedure for cutting the rack's "
                "power and closing its valves. Then run `kubectl cordon -l RACK_LABEL=RACK`, "
                "and tell the jobs' owners.",
            ),
            cases=_signal_cases(LEAK, LEAKING, lambda test: (1, 0)),
            dashboard="facility",
        ),
        Alert(
            "GPUCoolantHot",
            "The coolant that reaches a rack is too warm.",
            "warning",
            5 * MINUTE,
            f"{SUPPLY.record} > $celsius",
            thresholds={
                "celsius": Threshold(
                    45,
                    "The highest acceptable supply temperature, in degrees Celsius. "
                    "Take it from the rack's data sheet.",
                    28,
                    90,
                )
            },
            labels=("rack",),
            summary="The coolant of rack {{ $labels.rack }} is hot.",
            description="The coolant reaches the rack at {{ $value | humanize }} degrees Celsius.",
            runbook=Runbook(
                means="The coolant distribution unit (CDU) cannot remove the rack's heat: the building's water is warm "
                "or scarce, or a valve sticks.",
                affects=_AFFECTS,
                confirm="Read the CDU's own display, and the cards' temperatures on the rack's nodes:\n\n"
                f"{_RACK_NODES}",
                act="Call the facility's staff. Meanwhile, lower the power cap of the rack's cards, so that they "
                "make less heat.",
            ),
            cases=_signal_cases(SUPPLY, OVERHEATING, lambda test: (test["celsius"] + 1, test["celsius"] - 1)),
            dashboard="facility",
        ),
        _too_low_alert(
            "GPUCoolantFlowLow", FLOW, "flow", "litres a minute", 10, "A pump has failed, or a valve or filter is shut."
        ),
        _too_low_alert(
            "GPUCoolantPressureLow",
            PRESSURE,
            "pressure",
            "kilopascals",
            20,
            "A pump has failed, or the loop loses coolant.",
        ),
        absence_alert(
            "GPUCoolingTelemetryAbsent",
            "A rack does not report one of the cooling signals that the spec gives a query for.",
            "A cooling signal",
            _lacking,
            ("rack",),
            Runbook(
                means="An exporter of the rack is down, or the signal's query in the spec finds nothing.",
                affects="The rack's jobs and hardware: a leak or a loss of cooling would raise no alert.",
                confirm="`rack:coolant_silent:info` names the signal. Run its query in Prometheus, and read the "
                "exporter's metrics. Put `sources.cooling.path` in the URL, if the spec sets it:\n\n```sh\n"
                "kubectl run probe --rm -i --restart=Never -n STACK_NAMESPACE --image=curlimages/curl -- -s "
                "http://EXPORTER/metrics\n```",
                act="Bring the exporter back, or correct the query under `sources.cooling`.",
            ),
            _absent_cases,
            for_=5 * MINUTE,
            dashboard="facility",
        ),
        rack_name_check("cooling", bracket(first_of([signal.record for signal in SIGNALS]))),
        Evidence(
            "GPUCoolantLeak", "power or cooling", "rack", 100, "Call the facility's staff: the rack leaks.", "breaks"
        ),
        Evidence("GPUCoolantFlowLow", "power or cooling", "rack", 88, "Have the rack's pumps and valves checked."),
        Evidence("GPUCoolantPressureLow", "power or cooling", "rack", 87, "Have the rack's pumps and hoses checked."),
        Evidence("GPUCoolantHot", "power or cooling", "rack", 86, "Have the rack's CDU and its water checked."),
        CoverageQuery("power or cooling", _observed_nodes),
        *PANELS,
    ),
    from_spec=_from_spec,
    enabled=has_cooling,
    problems=lambda context: rack_label_problems(context, cooling_settings(context).at),
)
