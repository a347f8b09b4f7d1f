"""Validate specs and test their budgets, without writing anything."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgen.cli.budget import report_refusal
from fleetgen.cli.messages import progress, report
from fleetgen.problems import RefusedError

if TYPE_CHECKING:
    from fleetgen.compiler import Compiled


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", metavar="SPEC", type=Path, nargs="+", help="a fleet's YAML file")
    formats = "`github` also makes each problem an annotation in GitHub Actions"
    parser.add_argument("--format", choices=("text", "github"), default="text", help=formats)
    against = "rule files, PrometheusRules and Grafana dashboards, or folders of them, to check for what they lose"
    parser.add_argument("--against", metavar="PATH", type=Path, nargs="+", action="extend", help=against)


def run(options: argparse.Namespace) -> int:
    from fleetgen.compiler import compile_spec

    if options.against and len(options.specs) > 1:
        options.wrong_call("--against takes one spec")
    status, annotate = 0, options.format == "github"
    for spec in options.specs:
        try:
            with progress(f"Checking {spec}"):
                compiled = compile_spec(spec)
        except RefusedError as error:
            report_refusal(spec, error, annotate)
            status = 1
        else:
            report(compiled.warnings, annotate)
            print(f"{spec}: ok, for up to {sum(cluster.context.cards for cluster in compiled.plan.clusters):,} GPUs.")
            if options.against:
                status = _check_against(compiled, spec, options.against, annotate)
    return status


def _check_against(compiled: Compiled, spec: Path, paths: Sequence[Path], annotate: bool) -> int:
    from fleetgen.commands.against.review import review

    with progress("Checking the queries"):
        found = review(compiled, spec, paths)
    sys.stdout.flush()
    report(found.problems, annotate)
    print(found.summary)
    if found.additions:
        print(f"\nMerge this into {spec}, adding to the lists that it has:\n\n{found.additions}", end="")
    return int(any(not problem.warning for problem in found.problems))
