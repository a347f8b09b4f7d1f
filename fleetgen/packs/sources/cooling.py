"""Liquid cooling. No exporter is standard, so the spec gives a query for each signal that the site has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Declaration,
    Fault,
    Metric,
    Pack,
    Record,
    Runbook,
    Sample,
    SimCluster,
    SimTarget,
    TestContext,
    Threshold,
)
from fleetgen.model.dashboards import AlertLimit, Panel
from fleetgen.model.evidence import Category, CoverageQuery, Evidence
from fleetgen.model.scrapes import Addresses, ScrapeJob
from fleetgen.model.simulation import SimSetup
from fleetgen.packs.allocation.common import runs_rank
from fleetgen.packs.sources import common as src
from fleetgen.packs.sources import rack_layout
from fleetgen.problems import Check, Position
from fleetgen.promql.text import bracket, constants, first_of, labelled, quote, substitute
from fleetgen.promql.tree import RATES, Query, QueryError, Select, parse
from fleetgen.spec import schema as s
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.value import Value

BAD_SIGNAL = Check("sources/cooling-signal", "A cooling signal is one PromQL query with a series for each rack.")


@dataclass(frozen=True)
class Signal:
    key: str
    worst: str  # the aggregation over a rack's sensors
    doc: str
    healthy: float  # in the simulator

    @property
    def record(self) -> str:
        return f"rack:coolant_{self.key}:{self.worst}"


SUPPLY = Signal("supply_celsius", "max", "The temperature of the coolant that reaches the rack.", 27)
RETURN = Signal("return_celsius", "max", "The temperature of the coolant that leaves the rack.", 39)
FLOW = Signal("flow_lpm", "min", "The coolant's flow, in litres a minute.", 120)
PRESSURE = Signal("pressure_kpa", "min", "The pressure between supply and return, in kilopascals.", 150)
LEAK = Signal("leak", "max", "Above 0 while a detector in the rack is wet, and 0 while all are dry.", 0)
_SIGNALS = (SUPPLY, RETURN, FLOW, PRESSURE, LEAK)


@dataclass(frozen=True)
class Mapped:
    expr: str
    query: Query
    at: Position

    @property
    def plain(self) -> Select | None:
        """Its one series, if that is all there is to it. The simulator cannot work a longer query backwards."""
        root = self.query.root
        return root if isinstance(root, Select) and all(m.operator == "=" for m in root.matchers) else None


@dataclass(frozen=True)
class Cooling:
    signals: Mapping[Signal, Mapped]
    exporters: Addresses
    path: str
    at: Position

    @property
    def racks(self) -> list[str]:
        return list(dict.fromkeys(labels["rack"] for labels in self.exporters.labels.values()))


def _resolve(value: Value) -> Cooling:
    signals = {}
    for signal, given in ((signal, value[signal.key]) for signal in _SIGNALS if value[signal.key]):
        try:
            signals[signal] = Mapped(given.scalar, parse(substitute(given.scalar, window="5m")), given.at)
        except QueryError as error:
            given.report(BAD_SIGNAL, f"`{signal.key}` cannot be used: {error}", "Write PromQL that 2.42 accepts.")
    if not any(value[signal.key] for signal in _SIGNALS):
        value.report(BAD_SIGNAL, "`cooling` has no signal", f"Give any of: {', '.join(x.key for x in _SIGNALS)}.")
    return Cooling(signals, rack_layout.devices(dict(value["racks"].items())), value["path"].scalar, value.key_at)


SECTION = src.section(
    "cooling",
    s.record(
        "Liquid cooling, from your own queries. Each must keep a `rack` label.",
        {
            **{signal.key: s.text(f"PromQL. {signal.doc}") for signal in _SIGNALS},
            "racks": s.mapping(
                "The exporters to scrape for each rack. Without it, declare the metrics under `custom.metrics`.",
                s.name(),
                s.one_or_more("Its exporters.", src.address("")),
            ),
            "path": s.text(
                "Their page.", "/metrics", pattern=r"^/[A-Za-z0-9._~/-]*$", shape="a path, such as `/metrics`"
            ),
        },
    ),
    _resolve,
)
CATEGORY = Category(
    80, "Liquid cooling", lambda context: "the spec's queries" if SECTION.of(context.cluster) else None, SECTION.key
)


def _cooling(context: ClusterContext) -> Cooling:
    return src.settings(SECTION, context)


def _rack_count(context: ClusterContext) -> int:
    return len(_cooling(context).racks) or max(1, context.nodes // rack_layout.USUAL_NODES)


def _exporters(context: ClusterContext) -> int:
    return len(_cooling(context).exporters.labels)


CDUS = src.source(
    "cooling",
    lambda context: ScrapeJob(
        _cooling(context).exporters,
        path=_cooling(context).path,
        prerequisites="an exporter at each address that the spec lists.",
    ),
    labels=("rack",),
    count=_exporters,
    simulate=lambda context, sim: rack_layout.targets(context, sim, _cooling(context).exporters),
)
LEAKING = Fault(
    "coolant-leak",
    "node",
    {"leak": 1, "flow_lpm": 4, "pressure_kpa": 10, "rack_throttled": 0.7},
    "The node's rack leaks and loses its flow, and all its cards throttle.",
    suits=runs_rank,
)
DOWN = src.outage(CDUS)


def _simulate(name: str, target: SimTarget) -> Iterator[Sample]:
    for signal, mapped in _cooling(target.context).signals.items():
        if (series := mapped.plain) and series.metric == name:
            labels = {matcher.label: matcher.value for matcher in series.matchers}
            yield labels, rack_layout.rack_state(target, signal.key, signal.healthy)


def _readers(context: ClusterContext, name: str) -> int:
    return sum(name in mapped.query.metrics for mapped in _cooling(context).signals.values())


def _scraped(coolings: Iterable[Cooling]) -> Iterator[Metric]:
    """What the queries name is taken to be on the exporters' pages, with the labels that they match on."""
    named: dict[str, list[Select]] = {}
    places: dict[str, Position] = {}
    for mapped in (mapped for cooling in coolings if cooling.racks for mapped in cooling.signals.values()):
        for selector in (selector for selector in mapped.query.selectors if ":" not in selector.metric):
            named.setdefault(selector.metric, []).append(selector)
            places.setdefault(selector.metric, mapped.at)
    for name, selectors in named.items():
        yield Metric(
            name,
            CDUS,
            tuple(matcher.label for selector in selectors for matcher in selector.matchers),
            partial(lambda name, context: _exporters(context) * _readers(context, name), name),
            partial(_simulate, name),
            "counter" if any(selector.function in RATES for selector in selectors) else "gauge",
            custom=True,
            at=places[name],
        )


def _record(signal: Signal, cluster: Cluster | None = None) -> Record:
    """One for each cluster, so that a problem points to that cluster's line."""
    cooling = cluster and SECTION.of(cluster)
    mapped = cooling.signals.get(signal) if cooling else None
    expr = f"{signal.worst} by (rack) (\n{mapped.expr.strip()}\n)" if mapped else None
    return Record(
        signal.record,
        signal.doc,
        lambda context: expr if context.cluster is cluster else None,
        _rack_count,
        basis="estimate",
        custom=mapped is not None,
        at=mapped.at if mapped else None,
    )


def _from_spec(fleet: Fleet) -> Iterator[Declaration]:
    coolings = {index: cooling for index, cluster in enumerate(fleet.clusters) if (cooling := SECTION.of(cluster))}
    yield from _scraped(coolings.values())
    for index, cooling in coolings.items():
        yield from (_record(signal, fleet.clusters[index]) for signal in cooling.signals)
    yield SILENT


def _silent(context: ClusterContext) -> str:
    """Without a list of racks, one that reported in the last six hours is expected still, and so is at least one."""
    cooling, branches = _cooling(context), []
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
    "rack:coolant_silent:info", "1 for each `signal` that a rack does not report.", _silent, lambda context: 0
)


def _cases(
    signal: Signal, fault: Fault, values: Callable[[TestContext], tuple[float, float]]
) -> Callable[[TestContext], Iterator[AlertTest]]:
    def cases(test: TestContext) -> Iterator[AlertTest]:
        cooling = _cooling(test.context)
        rack = next(iter(cooling.racks), "rack-0")
        bad, good = values(test)
        # The simulated rack must start out no nearer to the limit than the quiet case is.
        playable = cooling.racks and cooling.signals[signal].plain and (signal.healthy - good) * (good - bad) >= 0
        for name, fires, value in (("it is out of range", True, bad), ("it is in range", False, good)):
            if playable:
                yield AlertTest(name, fires, (src.with_state(fault, **{signal.key: value}),), labels={"rack": rack})
            else:
                given = {f"{signal.record}{{rack={quote(rack)}}}": (good, value)}
                yield AlertTest(name, fires, given=given, labels={"rack": rack})

    return cases


def _absent_cases(test: TestContext) -> Iterator[AlertTest]:
    cooling = _cooling(test.context)
    racks = cooling.racks or ["rack-0"]
    first, *others = (f"{signal.record}{{rack={quote(rack)}}}" for signal in cooling.signals for rack in racks)
    if cooling.racks and all(mapped.plain for mapped in cooling.signals.values()):
        yield from src.silent_or_not(DOWN, rack=racks[0])
        return
    sound: dict[str, tuple[float, float | None]] = dict.fromkeys(others, (1, 1))
    yield AlertTest("a signal stops", True, given=sound | {first: (1, None)}, labels={"rack": racks[0]}, settle=MINUTE)
    yield AlertTest("all report", False, given=sound | {first: (1, 1)})


_NODES = "```sh\nkubectl get nodes -l RACK_LABEL=RACK\n```"
_AFFECTS = 'Every job with a rank in the rack: `workload:gpu_blast:info{scope="rack", part="RACK"}` lists them.'


def _low(name: str, signal: Signal, what: str, unit: str, default: float, means: str) -> Alert:
    return Alert(
        name,
        f"A rack's coolant {what} is low.",
        "warning",
        5 * MINUTE,
        f"{signal.record} < $least",
        thresholds={"least": Threshold(default, f"In {unit}. Take it from the rack's data sheet.", 0.01, 1e6)},
        labels=("rack",),
        summary=f"The coolant {what} of rack {{{{ $labels.rack }}}} is low.",
        description=f"It is {{{{ $value | humanize }}}} {unit}.",
        runbook=Runbook(
            means=means,
            affects=_AFFECTS,
            confirm=f"Read the CDU's own display, and the cards' temperatures on the rack's nodes:\n\n{_NODES}",
            act="Call the facility's staff, and keep new work off with `kubectl cordon -l RACK_LABEL=RACK`.",
        ),
        cases=_cases(signal, LEAKING, lambda test: (0.9 * test["least"], 1.1 * test["least"])),
        dashboard="facility",
    )


def _panels(
    title: str, unit: str, signals: Mapping[str, Signal], alert: str, limit: AlertLimit | None
) -> Iterator[Panel]:
    for dashboard, section in (("facility", "Cooling"), ("investigate", "Power or cooling")):
        queries = {
            f"{{{{rack}}}} {word}".strip(): dict(rack_layout.on_both_boards(signal.record))[dashboard]
            for word, signal in signals.items()
        }
        shows = " ".join(signal.doc for signal in signals.values())
        good = "Steady, and alike in all racks."
        yield Panel(
            title,
            dashboard,
            "timeseries",
            unit,
            queries,
            shows,
            good,
            f"Follow {alert}.",
            section=section,
            limits=limit or (),
        )


def _witness(context: ClusterContext) -> str | None:
    """The return temperature has no alert, so it clears nothing."""
    records = [signal.record for signal in _cooling(context).signals if signal is not RETURN]
    return rack_layout.nodes_of(context, bracket(first_of(records))) if records else None


def _set_up(context: ClusterContext, sim: SimCluster) -> None:
    if racks := _cooling(context).racks:
        rack_layout.place(context, sim, racks)


PACK = Pack(
    "cooling",
    (
        *(LEAKING, DOWN, rack_layout.OVERHEATING),
        rack_layout.FACILITY,
        SimSetup(_set_up),
        *map(_record, _SIGNALS),
        Alert(
            "GPUCoolantLeak",
            "A leak detector in a rack is wet.",
            "critical",
            0,
            f"{LEAK.record} > 0",
            labels=("rack",),
            summary="Coolant leaks in rack {{ $labels.rack }}.",
            description="A detector is wet. Liquid on live equipment is a danger to people and to the hardware.",
            runbook=Runbook(
                means="A hose, coupling or cold plate leaks, or water has condensed.",
                affects=_AFFECTS,
                confirm=f"Do not wait for confirmation. These are the rack's nodes:\n\n{_NODES}",
                act="Call the facility's staff now, and follow the site's procedure for cutting the rack's power and "
                "closing its valves. Then run `kubectl cordon -l RACK_LABEL=RACK`, and tell the jobs' owners.",
            ),
            cases=_cases(LEAK, LEAKING, lambda test: (1, 0)),
            dashboard="facility",
        ),
        Alert(
            "GPUCoolantHot",
            "The coolant that reaches a rack is too warm.",
            "warning",
            5 * MINUTE,
            f"{SUPPLY.record} > $celsius",
            thresholds={"celsius": Threshold(45, "Its temperature. Take it from the rack's data sheet.", 28, 90)},
            labels=("rack",),
            summary="The coolant of rack {{ $labels.rack }} is hot.",
            description="It arrives at {{ $value | humanize }} degrees Celsius.",
            runbook=Runbook(
                means="The CDU cannot shed the rack's heat: the building's water is warm or scarce, or a valve sticks.",
                affects=_AFFECTS,
                confirm=f"Read the CDU's own display, and the cards' temperatures on the rack's nodes:\n\n{_NODES}",
                act="Call the facility's staff. Meanwhile, a lower power cap on the cards sheds heat.",
            ),
            cases=_cases(SUPPLY, rack_layout.OVERHEATING, lambda test: (test["celsius"] + 1, test["celsius"] - 1)),
            dashboard="facility",
        ),
        _low(
            "GPUCoolantFlowLow", FLOW, "flow", "litres a minute", 10, "A pump has failed, or a valve or filter is shut."
        ),
        _low(
            "GPUCoolantPressureLow",
            PRESSURE,
            "pressure",
            "kilopascals",
            20,
            "A pump has failed, or the loop loses coolant.",
        ),
        src.absence(
            "GPUCoolingTelemetryAbsent",
            "A cooling signal",
            f"count by (rack) ({SILENT.name}) > 0",
            ("rack",),
            Runbook(
                means="The rack's exporter is down, or the signal's query in the spec finds nothing.",
                affects="A leak detector that does not report is not a dry one.",
                confirm="`rack:coolant_silent:info` names the signal. Run its query in Prometheus, and read the "
                "exporter's page:\n\n"
                "```sh\nkubectl run probe --rm -i --restart=Never -n STACK_NAMESPACE --image=curlimages/curl -- "
                "-s http://EXPORTER/metrics\n```",
                act="Bring the exporter back, or correct the query under `sources.cooling`.",
            ),
            _absent_cases,
            for_=5 * MINUTE,
            dashboard="facility",
        ),
        rack_layout.rack_check("cooling", bracket(first_of([signal.record for signal in _SIGNALS]))),
        Evidence("GPUCoolantLeak", "power or cooling", "rack", 100, "Call the facility's staff: the rack leaks."),
        Evidence("GPUCoolantFlowLow", "power or cooling", "rack", 88, "Have the rack's pumps and valves checked."),
        Evidence("GPUCoolantPressureLow", "power or cooling", "rack", 87, "Have the rack's pumps and hoses checked."),
        Evidence("GPUCoolantHot", "power or cooling", "rack", 86, "Have the rack's CDU and its water checked."),
        CoverageQuery("power or cooling", _witness),
        *_panels("Coolant temperature", "celsius", {"supply": SUPPLY, "return": RETURN}, "GPUCoolantHot", None),
        *_panels(
            "Coolant flow",
            "flowlpm",
            {"": FLOW},
            "GPUCoolantFlowLow",
            AlertLimit("GPUCoolantFlowLow", "least", below=True),
        ),
        *_panels(
            "Coolant pressure",
            "pressurekpa",
            {"": PRESSURE},
            "GPUCoolantPressureLow",
            AlertLimit("GPUCoolantPressureLow", "least", below=True),
        ),
        Panel(
            "Leaks",
            "facility",
            "timeline",
            "short",
            {"{{rack}}": f"{LEAK.record}{{$cluster, $rack}} > bool 0"},
            shows="Each rack's leak detectors. A gap is a detector that does not report.",
            good="Dry, with no gaps.",
            when_bad="Follow GPUCoolantLeak.",
            section="Cooling",
            states={0: ("Dry", "green"), 1: ("Wet", "red")},
        ),
    ),
    from_spec=_from_spec,
    enabled=src.is_on(SECTION),
    problems=lambda context: rack_layout.label_problems(context, _cooling(context).at),
)
