"""The tables of exported accounts, format 1. A later format may add tables and columns, and must still read these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

FORMAT = 1
HELD_STATES = ("busy", "stranded", "unmeasured")
UNHELD_STATES = ("free", "unavailable")


@dataclass(frozen=True)
class Column:
    type: str  # DuckDB's name for it
    doc: str


@dataclass(frozen=True)
class Table:
    """A table with a Parquet file for each cluster and day, at `<name>/<cluster>/<day>.parquet`."""

    name: str
    doc: str
    columns: Mapping[str, Column]


def _text(doc: str) -> Column:
    return Column("VARCHAR", doc)


def _number(doc: str) -> Column:
    return Column("DOUBLE", doc)


_KEY = {"hour": Column("TIMESTAMP", "The hour's start, in UTC."), "cluster": _text("The cluster.")}
_POOL = _text("The pool.")
_TEAM = _text("The team at that time.")

HOURS = Table(
    "hours",
    "Each hour of a cluster that was exported. An hour without a row is missing, and its other rows do not count.",
    {
        **_KEY,
        "recorded_seconds": _number("How much of the hour the ledger has figures for, up to 3,600."),
        "tier": _text("Where it was read: `live`, or `5m` or `1h`, which have no nodes and no workloads."),
        "currency": _text("The currency of the hour's costs."),
    },
)
GPU_SECONDS = Table(
    "gpu_seconds",
    "The fact table. A node's rows add up to its installed GPUs, times the seconds that were recorded.",
    {
        **_KEY,
        "pool": _POOL,
        "node": _text("The node. NULL from a long-term tier."),
        "team": _text("The team at that time. NULL for GPUs that nobody held."),
        "namespace": _text("The namespace. NULL for GPUs that nobody held, and from the `1h` tier."),
        "workload": _text("The job, or the pod that is in none. NULL as `namespace` is, and from the `5m` tier."),
        "state": _text("`busy`, `stranded` or `unmeasured` for held GPUs, and otherwise `free` or `unavailable`."),
        "gpu_seconds": _number("Physical GPUs, times seconds."),
        "idle_gpu_seconds": _number("The part of a `stranded` row that was idle, and could have been reclaimed."),
        "unpriced_gpu_seconds": _number("The part that had no price."),
        "cost": _number("The cost of the rest, at the effective price of that time."),
    },
)
NODE_HOURS = Table(
    "node_hours",
    "Each GPU node in each hour.",
    {
        **_KEY,
        "pool": _POOL,
        "node": _text("The node's name, which a later node may have too."),
        "provider_id": _text("The cloud's name for the machine, as Kubernetes has it. NULL without one."),
        "created": Column("TIMESTAMP", "When the node joined the cluster."),
        "model": _text("The model of its cards."),
        "gpus": _number("Its physical cards."),
        "recorded_seconds": _number("How much of the hour the ledger has figures for it."),
        "cost": _number("The cost of all its cards in those seconds. NULL without a price."),
        "pricing": _text("`on-demand`, `spot` or `committed`. NULL without a price."),
        "minimum_seconds": _number("The least time for which the node is charged."),
    },
)
WORKLOAD_HOURS = Table(
    "workload_hours",
    "How each workload used what it held in each hour.",
    {
        **_KEY,
        "team": _TEAM,
        "namespace": _text("The namespace."),
        "workload": _text("The job, or the pod that is in none."),
        "kind": _text("`training`, `inference`, `interactive` or `other`, as far as the series show it."),
        "peak_gpus": _number("The most GPUs that it held at once."),
        "peak_activity": _number("The highest mean activity of its GPUs at any moment, from 0 to 1."),
        "peak_memory": _number("The highest share of a card's or partition's memory that was in use."),
        "input_tokens": _number("The prompt tokens that it served. NULL without the inference source."),
        "output_tokens": _number("The tokens that it generated. NULL without the inference source."),
    },
)
PENDING = Table(
    "pending",
    "The GPUs that pods waited for.",
    {**_KEY, "team": _TEAM, "gpu_seconds": _number("Physical GPUs, times seconds.")},
)
UNUSED_COMMITMENTS = Table(
    "unused_commitments",
    "The committed GPUs that were paid for, and that no node had. They are in no other table.",
    {
        **_KEY,
        "pool": _POOL,
        "gpu_seconds": _number("Physical GPUs, times seconds."),
        "cost": _number("Their cost, at the commitment's price."),
    },
)

# In the order in which a day is written. `hours` is last, since its rows make the others count.
TABLES = (GPU_SECONDS, NODE_HOURS, WORKLOAD_HOURS, PENDING, UNUSED_COMMITMENTS, HOURS)
