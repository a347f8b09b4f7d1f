"""Which physical card each device of AMD's exporter is, or is a partition of.

The exporter numbers a node's partitions and whole cards in one sequence, `gpu_id`, and nothing else identifies a device
everywhere: in a virtual machine the serial number is empty, the partition's id is `NA`, and the UUID may be all zeros.
"""

from __future__ import annotations

from fleetgen.model import ClusterContext, Pack, Record
from fleetgen.model.queries import GPU_NODES, from_pools
from fleetgen.packs.amd.common import DEVICES, declared_partitions, first_per_node
from fleetgen.packs.amd.metrics import ACTIVITY, HEALTH, MEMORY_USED
from fleetgen.promql.text import bracket, first_of, quote, substitute
from fleetgen.vendors.amd.exporter.series import card_count, device_count, partition_count, reporting_pools
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.labels import PARTITIONS
from fleetgen.vendors.amd.vendor import AMD, SPLIT_MODES

_LISTED = "device:gpu_listed:info"
_WHOLE = f"{_LISTED}{{mode!~{quote(SPLIT_MODES)}}}"
_PARTS = f"{_LISTED}{{mode=~{quote(SPLIT_MODES)}}}"


def _listed() -> str:
    template = """
        group by (node, gpu_id, gpu_partition_id, serial_number, mode, modelName) (
          label_replace(
            label_replace(
              label_replace($series, "mode", "$1", "gpu_compute_partition_type", "(.*)"),
              "modelName", "$1", "card_model", "(.+)"
            ),
            "modelName", "$1", "card_series", "(.+)"
          )
        )
        """
    present = [f'{metric.name}{{$exporter, node!="", gpu_id!=""}}' for metric in (MEMORY_USED, ACTIVITY, HEALTH)]
    return substitute(template, series=bracket(first_of(present, on="node, gpu_id")))


def _number_in(label: str) -> str:
    """Each partition's label as a number. PromQL cannot convert one, so each digit is looked up in a table."""
    template = """
        sum by (node, gpu_id) (
          group by (node, gpu_id, number) (
            label_replace($parts, "number", "$1", $label, "[0-9]{0,2}([0-9])")
            or label_replace($parts, "number", "${1}0", $label, "[0-9]?([1-9])[0-9]")
            or label_replace($parts, "number", "${1}00", $label, "([1-9])[0-9]{2}")
          )
          * on (number) group_left () max by (number) (cluster:number:value)
        )
        """
    return substitute(template, parts=_PARTS, label=quote(label))


def _partitions_by_mode(devices: str, by: str, cpx: str) -> str:
    """How many partitions the mode of each of these devices makes of a card. `cpx` gives CPX's number by `node`."""
    branches = [
        f'{count} * group by ({by}) ({devices}{{mode="{mode}"}})'
        for mode, count in PARTITIONS.items()
        if mode not in ("spx", "cpx")
    ]
    branches.append(f'group by ({by}) ({devices}{{mode="cpx"}}) * on (node) group_left () {cpx}')
    return bracket(first_of(branches))


def _compute_dies(context: ClusterContext) -> str:
    """A pool's `partitions` count as its dies if the exporter agrees, or if only the spec describes the model."""
    counted = f'max by (node) (count by (node, serial_number) ({_LISTED}{{mode="cpx"}}))'
    described = from_pools(
        context,
        lambda pool: pool.partitions if pool.partitions > 4 and any(m.described for m in pool.models) else None,
    )
    agreed = [f"({declared} == {counted})" for declared in declared_partitions(context)]
    nodes = f"group by (node) ({_LISTED}) or {GPU_NODES} and on (node) node:gpu_units:sum{{$amd_resource}}"
    branches = [*agreed, *described, f"{PARTITIONS['cpx']} * ({nodes})"]
    return substitute(first_per_node(branches), amd_resource=f"resource=~{quote(AMD.resource_pattern)}")


def _identity() -> str:
    """Adds `gpu`, `UUID` and `GPU_I_ID` to each device. A card's `gpu` is the `gpu_id` of its first partition.

    A partition finds that one by their serial number. Where they have none, or other cards have the same, it counts
    back from its own id, since a card's partitions are numbered in a row.
    """
    first = _PARTS.replace("}", ', gpu_partition_id="0", serial_number!=""}')
    placed = """
        label_replace($whole, "gpu", "$1", "gpu_id", "(.+)")
        or
        label_replace(
          $parts * on (node, serial_number) group_left (gpu) (
            group by (node, serial_number, gpu) (label_replace($first, "gpu", "$1", "gpu_id", "(.+)"))
            and on (node, serial_number)
            count by (node, serial_number) (group by (node, serial_number, gpu_id) ($first)) == 1
          )
          or on (node, gpu_id)
          $parts * on (node, gpu_id) group_left (gpu) count_values by (node, gpu_id) (
            "gpu",
            $id
            - (
              $part
              or
              $id
              % max by (node, gpu_id) $count
            )
          ),
          "GPU_I_ID", "$1", "gpu_id", "(.+)"
        )
        """
    return substitute(
        placed,
        whole=_WHOLE,
        parts=_PARTS,
        first=first,
        id=_number_in("gpu_id"),
        part=_number_in("gpu_partition_id"),
        count=_partitions_by_mode(_LISTED, "node, gpu_id", "max by (node) (node:gpu_compute_dies:max)"),
    )


# The two dies of an MI250 can have one serial number, and a virtual machine's cards have none.
_NAMED = """
    label_replace(
      device:gpu_placed:info{serial_number!=""}
      and on (node, serial_number)
      count by (node, serial_number) (group by (node, serial_number, gpu) (device:gpu_placed:info)) == 1,
      "UUID", "$1", "serial_number", "(.+)"
    )
    or on (node, gpu_id)
    label_join(device:gpu_placed:info{serial_number!=""}, "UUID", "-", "serial_number", "gpu")
    or on (node, gpu_id)
    label_join(device:gpu_placed:info, "UUID", "-", "node", "gpu")
    """

PACK = Pack(
    "amd-devices",
    (
        AMD_EXPORTER,
        Record(
            _LISTED,
            "1 for each whole card and partition that AMD's exporter reports, with its compute `mode`.",
            _listed(),
            device_count,
        ),
        Record(
            "node:gpu_compute_dies:max",
            "How many partitions the compute mode CPX makes of each of the node's AMD cards.",
            _compute_dies,
            lambda context: sum(pool.nodes.max for pool in reporting_pools(context)),
        ),
        Record(
            "device:gpu_placed:info",
            "1 for each of AMD's whole cards and partitions, with the `gpu` of its card.",
            _identity(),
            device_count,
        ),
        Record(
            DEVICES,
            "1 for each of AMD's whole cards and partitions, with the exporter's `gpu_id` and the labels of the "
            "per-card records. A card's `UUID` is its serial number, or else its node and `gpu`.",
            _NAMED,
            device_count,
        ),
        Record(
            "gpu:reporting:info",
            "1 for each card that has telemetry, with its `modelName`.",
            f"group by ($card, modelName) (topk by (node, gpu) (1, timestamp({DEVICES})))",
            card_count,
        ),
        Record(
            "slice:gpu_share:ratio",
            "A partition's share of its card, by its compute mode.",
            "1 / max by ($device) "
            + _partitions_by_mode(DEVICES, "$device", "max by (node) (node:gpu_compute_dies:max)"),
            partition_count,
        ),
    ),
    vendor=AMD,
    group="cards",
)
