"""Renders the output's README and runbooks from their Jinja templates."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fleetgen.model import Alert, Runbook
from fleetgen.plan.model import Plan
from fleetgen.render.yaml_text import NOTICE
from fleetgen.targets.artifacts import Deployment


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["notice"] = NOTICE
    return environment


def readme(plan: Plan, deployment: Deployment) -> str:
    return _templates().get_template("README.md.j2").render(plan=plan, deployment=deployment)


def runbook(alert: Alert, text: Runbook) -> str:
    return _templates().get_template("runbook.md.j2").render(alert=alert, runbook=text)
