"""Write a first spec: a starter, or one that describes a cluster's nodes."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from fleetgen.cli.messages import progress, report
from fleetgen.problems import Check, RefusedError

CANNOT_CREATE = Check("init/cannot-create", "`init` only makes new files, so it cannot cost you a spec.")


def configure(parser: argparse.ArgumentParser) -> None:
    nodes = "what `kubectl get nodes -o json` or `-o yaml` prints, one Node, or its labels; `-` is standard input"
    parser.add_argument("--from-nodes", metavar="FILE", help=nodes)
    parser.add_argument("-o", "--output", metavar="SPEC", type=Path, help="a new file; without it, the spec is printed")


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.init.first_spec import starter

    text = starter() if options.from_nodes is None else _from_nodes(options.from_nodes)
    if options.output is None:
        print(text, end="")
        return 0
    try:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        with options.output.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        cause = f"cannot create {options.output}: {error.strerror}"
        raise RefusedError(CANNOT_CREATE(None, cause, "Give `-o` a new path, or leave it out to print.")) from None
    print(f"Wrote {options.output}. Read it, then run: fleetgen build {options.output} -o monitoring")
    return 0


def _from_nodes(source: str) -> str:
    from fleetgen.commands.init.first_spec import from_nodes
    from fleetgen.commands.init.nodes import read_nodes
    from fleetgen.load.read import UNREADABLE, decode

    name = "standard input" if source == "-" else source
    with progress(f"Reading {name}"):
        try:
            data = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
        except OSError as error:
            cause = f"cannot read {name}: {error.strerror}"
            raise RefusedError(UNREADABLE(None, cause, "Check the path and its permissions.")) from None
        text, warnings = from_nodes(read_nodes(decode(data, name), name))
    report(warnings)
    return text
