"""Runs `fleetgen bench` on the stand-in for its load generator."""

import json
import os
import shlex
import sys

from tests.support.commands import fleetgen, script
from tests.support.specs import ROOT

CALL = ("bench", "--url", "http://127.0.0.1:8000", "--model", "m", "--rounds", "2")
CALL += ("--input-tokens", "300", "--output-tokens", "100")


def environment(folder, faults=None, **variables):
    """The environment in which `aiperf` is the stand-in, and temporary files go under `folder`/tmp."""
    command = shlex.join([sys.executable, "-IS", str(ROOT / "tests/support/aiperf_stand_in.py")])
    script(folder / "bin/aiperf", f'exec {command} "$@"')
    (folder / "tmp").mkdir(exist_ok=True)
    return os.environ | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "TMPDIR": str(folder / "tmp"),
        "FLEETGEN_API_KEY": "",
        "STAND_IN_CALLS": str(folder / "calls"),
        "STAND_IN_FAULTS": json.dumps(faults or {}),
        **variables,
    }


def bench(folder, *flags, faults=None, **variables):
    return fleetgen(*CALL, *flags, env=environment(folder, faults, **variables))


def generator_calls(folder):
    path = folder / "calls"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
