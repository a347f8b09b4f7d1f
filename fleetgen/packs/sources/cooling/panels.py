"""Cooling's panels on the facility and investigate dashboards."""

from __future__ import annotations

from functools import partial

from fleetgen.model.dashboards import CRITICAL, GOOD, AlertLimit, Panel
from fleetgen.packs.sources.cooling.keys import FLOW, LEAK, PRESSURE, RETURN, SUPPLY
from fleetgen.packs.sources.racks import rack_charts

_charts = partial(rack_charts, facility_section="Cooling", good="Steady, and alike in all racks.")

PANELS = (
    *_charts(
        "Coolant temperature",
        "celsius",
        {"{{rack}} supply": SUPPLY.record, "{{rack}} return": RETURN.record},
        shows=f"{SUPPLY.doc} {RETURN.doc}",
        when_bad="Follow the runbook of GPUCoolantHot.",
    ),
    *_charts(
        "Coolant flow",
        "flowlpm",
        {"{{rack}}": FLOW.record},
        shows=FLOW.doc,
        when_bad="Follow the runbook of GPUCoolantFlowLow.",
        limits=AlertLimit("GPUCoolantFlowLow", "least", below=True),
    ),
    *_charts(
        "Coolant pressure",
        "pressurekpa",
        {"{{rack}}": PRESSURE.record},
        shows=PRESSURE.doc,
        when_bad="Follow the runbook of GPUCoolantPressureLow.",
        limits=AlertLimit("GPUCoolantPressureLow", "least", below=True),
    ),
    Panel(
        "Leaks",
        "facility",
        "timeline",
        "short",
        {"{{rack}}": f"{LEAK.record}{{$cluster, $rack}} > bool 0"},
        shows="Each rack's leak detectors. A gap is a detector that does not report.",
        good="Dry, with no gaps.",
        when_bad="Follow the runbook of GPUCoolantLeak.",
        section="Cooling",
        height=7,
        states={0: ("Dry", GOOD), 1: ("Wet", CRITICAL)},
    ),
)
