"""A sweep as JSON and as CSV."""

from __future__ import annotations

import json
from dataclasses import asdict

from fleetgen.commands.accounts.documents import Cell, DataTable, Number
from fleetgen.commands.operations.bench.steps import SweepStep
from fleetgen.commands.operations.bench.sweep import LoadSweep
from fleetgen.spec.terms import format_time

_COUNTS = ("concurrency", "completed", "failed")
_FIGURES = (
    *("seconds", "requests_per_second", "output_tokens_per_second", "input_tokens_mean", "output_tokens_mean"),
    *("latency_mean_seconds", "latency_p95_seconds", "ttft_p50_seconds", "ttft_p95_seconds"),
    *("inter_token_p50_seconds", "inter_token_p95_seconds", "in_time_share", "good_requests_per_second"),
    *("cost_per_million_output_tokens", "cost_per_million_tokens"),
)
_DECIMALS = 6


def sweep_json(sweep: LoadSweep) -> str:
    verdict, reason = sweep.verdict
    data = {
        "verdict": verdict,
        "reason": reason,
        "ending": sweep.ending,
        "started": format_time(sweep.started),
        "endpoint": {"url": sweep.endpoint.url, "model": sweep.endpoint.model, "api": sweep.endpoint.api},
        "generator": sweep.generator or None,
        "load": asdict(sweep.load),
        "targets": asdict(sweep.targets),
        "price": asdict(sweep.price) if sweep.price else None,
        "knee_concurrency": sweep.knee.concurrency if sweep.knee else None,
        "best_on_target_concurrency": sweep.best_on_target.concurrency if sweep.best_on_target else None,
        "steps": [{**_figures(step), "failures": step.failures} for step in sweep.steps],
    }
    return json.dumps(data, indent=2) + "\n"


def steps_table(sweep: LoadSweep) -> DataTable:
    """A row for each step, under the keys of the JSON."""
    rows: list[list[Cell]] = [
        [
            *(Number(value, 0 if name in _COUNTS else _DECIMALS) for name, value in _figures(step).items()),
            sweep.price.currency if sweep.price else "",
            "true" if step is sweep.knee else "false",
        ]
        for step in sweep.steps
    ]
    return DataTable((*_COUNTS, *_FIGURES, "currency", "knee"), rows)


def _figures(step: SweepStep) -> dict[str, float | None]:
    values = {name: getattr(step, name) for name in (*_COUNTS, *_FIGURES)}
    return {name: None if value is None else round(value, _DECIMALS) for name, value in values.items()}
