"""Show a spec's series, memory, disk and cost, or what they would be after a change.

For a spec that is over its budgets, it prints the figures and the ways under, and then exits with 1. Any other error
refuses the spec, as `check` does. With `--prometheus`, it compares one cluster's budget with that server, which it only
reads. Secrets come from files, or from FLEETGEN_TOKEN and FLEETGEN_PASSWORD.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgen.cli import prometheus
from fleetgen.cli.messages import progress, report
from fleetgen.durations import DAY, HOUR, MINUTE, YEAR, format_duration, seconds

if TYPE_CHECKING:
    from fleetgen.commands.budget.live_report import LiveReport
    from fleetgen.commands.budget.report import BudgetReport
    from fleetgen.problems import RefusedError

_OF_A_SERVER = ("cluster", "token-file", "user", "password-file", "ca-file", "tenant")
_LABEL, _KEY = "[A-Za-z][A-Za-z0-9_]*", "[A-Za-z0-9][A-Za-z0-9._/-]*"


def _duration(text: str, minimum: int = 1, maximum: int = 100 * YEAR) -> int:
    if not minimum <= (duration := seconds(text) or 0) <= maximum:
        raise argparse.ArgumentTypeError(
            f"`{text}` is not a duration from {format_duration(minimum)} to {format_duration(maximum)}"
        )
    return duration


def _parts(text: str, pattern: str, example: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(pattern, text)):
        raise argparse.ArgumentTypeError(f"`{text}` is not like {example}")
    return match.groups("")


def _label(text: str) -> tuple[str, int | None, int | None]:
    """A label's name, and either how many values it has at a time or how many seconds each value lasts."""
    example = "`job_id`, `job_id=30m` or `model_name=20`"
    name, values, lasts = _parts(text, f"({_LABEL})(?:=([1-9][0-9]{{0,8}})|=([0-9.]+[a-z].*))?", example)
    return name, int(values) if values else None, _duration(lasts) if lasts else None


def _counted(minimum: int, example: str) -> Callable[[str], tuple[str, int]]:
    def convert(text: str) -> tuple[str, int]:
        name, count = _parts(text, f"({_KEY})=([{minimum}-9][0-9]{{0,6}})", example)
        return name, int(count)

    return convert


def _retention(text: str) -> tuple[str, int]:
    tier, length = _parts(text, "(raw|5m|1h)=(.+)", "`raw=3d`, `5m=30d` or `1h=5y`")
    return tier, _duration(length, 2 * HOUR if tier == "raw" else DAY)


def _factor(text: str) -> float:
    return float(_parts(text, r"(?=.*[1-9])([0-9]{1,4}(?:\.[0-9]{1,4})?)x?", "`2` or `0.5`")[0])


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="a fleet's YAML file")
    parser.add_argument("--format", choices=("table", "json", "markdown"), default="table", help="by default, table")
    parser.add_argument(
        "--prometheus", metavar="URL", type=prometheus.server_address, help="a live server to compare the budget with"
    )
    parser.add_argument("--cluster", help="the cluster that this Prometheus is in, if the spec has several")
    prometheus.add_access(parser, timeout=30)
    add = parser.add_argument_group("what-ifs", "They can be combined, and the first four repeated.").add_argument
    add(
        "--add-label",
        metavar="NAME[=DURATION|=COUNT]",
        type=_label,
        action="append",
        default=[],
        help="one more label on the exporter's series. With `job_id=30m` it has one value at a time, which changes "
        "every 30 minutes (by default, with each pod). With `model_name=20` it has 20 at once, and multiplies them",
    )
    for flag, metavar, convert, text in (
        ("--pod-label", "KEY=VALUES", _counted(1, "`app=50`"), "one more entry of `pod_labels`"),
        ("--keep", "TIER=DURATION", _retention, "another retention for raw, 5m or 1h"),
        ("--nodes", "[CLUSTER/]POOL=COUNT", _counted(0, "`train=400`"), "another size for a pool"),
    ):
        add(flag, metavar=metavar, type=convert, action="append", default=[], help=text)
    add("--grow", metavar="FACTOR", type=_factor, help="multiply the nodes of every pool")
    add(
        "--interval",
        metavar="DURATION",
        type=lambda text: _duration(text, 1, 2 * MINUTE),
        help="another scrape interval",
    )


def run(options: argparse.Namespace) -> int:
    from fleetgen.budget.what_if import WhatIf
    from fleetgen.commands.budget.report import budget_report

    what_if = WhatIf(
        churning={name: lasts for name, values, lasts in options.add_label if not values},
        multiplying={name: values for name, values, _ in options.add_label if values},
        pod_labels=dict(options.pod_label),
        interval=options.interval,
        kept=dict(options.keep),
        nodes=dict(options.nodes),
        growth=options.grow,
    )
    budget: BudgetReport | LiveReport
    if options.prometheus:
        if what_if != WhatIf():
            options.wrong_call("--prometheus compares the spec as it is written, and takes no what-if")
        budget = _compared(options)
    else:
        if flag := next((flag for flag in _OF_A_SERVER if getattr(options, flag.replace("-", "_"))), None):
            options.wrong_call(f"--{flag} needs --prometheus")
        with progress(f"Estimating {options.spec}"):
            budget = budget_report(options.spec, what_if)
    print(budget.as_json() if options.format == "json" else budget.as_tables(options.format == "markdown"), end="")
    sys.stdout.flush()
    report(budget.compiled.problems)
    return 1 if budget.compiled.errors else 0


def _compared(options: argparse.Namespace) -> LiveReport:
    from fleetgen.commands.budget.live_report import live_report
    from fleetgen.compiler import compile_spec

    client = prometheus.client(options, options.prometheus)
    compiled = compile_spec(options.spec, tolerate="over budget")
    cluster = prometheus.chosen_cluster(options, compiled.plan)
    with progress(f"Asking {client.url}"):
        return live_report(options.spec, compiled, cluster, client)


def report_refusal(spec: Path, error: RefusedError, annotate: bool = False) -> None:
    """Prints why a spec was refused and, if only for its budgets, the ways under them."""
    from fleetgen.budget.overruns import Overrun

    report(error.problems, annotate)
    if all(problem.warning or isinstance(problem, Overrun) for problem in error.problems):
        from fleetgen.commands.budget.report import ways_under_text

        with progress("Trying the ways under the budget"):
            text = ways_under_text(spec)
        print(text and f"\n{text}", end="", file=sys.stderr)
