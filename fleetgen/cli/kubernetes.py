"""The flags of every command that reaches a Kubernetes cluster."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleetgen.commands.operations.cluster import KubeClient


def add_access(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `client` reads."""
    parser.add_argument("--kubeconfig", metavar="FILE", type=Path, help="the kubeconfig (kubectl's default)")
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig's context (its current one)")


def client(options: argparse.Namespace) -> KubeClient:
    from fleetgen.commands.operations.cluster import KubeClient

    return KubeClient(options.kubeconfig, options.context)
