"""Looks up a GPU model and its vendor by any spelling of the model's name."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fleetgen.memo import once_for_each
from fleetgen.problems import Check, suggest
from fleetgen.spec.hardware import USUAL_MIG_SLICES, Model, lookup_key, product_label
from fleetgen.spec.keys import vendor_key
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import Vendor
from fleetgen.vendors.unsupported import UnsupportedMaker, maker_of_model

UNKNOWN_MODEL = Check("pool/unknown-model", "The metrics that a GPU reports, and so its rules, depend on its model.")
UNSUPPORTED_MODEL = Check(
    "pool/unsupported-model", "fleetgen knows no exporter for this maker's accelerators, so it would collect nothing."
)
COLLECTS_NOTHING = Check(
    "pool/collects-nothing",
    "The pool's nodes would be taken for another vendor's, whose exporter and resources they do not have.",
    warning=True,
)
LEAVE_OUT = "Leave these nodes out of the spec, and monitor them with their maker's own tools."


def vendor_named(name: str, vendors: Sequence[Vendor]) -> Vendor | None:
    """The vendor whose brand is a word of a model's name, or else whose family is, as `mi` is in `mi300a`."""
    words = re.findall("[a-z0-9]+", name.lower())
    by_brand = (vendor for vendor in vendors if set(words) & set(vendor.brands))
    by_family = (vendor for vendor in vendors if _families(words) & _families_of(vendor))
    return next(by_brand, None) or next(by_family, None)


@once_for_each
def _families_of(vendor: Vendor) -> set[str]:
    return _families([alias for model in vendor.models() for alias in model.aliases])


def _families(words: Sequence[str]) -> set[str]:
    """The letters before each model number. One letter is too few, since many makers have an `A` or a `V` series."""
    return {match[0] for word in words if (match := re.match("[a-z]{2,}(?=[0-9]{2})", word))}


class Catalogue:
    """Every vendor's GPU models, and those under the spec's `models`, which replace any of the same name.

    A replaced model keeps its `lacks`, for which the spec has no key. It also keeps its product label, unless it is
    `recent` and the spec does not give its `vendor`: a model that joins the catalogue must not change which nodes an
    older spec selects.
    """

    def __init__(self, vendors: Sequence[Vendor], declared: Value, cautious: bool = False) -> None:
        self.cautious = cautious  # other parts of the spec may be refused if a described model changes vendor
        self.default_vendor = vendors[0]
        self.vendors = vendors
        self._earlier: dict[str, Model] = {}  # the described models that only their names take from the default vendor
        self._by_key = {
            self._key(name): (vendor, model)
            for vendor in vendors
            for model in vendor.models()
            for name in (model.product, *model.aliases)
        }
        own_keys = {self._key(name) for name, _ in declared.items()}
        for name, facts in declared.items():
            stated = self._stated_vendor(name, facts["vendor"])
            given = {key: fact for key, fact in facts.data.items() if key != "vendor"}
            vendor, listed = self._listed(name, stated)
            product, aliases = listed.product, listed.aliases
            if not stated and vendor is not self.default_vendor:
                self._earlier[self._key(name)] = Model(product_label(name), described=True, **given)
            elif not stated and listed.recent:
                product = product_label(name)
                aliases = tuple(one for one in aliases if product == listed.product and self._key(one) not in own_keys)
            model = Model(product, aliases, lacks=listed.lacks, partitions=listed.partitions, described=True, **given)
            self._by_key |= {self._key(spelling): (vendor, model) for spelling in (model.product, *model.aliases)}
        self.models = tuple(dict.fromkeys([*(model for _, model in self._by_key.values()), *self._earlier.values()]))

    def find(self, value: Value) -> tuple[Vendor, Model]:
        """The vendor and model that the value names. Reports an unknown model, and returns a placeholder for it."""
        name = value.scalar
        maker, found = self.unsupported(name), self._by_key.get(self._key(name))
        if found and maker:  # earlier releases built such a spec, perhaps for the sake of its other pools
            value.report(COLLECTS_NOTHING, f"{self._not_supported(name, maker)}, so nothing is collected", LEAVE_OUT)
        elif maker:
            value.report(UNSUPPORTED_MODEL, self._not_supported(name, maker), LEAVE_OUT)
        elif not found:
            value.report(UNKNOWN_MODEL, f"`{name}` is not a known GPU model", self._fix_for(name))
        return found or (
            vendor_named(name, self.vendors) or self.default_vendor,
            Model(name, mig_slices=USUAL_MIG_SLICES),
        )

    def earlier_reading(self, value: Value) -> Model | None:
        """The model as it was read while there was one vendor, or None if the name was then unknown."""
        vendor, model = self._by_key.get(self._key(value.scalar), (None, None))
        return model if vendor is self.default_vendor else self._earlier.get(self._key(value.scalar))

    def _listed(self, name: str, stated: Vendor | None) -> tuple[Vendor, Model]:
        """The vendor of a described model, and the model that it replaces or else one with only its name."""
        if (found := self._by_key.get(self._key(name))) and stated in (None, found[0]):
            return found
        vendor = stated or vendor_named(name, self.vendors) or self.default_vendor
        return vendor, Model(_label_value(name, vendor))

    def _stated_vendor(self, name: str, value: Value) -> Vendor | None:
        if value and (maker := self.unsupported(name)):
            value.report(UNSUPPORTED_MODEL, self._not_supported(name, maker), LEAVE_OUT)
        return next((vendor for vendor in self.vendors if value and vendor_key(vendor) == value.scalar), None)

    def unsupported(self, name: str) -> UnsupportedMaker | None:
        """The unsupported maker that a model's name shows. A vendor's brand or family in the name outweighs it."""
        return None if vendor_named(name, self.vendors) else maker_of_model(name)

    def _not_supported(self, name: str, maker: UnsupportedMaker) -> str:
        supported = " and ".join(vendor.title for vendor in self.vendors)
        return f"`{name}` is not supported: fleetgen monitors {supported} GPUs, and no {maker.title} accelerators"

    def _key(self, name: str) -> str:
        return lookup_key(name, (brand for vendor in self.vendors for brand in vendor.brands))

    def _fix_for(self, name: str) -> str:
        for vendor in self.vendors:
            if found := self._by_key.get(self._key(vendor.product_in(self._key(name).upper()))):
                return f"Write `{found[1].product}`, and describe the rest under `mig` or `sharing`."
        declare = self._how_to_describe(name)
        start = f"{self._key(name)}-"
        if variants := sorted({model.product for key, (_, model) in self._by_key.items() if key.startswith(start)}):
            return f"Did you mean {' or '.join(f'`{product}`' for product in variants)}? If not, {declare}"
        spellings = [spelling for model in self.models for spelling in (model.product, *model.aliases)]
        return f"{suggest(name, spellings, 'Check the spelling.')} If it is right, {declare}"

    def _how_to_describe(self, name: str) -> str:
        """The hint asks for the `vendor` of a name that shows none, so that no other maker's card is taken for one."""
        vendor = vendor_named(name, self.vendors)
        start = f"describe it at the top of the spec: `models: {{{_label_value(name, vendor)}: {{"
        if vendor is self.default_vendor:
            return f"{start}profiling: true}}}}`."
        if vendor:
            return f"{start}vendor: {vendor_key(vendor)}, profiling: false}}}}`, named as in `{vendor.product_label}`."
        keys = " or ".join(f"`{vendor_key(vendor)}`" for vendor in self.vendors)
        titles = " and ".join(vendor.title for vendor in self.vendors)
        return (
            f"{start}vendor: VENDOR, profiling: true}}}}`, with {keys} for VENDOR. "
            f"That holds only for {titles} cards: no other accelerator is supported."
        )


def _label_value(name: str, vendor: Vendor | None) -> str:
    """A model's name as a product label has it. Some vendors' labels have `_` between the words, and others `-`."""
    if vendor and any("_" in model.product for model in vendor.models()):
        name = "_".join(name.split())
    return product_label(name)
