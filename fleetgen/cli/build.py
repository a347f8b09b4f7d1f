"""Compile a spec into a folder."""

from __future__ import annotations

import argparse
from pathlib import Path

from fleetgen.cli.budget import report_refusal
from fleetgen.cli.messages import progress, report
from fleetgen.problems import RefusedError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="the fleet's YAML file")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="the folder to write")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if DIR is not up to date")


def run(options: argparse.Namespace) -> int:
    from fleetgen.compiler import compile_spec
    from fleetgen.write import stale, write

    try:
        with progress(f"Checking {options.spec}"):
            compiled = compile_spec(options.spec)
    except RefusedError as error:
        report_refusal(options.spec, error)
        return 1
    report(compiled.warnings)
    with progress("Rendering"):
        files = compiled.files.rendered()
    if not options.check:
        with progress(f"Writing {len(files):,} files"):
            write(files, options.output)
        print(f"Wrote {len(files)} files. {options.output / 'README.md'} says how to install them.")
        return 0
    if problems := stale(files, options.output):
        report(problems)
        return 1
    print(f"{options.output} is up to date.")
    return 0
