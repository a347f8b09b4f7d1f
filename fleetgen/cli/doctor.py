"""Find the first broken layer between the GPUs and the dashboards. It only reads from Prometheus.

Secrets come from files, or from FLEETGEN_TOKEN and FLEETGEN_PASSWORD. Exit status 1 means that a layer is broken, or
that its check could not be run.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgen.cli import prometheus
from fleetgen.cli.messages import coloured, progress, report

if TYPE_CHECKING:
    from fleetgen.commands.doctor import Layer

_MAX_SUBJECTS, _MAX_FINDINGS, _INDENT = 8, 10, 21


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="the fleet's YAML file")
    parser.add_argument(
        "--prometheus",
        metavar="URL",
        required=True,
        type=prometheus.server_address,
        help="its address, with any path prefix",
    )
    parser.add_argument("--cluster", help="the cluster that this Prometheus is in, if the spec has several")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="by default, text")
    prometheus.add_access(parser, timeout=30)


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.doctor import examine
    from fleetgen.compiler import compile_spec

    client = prometheus.client(options, options.prometheus)
    compiled = compile_spec(options.spec)
    report(compiled.warnings)
    cluster = prometheus.chosen_cluster(options, compiled.plan)
    with progress(f"Asking {client.url}"):
        layers = list(examine(compiled, cluster, client))
    first = next((layer.name for layer in layers if layer.status == "broken"), None)
    if options.format == "json":
        about = {"cluster": cluster.name, "prometheus": client.url, "first_broken": first}
        print(json.dumps(about | {"layers": [layer.data() for layer in layers]}, indent=2))
    else:
        print(*(line for layer in layers for line in _lines(layer)), sep="\n")
        print(_verdict(first, layers))
    sys.stdout.flush()
    bugs = [layer.bug for layer in layers if layer.bug]
    report(bugs)
    return 1 if first or bugs else 0


def _verdict(first_broken: str | None, layers: Sequence[Layer]) -> str:
    if first_broken:
        return f"The first broken layer is `{first_broken}`."
    if unchecked := [f"`{layer.name}`" for layer in layers if layer.bug]:
        return f"No broken layer was found, but fleetgen failed to check {', '.join(unchecked)}."
    return "No layer is broken."


def _paragraphs(layer: Layer) -> Iterator[str]:
    from fleetgen.model.doctor import UNDECIDED

    if layer.summary:
        yield layer.summary
    for finding in layer.findings[:_MAX_FINDINGS]:
        subjects = ", ".join(finding.subjects[:_MAX_SUBJECTS])
        if len(finding.subjects) > _MAX_SUBJECTS:
            subjects += f" and {len(finding.subjects) - _MAX_SUBJECTS} more"
        yield f"{finding.evidence}: {subjects}" if subjects else f"{finding.evidence}."
        yield f"fix: {UNDECIDED if finding.candidates else finding.fix}"
        yield from (f"({number}) {cause} {check}" for number, (cause, check) in enumerate(finding.candidates, 1))
    if len(layer.findings) > _MAX_FINDINGS:
        yield "`--format json` has the other findings."


def _lines(layer: Layer) -> Iterator[str]:
    first, *others = (
        line
        for text in _paragraphs(layer)
        for line in textwrap.wrap(
            re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), 120 - _INDENT, break_long_words=False, break_on_hyphens=False
        )
    )
    status = f"{layer.status.upper() if layer.status == 'broken' else layer.status:8}"
    if layer.status != "skipped":
        status = coloured(
            status, "red" if layer.status == "broken" else "yellow" if layer.findings else "green", sys.stdout
        )
    yield f"{status}{layer.name:12} {first}"
    yield from (" " * _INDENT + line for line in others)
