"""Decides what is installed. Each module here has a `parts(plan)`, which yields the parts in `_parts`."""

from __future__ import annotations

from fleetgen.deploy._parts import Deployment, assemble
from fleetgen.discovery import modules
from fleetgen.plan.model import Plan


def deploy(plan: Plan) -> Deployment:
    return assemble(part for module in modules(__name__) for part in module.parts(plan))
