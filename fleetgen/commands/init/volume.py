"""Gives a first spec a volume that fits its fleet, since a claim keeps the size that it was made with."""

from __future__ import annotations

import math
from pathlib import Path

from fleetgen.budget.sizing import cluster_sizing, with_room
from fleetgen.commands.init.first_spec import BUDGETS_HINT
from fleetgen.compiler import all_packs, all_sections
from fleetgen.load import load
from fleetgen.plan.planner import make_plan, packs_for
from fleetgen.problems import RefusedError, refuse_errors

_BUDGETS = """\
budgets:
  volumes_gib: {{raw: {size}}}  # Prometheus needs about {needed} GiB for these nodes; the rest is room to grow
  # series: {series}M  # a spec that would store more is refused
"""


def with_volume(text: str) -> str:
    """The spec with a size for Prometheus' volume, unless the default has room enough."""
    try:
        fleet, problems = load(Path("fleet.yaml"), all_sections(), text=text)
        refuse_errors(problems)
        (cluster,) = make_plan(fleet, packs_for(fleet, all_packs())).clusters
    except RefusedError:  # the user can mend the spec, and its build says how
        return text
    sizing = cluster_sizing(cluster)
    if (size := with_room(sizing.needed_gib)) <= sizing.claim_gib:
        return text
    millions = math.ceil(1.5 * sizing.series / 1e6)
    return text.removesuffix(BUDGETS_HINT) + _BUDGETS.format(size=size, needed=sizing.needed_gib, series=millions)
