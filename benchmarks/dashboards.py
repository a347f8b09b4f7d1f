"""Times how long each dashboard takes to open, from a real Prometheus with a day of a large fleet's history.

The real rules run on 80 simulated cards, with 4 teams, every optional source and a few faults. The series that the
dashboards read as they open are then copied under other names until the fleet is large, and their last hour is repeated
for a day, at one sample in five minutes. So a large fleet has as many faults for its size as the small one.

A time is the median of three, and CPU is Prometheus' mean. The queries include the variables' and the annotations'. The
exit status is 1 if a dashboard is too slow, makes too many, or gets nothing for one that the 80 cards answer.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from benchmarks._fleets import compiled, conditions, cpu_seconds
from benchmarks._grafana import Answer, Opening
from fleetgen.commands.simulate import backfill, harness
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.process import servers
from fleetgen.promapi import remote_write
from fleetgen.promapi.client import Client

MOST_SECONDS, MOST_QUERIES = 3, 30
STEP = 5 * MINUTE
CARDS, TEAMS = 80, ("language", "serving", "speech", "vision")  # of the fleet that is copied
FAULTY_NODE = "sim-train-1"
FAULTS = (
    *(f"xid-hardware@{FAULTY_NODE}/0", "node-drained@sim-train-0", "fan-failed", "rack-overloaded"),
    *("idle-pod", "unschedulable-pod", "data-loader-starved", "straggler"),
)
# Each copy has its own values of these labels. A series with none of them, such as a pool's, is written once.
RENAMED = ("node", "UUID", "namespace", "pod", "team", "workload", "rack", "nvlink_domain", "model_name")
EXAMPLE = Path(__file__).parents[1] / "specs/ai-factory.yaml"


def renamed(value: str, copy: int) -> str:
    return f"{value}-c{copy}" if copy else value


def fleet(copies: int, **more: object) -> dict[str, Any]:
    spec: dict[str, Any] = yaml.safe_load(EXAMPLE.read_text(encoding="utf-8"))
    (cluster,) = spec["clusters"].values()
    cluster["pools"]["train"]["nodes"], cluster["pools"]["serve"]["nodes"] = 9 * copies, 2 * copies
    teams = (renamed(team, copy) for copy in range(copies) for team in TEAMS)
    spec["teams"] = {team: {"namespaces": [team], "quota_gpus": 32} for team in teams}
    return spec | {"budgets": {"series": "100M"}} | more


def openings(copies: int) -> dict[str, Opening]:
    """Each dashboard with long-term tiers, and again without them where it then reads other series."""
    found: dict[str, Opening] = {}
    for suffix, spec in (("", fleet(copies, retention={})), (", without tiers", fleet(copies))):
        for path, text in compiled(spec).files.items():
            name = path.removeprefix("dashboards/").removesuffix(".json")
            if path.startswith("dashboards/") and ("/" not in name or name == f"teams/{TEAMS[0]}"):
                opening = Opening.of(json.loads(text))
                if name not in found or opening.metrics != found[name].metrics:
                    found[name + suffix] = opening
    return dict(sorted(found.items()))


def simulate(client: Client, end: int) -> None:
    """Writes the history of the fleet that is copied, and has Prometheus evaluate the rules over it."""
    result = compiled(fleet(1, retention={}, collection={"interval": "1m"}))
    (cluster,) = result.plan.clusters
    injector = injector_for(cluster)
    needed = max(fault.info.age + fault.info.lead for fault in injector.start_before(FAULTS))
    extent = backfill.Extent((needed // (2 * STEP) + 2) * 2 * STEP, 2 * MINUTE, 2 * STEP)
    with harness.targets(result, cluster, injector.sim) as targets:
        backfill.backfill(client, targets, injector, extent, end)


def copied(small: Client, metric: str, end: int, copies: int) -> Iterator[tuple[Mapping[str, str], bytes]]:
    """The metric's series in the large fleet. Its last minutes keep all their samples, for what lasts only briefly."""
    for series in small.query_range(metric, end - HOUR + MINUTE, end, MINUTE):
        hour = [(at, float(value)) for at, value in series["values"]]
        coarse = [point for point in hour if point[0] % STEP == 0] or hour[:1]
        earlier = [(at - back, value) for back in range(DAY - HOUR, 0, -HOUR) for at, value in coarse]
        points = remote_write.encoded([*earlier, *sorted({*coarse, *(p for p in hour if p[0] > end - 2 * STEP)})])
        own = {label: value for label, value in series["metric"].items() if label in RENAMED}
        for copy in range(copies if own else 1):
            yield series["metric"] | {label: renamed(value, copy) for label, value in own.items()}, points


@contextmanager
def filled(folder: Path, copies: int, metrics: set[str]) -> Iterator[tuple[servers.Server, servers.Server, int]]:
    """Yields the small fleet's Prometheus, the large one's, and when their history ends.

    It writes only what the folder lacks. `written.json` names what is complete.
    """
    flags, note = (*backfill.FLAGS, "--web.enable-remote-write-receiver"), folder / "written.json"
    fresh = {"end": int(time.time()) // HOUR * HOUR, "simulated": False, "metrics": {}}
    written: dict[str, Any] = json.loads(note.read_text(encoding="utf-8")) if note.exists() else fresh
    end, done = written["end"], written["metrics"].setdefault(str(copies), [])
    with ExitStack() as stack:
        small, large = (
            stack.enter_context(servers.prometheus({}, *flags, folder=folder / name))
            for name in ("simulated", f"{copies * CARDS}-cards")
        )
        began = time.perf_counter()
        if not written["simulated"]:
            simulate(replace(small.client, timeout=600), end)
            written["simulated"] = True
        for metric in sorted(metrics.difference(done)):
            remote_write.write_encoded(replace(large.client, timeout=600), copied(small.client, metric, end, copies))
            done.append(metric)
            note.write_text(json.dumps(written), encoding="utf-8")
        series = large.client.api("status/tsdb")["headStats"]["numSeries"]
        print(f"{series:,} series of {len(done)} metrics are ready, after {time.perf_counter() - began:.0f} s.")
        yield small, large, end


def timed(opening: Opening, client: Client, end: int, chosen: Mapping[str, str]) -> tuple[float, list[Answer]]:
    began = time.perf_counter()
    answers = opening.run(client, end, STEP, chosen)
    return time.perf_counter() - began, answers


def misses(seconds: float, answers: list[Answer], on_small_fleet: list[Answer]) -> Iterator[str]:
    if seconds >= MOST_SECONDS:
        yield f"it takes {MOST_SECONDS} s or more"
    if len(answers) > MOST_QUERIES:
        yield f"it makes more than {MOST_QUERIES} queries"
    if not any(answer.samples for answer in answers):
        yield "it reads nothing"
    for answer, expected in zip(answers, on_small_fleet, strict=True):
        if not answer.series and (expected.series or answer.request.label):
            yield f"`{answer.request.name}` is empty"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cards", type=int, default=10_000, help=f"rounded up to a multiple of {CARDS}")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the data here, and use what is here already")
    parser.add_argument("--queries", action="store_true", help="also print each query's figures")
    parser.add_argument("dashboards", nargs="*", help="only those whose names begin so, such as `finance` or `teams`")
    options = parser.parse_args()
    copies = max(1, -(-options.cards // CARDS))
    wanted = {
        name: each for name, each in openings(copies).items() if name.startswith(tuple(options.dashboards or [""]))
    }
    if not wanted:
        parser.error("no dashboard has such a name")
    metrics = {metric for opening in wanted.values() for metric in opening.metrics}
    missed = []
    with servers.scratch() as scratch, filled(options.keep or scratch, copies, metrics) as (small, large, end):
        card = small.client.query(f'gpu:reporting:info{{node="{FAULTY_NODE}", gpu="0"}}', end)[0].labels
        chosen = {"cluster": card["cluster"], "node": card["node"], "uuid": card["UUID"]}
        print(f"{copies * CARDS:,} simulated cards and {copies * len(TEAMS)} teams. {conditions(large)}.")
        print(f"{'dashboard':32}{'queries':>8}{'empty':>7}{'series':>8}{'samples':>13}{'time':>9}{'CPU':>9}")
        for name, opening in wanted.items():
            cpu = cpu_seconds(large)
            runs = [timed(opening, replace(large.client, timeout=120), end, chosen) for _ in range(3)]
            cpu = (cpu_seconds(large) - cpu) / len(runs)
            seconds, answers = sorted(runs, key=lambda run: run[0])[1]
            series, samples = sum(a.series for a in answers), sum(a.samples for a in answers)
            empty = sum(not answer.series for answer in answers)
            print(f"{name:32}{len(answers):8}{empty:7}{series:8,}{samples:13,}{seconds:7.2f} s{cpu:7.2f} s", flush=True)
            for answer in answers if options.queries else ():
                print(f"  {answer.request.name[:44]:45}{answer.series:8,}{answer.samples:13,}{answer.seconds:7.2f} s")
            expected = opening.run(small.client, end, STEP, chosen)
            missed += [f"{name}: {miss}" for miss in misses(seconds, answers, expected)]
    for miss in missed:
        print(f"Missed. {miss}.")
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
