"""Scores `forecast` on public traces and on seeded synthetic series, and times it on many long series.

The traces are read from `../shared/real/samples`. docs/guides/forecast.md credits their authors. The method's
constants were chosen on these traces and series, so the scores flatter it.
"""

from __future__ import annotations

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from fleetgen.commands.accounts.forecast.backtest import BacktestScore, pooled, score_split
from fleetgen.commands.accounts.forecast.from_csv import read_series


@dataclass(frozen=True)
class Trace:
    file: str
    total: str  # the column that sums the tenants
    least_history: int
    horizons: tuple[int, ...]
    days: slice | None = None
    others: tuple[str, ...] = ()  # columns that are no tenant

    def columns(self, samples: Path) -> tuple[list[float], list[list[float]]]:
        """The total's days, and each tenant's."""
        series = read_series(samples / self.file).series
        values = {name: list(one.values.values())[self.days or slice(None)] for name, one in series.items()}
        return values.pop(self.total), [days for name, days in values.items() if name not in self.others]

    def score(self, columns: Iterable[Sequence[float]], horizon: int, every: int = 1) -> BacktestScore:
        """Forecasts from each day that has the least history before it and a whole horizon after it."""
        return pooled(
            score_split(range(len(values)), values, split, horizon)
            for values in columns
            for split in range(self.least_history, len(values) - horizon + 1, every)
        )


TRACES = (
    Trace("helios-earth-assigned-daily.csv", "total", 28, (28, 56, 90)),
    Trace("helios-venus-assigned-daily.csv", "total", 28, (28, 56, 90)),
    Trace("itp-held-daily.csv", "held", 14, (14, 28), days=slice(1, 57)),  # its first and last days lack jobs
    Trace("helios-earth-held-hourly.csv", "held", 10, (7, 14), others=("assigned", "pending")),
)

# Each gives a day's figure from the day's number and the day before.
SYNTHETIC: dict[str, Callable[[random.Random, int, float], float]] = {
    "noise": lambda chance, day, before: chance.gauss(300, 24),
    "lasting noise": lambda chance, day, before: 300 + 0.7 * (before - 300) + chance.gauss(0, 24),
    "random walk": lambda chance, day, before: before + chance.gauss(0, 4),
    "rare steps": lambda chance, day, before: before * (chance.uniform(0.7, 1.4) if chance.random() < 0.03 else 1),
    "bursts": lambda chance, day, before: chance.expovariate(1 / 300) if chance.random() < 0.3 else before / 2,
    "trend": lambda chance, day, before: chance.gauss(300 + 1.5 * day, 18),
    "weekly": lambda chance, day, before: chance.gauss(300 if day % 7 < 5 else 180, 12),
    "trend and weekly": lambda chance, day, before: chance.gauss((300 + 2 * day) * (1 if day % 7 < 5 else 0.6), 12),
    "compound growth": lambda chance, day, before: 300 * 1.005**day * chance.gauss(1, 0.03),
}


def synthetic(kind: str, seed: int, days: int) -> list[float]:
    chance, values = random.Random(f"{kind} {seed}"), [300.0]
    for day in range(days):
        values.append(max(0.0, SYNTHETIC[kind](chance, day, values[-1])))
    return values[1:]


def _row(*labels: object, score: BacktestScore) -> str:
    figures = f"{score.splits:,}", f"{score.range_held:.0%}", f"{score.error:.1%}", f"{score.baseline_error:.1%}"
    return f"| {' | '.join(map(str, (*labels, *figures)))} |"


def _real(samples: Path) -> Iterator[str]:
    yield "| Trace | Series | Days ahead | Forecasts | Range held | Error | Last week's mean |\n" + "|---" * 7 + "|"
    for trace in TRACES:
        total, tenants = trace.columns(samples)
        for horizon in trace.horizons:
            scores = {"total": trace.score([total], horizon), "tenants": trace.score(tenants, horizon)}
            for name, score in {"**all**": pooled(scores.values()), **scores}.items():
                yield _row(trace.file, name, horizon, score=score)


def _invented(history: int = 120, horizon: int = 90) -> Iterator[str]:
    yield f"| {history} days, then {horizon} | Forecasts | Range held | Error | Last week's mean |\n" + "|---" * 5 + "|"
    days = range(history + horizon)
    for kind in SYNTHETIC:
        scores = (score_split(days, synthetic(kind, seed, len(days)), history, horizon) for seed in range(200))
        yield _row(kind, score=pooled(scores))


def _timed(series: int = 500, days: int = 730) -> Iterator[str]:
    kinds = itertools.islice(itertools.cycle(SYNTHETIC), series)
    columns = [synthetic(kind, seed, days) for seed, kind in enumerate(kinds)]
    lines = [",".join(["day", *(f"team-{index}" for index in range(series))])]
    for day, values in enumerate(zip(*columns, strict=True)):
        lines.append(",".join([str(date(2025, 1, 1) + timedelta(day)), *(f"{value:.2f}" for value in values)]))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "demand.csv")
        file.write_text("\n".join(lines), encoding="utf-8")
        command = [sys.executable, "-m", "fleetgen", "forecast", "--csv", str(file), "--format", "json"]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    yield f"{series} series of {days} days, from CSV to JSON: {time.perf_counter() - start:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=Path, default=Path(__file__).resolve().parents[2] / "shared/real/samples")
    samples = parser.parse_args().samples
    real = _real(samples) if samples.is_dir() else [f"{samples} is missing, so no real trace is scored."]
    for lines in (real, _invented(), _timed()):
        print(*lines, sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
