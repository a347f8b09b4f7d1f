"""Run promtool, amtool and Helm over a spec's output.

Helm takes the charts from --charts, or else from a repository that it has already. Without either they are skipped.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from itertools import chain
from pathlib import Path

from fleetgen.cli.messages import coloured, report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="the fleet's YAML file")
    parser.add_argument("--charts", metavar="DIR", type=Path, help="a folder with the charts, as `helm pull` left them")


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.test.helm import render_charts
    from fleetgen.commands.test.verify import verify
    from fleetgen.compiler import compile_spec

    if options.charts and not options.charts.is_dir():
        options.wrong_call(f"--charts: {options.charts} is not a folder")
    compiled = compile_spec(options.spec)
    report(compiled.warnings)
    counts: Counter[str] = Counter()
    for outcome in chain(verify(compiled.files), render_charts(compiled, options.charts)):
        verdict = "failed" if outcome.problem else "skipped" if outcome.skipped else "passed"
        counts[verdict] += 1
        mark = coloured("FAIL", "red", sys.stdout) if outcome.problem else "skip" if outcome.skipped else "ok  "
        print(mark, f"{outcome.name}: {outcome.skipped}" if outcome.skipped else outcome.name, flush=True)
        if outcome.problem:
            report([outcome.problem])
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] else 0
