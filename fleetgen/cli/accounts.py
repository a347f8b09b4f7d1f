"""What the command lines of `export`, `report` and `forecast` share."""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from fleetgen.problems import Check, RefusedError

NO_EXTRA = Check(
    "accounts/extra", "`export`, `report` and `forecast` need DuckDB, which the extra `accounts` installs."
)

_T = TypeVar("_T")


def require_extra(command: str) -> None:
    """Refuses the call unless DuckDB is installed. Call it before importing the command's logic."""
    if importlib.util.find_spec("duckdb") is None:
        cause = f"`fleetgen {command}` needs the extra `fleetgen[accounts]`, which is not installed."
        raise RefusedError(NO_EXTRA(None, cause, 'In fleetgen\'s source folder, run `pip install ".[accounts]"`.'))


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("table", "json", "csv", "html"), default="table", help="by default, table")


def add_period(parser: argparse.ArgumentParser, month: bool = False) -> None:
    """Adds `--from` and `--to`, and perhaps `--month`. `bounds` reads them."""
    if month:
        parser.add_argument("--month", metavar="YYYY-MM", type=_month, help="a calendar month, in UTC")
    text = "the first hour: a day like 2026-11-01, or a time like 2026-11-01T06:00:00Z. Without a zone it is in UTC"
    parser.add_argument("--from", dest="start", metavar="TIME", type=_hour, help=text)
    text = "the end, which is left out: `--to 2026-12-01` ends with 30 November"
    parser.add_argument("--to", dest="end", metavar="TIME", type=_hour, help=text)


def bounds(options: argparse.Namespace) -> tuple[datetime | None, datetime | None]:
    """The start and the end that the call gives, as whole hours in UTC."""
    if month := getattr(options, "month", None):
        if options.start or options.end:
            options.wrong_call("give either --month, or --from and --to")
        return month[0], month[1]
    if options.start and options.end and options.end <= options.start:
        options.wrong_call("--to is left out of the period, so it must be at least an hour after --from")
    return options.start, options.end


def _month(text: str) -> tuple[datetime, datetime]:
    from fleetgen.commands.accounts.period import parse_month

    month = _argument(parse_month, text)
    return month.start, month.end


def _hour(text: str) -> datetime:
    from fleetgen.commands.accounts.period import parse_hour

    return _argument(parse_hour, text)


def _argument(parse: Callable[[str], _T], text: str) -> _T:
    try:
        return parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
