"""Forecast the daily demand for GPUs, with an 80% range and the day when capacity may run out.

It reads the accounts that `export` wrote, or any CSV file of daily figures. It states its assumptions, and how well
it would have done on the same history.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgen.cli.accounts import add_format, require_extra
from fleetgen.cli.messages import progress, report
from fleetgen.problems import refuse_errors

if TYPE_CHECKING:
    from fleetgen.commands.accounts.forecast.history import DailyHistory

_MOST_DAYS = 3660


def _days(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MOST_DAYS):
        raise argparse.ArgumentTypeError(f"`{text}` is not a number of days from 1 to {_MOST_DAYS}")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", metavar="SPEC", type=Path, nargs="?", help="a fleet's YAML file, for its pools and quotas")
    add("--data", metavar="DIR", type=Path, help="the folder that `export` wrote")
    add("--csv", metavar="FILE", type=Path, help="in place of SPEC and --data: a column of days, and one per series")
    add("--days", metavar="N", type=_days, default=90, help="how many days to forecast; by default, 90")
    add("--driver", metavar="FILE", type=Path, help="a CSV of a business figure by day, week or month, to compare with")
    add_format(parser)


def run(options: argparse.Namespace) -> int:
    if (options.spec or options.data) if options.csv else not (options.spec and options.data):
        options.wrong_call("give either SPEC and --data DIR, or --csv FILE")
    require_extra("forecast")
    from fleetgen.commands.accounts.documents import as_csv, as_html, as_text
    from fleetgen.commands.accounts.forecast.document import days_table, document
    from fleetgen.commands.accounts.forecast.outlook import outlook

    with progress("Forecasting"):
        found = outlook(_history(options), options.days, options.driver)
    if options.format == "json":
        text = found.as_json()
    elif options.format == "csv":
        text = as_csv(days_table(found))
    elif options.format == "html":
        text = as_html(document(found, charts=True))
    else:
        text = as_text(document(found, charts=False))
    print(text, end="")
    sys.stdout.flush()
    report(found.warnings)
    return 0


def _history(options: argparse.Namespace) -> DailyHistory:
    if options.csv:
        from fleetgen.commands.accounts.forecast.from_csv import read_series

        return read_series(options.csv)
    from fleetgen.commands.accounts.forecast.from_accounts import read_demand
    from fleetgen.compiler import all_sections
    from fleetgen.load import load

    fleet, problems = load(options.spec, all_sections())
    refuse_errors(problems)
    return read_demand(fleet, options.data)
