"""The BMCs' panels on the facility and investigate dashboards."""

from __future__ import annotations

from fleetgen.model.dashboards import CRITICAL, WARNING, AlertLimit, Panel
from fleetgen.packs.dashboards.common import in_chosen_racks, on_chosen_nodes

PANELS = (
    *(
        Panel(
            "Inlet air",
            dashboard,
            "timeseries",
            "celsius",
            {"{{node}}": f"topk(20, {query})"},
            shows="The temperature of the inlet air, on the 20 warmest nodes.",
            good="Below 27 degrees.",
            when_bad="Follow the runbook of GPUNodeInletHot.",
            section=section,
            limits=AlertLimit("GPUNodeInletHot", "celsius"),
        )
        for dashboard, section, query in (
            ("investigate", "Power or cooling", on_chosen_nodes("node:inlet_celsius:max{$cluster}")),
            ("facility", "Nodes", in_chosen_racks("node:inlet_celsius:max{$cluster, $node}")),
        )
    ),
    *(
        Panel(
            "Failing parts",
            dashboard,
            "table",
            "short",
            {"State": narrowed("node:bmc_part_failing:max{$cluster, $node}")},
            shows="Fans, power supplies and memory modules that a BMC reports as degraded or failed.",
            good="No rows.",
            when_bad="Follow the runbook of GPUNodePartFailing.",
            section="Node hardware",
            states={1: ("Warning", WARNING), 2: ("Failed", CRITICAL)},
            columns={"cluster": "Cluster", "node": "Node", "part": "Part", "sensor": "Sensor"},
            no_data="No BMC reports a bad part",
            width=14,
        )
        for dashboard, narrowed in (("investigate", on_chosen_nodes), ("facility", in_chosen_racks))
    ),
    Panel(
        "Nodes switched off",
        "facility",
        "table",
        "short",
        {"Power": in_chosen_racks("node:bmc_powered:bool{$cluster, $node} == 0")},
        shows="Nodes whose BMC says that they have no power.",
        good="No rows.",
        when_bad="Read the BMC's event log before you switch one on: heat or a leak may have stopped it.",
        section="Node hardware",
        states={0: ("Off", CRITICAL)},
        columns={"cluster": "Cluster", "node": "Node"},
        no_data="None that a BMC reports",
        width=10,
    ),
)
