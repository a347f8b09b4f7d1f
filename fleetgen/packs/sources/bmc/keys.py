"""The spec's `sources.bmc` key."""

from __future__ import annotations

import re

from fleetgen.dataclass import dataclass
from fleetgen.durations import MINUTE
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Nodes, ScrapeJob
from fleetgen.packs.sources.common import (
    POOLS_SCHEMA,
    PoolFilter,
    address_schema,
    coverage_row,
    is_on,
    node_count,
    pools_of,
    source_key,
    source_settings,
)
from fleetgen.problems import Check
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

NO_ADDRESS = Check("sources/bmc-address", "A BMC's address comes from a pattern or from a node label, not both.")
# What marks the name of a sensor inside the server, where the air is warmer than the room's. HPE numbers its sensors,
# and its "36-Board Inlet" is such a one. Dell's "System Board Inlet Temp" is the room's.
PART_SENSOR = r"(?i).*(p/s|psu|(^|[^a-z])ps[ _]?[0-9]|power.?supply|cpu|gpu|dimm|^[0-9]+-board).*"


@dataclass(frozen=True)
class BmcSettings:
    ipmi: bool
    scrape: ScrapeJob
    inlet: str
    pools: PoolFilter

    @property
    def inlet_names_a_part(self) -> bool:
        return bool(re.fullmatch(PART_SENSOR, self.inlet))


def _resolve(value: Value) -> BmcSettings:
    if bool(value["address"]) == bool(value["address_label"]):
        value.report(NO_ADDRESS, "`bmc` needs one of `address` and `address_label`", "Give exactly one of them.")
    nodes = Nodes(value["address"].scalar or "", value["address_label"].scalar or "")
    proxy_exporter, ipmi = value["exporter"].scalar, value["protocol"].scalar == "ipmi"
    if ipmi:
        prerequisites = (
            f"ipmi_exporter at `{proxy_exporter}`, with the BMCs' login and the `ipmi` and `chassis` collectors "
            "in its module. Set the module's `exclude_sensor_ids` to `[]`: its chart's default hides six sensors."
        )
        params = {"module": [value["module"].scalar]}
        scrape = ScrapeJob(
            nodes,
            path="/ipmi",
            params=params,
            proxy_exporter=proxy_exporter,
            min_interval=MINUTE,
            prerequisites=prerequisites,
        )
    else:
        prerequisites = (
            f"idrac_exporter at `{proxy_exporter}`, with the BMCs' login and the groups `system`, `sensors`, "
            "`power`, `memory`."
        )
        scrape = ScrapeJob(nodes, proxy_exporter=proxy_exporter, min_interval=2 * MINUTE, prerequisites=prerequisites)
    return BmcSettings(ipmi, scrape, value["inlet_sensor"].scalar, pools_of(value))


BMC = source_key(
    "bmc",
    s.record(
        "Fans, power supplies, memory modules and inlet air, from each node's BMC.",
        {
            "protocol": s.choice(
                "How the BMCs are read: `ipmi` through ipmi_exporter, or `redfish` through idrac_exporter.",
                ("ipmi", "redfish"),
            ),
            "exporter": address_schema("The host and port of ipmi_exporter or idrac_exporter."),
            "address": s.text(
                "The address of each node's BMC. `{node}` stands for the node's name.",
                pattern=r"^[A-Za-z0-9.-]*\{node\}[A-Za-z0-9.-]*(:[0-9]{1,5})?$",
                shape='a host name with `{node}` in it, in quotes, such as `"{node}-bmc.example.com"`',
            ),
            "address_label": s.label_key("Instead of `address`: a node label whose value is the BMC's address."),
            "module": s.name("The module in ipmi_exporter's configuration that has the BMCs' login.", "default"),
            "inlet_sensor": s.line(
                "Text that the name of the inlet air sensor contains, in upper or lower case. The sensors of parts, "
                "such as a power supply's own inlet, are left out unless this text names such a part."
            )
            | {"default": "inlet"},
            "pools": POOLS_SCHEMA,
        },
        required=("protocol", "exporter"),
    ),
    _resolve,
)
has_bmc = is_on(BMC)
CATEGORY = coverage_row(
    60, "Fans, power supplies, DIMMs and inlet air", BMC, lambda bmc: "ipmi_exporter" if bmc.ipmi else "idrac_exporter"
)


def bmc_settings(context: ClusterContext) -> BmcSettings:
    return source_settings(BMC, context)


def bmc_count(context: ClusterContext) -> int:
    return node_count(bmc_settings(context).pools, context)
