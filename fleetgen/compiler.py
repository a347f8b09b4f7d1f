"""The stages, in order: load, plan, check, deploy, render."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fleetgen.checks import check
from fleetgen.discovery import declared
from fleetgen.load import load
from fleetgen.model import Alert, Pack
from fleetgen.plan.alerts import override_problems
from fleetgen.plan.model import Plan
from fleetgen.plan.planner import declarations_of, make_plan, of_kind
from fleetgen.problems import Problem, refuse_errors
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.section import Section
from fleetgen.targets import deploy
from fleetgen.targets.artifacts import Deployment


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    deployment: Deployment
    warnings: tuple[Problem, ...]

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        from fleetgen.render import render  # its libraries are slow to import, and `check` needs none

        return render(self.plan, self.deployment)


def all_packs() -> list[Pack]:
    return declared("fleetgen.packs", Pack)


def all_sections() -> list[Section[Any]]:
    return list(dict.fromkeys([*declared("fleetgen.spec.sections", Section), *declared("fleetgen.packs", Section)]))


def compile_spec(path: Path, packs: Sequence[Pack] | None = None) -> Compiled:
    """Raises RefusedError with every problem that it finds."""
    return compile_fleet(*load(path, all_sections()), packs)


def compile_fleet(fleet: Fleet, problems: Sequence[Problem] = (), packs: Sequence[Pack] | None = None) -> Compiled:
    contents = declarations_of(fleet, all_packs() if packs is None else packs)
    alerts = {alert.name: alert for alert in of_kind(contents, Alert)}
    warnings = refuse_errors([*problems, *override_problems(fleet, alerts)])
    plan = make_plan(fleet, contents)
    deployment = deploy(plan)
    return Compiled(plan, deployment, refuse_errors([*warnings, *check(plan), *deployment.problems]))
