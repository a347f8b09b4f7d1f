"""The command line: the only code that prints or exits.

Each of COMMANDS has a module here. Its docstring is its help, `configure` adds its arguments and `run` returns the
exit status. `run` imports the command's logic from `fleetgen.commands`, so that a command loads only what it uses.
`options.wrong_call(message)` ends a call whose arguments make no sense together, with status 2.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence

from fleetgen.cli import messages
from fleetgen.cli.streams import OutputError, guarded_stderr, guarded_stdout
from fleetgen.problems import RefusedError

COMMANDS = (
    *("bench", "budget", "build", "check", "diag", "diff", "doctor", "export", "forecast", "init", "remediate"),
    *("report", "schema", "simulate", "test"),
)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slow to import, so argparse's own action will not do

        print(f"fleetgen {version('fleetgen')}")
        parser.exit()


def parser(names: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="fleetgen", description="Compiles a GPU fleet's spec into its monitoring.")
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        module = importlib.import_module(f"{__name__}.{name}")
        text = module.__doc__ or ""
        command = commands.add_parser(name, help=text.splitlines()[0], description=text, allow_abbrev=False)
        module.configure(command)
        command.set_defaults(run=module.run, wrong_call=command.error)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(500_000)  # nearly all that a command makes lives until it ends, so collecting is wasted
    atexit.register(gc.freeze)
    with guarded_stderr():
        try:
            with guarded_stdout():
                return _run(arguments)
        except OutputError as error:
            if not error.reader_left:  # `fleetgen schema | head` is no cause for a message
                print(f"fleetgen: cannot write to standard output: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130


def _run(arguments: Sequence[str] | None) -> int:
    given = sys.argv[1:] if arguments is None else arguments
    options = parser([name for name in given[:1] if name in COMMANDS] or COMMANDS).parse_args(given)
    try:
        status: int = options.run(options)
    except RefusedError as error:
        messages.report(error.problems)
        return 1
    return status
