"""The facility dashboard. Its panels come from the `bmc`, `cooling` and `power` sources."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, NODE, Dashboard, Variable
from fleetgen.packs.sources.bmc.keys import has_bmc
from fleetgen.packs.sources.cooling.keys import has_cooling
from fleetgen.packs.sources.power.keys import has_power

_DASHBOARD = Dashboard(
    "facility",
    "Facility",
    "Do the racks have power and cooling to spare, and are their servers healthy?",
    variables=(CLUSTER, Variable("rack", "rack", "Rack", "node:gpu_rack:info{$cluster}"), NODE),
    sections=("Power", "Cooling", "Nodes", "Node hardware"),
    annotations="ALERTS{$own, $cluster}",
)


PACK = Pack(
    "facility-dashboard",
    (_DASHBOARD,),
    enabled=lambda context: has_bmc(context) or has_cooling(context) or has_power(context),
)
