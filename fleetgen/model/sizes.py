"""How large Kubernetes and the Prometheus operator let an object be, in bytes."""

from __future__ import annotations

KIB = 1024
RULE_FILE = 512 * KIB  # a PrometheusRule as the operator writes it out. It skips a larger one
DATA = 1024 * KIB  # the data of a ConfigMap or a Secret
OBJECT = 1536 * KIB  # a request to etcd, by default

_INDENT = 6  # of a rule's text in the operator's file


def text_bytes(text: str) -> int:
    """The least that a rule's query or annotation takes in the operator's file."""
    return len(text.encode()) + _INDENT * text.count("\n")


def in_kib(size: int) -> str:
    return f"{-(-size // KIB):,} KiB"
