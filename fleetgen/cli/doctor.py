"""Find the first quiet layer between the GPUs and the dashboards. It only reads.

Secrets come from files, or from FLEETGEN_TOKEN and FLEETGEN_PASSWORD. Exit status 1 means that a layer is broken.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgen.cli.clusters import named
from fleetgen.cli.messages import coloured, progress, report

if TYPE_CHECKING:
    from fleetgen.commands.doctor import Layer

_MAX_SUBJECTS, _MAX_FINDINGS, _INDENT = 8, 10, 21


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="the fleet's YAML file")
    parser.add_argument("--prometheus", metavar="URL", required=True, type=_address, help="with any path prefix")
    parser.add_argument("--cluster", help="whose Prometheus it is, if the spec has several clusters")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--timeout", metavar="SECONDS", type=_seconds, default=30, help="for each request (30)")
    login = parser.add_mutually_exclusive_group()
    login.add_argument("--token-file", metavar="FILE", type=Path, help="a bearer token")
    login.add_argument("--user", help="for basic authentication")
    parser.add_argument("--password-file", metavar="FILE", type=Path, help="that user's password")
    parser.add_argument("--ca-file", metavar="FILE", type=Path, help="the authority that signed its certificate")
    parser.add_argument("--tenant", help="sent as X-Scope-OrgID")


def _address(text: str) -> str:
    from fleetgen.promapi.access import address

    try:
        return address(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", text) or not float(text):
        raise argparse.ArgumentTypeError("give a number of seconds, above 0 and below 10000")
    return float(text)


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.doctor import examine
    from fleetgen.compiler import compile_spec
    from fleetgen.promapi import access

    if options.password_file and not options.user:
        options.wrong_call("--password-file needs --user")
    settings = ("timeout", "token_file", "user", "password_file", "ca_file", "tenant")
    client = access.client(options.prometheus, **{name: getattr(options, name) for name in settings})
    compiled = compile_spec(options.spec)
    report(compiled.warnings)
    clusters = [cluster.name for cluster in compiled.plan.clusters]
    if len(clusters) > 1 and not options.cluster:
        options.wrong_call(f"the spec has several clusters; give --cluster with one of: {', '.join(clusters)}")
    cluster = named(compiled.plan, options.cluster or clusters[0])
    with progress(f"Asking {client.url}"):
        layers = list(examine(compiled, cluster, client))
    first = next((layer.name for layer in layers if layer.status == "broken"), None)
    if options.format == "json":
        about = {"cluster": cluster.name, "prometheus": client.url, "first_broken": first}
        print(json.dumps(about | {"layers": [asdict(layer) for layer in layers]}, indent=2))
    else:
        print(*(line for layer in layers for line in _lines(layer)), sep="\n")
        print(f"The first broken layer is `{first}`." if first else "No layer is broken.")
    return int(first is not None)


def _lines(layer: Layer) -> Iterator[str]:
    paragraphs = [layer.summary] * bool(layer.summary)
    for finding in layer.findings[:_MAX_FINDINGS]:
        more = len(finding.subjects) - _MAX_SUBJECTS
        subjects = ", ".join(finding.subjects[:_MAX_SUBJECTS]) + f" and {more} more" * (more > 0)
        paragraphs += [f"{finding.evidence}: {subjects}" if subjects else f"{finding.evidence}.", f"fix: {finding.fix}"]
    paragraphs += ["`--format json` has the other findings."] * (len(layer.findings) > _MAX_FINDINGS)
    first, *others = (
        line
        for text in paragraphs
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
