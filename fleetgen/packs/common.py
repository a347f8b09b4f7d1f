"""Runbook text, simulated faults and records that the packs of several folders use."""

from __future__ import annotations

from collections.abc import Callable

from fleetgen.model import Fault, Record
from fleetgen.promql.text import bracket
from fleetgen.spec.fleet import Pool

POD_LOG = "Read the pod's log:\n\n```sh\nkubectl logs -n NAMESPACE POD --tail=50\n```"
# The action that the diagnosis suggests for several hardware alerts.
CHECK_CARD = "Move the job off the node, and have the card checked."

NOT_READY = Fault("node-not-ready", "node", {"ready": False}, "The node stops answering Kubernetes.")
POD_ENDED = Fault("pod-ended", "pod", {"phase": "Succeeded"}, "The pod ends.")


def holder_record(
    name: str,
    doc: str,
    value: str,
    group: str,
    reported_in: Callable[[Pool], bool] = lambda pool: True,
    on: str = "$device",
) -> Record:
    """The record `holder:<name>`: a value of each card or partition, once for each pod on it, with the pod's team.

    `reported_in` says which pools report the value. `on` gives the labels that match `value` to its holders.
    """
    return Record(
        f"holder:{name}",
        doc,
        f"holder:gpu_share:ratio ^ 0\n* on ({on}) group_left () {bracket(value)}",
        lambda context: sum(pool.units for pool in context.pools if pool.allocation.has_exporter and reported_in(pool)),
        group=group,
        slow=True,
        optional=True,
    )
