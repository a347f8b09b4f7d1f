"""Resolves a pool's models to their vendor, and warns where the rest of the pool shows another maker's nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.load.catalogue import COLLECTS_NOTHING, LEAVE_OUT, Catalogue
from fleetgen.problems import Check
from fleetgen.spec.fleet import Selector
from fleetgen.spec.hardware import Model
from fleetgen.spec.keys import vendor_key
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import Vendor
from fleetgen.vendors.unsupported import maker_of_model, maker_of_node

KEPT_SELECTOR = Check(
    "pool/kept-selector",
    "A model under `models` was once always the first vendor's, and an upgrade must not change which nodes a pool has.",
    warning=True,
)

# The labels whose values name an accelerator. In any other, `intel` or `inf1` may mean something else.
_MODEL_LABELS = ("accelerator", "gpu-name", "instance-type", "instance-family")


def pool_models(pool: Value, catalogue: Catalogue) -> tuple[list[tuple[Vendor, Model]], Selector]:
    """The pool's models with their vendors, and the selector that it keeps from an earlier release, if any."""
    listed = [catalogue.find(name) for name in pool["model"]]
    if not listed or pool["model"].flawed:
        return listed or [(catalogue.default_vendor, Model(""))], {}
    earlier = [catalogue.earlier_reading(name) for name in pool["model"]]
    vendor = next((vendor for vendor, _ in listed if vendor is not catalogue.default_vendor), None)
    if vendor and None not in earlier and not pool["allocation"] and not pool["partitions"]:
        return _described_earlier(pool, listed, [*filter(None, earlier)], vendor, catalogue)
    if all(model in catalogue.models and not catalogue.unsupported(model.product) for _, model in listed):
        _warn_of_other_makers(pool, listed[0][0], catalogue.vendors)
    return listed, {}


def _described_earlier(
    pool: Value, listed: list[tuple[Vendor, Model]], earlier: list[Model], vendor: Vendor, catalogue: Catalogue
) -> tuple[list[tuple[Vendor, Model]], Selector]:
    """Resolves a pool that an earlier release may have built, when all described models were the default vendor's.

    The pool becomes `vendor`'s, unless that could refuse the spec. Either way it selects the nodes that it selected.
    """
    default = catalogue.default_vendor
    obstacles = [f"remove `{key}`" for key in vendor.unsupported if pool[key]]
    if any(other is not vendor for other, _ in listed):
        obstacles.append(f"give {vendor.title}'s cards a pool of their own")
    state = f"add `vendor: {vendor_key(vendor)}` under `models`"
    if obstacles or catalogue.cautious:
        cause = f"the pool's {vendor.title} cards are taken for {default.title}'s, so nothing is collected from them"
        pool["model"].report(COLLECTS_NOTHING, cause, f"To monitor them, {', and '.join([*obstacles, state])}.")
        return [(default, model) for model in earlier], {}
    if pool["selector"].data:
        return listed, {}
    cause = f"the pool has {vendor.title}'s cards, and still selects its nodes by `{default.product_label}`"
    pool["model"].report(KEPT_SELECTOR, cause, f"To select them by `{vendor.product_label}`, {state}.")
    return listed, {default.product_label: tuple(dict.fromkeys(model.product for model in earlier))}


def _warn_of_other_makers(pool: Value, vendor: Vendor, vendors: Sequence[Vendor]) -> None:
    for value, name, models in _signs(pool):
        start = f"the pool's model is {vendor.title}'s, and `{name}` shows"
        if maker := maker_of_node([name], [name]) or next(filter(None, map(maker_of_model, models)), None):
            value.report(COLLECTS_NOTHING, f"{start} {maker.title} accelerators, which are not supported", LEAVE_OUT)
        elif other := next((one for one in vendors if one is not vendor and _belongs(name, one)), None):
            fix = (
                f"If the nodes have {other.title}'s cards, name their model, or give it `vendor: {vendor_key(other)}`."
            )
            value.report(COLLECTS_NOTHING, f"{start} {other.title}'s cards", fix)


def _signs(pool: Value) -> Iterator[tuple[Value, str, list[str]]]:
    """Each label and resource that the pool names: its place, its name, and any models that its values name."""
    for key, value in pool["selector"].items():
        if values := [str(choice.scalar) for choice in value if str(choice.scalar) != "false"]:
            yield value, key, values if key.endswith(_MODEL_LABELS) else []
    if resource := pool["sharing"]["resource"]:
        yield resource, resource.scalar, []


def _belongs(name: str, vendor: Vendor) -> bool:
    """Whether a label or resource is one that only nodes with this vendor's cards have."""
    return name.removeprefix("beta.").startswith((vendor.resource, vendor.present_label))
