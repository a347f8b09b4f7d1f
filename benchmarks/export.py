"""Time and peak memory of `fleetgen export` on a day of 2,000 GPUs: python -m benchmarks.export

It writes a day of a simulated cluster's ledger into a real Prometheus, which takes a few minutes. It then runs the
export as a whole process, twice, and exits 1 if the first run misses the target or the GPU-hours are wrong.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks._fleets import conditions, cpu_seconds, h100_cluster
from benchmarks._ledger import Node, Pod, ledger, receiver
from benchmarks._process import cost_of
from fleetgen.commands.accounts.folder import AccountsFolder, connect
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.process import servers
from fleetgen.promapi import remote_write

SECONDS, INTERVAL, TEAMS = 60, 30, 40
PHASE = 7.3  # the second of each interval at which the ledger is evaluated


def pods_on(node: Node, holders: int, start: float, end: float) -> Iterator[Pod]:
    """Each holder's place runs one pod after another, of 20 minutes to 12 hours. A tenth of those turns are empty."""
    draw = random.Random(node.name)
    for place in range(holders):
        since = start
        while since < end:
            until, team = since + MINUTE * draw.randint(20, 720), f"t{draw.randrange(TEAMS)}"
            name = f"{node.name}-{place}-{since - start:.0f}"
            if draw.random() > 0.1:
                job = f"job-{draw.randrange(3)}" if holders <= 2 else ""
                yield Pod(name, node.name, 8 // holders, draw.random(), team, team, job, since, until)
            since = until


def measure(label: str, server: servers.Server, *arguments: object) -> float:
    before = cpu_seconds(server)
    if not (cost := cost_of("export", *arguments, "--prometheus", server.url, stdout=subprocess.DEVNULL)):
        sys.exit("The export failed.")
    of_server = cpu_seconds(server) - before
    print(f"| {label} | {cost.wall:.1f} | {cost.cpu:.1f} | {of_server:.1f} | {cost.megabytes:.0f} |", flush=True)
    return cost.wall


def exported(path: Path) -> tuple[float, float]:
    """The installed and the held GPU-hours."""
    with connect() as database:
        AccountsFolder.open(path).attach(database)
        query = "SELECT sum(gpu_seconds), sum(gpu_seconds) FILTER (team IS NOT NULL) FROM gpu_seconds"
        ((installed, held),) = database.execute(query).fetchall()
    return installed / HOUR, held / HOUR


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=250, help="of eight GPUs each")
    count = parser.parse_args().nodes
    day = (int(time.time()) // DAY - 2) * DAY
    times = [second + PHASE for second in range(day - 10 * MINUTE, day + DAY + 10 * MINUTE, INTERVAL)]
    nodes = [Node(f"gpu-{n}", provider_id=f"example:///zone/i-{n}") for n in range(count)]
    holders = (1, 1, 1, 1, 2, 2, 4, 8)
    pods = [pod for n, node in enumerate(nodes) for pod in pods_on(node, holders[n % 8], times[0] - 0.01, day + DAY)]
    held = sum(pod.gpus * max(0, min(pod.end + 0.01, day + DAY) - max(pod.start + 0.01, day)) for pod in pods) / HOUR
    with receiver() as server, servers.scratch() as folder:
        remote_write.write(replace(server.client, timeout=600), ledger(times, nodes, pods, cluster="east"))
        (folder / "fleet.yaml").write_text(json.dumps(h100_cluster(count, TEAMS)), encoding="utf-8")
        first, last = (time.strftime("%Y-%m-%d", time.gmtime(second)) for second in (day, day + DAY))
        arguments = (folder / "fleet.yaml", "-o", folder / "accounts", "--from", first, "--to", last)
        print(f"{8 * count:,} simulated GPUs and {len(pods):,} pods, at {INTERVAL} s. {conditions(server)}.\n")
        print("| Run | Wall (s) | CPU (s) | Prometheus' CPU (s) | Peak (MB) |\n|---|---|---|---|---|", flush=True)
        wall = measure("A new day", server, *arguments)
        measure("The same day again", server, *arguments)
        found, expected = exported(folder / "accounts"), (8 * count * 24, held)
        size = sum(file.stat().st_size for file in (folder / "accounts").rglob("*.parquet"))
    print(f"\nInstalled: {found[0]:,.2f} GPU-hours, of {expected[0]:,.2f}. Held: {found[1]:,.2f}, of {held:,.2f}.")
    print(f"The folder has {size / 1e6:.1f} MB.")
    return 0 if wall < SECONDS and all(map(math.isclose, found, expected)) else 1


if __name__ == "__main__":
    sys.exit(main())
