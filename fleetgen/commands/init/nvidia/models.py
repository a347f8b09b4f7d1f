"""Finds the NVIDIA model that a node names, and guesses the facts of one that the catalogue lacks."""

from __future__ import annotations

import re

from fleetgen.commands.init.node_hardware import UnreadableError
from fleetgen.commands.init.nodes import KubernetesNode
from fleetgen.spec.hardware import USUAL_MIG_SLICES, Model
from fleetgen.vendors.nvidia.hardware.models import catalogue, model_key


def find_model(name: str, node: KubernetesNode, sliced: bool) -> tuple[Model, list[str]]:
    """The catalogue's model of this name or else a guessed one, and the doubts about it."""
    for model in catalogue():
        if model_key(name) in map(model_key, (model.product, *model.aliases)):
            if sliced and not model.mig_slices:
                raise UnreadableError(f"there are MIG instances, but {model.product} has no MIG")
            return model, []
    generation = node.number("nvidia.com/gpu.compute.major") or 8
    virtual = node.labels.get("nvidia.com/vgpu.present") == "true" or re.search(r"-\d+[ABCQ]$|^GRID-", name)
    data_centre = not virtual and not re.search(r"(?i)geforce|quadro|titan", name)
    has_mig = sliced or node.labels.get("nvidia.com/mig.capable") == "true"
    guessed = Model(
        product=name,
        mig_slices=USUAL_MIG_SLICES if has_mig else 0,
        profiling=data_centre and generation >= 7,
        row_remap=data_centre and generation >= 8,
    )
    return guessed, [f"`{name}` is not in the catalogue, so its facts under `models` are guessed from its labels"]
