"""The flags of every command that reads from a Prometheus: its address, the credentials and the timeout."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleetgen.plan.model import ClusterPlan, Plan
    from fleetgen.promapi.client import Client


def add_access(parser: argparse.ArgumentParser, timeout: int) -> None:
    """Adds the flags that `client` reads."""
    text = f"the limit for each whole request ({timeout})"
    parser.add_argument("--timeout", metavar="SECONDS", type=_seconds, default=timeout, help=text)
    login = parser.add_mutually_exclusive_group()
    login.add_argument("--token-file", metavar="FILE", type=Path, help="a file with a bearer token")
    login.add_argument("--user", help="the user name for basic authentication")
    parser.add_argument("--password-file", metavar="FILE", type=Path, help="a file with that user's password")
    parser.add_argument(
        "--ca-file", metavar="FILE", type=Path, help="the authority that signed the server's certificate"
    )
    parser.add_argument("--tenant", help="the tenant to send as X-Scope-OrgID")


def client(options: argparse.Namespace, url: str) -> Client:
    from fleetgen.promapi import access

    if options.password_file and not options.user:
        options.wrong_call("--password-file needs --user")
    flags = ("timeout", "token_file", "user", "password_file", "ca_file", "tenant")
    return access.client(url, **{name: getattr(options, name) for name in flags})


def chosen_cluster(options: argparse.Namespace, plan: Plan) -> ClusterPlan:
    """The cluster that `--cluster` names, which a spec of one cluster does not need."""
    from fleetgen.commands.clusters import cluster_named

    clusters = [cluster.name for cluster in plan.clusters]
    if len(clusters) > 1 and not options.cluster:
        options.wrong_call(f"the spec has several clusters; give --cluster with one of: {', '.join(clusters)}")
    return cluster_named(plan, options.cluster or clusters[0])


def server_address(text: str) -> str:
    from fleetgen.promapi.access import address

    try:
        return address(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", text) or not float(text):
        raise argparse.ArgumentTypeError("give a number of seconds, above 0 and below 10000")
    return float(text)
