"""Validate specs and test their budgets, without writing anything."""

from __future__ import annotations

import argparse
from pathlib import Path

from fleetgen.cli._report import report
from fleetgen.problems import RefusedError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", metavar="SPEC", type=Path, nargs="+", help="a fleet's YAML file")


def run(options: argparse.Namespace) -> int:
    from fleetgen.compiler import compile_spec

    status = 0
    for spec in options.specs:
        try:
            compiled = compile_spec(spec)
        except RefusedError as error:
            report(error.problems)
            status = 1
        else:
            report(compiled.warnings)
            print(f"{spec}: ok, for up to {sum(cluster.site.cards for cluster in compiled.plan.clusters):,} GPUs.")
    return status
