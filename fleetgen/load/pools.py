"""Resolves a cluster's pools, and refuses hardware that cannot exist."""

from __future__ import annotations

from fleetgen import names
from fleetgen.load.catalogue import Catalogue
from fleetgen.load.pool_models import pool_models
from fleetgen.load.prices import check_commitments, resolve_commitments, resolve_prices
from fleetgen.load.selectors import covers
from fleetgen.load.settings import resolve_sections
from fleetgen.problems import Check
from fleetgen.spec.allocation import ALLOCATIONS, DEVICE_PLUGIN, Allocation
from fleetgen.spec.fleet import Pool, Range
from fleetgen.spec.hardware import Mig, Model, profile_slices
from fleetgen.spec.keys import Sections, resolve_selector
from fleetgen.spec.kubernetes_names import check_product_label
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import Vendor

TWO_VENDORS = Check("pool/two-vendors", "A pool's nodes all run the exporter and the device plugin of one vendor.")
BAD_RANGE = Check("pool/range", "A range's `min` cannot exceed its `max`.")
BAD_MIG = Check("pool/mig", "A pool's MIG profiles must fit its GPU model and its MIG strategy.")
BAD_PARTITIONS = Check(
    "pool/partitions", "A pool's `partitions` must be a number that its GPU model can be split into."
)
OVERLAP = Check("pool/overlap", "A node belongs to the first pool that selects it, so this pool would have no nodes.")
UNSUPPORTED = Check("pool/unsupported", "Some keys and choices apply only to one vendor, or to one `allocation`.")
RESERVED = Check("pool/reserved-name", f"`{names.NO_POOL}` stands for the GPU nodes that are in no pool.")


def resolve_pools(value: Value, catalogue: Catalogue, sections: Sections) -> tuple[Pool, ...]:
    pools = tuple(_pool(name, entry, catalogue, sections) for name, entry in value.items())
    valid = [pool for pool in pools if not value[pool.name].flawed]
    for index, pool in enumerate(valid):
        check_commitments(value[pool.name], pool)
        if not pool.own_selector and set(pool.models) <= set(catalogue.models):  # an unknown model is an error already
            for product in pool.products:
                check_product_label(value[pool.name]["model"], pool.vendor.product_label, product)
        node_labels = {pool.vendor.product_label: pool.products, **pool.selector}
        if earlier := next((other for other in valid[:index] if covers(other.selector, node_labels)), None):
            how = "selector" if earlier.own_selector else "model"
            cause = f"every node of `{pool.name}` is taken by the {how} of `{earlier.name}` (line {earlier.at.line})"
            value[pool.name].report(OVERLAP, cause, "Give each a `selector` with node labels that tell them apart.")
    return pools


def _pool(name: str, value: Value, catalogue: Catalogue, sections: Sections) -> Pool:
    if name == names.NO_POOL:
        value.report(RESERVED, f"a pool cannot be called `{name}`", "Rename it.", key=True)
    listed, kept_selector = pool_models(value, catalogue)
    vendor, *others = dict.fromkeys(vendor for vendor, _ in listed)
    if others:
        cause = f"`{name}` has models of both {vendor.title} and {others[0].title}"
        value["model"].report(TWO_VENDORS, cause, "Give each vendor's nodes a pool of their own.")
    models = tuple(dict.fromkeys(model for _, model in listed))
    resource = value["sharing"]["resource"]
    allocation = ALLOCATIONS.get(value["allocation"].scalar, DEVICE_PLUGIN)
    if not value["model"].flawed:
        _refuse_unsupported(value, vendor, allocation)
        _refuse_impossible_partitions(value["partitions"], models)
    return Pool(
        name=name,
        vendor=vendor,
        models=models,
        nodes=_range(value["nodes"]),
        gpus_per_node=_range(value["gpus_per_node"]),
        own_selector=resolve_selector(value["selector"]) or kept_selector,
        prices=resolve_prices(value["cost_per_gpu_hour"]),
        commitments=resolve_commitments(value["commitments"]),
        allocation=allocation,
        mig=_mig(value["mig"], models, models_known=not value["model"].flawed and "mig" not in vendor.unsupported),
        partitions=value["partitions"].scalar,
        replicas=value["sharing"]["replicas"].scalar or allocation.default_replicas,
        shared_resource=resource.scalar if resource else vendor.resource,
        settings=resolve_sections(value, sections, "pool"),
        at=value.key_at,
    )


def _refuse_unsupported(value: Value, vendor: Vendor, allocation: Allocation) -> None:
    if allocation.name in vendor.unsupported:
        choices = " or ".join(f"`{name}`" for name in ALLOCATIONS if name not in vendor.unsupported)
        cause = f"fleetgen cannot count {vendor.title}'s GPUs under {allocation.title}"
        value["allocation"].report(UNSUPPORTED, cause, f"Leave the pool out of the spec, unless it uses {choices}.")
    instead = {"mig": "partitions", "partitions": "mig"}
    for key in ("mig", "partitions", "sharing"):
        if value[key] and key in vendor.unsupported:
            fix = f"Describe the cards' parts under `{instead[key]}`." if key in instead else "Remove it."
            value[key].report(UNSUPPORTED, f"`{key}` does not apply to {vendor.title}'s cards", fix, key=True)
        elif value[key] and key in allocation.refused_keys:
            cause = f"`{key}` has no meaning with `allocation: {allocation.name}`"
            value[key].report(UNSUPPORTED, cause, "Remove it.", key=True)


def _refuse_impossible_partitions(value: Value, models: tuple[Model, ...]) -> None:
    for model in models:
        if value and not value.flawed and model.partitions and value.scalar not in model.partitions:
            if counts := [str(count) for count in model.partitions if count > 1]:
                cause = f"{model.product} cannot be split into {value.scalar} partitions"
                value.report(BAD_PARTITIONS, cause, f"Give the partitions of one card: {' or '.join(counts)}.")
            else:
                value.report(BAD_PARTITIONS, f"{model.product} cannot be partitioned", "Remove `partitions`.")


def _range(value: Value) -> Range:
    if value.entries is None:
        return Range(value.scalar, value.scalar)
    bounds = Range(value["min"].scalar, value["max"].scalar)
    if bounds.min > bounds.max:
        value.report(
            BAD_RANGE, f"`min` is {bounds.min}, which is more than `max`, {bounds.max}", "Swap or correct them."
        )
    return bounds


def _mig(value: Value, models: tuple[Model, ...], models_known: bool) -> Mig | None:
    # A profile that does not start with its number of slices has been reported already.
    profiles = {name: count.scalar for name, count in value["profiles"].items() if name[:1] in tuple("12345678")}
    if not profiles:
        return None
    mig = Mig(value["strategy"].scalar == "single", profiles)
    if mig.single and len(profiles) > 1:
        value.report(BAD_MIG, "the `single` strategy allows one profile", "Keep one, or use `strategy: mixed`.")
    if not models_known:
        return mig
    used = sum(profile_slices(profile) * count for profile, count in profiles.items())
    for model in models:
        if not model.mig_slices:
            value.report(BAD_MIG, f"{model.product} has no MIG", "Remove `mig`. Time-slicing goes under `sharing`.")
        elif used > model.mig_slices:
            cause = f"these profiles take {used} compute slices, and {model.product} has {model.mig_slices}"
            value["profiles"].report(BAD_MIG, cause, "List the instances of one card, not of the whole node.")
    return mig
