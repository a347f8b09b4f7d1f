"""What share of a card one unit of AMD's resources is.

Under the device plugin's `mixed` naming the resource says so, as `amd.com/cpx_nps4` does. Under `single`, a partition
and a whole card are both `amd.com/gpu`, and the node's partitioning has to be found elsewhere.
"""

from __future__ import annotations

from fleetgen import names
from fleetgen.durations import DAY, format_duration
from fleetgen.model import ClusterContext, KubeLabels, Pack, Record
from fleetgen.model.allocation import DevicePluginQueries
from fleetgen.model.queries import from_pools
from fleetgen.packs.amd.common import DEVICES, declared_partitions, first_per_node
from fleetgen.promql.text import bracket, first_of, quote, substitute
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.vendors.amd.exporter.series import reporting_pools
from fleetgen.vendors.amd.labels import GPU_RESOURCE, PARTITION_LABEL, PARTITIONS
from fleetgen.vendors.amd.vendor import AMD

_PLAIN = f"node:gpu_units:sum{{resource={quote(names.sanitized(GPU_RESOURCE))}}}"
_DIES = "max by (node) (node:gpu_compute_dies:max)"


def _by_label() -> list[str]:
    label = names.state_label(PARTITION_LABEL)
    nodes = {mode: f'group by (node) (kube_node_labels{{{label}=~"{mode}_.*"}})' for mode in PARTITIONS}
    return [f"{_DIES if mode == 'cpx' else count} * {nodes[mode]}" for mode, count in PARTITIONS.items()]


def _by_capacity(context: ClusterContext) -> str:
    """The partitions that make the capacity fit the cards that the exporter last saw, or else those of the pool."""
    memory = format_duration(min(DAY, RETENTION.of(context.fleet).raw))
    seen = f"max by (node) (max_over_time(node:gpu_cards_before_loss:max[{memory}]))"
    cards = [seen, *from_pools(context, lambda pool: pool.gpus_per_node.fixed)]
    template = """
        max by (node) ($plain) / $cards
        and on (node) group by (node) (
          count_values by (node) ("fit", max by (node) ($plain) / $cards)
          and on (fit) label_replace(cluster:number:value{number=~"1|2|4|8"}, "fit", "$1", "number", "(.+)")
        )
        """
    return first_of([bracket(substitute(template, plain=_PLAIN, cards=count)) for count in cards], on="node")


def _partitions(context: ClusterContext) -> str:
    reported = f"round(1 / min by (node) (slice:gpu_share:ratio)) or group by (node) ({DEVICES})"
    branches = [
        f"({reported})",
        *_by_label(),
        bracket(_by_capacity(context)),
        *declared_partitions(context),
        f"group by (node) ({_PLAIN})",
    ]
    return f"{first_per_node(branches)}\nand on (node) {_PLAIN}"


def _named(mode: str) -> str:
    return f'resource=~"amd_com_{mode}_nps[0-9]"'


_UNIT_SHARES = (
    *(f"node:gpu_units:sum{{{_named(mode)}}} ^ 0 / {PARTITIONS[mode]}" for mode in ("dpx", "tpx", "qpx")),
    f"node:gpu_units:sum{{{_named('cpx')}}} ^ 0 / on (node) group_left () {_DIES}",
    f"node:gpu_units:sum{{{_named('cpx')}}} ^ 0 / {PARTITIONS['cpx']}",
    f"{_PLAIN} ^ 0 / on (node) group_left () max by (node) (node:gpu_partitions:max)",
)


def _shares_by_name(requested: str) -> list[str]:
    template = """
        group by (resource) (label_replace($requested, "mode", "$1", "resource", $pattern) and on (mode) $mode) / $count
        """
    return [
        substitute(
            template,
            requested=requested,
            pattern=quote(f"amd_com_({mode})_nps[0-9]"),
            mode=f'label_replace(vector(1), "mode", "{mode}", "", "")',
            count=count,
        )
        for mode, count in PARTITIONS.items()
        if count > 1
    ]


PACK = Pack(
    "amd-partitions",
    (
        KubeLabels("nodes", lambda context: (PARTITION_LABEL,)),
        DevicePluginQueries(
            unit_shares=_UNIT_SHARES, carved=["sum by (node) (slice:gpu_share:ratio)"], shares_by_name=_shares_by_name
        ),
        Record(
            "node:gpu_partitions:max",
            "How many units of `amd.com/gpu` each of the node's cards is. The exporter tells, or else the node's "
            "label, the number that makes its capacity fit its cards, or its pool.",
            _partitions,
            lambda context: sum(pool.nodes.max for pool in reporting_pools(context)),
        ),
    ),
    vendor=AMD,
    group="capacity",
)
