"""What each XID means and who must act. The classes are model-labelled, from NVIDIA's catalogue and gpud's ratings."""

from __future__ import annotations

from functools import cache

from fleetgen.dataclass import dataclass
from fleetgen.vendors.nvidia.tables import read_table

PAGING = ("hardware", "reboot", "reset")  # the classes that call for a drain at once


@dataclass(frozen=True)
class Xid:
    """An error code that the NVIDIA driver reports for a GPU."""

    code: int
    kind: str  # one of PAGING, or nvlink, application or ignore
    meaning: str


@cache
def xids(*kinds: str) -> tuple[Xid, ...]:
    """The XIDs in `xids.csv` that are of these kinds or, given no kind, all of them."""
    listed = (Xid(int(row["code"]), row["class"], row["meaning"]) for row in read_table("hardware/xids.csv"))
    return tuple(xid for xid in listed if xid.kind in kinds or not kinds)
