"""The text of the DRA exporter for one cluster: `script.py`, with the cluster's settings written in."""

from __future__ import annotations

import json
import re
from functools import cache

from fleetgen.model import ClusterContext
from fleetgen.model.dra_exporter import dra_pools
from fleetgen.spec.hardware import USUAL_MIG_SLICES

_SETTINGS = re.compile(r"(?m)(?<=^SETTINGS: GpuFacts = ).*$")


@cache
def _source() -> str:
    from importlib import resources  # slow to import

    return resources.files(__package__).joinpath("script.py").read_text(encoding="utf-8")


def script_text(context: ClusterContext) -> str:
    pools = dra_pools(context)
    pool_slices = {model.mig_slices for pool in pools for model in pool.models if model.mig_slices}
    settings = {
        "drivers": {pool.vendor.dra_driver: dict(pool.vendor.dra_classes) for pool in pools},
        "model_slices": {model.product: model.mig_slices for model in context.fleet.models if model.mig_slices},
        "usual_slices": USUAL_MIG_SLICES,
        "pool_slices": pool_slices.pop() if len(pool_slices) == 1 else USUAL_MIG_SLICES,
    }
    before, after = _SETTINGS.split(_source())
    return before + json.dumps(settings, indent=4, sort_keys=True) + after  # JSON of text and numbers is Python too
