"""Run the programs that consume the output over a spec's output."""

from __future__ import annotations

import argparse
from pathlib import Path

from fleetgen.cli._report import report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="the fleet's YAML file")


def run(options: argparse.Namespace) -> int:
    from fleetgen.compiler import compile_spec
    from fleetgen.live.verify import verify

    compiled = compile_spec(options.spec)
    report(compiled.warnings)
    passed = failed = 0
    for outcome in verify(compiled.files):
        print("FAIL" if outcome.problem else "ok  ", outcome.name, flush=True)
        report(filter(None, [outcome.problem]))
        passed, failed = passed + (not outcome.problem), failed + bool(outcome.problem)
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0)
