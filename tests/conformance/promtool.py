"""Evaluates an output's rules over given series with `promtool test rules`, and returns the answers to queries."""

import itertools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.conformance.errors import OutputError
from tests.conformance.narrowing import narrowed, settings


class Query(NamedTuple):
    minute: int
    expr: str


def input_series(series, minutes):
    """Writes {selector: {minute: value}} as the `input_series` of a promtool test."""
    return [{"series": selector, "values": _values(points, minutes)} for selector, points in series.items()]


def evaluate(promtool, cluster_name, groups, inputs, queries):
    """Returns each query's answer, as a list of the labels and the value of each sample.

    promtool prints an answer only when a test fails, so each query is a test that expects no samples.
    """
    test = {
        "interval": "1m",
        "external_labels": {"cluster": cluster_name},
        "input_series": inputs,
        "promql_expr_test": [
            {"expr": f"{query.expr} # {index}", "eval_time": f"{query.minute}m"} for index, query in enumerate(queries)
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        rules = settings(narrowed(groups, [query.expr for query in queries]), Path(folder, "rules.json"))
        file = Path(folder, "test.json")
        file.write_text(json.dumps(rules | {"evaluation_interval": "1m", "tests": [test]}), encoding="utf-8")
        run = subprocess.run(
            [promtool, "test", "rules", file],
            env={**os.environ, "GOGC": "400"},  # Fewer garbage collections save a fifth of promtool's time.
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
    printed = run.stdout + run.stderr
    answers = dict(re.findall(r'# (\d+)", time: \S+,\s+exp: nil\s+got: (.*)', printed))
    if " err: " in printed or (run.returncode and not answers):
        raise OutputError(f"promtool could not evaluate the rules:\n{printed.strip()[:2000]}")
    return [_samples(answers.get(str(index), "")) for index in range(len(queries))]


def _samples(answer):
    return [
        (dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
        for labels, value in re.findall(r"\{(.*?)\} ([^,\s]+)", answer)
    ]


def _values(points, minutes):
    """Writes a series in promtool's notation, where `5x3` is a 5 that repeats three more times and `_` is a gap."""
    words = []
    for value, run in itertools.groupby(range(minutes + 1), points.get):
        first, *rest = run
        if value is None:
            words += ["stale" if first else "_", *["_"] * len(rest)]
        else:
            number = f"{value:.15g}".replace("e+", "e")
            words.append(f"{number}x{len(rest)}" if rest else number)
    return " ".join(words)
