"""Says on the dashboards what AMD's cards do not report, so that nobody takes an empty panel for a healthy one."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.dashboards import Text
from fleetgen.vendors.amd.exporter.series import reporting_pools
from fleetgen.vendors.amd.vendor import AMD

PACK = Pack(
    "amd-notices",
    (
        Text(
            "AMD's cards",
            ("overview", "platform", "node", "gpu", "researcher", "team", "investigate", "training"),
            "AMD's exporter reports **no SM activity, power limit or link state**, and AMD's cards have no XIDs or row "
            "remapping. Their tensor activity and link traffic are not collected. Such figures leave these cards out: "
            "a blank is not a zero. Their activity and their busy time are the graphics engine's, which reads 100% for "
            "the smallest kernel and so overstates the work.",
        ),
        Text(
            "AMD's cards",
            ("finance", "history"),
            "AMD's exporter reports no SM activity. The busy time of these cards is the graphics engine's, which reads "
            "100% for the smallest kernel, so **busy is overstated and stranded is understated**.",
        ),
    ),
    vendor=AMD,
    enabled=lambda context: bool(reporting_pools(context)),
)
