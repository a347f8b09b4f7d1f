"""What Dynamic Resource Allocation (DRA) means for dcgm-exporter: the operator's mode, and who names claims' pods."""

from __future__ import annotations

from collections.abc import Sequence

from fleetgen.spec.allocation import DRA
from fleetgen.spec.fleet import Pool
from fleetgen.spec.raw import RawValues
from fleetgen.vendors.nvidia.exporter.versions import release

OPERATOR_APP = "nvidia-dcgm-exporter"  # the name and `app` label of the operator's Service, and its service account
DRA_MODE_APP = "nvidia-dcgm-exporter-dra"  # the same in the operator's DRA mode
# In DRA mode these pods of the operator see the cards through admin claims, and hold none.
ADMIN_PODS = f"(?:{DRA_MODE_APP}|nvidia-dcgm-dra|nvidia-dra-validator)-[a-z0-9]{{5}}"
DRA_VARIABLE = "KUBERNETES_ENABLE_DRA"
FIRST_DRA_MODE = "v26.7.0"
# With DRA_VARIABLE, an earlier exporter waits at its start, without a timeout, for ResourceSlices of version v1beta1.
# Kubernetes 1.34 does not serve those by default.
FIRST_WITH_V1 = "4.8.3"


def with_claims(pools: Sequence[Pool]) -> list[Pool]:
    return [pool for pool in pools if pool.allocation is DRA]


def with_plugin(pools: Sequence[Pool]) -> list[Pool]:
    """The pools whose cards some device plugin hands out to pods."""
    return [pool for pool in pools if pool.allocation is not DRA and pool.allocation.has_exporter]


def has_dra_mode(operator_version: str | None) -> bool:
    """Whether the GPU Operator may be recent enough to have a DRA mode."""
    return not operator_version or release(operator_version)[:2] >= release(FIRST_DRA_MODE)[:2]


def operator_in_dra_mode(pools: Sequence[Pool], operator_version: str | None, raw: RawValues) -> bool | None:
    """Whether the GPU Operator runs in DRA mode, which holds for the whole cluster. None if the spec does not show."""
    if not has_dra_mode(operator_version):
        return False
    if given := raw.last("gpuCluster.deployCR"):
        return bool(given.scalar)
    # Only a ClusterPolicy reads `devicePlugin`, and values files are all that the operator is installed with.
    policy = raw.last("clusterPolicy.deployCR")
    if (policy and policy.scalar) or raw.last("devicePlugin.enabled") or raw.paths:
        return False
    return None if with_claims(pools) and not with_plugin(pools) else False


def values_allow_dra(raw: RawValues, chart: bool) -> bool:
    """Whether the generated settings for claims fit beside the user's own values."""
    entries = raw.entries("extraEnv" if chart else "dcgmExporter.env")
    given = [entry["value"].scalar for entry in entries if entry["name"].scalar == DRA_VARIABLE]
    # The chart's key would list the variable a second time. The operator's list is merged by name.
    if given and (chart or given[-1] != "true"):
        return False
    key = raw.last("kubernetesDRA.enabled" if chart else "dcgmExporter.enablePodUID")
    return not key or key.scalar is True
