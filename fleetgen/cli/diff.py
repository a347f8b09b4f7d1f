"""Say what a change to a spec does, for a pull request.

Each side is a file, a Git revision such as `main` (the other side's file as it was then), or `REVISION:PATH`.
"""

from __future__ import annotations

import argparse

from fleetgen.cli.messages import progress, report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the spec before the change")
    parser.add_argument("new", metavar="NEW", help="the spec after it")
    parser.add_argument("--format", choices=("text", "markdown"), default="text", help="by default, text")


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.diff.changes import changes
    from fleetgen.commands.diff.sides import compile_sides, is_revision
    from fleetgen.commands.diff.text import as_markdown, as_text

    if all(is_revision(side) and ":" not in side for side in (options.old, options.new)):
        options.wrong_call("neither side is a file; between two revisions, write one as REVISION:PATH")
    with progress("Comparing"):
        old, new = compile_sides(options.old, options.new)
        found = changes(old, new)
    report(new.errors)
    print(as_markdown(found) if options.format == "markdown" else as_text(found))
    return 1 if new.errors else 0
