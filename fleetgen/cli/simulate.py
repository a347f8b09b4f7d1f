"""Simulate a spec's fleet on a real Prometheus, and inject faults into it.

A FAULT is a name, or NAME@WHERE to choose a node (sim-train-1), a card (sim-train-1/3) or a pod.
"""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path

from fleetgen.cli.messages import report
from fleetgen.cli.signals import interrupt_on_signals
from fleetgen.durations import format_duration, seconds


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, nargs="?", help="the fleet's YAML file")
    parser.add_argument("--port", type=_port, default=9090, help="Prometheus' port on 127.0.0.1; 0 for any (9090)")
    parser.add_argument("--fault", action="append", default=[], help="start with this fault's alert already firing")
    parser.add_argument("--list-faults", action="store_true", help="name the faults and their alerts, and stop")
    parser.add_argument("--cluster", help="which cluster to simulate (the hub, or else the first)")
    parser.add_argument("--seed", type=int, default=0, help="the random seed of the workloads (0)")
    parser.add_argument("--history", type=_history, metavar="DURATION", help="how much history to backfill (up to 6h)")
    running = parser.add_argument_group("for the simulator that runs at --port")
    running.add_argument(
        "--break", dest="start", action="append", default=[], metavar="FAULT", help="start this fault now"
    )
    running.add_argument(
        "--heal", action="append", default=[], metavar="FAULT", help="end this fault, or `all` of them"
    )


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
    if options.start or options.heal:
        return _send_commands(options)
    if options.spec:
        return _with_spec(options)
    if not options.list_faults:
        options.wrong_call("SPEC is needed to start a simulator")
    from fleetgen.commands.simulate.faults import all_faults

    _print_table(sorted({(fault.name, fault.on, fault.summary) for fault in all_faults()}))
    return 0


def _send_commands(options: argparse.Namespace) -> int:
    from fleetgen.commands.simulate.control import send_command

    if options.fault:
        options.wrong_call("--fault is for starting a simulator; use --break on one that is running")
    for verb, faults in (("heal", options.heal), ("break", options.start)):
        for fault in faults:
            print(*send_command(options.port, verb, fault), sep="\n")
    return 0


def _with_spec(options: argparse.Namespace) -> int:
    from fleetgen.commands.clusters import cluster_named
    from fleetgen.commands.simulate.faults import catalogue
    from fleetgen.commands.simulate.simulation import simulating
    from fleetgen.compiler import compile_spec

    compiled = compile_spec(options.spec)
    report(compiled.warnings)
    cluster = cluster_named(compiled.plan, options.cluster or compiled.plan.hub.context.name)
    if options.list_faults:
        faults = catalogue(cluster).values()
        _print_table([(f.fault.name, f.fault.on, ", ".join(f.alerts) or "-", f.fault.summary) for f in faults])
        return 0
    interrupt_on_signals()
    flags = {name: getattr(options, name) for name in ("port", "seed", "history")}
    with suppress(KeyboardInterrupt), simulating(compiled, cluster, options.fault, say=_say, **flags) as simulation:
        _say(f"Prometheus: {simulation.harness.prometheus.url}")
        simulation.watch()
    return 0


def _say(line: str) -> None:
    print(line, flush=True)


def _print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
