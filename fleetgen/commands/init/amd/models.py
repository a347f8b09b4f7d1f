"""Finds the AMD model that a node's labels name."""

from __future__ import annotations

import re

from fleetgen.commands.init.cloud_labels import INSTANCE_TYPE, MODEL_LABELS
from fleetgen.commands.init.node_hardware import unnamed_model
from fleetgen.commands.init.nodes import KubernetesNode, listed
from fleetgen.load.catalogue import vendor_named
from fleetgen.spec.hardware import Model, lookup_key
from fleetgen.vendors import all_vendors
from fleetgen.vendors.amd.labels import PRESENT_LABEL
from fleetgen.vendors.amd.vendor import AMD

_DEVICE_IDS = {  # by alias: the PCI ids of the card and of its virtual function, from the operator's discovery rules
    "mi210": ("740f", "7410"),
    "mi250": ("7408", "740c"),
    "mi300x": ("74a1", "74a9", "74b5", "74bd"),
    "mi325x": ("74a5", "74b9"),
    "mi355x": ("75a3", "75b3"),
}


def labelled(node: KubernetesNode, fact: str) -> tuple[str, dict[str, int]]:
    """The label that gives one of the labeller's facts, and each value with its number of devices, or 0 if unknown.

    Where the devices differ, each value is in the key of a label that counts them. The `beta` labels always do that
    too. Such labels are left behind when the devices change, so a plain label wins.
    """
    keys = [f"{domain}/gpu.{fact}" for domain in ("amd.com", "beta.amd.com")]
    for key in keys:
        if value := node.labels.get(key):
            return key, {value: node.number(f"{keys[1]}.{value}")}
    for key in keys:
        if counts := {name: node.number(name) for name in node.labels if name.startswith(f"{key}.")}:
            values = {name.removeprefix(f"{key}."): count for name, count in counts.items()}
            return max(counts, key=counts.__getitem__), values
    return "", {}


def find_model(node: KubernetesNode) -> tuple[str, Model, list[str]]:
    """The label that names the node's model, which is empty if none does, then the model and the doubts about it."""
    (name_label, names), (id_label, ids) = labelled(node, "product-name"), labelled(node, "device-id")
    name, device_id = (max(values, key=values.__getitem__, default="") for values in (names, ids))
    doubts = []
    if len(ids) > 1 or (len(names) > 1 and not ids):
        doubts.append(f"the cards are of several models ({listed(names or ids)}), and the pool names the commonest")
    by_id = next((alias for alias, known in _DEVICE_IDS.items() if device_id in known), "")
    if model := _listed_model(name) or _listed_model(by_id):
        return name_label or id_label, model, doubts
    label, name = (name_label, name) if name else _without_labeller(node)
    if model := _listed_model(name):
        return label, model, doubts
    if not name:
        model, unnamed = unnamed_model(AMD)
        return id_label, model, doubts + unnamed
    doubts.append(f"`{name}` is not in the catalogue, so its facts under `models` are guessed from its labels")
    return label, Model(name, profiling=False, row_remap=False), doubts


def _without_labeller(node: KubernetesNode) -> tuple[str, str]:
    """A label of Node Feature Discovery or of a cloud provider that names the model, and the name."""
    for key, value in node.labels.items():
        if key.startswith(f"{PRESENT_LABEL}-mi") and value == "true":
            return key, key.removeprefix(f"{PRESENT_LABEL}-")
    for key in MODEL_LABELS:
        if vendor_named(node.labels.get(key, ""), all_vendors()) is AMD:
            return key, node.labels[key]
    in_type = re.search("(?<![a-z0-9])mi[0-9]{3}x(?![a-z0-9])", node.labels.get(INSTANCE_TYPE, "").lower())
    return (INSTANCE_TYPE, in_type[0]) if in_type else ("", "")


def _listed_model(name: str) -> Model | None:
    key = lookup_key(name, AMD.brands)
    spellings = ((model, one) for model in AMD.models() for one in (model.product, *model.aliases))
    return next((model for model, spelling in spellings if lookup_key(spelling, AMD.brands) == key), None)
