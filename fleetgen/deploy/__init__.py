"""Decides what is installed. Each module here has a `parts(plan)`, which yields the parts in `_parts`.

What concerns all of them is done afterwards, on the whole: so no module need know of mirrors or of the user's values.
"""

from __future__ import annotations

from fleetgen.deploy._parts import Deployment
from fleetgen.deploy._place import place
from fleetgen.deploy._raw import merge_raw_values
from fleetgen.deploy._selected import unselected
from fleetgen.deploy._summary import summary
from fleetgen.deploy._upkeep import upkeep
from fleetgen.discovery import modules
from fleetgen.plan.model import Plan


def deploy(plan: Plan) -> Deployment:
    deployment = Deployment()
    deployment.add(part for module in modules(__name__) for part in module.parts(plan))
    place(plan, deployment)
    merge_raw_values(plan, deployment)
    deployment.add([*unselected(plan, deployment), *summary(plan, deployment), *upkeep(plan, deployment)])
    return deployment
