"""Validate specs and test their budgets, without writing anything."""

from __future__ import annotations

import argparse
from pathlib import Path

from fleetgen.cli.messages import progress, report
from fleetgen.problems import RefusedError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", metavar="SPEC", type=Path, nargs="+", help="a fleet's YAML file")
    formats = "`github` also makes each problem an annotation in GitHub Actions"
    parser.add_argument("--format", choices=("text", "github"), default="text", help=formats)


def run(options: argparse.Namespace) -> int:
    from fleetgen.compiler import compile_spec

    status, annotate = 0, options.format == "github"
    for spec in options.specs:
        try:
            with progress(f"Checking {spec}"):
                compiled = compile_spec(spec)
        except RefusedError as error:
            report(error.problems, annotate)
            status = 1
        else:
            report(compiled.warnings, annotate)
            print(f"{spec}: ok, for up to {sum(cluster.context.cards for cluster in compiled.plan.clusters):,} GPUs.")
    return status
