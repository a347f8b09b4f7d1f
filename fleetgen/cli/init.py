"""Write a first spec: a starter, or one that describes a cluster's nodes."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from fleetgen.cli.messages import progress, report


def configure(parser: argparse.ArgumentParser) -> None:
    nodes = (
        "what `kubectl get nodes -o json` or `-o yaml` prints, one Node, or its labels; `-` is standard input. "
        "ResourceSlices and pods in the same input show DRA's cards and KAI Scheduler's fractions"
    )
    parser.add_argument("--from-nodes", metavar="FILE", help=nodes)
    parser.add_argument("-o", "--output", metavar="SPEC", type=Path, help="a new file; without it, the spec is printed")


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.init.files import create_spec, load_nodes, source_name
    from fleetgen.commands.init.first_spec import from_nodes, starter

    if options.from_nodes is None:
        text = starter()
    else:
        from fleetgen.commands.init.volume import with_volume

        with progress(f"Reading {source_name(options.from_nodes)}"):
            text, warnings = from_nodes(load_nodes(options.from_nodes))
            text = with_volume(text)
        report(warnings)
    if options.output is None:
        print(text, end="")
        return 0
    create_spec(options.output, text)
    next_command = shlex.join(["fleetgen", "build", str(options.output), "-o", "monitoring"])
    print(f"Wrote {options.output}. Read it, then run: {next_command}")
    return 0
