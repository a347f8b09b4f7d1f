"""Writes a repair plan as YAML, and reads back only a file that is exactly as it was written."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from fleetgen.commands.operations.remediate.plan import RepairPlan
from fleetgen.commands.operations.remediate.records import from_data
from fleetgen.problems import Check, Position, RefusedError
from fleetgen.render.yaml_text import block

CANNOT_WRITE = Check("remediate/cannot-write", "A plan replaces only an earlier plan, never another file.")
BAD_PLAN = Check("remediate/bad-plan", "Only the plan that fleetgen wrote, and that the approver read, is applied.")

FORMAT = 1
_HEADING = "# A repair plan by `fleetgen remediate`."
_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_BYTES = 64 * 2**20
_PLAN_AGAIN = "Plan again. `--node` limits a plan to some nodes, and the spec's `remediation` sets the policy."


def write_plan(plan: RepairPlan, path: Path) -> None:
    body = f"{_HEADING} An edited plan is refused.\n{block({'format': FORMAT, **dataclasses.asdict(plan)})}"
    staged = path.parent / f".{path.name}.{os.getpid()}"
    try:
        if os.path.lexists(path) and not _replaceable(path):
            raise RefusedError(CANNOT_WRITE(None, f"{path} exists, and is not a plan.", "Give `-o` another path."))
        staged.write_bytes(f"{body}checksum: {_checksum(body)}\n".encode())
        staged.replace(path)
    except OSError as error:
        with suppress(OSError):
            staged.unlink()
        fix = "Give `-o` a file in a folder that you can write to."
        raise RefusedError(CANNOT_WRITE(None, f"Cannot write {path}: {error.strerror}.", fix)) from None


def _replaceable(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADING)) in (b"", _HEADING.encode())


def read_plan(path: Path) -> tuple[RepairPlan, str]:
    """The plan and its id, which is the start of its checksum. A checksum shows an edit, and is no signature."""

    def refused(cause: str, fix: str = _PLAN_AGAIN) -> RefusedError:
        return RefusedError(BAD_PLAN(Position(str(path)), cause, fix))

    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    except OSError as error:
        raise refused(f"The plan cannot be read: {error.strerror}.", "Correct the path.") from None
    if not text.startswith(_HEADING):
        raise refused("This file is not a plan.", "Give `--apply` the file that `fleetgen remediate -o` wrote.")
    if (version := re.search(r"(?m)^format: (\d+)$", text)) and version[1] != str(FORMAT):
        cause = f"The plan has format {version[1]}, and this fleetgen reads format {FORMAT}."
        raise refused(cause, "Plan and apply with one version of fleetgen.")
    body, _, stated = text.rpartition("checksum: ")
    if stated.strip() != _checksum(body):
        raise refused("The plan was edited or damaged after it was written: its checksum does not match.")
    try:
        return from_data(RepairPlan, yaml.load(body, _Loader)), _checksum(body).removeprefix("sha256:")[:12]
    except (yaml.YAMLError, ValueError) as error:
        raise refused(f"The plan is not as fleetgen writes one: {error}") from None


def _checksum(body: str) -> str:
    return f"sha256:{hashlib.sha256(body.encode()).hexdigest()}"
