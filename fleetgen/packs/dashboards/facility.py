"""The facility dashboard. Its panels come from the `bmc`, `cooling` and `power` sources."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, NODE, AlertLimit, Dashboard, Panel, Series, Variable
from fleetgen.packs.dashboards.common import (
    ANY_IS_BAD,
    ANY_IS_CRITICAL,
    SEVERITIES,
    alert_table,
    in_chosen_racks,
    severity_of,
)
from fleetgen.packs.sources.bmc.keys import has_bmc
from fleetgen.packs.sources.cooling.keys import LEAK, SUPPLY, has_cooling
from fleetgen.packs.sources.power.keys import has_power
from fleetgen.promql.text import bracket, first_of

_RACKS = "{$cluster, $rack}"


def _of_nodes(record: str) -> str:
    return in_chosen_racks(f"{record}{{$cluster, $node}}")


_DASHBOARD = Dashboard(
    "facility",
    "Facility",
    "Do the racks have power and cooling to spare, and are their servers healthy?",
    variables=(CLUSTER, Variable("rack", "rack", "Rack", "node:gpu_rack:info{$cluster}"), NODE),
    sections=("Power", "Cooling", "Nodes", "Node hardware"),
    open_sections=("Power",),
    annotations="ALERTS{$own, $cluster}",
    explains=("rack",),
)
_stat = partial(Panel, dashboard="facility", kind="stat", height=3, good="Nothing is marked.")
_RACKS_NOW = _stat(
    "The worst rack, now",
    unit="short",
    queries={
        "Power, of its limit": Series(
            f"max(rack:power_of_limit:ratio{_RACKS})", "percentunit", limits=AlertLimit("GPURackPowerHigh", "share")
        ),
        "Coolant supply": Series(
            f"max({SUPPLY.record}{_RACKS})", "celsius", limits=AlertLimit("GPUCoolantHot", "celsius")
        ),
        "Racks that leak": Series(f"sum({LEAK.record}{_RACKS} > bool 0)", limits=ANY_IS_CRITICAL),
    },
    shows="The highest power draw and the warmest coolant among the racks that report, and how many are wet.",
    when_bad="The alerts below name the rack.",
    no_data="No rack reports. Run fleetgen doctor",
)
_NODES_NOW = _stat(
    "The servers, now",
    unit="short",
    queries={
        "Warmest inlet air": Series(
            f"max({_of_nodes('node:inlet_celsius:max')})", "celsius", limits=AlertLimit("GPUNodeInletHot", "celsius")
        ),
        "Failing parts": Series(
            f"count({_of_nodes('node:bmc_part_failing:max')}) or 0 * group({_of_nodes('node:bmc_reporting:info')})",
            limits=ANY_IS_BAD,
        ),
        "Switched off": Series(f"sum(1 - ({_of_nodes('node:bmc_powered:bool')}))", limits=ANY_IS_BAD),
    },
    shows="What the BMCs that answer say of their servers.",
    when_bad="The rows Nodes and Node hardware name the servers.",
    no_data="No BMC reports. Run fleetgen doctor",
)
_OF_NODES, _OF_RACKS = '$own, $cluster, $node, node!=""', '$own, $cluster, $rack, node=""'
_ALERTS = replace(
    alert_table("facility", _OF_RACKS, {"cluster": "Cluster", "rack": "Rack", "node": "Node"}),
    queries={
        "Severity": Series(
            first_of([severity_of(_OF_RACKS), in_chosen_racks(bracket(severity_of(_OF_NODES)))]), states=SEVERITIES
        )
    },
    height=5,
)

PACK = Pack(
    "facility-dashboard",
    (_DASHBOARD, _RACKS_NOW, _NODES_NOW, _ALERTS),
    optional_inputs=(
        *("rack:power_of_limit:ratio", SUPPLY.record, LEAK.record, "node:inlet_celsius:max"),
        *("node:bmc_part_failing:max", "node:bmc_reporting:info", "node:bmc_powered:bool"),
    ),
    enabled=lambda context: has_bmc(context) or has_cooling(context) or has_power(context),
)
