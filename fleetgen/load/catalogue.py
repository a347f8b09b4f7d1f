"""Looks up a GPU model and its vendor by any spelling of the model's name."""

from __future__ import annotations

from collections.abc import Sequence

from fleetgen.problems import Check, suggest
from fleetgen.spec.hardware import USUAL_MIG_SLICES, Model, lookup_key, product_label
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import Vendor

UNKNOWN_MODEL = Check("pool/unknown-model", "The metrics that a GPU reports, and so its rules, depend on its model.")


class Catalogue:
    """Every vendor's GPU models, and those under the spec's `models`, which replace any of the same name.

    A replaced model keeps its `lacks`, for which the spec has no key. It also keeps its product label, unless it is
    `recent`: a model that joins the catalogue must not change which nodes an older spec selects.
    """

    def __init__(self, vendors: Sequence[Vendor], declared: Value) -> None:
        self.default_vendor = vendors[0]
        self._vendors = vendors
        self._by_key = {
            self._key(name): (vendor, model)
            for vendor in vendors
            for model in vendor.models()
            for name in (model.product, *model.aliases)
        }
        own_keys = {self._key(name) for name, _ in declared.items()}
        for name, facts in declared.items():
            vendor, listed = self._by_key.get(self._key(name), (self.default_vendor, Model(product_label(name))))
            product, aliases = listed.product, listed.aliases
            if listed.recent:
                product = product_label(name)
                aliases = tuple(one for one in aliases if product == listed.product and self._key(one) not in own_keys)
            model = Model(product, aliases, lacks=listed.lacks, described=True, **facts.data)
            self._by_key |= {self._key(spelling): (vendor, model) for spelling in (model.product, *model.aliases)}
        self.models = tuple(dict.fromkeys(model for _, model in self._by_key.values()))

    def find(self, value: Value) -> tuple[Vendor, Model]:
        """The vendor and model that the value names. Reports an unknown model, and returns a placeholder for it."""
        if found := self._by_key.get(self._key(value.scalar)):
            return found
        value.report(UNKNOWN_MODEL, f"`{value.scalar}` is not a known GPU model", self._fix_for(value.scalar))
        return self.default_vendor, Model(value.scalar, mig_slices=USUAL_MIG_SLICES)

    def _key(self, name: str) -> str:
        return lookup_key(name, (brand for vendor in self._vendors for brand in vendor.brands))

    def _fix_for(self, name: str) -> str:
        for vendor in self._vendors:
            if found := self._by_key.get(self._key(vendor.product_in(self._key(name).upper()))):
                return f"Write `{found[1].product}`, and describe the rest under `mig` or `sharing`."
        declare = f"describe it at the top of the spec: `models: {{{product_label(name)}: {{profiling: true}}}}`."
        start = f"{self._key(name)}-"
        if variants := sorted({model.product for key, (_, model) in self._by_key.items() if key.startswith(start)}):
            return f"Did you mean {' or '.join(f'`{product}`' for product in variants)}? If not, {declare}"
        spellings = [spelling for model in self.models for spelling in (model.product, *model.aliases)]
        return f"{suggest(name, spellings, 'Check the spelling.')} If it is right, {declare}"
