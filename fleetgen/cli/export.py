"""Add the finished hours that a folder of accounts lacks, as Parquet. It only reads from Prometheus.

Give --prometheus for each server with a part of the history: each replica of each cluster, and the long-term tiers.
Secrets come from files, or from FLEETGEN_TOKEN and FLEETGEN_PASSWORD. It is safe to stop it, and to run it again.
Exit status 1 means that a server failed or had no ledger, or that the folder cannot be used.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from fleetgen.cli import accounts, prometheus
from fleetgen.cli.messages import report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="the fleet's YAML file")
    parser.add_argument(
        "--prometheus",
        metavar="URL",
        required=True,
        action="append",
        type=prometheus.server_address,
        help="a server's address, with any path prefix; give it once for each server",
    )
    parser.add_argument("-o", "--output", metavar="DIR", required=True, type=Path, help="the folder of accounts")
    accounts.add_period(parser)
    prometheus.add_access(parser, timeout=120)


def run(options: argparse.Namespace) -> int:
    start, end = accounts.bounds(options)
    clients = [prometheus.client(options, url) for url in dict.fromkeys(options.prometheus)]
    accounts.require_extra("export")
    from fleetgen.commands.accounts.export import export
    from fleetgen.compiler import all_sections
    from fleetgen.load import load
    from fleetgen.problems import refuse_errors

    fleet, problems = load(options.spec, all_sections())
    report(refuse_errors(problems))
    outcome = export(fleet, clients, options.output, start, end, say=_say)
    for line in outcome.lines():
        print(line)
    sys.stdout.flush()
    report(outcome.problems)
    return 0 if all(problem.warning for problem in outcome.problems) else 1


def _say(message: str) -> None:
    print("".join(char if char.isprintable() else " " for char in message), file=sys.stderr, flush=True)
