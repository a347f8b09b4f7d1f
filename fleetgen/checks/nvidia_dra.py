"""Warns where dcgm-exporter or the GPU Operator does not suit the pools that Dynamic Resource Allocation hands out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.fleet import Pool
from fleetgen.vendors.nvidia.exporter.claims import DRA_VARIABLE, FIRST_WITH_V1, with_claims
from fleetgen.vendors.nvidia.exporter.settings import DcgmSettings
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings, nvidia_pools

EQUAL_INSTANCES = Check(
    "exporter/equal-instances",
    "A claim names its card and its size. Only the exporter can tell which of several equal MIG instances a pod has.",
    warning=True,
)
NO_WHOLE_CARD = Check(
    "exporter/no-whole-card",
    "In the GPU Operator's DRA mode the exporter's pod claims its node's whole cards, and needs at least one.",
    warning=True,
)


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_with(NVIDIA):
        exporter = dcgm_settings(cluster.context.cluster)
        sliced = [pool for pool in with_claims(nvidia_pools(cluster.context.cluster)) if pool.mig]
        yield from _without_whole_cards(exporter, sliced)
        yield from _with_equal_instances(exporter, sliced)


def _without_whole_cards(exporter: DcgmSettings, pools: Sequence[Pool]) -> Iterator[Problem]:
    dynamic = exporter.raw.last("draDriver.featureGates.DynamicMIG")
    if not exporter.dra_mode or (dynamic and dynamic.scalar):
        return
    for pool in pools:
        cause = f"every card of `{pool.name}` is in static MIG, so the exporter's pod may never be scheduled there"
        yield NO_WHOLE_CARD(pool.at, cause, "If it stays Pending, leave one card of each node whole.")


def _with_equal_instances(exporter: DcgmSettings, pools: Sequence[Pool]) -> Iterator[Problem]:
    if exporter.names_claim_holders:
        return
    if exporter.virtual_gpus:
        fix = f"The exporter ignores `{DRA_VARIABLE}` beside `exporter.virtual_gpus`. Choose which matters more."
    elif exporter.install == "existing":
        fix = f"Ignore this if it is {FIRST_WITH_V1} or later, and has `{DRA_VARIABLE}=true`."
    elif not exporter.is_at_least(FIRST_WITH_V1):
        key = "gpu_operator" if exporter.install == "operator" else "exporter"
        fix = f"Run exporter {FIRST_WITH_V1} or later, and name the release in `{key}.version`."
    elif exporter.dra_mode is None:
        fix = "Name the operator's values in `gpu_operator.values_files`, which show whether it is in DRA mode."
    else:
        fix = f"Remove what your values set of `{DRA_VARIABLE}`, `kubernetesDRA` and `enablePodUID`."
    for pool in pools:
        if pool.mig and max(pool.mig.profiles.values()) > 1:
            cause = f"the exporter may not name the pods on the equal MIG instances of `{pool.name}`"
            yield EQUAL_INSTANCES(pool.at, f"{cause}, so their use cannot be told apart", fix)
