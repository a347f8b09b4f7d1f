"""What a change to a spec does to the pods of NVIDIA's GPU Operator and exporter."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.compiler import Compiled
from fleetgen.spec.fleet import Cluster
from fleetgen.targets.artifacts import Data
from fleetgen.vendors.nvidia.exporter.settings import EXPORTER_CHART, OPERATOR_CHART
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings


def exporter_risks(before: Cluster, after: Cluster, old: Compiled, new: Compiled) -> Iterator[str]:
    if NVIDIA not in before.vendors or NVIDIA not in after.vendors:
        return
    was, now = dcgm_settings(before), dcgm_settings(after)
    (exporter, rest), (new_exporter, new_rest) = (_exporter_values(side, after.name) for side in (old, new))
    upgraded = now.install == "operator" and was.operator_version != now.operator_version
    if was.install != now.install:
        yield f"The exporter in `{after.name}` is replaced. Remove the old one, or cards are reported twice."
    elif {was.dra_mode, now.dra_mode} == {True, False}:
        swap = "its device plugin with the DRA driver" if now.dra_mode else "its DRA driver with the device plugin"
        yield f"The GPU Operator in `{after.name}` replaces {swap} on every GPU node, and its exporter too."
    elif upgraded or rest != new_rest:
        yield f"The GPU Operator in `{after.name}` changes version or values, which may restart drivers and exporters."
    elif exporter != new_exporter:
        yield f"The exporter restarts on every GPU node of `{after.name}`: a short gap, and its XID counts start anew."


def _exporter_values(compiled: Compiled, cluster: str) -> tuple[Data, Data]:
    """The Helm values that shape the exporter's pods, and the rest of the GPU Operator's values."""
    values = compiled.deployment.values
    operator = dict(values.get((cluster, OPERATOR_CHART), {}))
    exporter = operator.pop("dcgmExporter", None) or values.get((cluster, EXPORTER_CHART), {})
    return {key: value for key, value in exporter.items() if key != "serviceMonitor"}, operator
