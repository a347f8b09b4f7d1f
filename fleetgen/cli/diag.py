"""Test the cards of a drained node with the vendor's diagnostic and a communication test, as Jobs.

The node must be cordoned, and no pod may hold a GPU there. The verdict goes into the node's labels. If the command is
stopped, the Jobs go on, and the same command resumes them. The exit status is 0 only if the verdict is `passed`.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from fleetgen.cli import kubernetes
from fleetgen.cli.messages import coloured, one_line, report, tell

if TYPE_CHECKING:
    from fleetgen.commands.operations.diag.verdicts import NodeVerdict

_COLOURS: dict[str, Literal["green", "red"]] = {"passed": "green", "failed": "red"}


def _node_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError("write a node's name as `kubectl get nodes` shows it")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", metavar="SPEC", type=Path, help="the fleet's YAML file")
    add("node", metavar="NODE", type=_node_name, help="the node's name")
    add("--cluster", help="the node's cluster, if the spec has several")
    add("--pool", help="the node's pool, if its labels do not show it")
    add(
        "--level",
        type=int,
        choices=(1, 2, 3, 4),
        default=3,
        help="1 checks only software, 2 adds memory and PCIe, 3 (the default) adds stress, and 4 takes hours",
    )
    add("--no-communication", action="store_true", help="leave out the communication test")
    add("--no-wait", action="store_true", help="start the next Job or read a finished one, and return")
    add("--format", choices=("text", "json"), default="text", help="by default, text")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--print", action="store_true", help="only print the Jobs; this needs no cluster")
    instead("--result", metavar="FILE", type=Path, help="only read a check's saved output; this needs no cluster")
    instead("--record", choices=("passed", "failed"), help="only record the verdict of a check of your own")
    add("--exit-status", metavar="N", type=int, help="with --result: the check's exit status, if you have it")
    add("--by", metavar="NAME", help="with --record: who checked the node")
    add("--note", metavar="TEXT", help="with --record: what was run")
    kubernetes.add_access(parser)


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.clusters import cluster_named
    from fleetgen.commands.operations.diag import jobs, verification
    from fleetgen.commands.operations.diag.pools import pool_of
    from fleetgen.commands.operations.diag.saved import read_saved
    from fleetgen.commands.operations.diag.suites import request_for
    from fleetgen.commands.operations.diag.verdicts import NodeVerdict
    from fleetgen.compiler import compile_spec
    from fleetgen.render.yaml_text import to_yaml

    by, note = (options.by or "").strip(), (options.note or "").strip()
    if not bool(options.record) == bool(by) == bool(note):
        options.wrong_call("--record, --by and --note go together")
    if options.exit_status is not None and not options.result:
        options.wrong_call("--exit-status needs --result")
    compiled = compile_spec(options.spec)
    report(compiled.warnings)
    clusters = [cluster.name for cluster in compiled.plan.clusters]
    if len(clusters) > 1 and not options.cluster:
        options.wrong_call(f"the spec has several clusters; give --cluster with one of: {', '.join(clusters)}")
    cluster = cluster_named(compiled.plan, options.cluster or clusters[0]).context.cluster
    client, node = kubernetes.client(options), options.node
    offline = options.print or options.result
    labels = None if offline else verification.read_node(client, node)["metadata"].get("labels", {})
    pool = pool_of(cluster, options.pool, labels)
    request = request_for(compiled.plan.fleet, cluster, pool, options.level, not options.no_communication)
    verdict: NodeVerdict | None
    if options.print:
        if request.unsupported:
            tell(request.unsupported)
            return 1
        objects = [item for check in request.checks for item in jobs.objects_for(check, node, request)]
        distinct = list({item["metadata"]["name"]: item for item in objects}.values())
        as_list = {"apiVersion": "v1", "kind": "List", "items": distinct}
        print(json.dumps(as_list, indent=2) if options.format == "json" else to_yaml(*distinct).rstrip())
        return 0
    if options.result:
        verdict = NodeVerdict(node, (read_saved(options.result, request, options.exit_status),))
    elif options.record:
        verdict = verification.record_own_check(client, node, request, options.record, by, note, int(time.time()))
    else:
        try:
            verdict = verification.verify(client, node, request, wait=0 if options.no_wait else math.inf, tell=tell)
        except KeyboardInterrupt:
            tell("Any Job goes on. Keep the node cordoned, and run the same command to resume.")
            raise
    if options.format == "json":
        print(json.dumps(verdict.data() if verdict else {"node": node, "verdict": "running", "checks": []}, indent=2))
    elif verdict:
        print(*_lines(verdict), sep="\n")
    else:
        print(f"The checks of {node} are running. Run the same command to go on.")
    return 0 if verdict and verdict.verdict == "passed" else 1


def _word(verdict: str) -> str:
    return coloured(verdict.replace("-", " "), _COLOURS.get(verdict, "yellow"), sys.stdout)


def _lines(verdict: NodeVerdict) -> Iterator[str]:
    for check in verdict.checks:
        yield f"{check.check}: {_word(check.verdict)}"
        yield from (f"  {one_line(reason)}" for reason in check.reasons)
        for card in check.cards:
            yield f"  {one_line(card.name)}: {_word(card.verdict)}"
            yield from (f"    {one_line(reason)}" for reason in card.reasons)
        yield from (f"  {one_line(note)}" for note in check.notes)
    yield f"Node {verdict.node}: {_word(verdict.verdict)}."
