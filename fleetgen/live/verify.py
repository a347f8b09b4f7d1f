"""Runs the real consumers over an output, in a temporary folder."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

import yaml

from fleetgen import names
from fleetgen.live import programs
from fleetgen.problems import Check, Problem

REJECTED = Check(
    "test/rejected", "A program that consumes the output rejects it, or an alert does not do as its test says."
)


@dataclass(frozen=True)
class Outcome:
    name: str
    problem: Problem | None = None


def verify(files: Mapping[str, bytes]) -> Iterator[Outcome]:
    """Raises at once if a program that it needs is missing."""
    routing = _alertmanager_files(files)
    files = {**files, **routing}
    for program in ("promtool", *(["amtool"] if routing else [])):
        programs.require(program)
    with tempfile.TemporaryDirectory(prefix="fleetgen-") as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(scratch)
        for path, data in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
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
        jobs += [(f"amtool check-config {path}", ("amtool", "check-config", path)) for path in routing]
        yield from pool.map(lambda job: _outcome(folder, *job), jobs)


def _alertmanager_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The whole Alertmanager configurations that the stacks' values hold, as files of their own."""
    found = {}
    for path in (path for path in files if path.endswith(f"/values/{names.STACK_CHART}.yaml")):
        if config := (yaml.safe_load(files[path]) or {}).get("alertmanager", {}).get("config"):
            found[path.replace(names.STACK_CHART, "alertmanager")] = json.dumps(config).encode()
    return found


def _under(files: Mapping[str, bytes], folder: str) -> list[str]:
    return [path for path in files if path.startswith(f"{folder}/")]


def _outcome(folder: Path, name: str, command: tuple[str, ...]) -> Outcome:
    result = programs.run(*command, cwd=folder)
    if not result.returncode:
        return Outcome(name)
    said = indent((result.stdout + result.stderr).strip()[:4000], "    ")
    fix = "Check that the spec's overrides and examples leave the alert able to fire, and to stay quiet."
    return Outcome(name, REJECTED(None, f"{name} failed:\n{said}", fix))
