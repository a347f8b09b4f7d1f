"""Resolves a cluster's pools, and refuses hardware that cannot exist."""

from __future__ import annotations

import re

from fleetgen import names
from fleetgen.load.settings import settings
from fleetgen.problems import Check, suggest
from fleetgen.spec.fleet import Mig, Pool, Price, Range, Selector, profile_slices
from fleetgen.spec.keys import Sections
from fleetgen.spec.value import Value
from fleetgen.vendors.nvidia.hardware.models import USUAL_MIG_SLICES, Model, catalogue, lookup_key, product_label

UNKNOWN_MODEL = Check("pool/unknown-model", "What a card can report, and so its series and rules, depend on its model.")
BAD_RANGE = Check("pool/range", "`min` cannot exceed `max`.")
BAD_MIG = Check("pool/mig", "The MIG layout cannot exist on this card.")
OVERLAP = Check("pool/overlap", "A node is in the first pool that selects it, so this pool would never have one.")
DEAD_PRICE = Check("pool/unreachable-price", "The first price that matches a node wins, so this one never applies.")
RESERVED = Check("pool/reserved-name", f"`{names.NO_POOL}` stands for the GPU nodes that are in no pool.")


class Catalogue:
    """The known models, with the spec's own in place of any that have their name."""

    def __init__(self, declared: Value) -> None:
        self._by_key = {lookup_key(name): m for m in catalogue() for name in (m.product, *m.aliases)}
        for name, facts in declared.items():
            known = self._by_key.get(lookup_key(name), Model(product_label(name)))
            model = Model(known.product, known.aliases, **facts.data)
            self._by_key |= {lookup_key(spelling): model for spelling in (model.product, *model.aliases)}
        self.models = tuple(dict.fromkeys(self._by_key.values()))

    def find(self, value: Value) -> Model:
        key = lookup_key(value.scalar)
        if key not in self._by_key:
            value.report(UNKNOWN_MODEL, f"`{value.scalar}` is not a known GPU model", self._advice(value.scalar))
        return self._by_key.get(key, Model(value.scalar, mig_slices=USUAL_MIG_SLICES))

    def _advice(self, name: str) -> str:
        key = lookup_key(name)
        if model := self._by_key.get(re.sub(r"(-mig-.*|-shared)$", "", key)):
            return f"Write `{model.product}`, and describe the rest under `mig` or `sharing`."
        declare = f"describe it at the top of the spec: `models: {{{product_label(name)}: {{profiling: true}}}}`."
        if variants := sorted({m.product for known, m in self._by_key.items() if known.startswith(f"{key}-")}):
            return f"Did you mean {' or '.join(f'`{product}`' for product in variants)}? If not, {declare}"
        spellings = [spelling for model in self.models for spelling in (model.product, *model.aliases)]
        return f"{suggest(name, spellings, 'Check the spelling.')} If it is right, {declare}"


def resolve_pools(value: Value, models: Catalogue, sections: Sections) -> tuple[Pool, ...]:
    pools = tuple(_pool(name, entry, models, sections) for name, entry in value.items())
    sound = [pool for pool in pools if not value[pool.name].flawed]
    for index, pool in enumerate(sound):
        surely_has = {names.PRODUCT_LABEL: pool.products, **pool.selector}
        if earlier := next((other for other in sound[:index] if _covers(other.selector, surely_has)), None):
            how = "selector" if earlier.own_selector else "model"
            cause = f"every node of `{pool.name}` is taken by the {how} of `{earlier.name}` (line {earlier.at.line})"
            value[pool.name].report(OVERLAP, cause, "Give each a `selector` with node labels that tell them apart.")
    return pools


def _covers(broad: Selector, narrow: Selector) -> bool:
    return all(key in narrow and set(narrow[key]) <= set(values) for key, values in broad.items())


def _pool(name: str, value: Value, models: Catalogue, sections: Sections) -> Pool:
    if name == names.NO_POOL:
        value.report(RESERVED, f"a pool cannot be called `{name}`", "Rename it.", key=True)
    found = tuple(dict.fromkeys(models.find(model) for model in value["model"])) or (Model(""),)
    return Pool(
        name=name,
        models=found,
        nodes=_span(value["nodes"]),
        gpus_per_node=_span(value["gpus_per_node"]),
        own_selector=_selector(value["selector"]),
        prices=_prices(value["cost_per_gpu_hour"]),
        mig=_mig(value["mig"], found, judge=not value["model"].flawed),
        replicas=value["sharing"]["replicas"].scalar or 1,
        shared_resource=value["sharing"]["resource"].scalar,
        settings=settings(value, sections, "pool"),
        at=value.key_at,
    )


def _span(value: Value) -> Range:
    if value.entries is None:
        return Range(value.scalar, value.scalar)
    span = Range(value["min"].scalar, value["max"].scalar)
    if span.min > span.max:
        value.report(BAD_RANGE, f"`min` is {span.min}, which is more than `max`, {span.max}", "Swap or correct them.")
    return span


def _selector(value: Value) -> Selector:
    return {key: tuple(dict.fromkeys(choice.scalar for choice in choices)) for key, choices in value.items()}


def _prices(value: Value) -> tuple[Price, ...]:
    if value.elements is None:
        return (Price({}, value.scalar),) if value else ()
    prices: list[Price] = []
    for entry in value:
        price = Price(_selector(entry["selector"]), entry["cost"].scalar)
        if not value.flawed and any(_covers(earlier.selector, price.selector) for earlier in prices):
            entry.report(DEAD_PRICE, "an earlier price matches every node that this one does", "Move it up the list.")
        prices.append(price)
    return tuple(prices)


def _mig(value: Value, models: tuple[Model, ...], judge: bool) -> Mig | None:
    profiles = {name: count.scalar for name, count in value["profiles"].items() if name[:1] in tuple("12345678")}
    if not profiles:
        return None
    mig = Mig(value["strategy"].scalar == "single", profiles)
    if mig.single and len(profiles) > 1:
        value.report(BAD_MIG, "the `single` strategy allows one profile", "Keep one, or use `strategy: mixed`.")
    used = sum(profile_slices(profile) * count for profile, count in profiles.items())
    for model in models if judge else ():
        if not model.mig_slices:
            value.report(BAD_MIG, f"{model.product} has no MIG", "Remove `mig`. Time-slicing goes under `sharing`.")
        elif used > model.mig_slices:
            cause = f"these profiles take {used} compute slices, and {model.product} has {model.mig_slices}"
            value["profiles"].report(BAD_MIG, cause, "List the instances of one card, not of the whole node.")
    return mig
