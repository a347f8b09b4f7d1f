"""Runs promtool and amtool over an output, in a temporary folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

import yaml

from fleetgen.commands.test import hosted
from fleetgen.model.plain import ALERTMANAGER_FILE, PROMETHEUS_FILE
from fleetgen.problems import Check, Problem
from fleetgen.process import programs, servers
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.hosted.rules import RULES_PATH

REJECTED = Check(
    "test/rejected", "promtool, amtool or Helm rejects the output, or an alert does not behave as its test says."
)
_FIX = (
    "Check that the spec's overrides and examples leave the alert able to fire and to stay quiet, and that it has "
    "each label which its summary and description quote."
)


@dataclass(frozen=True)
class Outcome:
    """The result of running one program. It passed if it has no problem and was not skipped."""

    name: str
    problem: Problem | None = None
    skipped: str = ""  # why it was not run


def verify(files: Mapping[str, bytes]) -> Iterator[Outcome]:
    """Checks the rules and the routing, and runs the rule tests. A missing program is refused before any of that."""
    routing = _alertmanager_files(files) | hosted.alertmanager_file(files)
    files = {**files, **routing, **hosted.rule_file(files)}
    programs.require("promtool")
    if routing:
        programs.require("amtool")
    with servers.scratch() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        servers.unpack(files, folder)
        jobs = [
            (
                f"promtool check rules {rules}/*.yaml",
                ("promtool", "check", "rules", "--lint-fatal", *_under(files, rules)),
            )
            for rules in sorted({path.rpartition("/")[0] for path in files if Path(path).parent.name == "rules"})
        ]
        jobs += [
            (f"promtool test rules {path}", ("promtool", "test", "rules", path))
            for path in files
            if Path(path).parent.name == "tests"
        ]
        if RULES_PATH in files:
            lint = ("promtool", "check", "rules", "--lint-fatal", RULES_PATH)
            jobs.append((f"promtool check rules {RULES_PATH}", lint))
        # The credentials and the user's own files that it names exist only where Prometheus runs.
        jobs += [
            (f"promtool check config {path}", ("promtool", "check", "config", "--syntax-only", "--lint-fatal", path))
            for path in files
            if Path(path).name == PROMETHEUS_FILE
        ]
        jobs += [(f"amtool check-config {path}", ("amtool", "check-config", path)) for path in routing]
        yield from pool.map(lambda job: outcome(folder, job[0], job[1], _FIX), jobs)


def _alertmanager_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The whole Alertmanager configurations as files: the output's own, and those that the stacks' values hold."""
    found = {path: files[path] for path in files if Path(path).name == ALERTMANAGER_FILE}
    for path in (path for path in files if path.endswith(f"/values/{STACK_CHART}.yaml")):
        if config := (yaml.safe_load(files[path]) or {}).get("alertmanager", {}).get("config"):
            found[path.replace(STACK_CHART, "alertmanager")] = servers.as_json(config)
    return found


def _under(files: Mapping[str, bytes], folder: str) -> list[str]:
    return [path for path in files if path.startswith(f"{folder}/")]


def outcome(folder: Path, name: str, command: tuple[str, ...], fix: str) -> Outcome:
    """Runs a command in the folder. If it fails, the problem holds what it printed."""
    result = programs.run(*command, cwd=folder)
    if not result.returncode:
        return Outcome(name)
    said = indent((result.stdout + result.stderr).strip()[:4000], "    ")
    return Outcome(name, REJECTED(None, f"{name} failed:\n{said}", fix))
