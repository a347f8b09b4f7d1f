"""The faults of nodes and cards as a record, which follows their alerts' `for` and goes on while those are quiet."""

from __future__ import annotations

from fleetgen import names
from fleetgen.durations import format_duration
from fleetgen.model import ClusterContext, Pack, Record
from fleetgen.model.rules import KEEP_FIRING
from fleetgen.promql.text import substitute


def _due(context: ClusterContext) -> str:
    """What Prometheus does with `for` and `keep_firing_for`. It counts the latter from the first evaluation
    without the condition. `* 1` drops the record's name.
    """
    return substitute(
        """
        node:gpu_fault_due_seconds:max * 1 and $conditions
        or
        node:gpu_fault_due_seconds:max * 1 <= time() - $seconds and present_over_time($conditions[$keep_firing])
        or
        time() + $conditions
        """,
        conditions=names.CONDITIONS,
        seconds=context.fleet.interval,
        keep_firing=format_duration(KEEP_FIRING + context.fleet.interval),
    )


# No series lacks `fault`, so `label_replace` changes none. It tells the plan's checks that a reader may ask for the
# labels of a card, even in a cluster where no alert about a card can fire.
_FAULTS = """
    label_replace(
      label_replace((node:gpu_fault_due_seconds:max <= time()) ^ 0, "gpu", "", "fault", ""),
      "UUID", "", "fault", ""
    )
    """

PACK = Pack(
    names.FAULT_GROUP,
    (
        Record(
            "node:gpu_fault_due_seconds:max",
            "When the alert that `fault` names fires or fired, or would on a node in service, as a Unix time.",
            _due,
            lambda context: 0,
            reads_itself=True,
        ),
        Record(
            "node:gpu_fault:info",
            "1 while the node or card alert that `fault` names would fire, whether or not the node is out of service. "
            "It has that alert's own labels, such as `gpu`, `UUID` and `xid`.",
            _FAULTS,
            lambda context: 0,
        ),
    ),
)
