"""Report a period's GPU-hours and cost by team, its utilization and its waste, from exported accounts.

The period is `--month`, or `--from` and `--to`, or else all that was exported. Every total comes with its coverage: the
share of the period that was recorded.
"""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

from fleetgen.cli.accounts import add_format, add_period, bounds, require_extra
from fleetgen.cli.messages import progress, report
from fleetgen.problems import Check

NOT_IN_CSV = Check("report/csv", "The CSV is one table of charges, so that its costs can be summed.", warning=True)


def _api_price(text: str) -> tuple[float, float]:
    number = r"[0-9]{1,6}(?:\.[0-9]{0,9})?|\.[0-9]{1,9}"
    match = re.fullmatch(f"({number})(?:,({number}))?", text)
    prices = (float(match[1]), float(match[2] or match[1])) if match else (0, 0)
    # `0,60` is more likely a decimal comma than free prompts.
    if not all(prices):
        raise argparse.ArgumentTypeError(f"`{text}` is not a price above zero, like `0.60` or `0.15,0.60`")
    return prices


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="a fleet's YAML file")
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder that `export` wrote")
    add_period(parser, month=True)
    text = "a FOCUS file (CSV, gzip or Parquet) to reconcile with. It may be repeated"
    parser.add_argument("--invoice", metavar="FILE", type=Path, action="append", default=[], help=text)
    text = "an API's price for a million tokens, or its prices for input and output, to compare inference with"
    parser.add_argument("--api-price", metavar="PRICE[,PRICE]", type=_api_price, help=text)
    add_format(parser)


def run(options: argparse.Namespace) -> int:
    start, end = bounds(options)
    require_extra("report")
    from fleetgen.commands.accounts.documents import as_csv, as_html, as_text
    from fleetgen.commands.accounts.report.answers import make_report
    from fleetgen.commands.accounts.report.csv_rows import charges_table
    from fleetgen.commands.accounts.report.json_data import as_json
    from fleetgen.commands.accounts.report.layout import document
    from fleetgen.commands.accounts.report.tokens import ApiPrice

    api_price = ApiPrice(*options.api_price) if options.api_price else None
    with progress("Reading the accounts"):
        made = make_report(options.spec, options.data, start, end, options.invoice, api_price)
    if options.format == "json":
        text = as_json(made)
    elif options.format == "csv":
        text = as_csv(charges_table(made))
    else:
        text = (as_html if options.format == "html" else as_text)(document(made))
    print(text, end="")
    sys.stdout.flush()
    report(made.warnings)
    if options.format == "csv" and api_price:
        report([NOT_IN_CSV(None, "The CSV has nothing of --api-price.", "Give another --format.")])
    return 0
