"""Serve a spec's fleet, simulated, to a real Prometheus, and break it.

A FAULT is a name, or NAME@WHERE to choose a node (sim-train-1), a card (sim-train-1/3) or a pod.
"""

from __future__ import annotations

import argparse
import signal
from contextlib import suppress
from pathlib import Path

from fleetgen.cli.clusters import named
from fleetgen.cli.messages import report
from fleetgen.durations import format_duration, seconds

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, nargs="?", help="the fleet's YAML file")
    parser.add_argument("--port", type=_port, default=9090, help="Prometheus' port on 127.0.0.1; 0 for any (9090)")
    parser.add_argument("--fault", action="append", default=[], help="start with this fault's alert already firing")
    parser.add_argument("--list-faults", action="store_true", help="name the faults and their alerts, and stop")
    parser.add_argument("--cluster", help="which cluster to simulate (the hub, or else the first)")
    parser.add_argument("--seed", type=int, default=0, help="for the workloads (0)")
    parser.add_argument("--history", type=_history, metavar="DURATION", help="how much past to write (6h or less)")
    running = parser.add_argument_group("for the simulator that runs at --port")
    running.add_argument("--break", dest="start", action="append", default=[], metavar="FAULT", help="start it now")
    running.add_argument("--heal", action="append", default=[], metavar="FAULT", help="end it; `all` ends each one")


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 2**16):
        raise argparse.ArgumentTypeError("a port is a number from 0 to 65535")
    return int(text)


def _history(text: str) -> int:
    from fleetgen.commands.simulate.backfill import LONGEST

    if not 0 < (length := seconds(text) or 0) <= LONGEST:
        raise argparse.ArgumentTypeError(f"give a duration such as 1d, of at most {format_duration(LONGEST)}")
    return length


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.simulate.simulation import command, simulating
    from fleetgen.compiler import compile_spec

    if orders := [*(("heal", order) for order in options.heal), *(("break", order) for order in options.start)]:
        if options.fault:
            options.wrong_call("--fault is for the start; use --break on a simulator that runs")
        for verb, order in orders:
            print(*command(options.port, verb, order), sep="\n")
        return 0
    if not options.spec:
        return _list_all() if options.list_faults else int(options.wrong_call("SPEC is needed to start a simulator"))
    compiled = compile_spec(options.spec)
    report(compiled.warnings)
    cluster = named(compiled.plan, options.cluster or compiled.plan.hub.context.name)
    if options.list_faults:
        from fleetgen.commands.simulate.faults import catalogue

        known = catalogue(cluster).values()
        return _table([(k.fault.name, k.fault.on, ", ".join(k.alerts) or "-", k.fault.summary) for k in known])
    for stop in _STOPS:
        signal.signal(stop, _interrupt)
    settings = {name: getattr(options, name) for name in ("port", "seed", "history")}
    with suppress(KeyboardInterrupt), simulating(compiled, cluster, options.fault, say=_say, **settings) as simulation:
        _say(f"Prometheus: {simulation.harness.prometheus.url}")
        simulation.watch()
    return 0


def _say(line: str) -> None:
    print(line, flush=True)


def _interrupt(*_: object) -> None:
    for stop in _STOPS:  # a second signal must not cut the cleaning up short
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt


def _list_all() -> int:
    """Which alerts a fault raises depends on the spec."""
    from fleetgen.compiler import all_packs
    from fleetgen.model import Fault

    faults = (item for pack in all_packs() for item in pack.declarations if isinstance(item, Fault))
    return _table(sorted({(fault.name, fault.on, fault.summary) for fault in faults}))


def _table(rows: list[tuple[str, ...]]) -> int:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0
