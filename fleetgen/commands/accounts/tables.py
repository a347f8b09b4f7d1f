"""The tables of exported accounts, format 1. A later format may add tables and columns, and must still read these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

FORMAT = 1
HELD_STATES = ("busy", "stranded", "unmeasured")
UNHELD_STATES = ("free", "unavailable")
TIERS = ("live", "5m", "1h")  # from the finest to the coarsest


@dataclass(frozen=True)
class Column:
    type: str  # DuckDB's name for it
    doc: str
    # The SQL that merges its values, which stand for `{}`, in rows that are parts of one row. None for a key.
    merge: str | None = None


@dataclass(frozen=True)
class Table:
    """A table with a Parquet file for each cluster and day, at `<name>/<cluster>/<day>.parquet`."""

    name: str
    doc: str
    columns: Mapping[str, Column]


@dataclass(frozen=True)
class Dimension:
    """A table in one file, `<name>.parquet`, that lists what another table has had in any hour."""

    name: str
    doc: str
    source: Table
    key: tuple[str, ...]  # the columns that join it to the fact table
    columns: Mapping[str, Column]


def _text(doc: str, merge: str | None = None) -> Column:
    return Column("VARCHAR", doc, merge)


def _number(doc: str, merge: str = "sum({})") -> Column:
    return Column("DOUBLE", doc, merge)


_MAX = "max({})"
_KIND = "coalesce(min(nullif({}, 'other')), 'other')"


_KEY = {"hour": Column("TIMESTAMP", "The hour's start, in UTC."), "cluster": _text("The cluster.")}
_POOL = _text("The pool.")
_TEAM = _text("The team at that time.")
_MACHINE = {
    "node_id": _text("The key of `nodes`. It tells two machines of one name apart. NULL as `node` is."),
    "provider": _text(
        "The scheme of the node's `provider_id`, such as `aws`. `none` without a `provider_id`, "
        "and `other` without a scheme. NULL as `node` is."
    ),
}

HOURS = Table(
    "hours",
    "Each hour of a cluster that was exported. An hour without a row is missing, and its other rows do not count.",
    {
        **_KEY,
        "recorded_seconds": _number(
            "How much of the hour the ledger has figures for, up to 3,600. Time in which only some of the nodes had "
            "figures counts in proportion."
        ),
        "tier": _text(
            "Where it was read: `live`, or `5m` or `1h`, which have no nodes and no workloads. "
            "For an hour whose parts come from several tiers, the coarsest.",
            "min({})",
        ),
        "currency": _text("The currency of the hour's costs."),
        "spans": Column(
            "STRUCT(from_second DOUBLE, to_second DOUBLE, tier VARCHAR)[]",
            "The parts of the hour that were read, each with its tier. A later export reads only the rest.",
            "list_sort(flatten(list({})))",
        ),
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
        "idle_gpu_seconds": _number(
            "The part of a `stranded` row that was idle, and could have been reclaimed. "
            "NULL there if the rules of that time did not record it."
        ),
        "unpriced_gpu_seconds": _number("The part that had no price."),
        "cost": _number("The cost of the rest, at the effective price of that time. NULL if no part had a price."),
        **_MACHINE,
        "model": _text("The model of the cards. NULL where neither the series nor the spec give a single one.", _MAX),
    },
)
NODE_HOURS = Table(
    "node_hours",
    "Each GPU node in each hour. A name has two rows in an hour in which it changed its pool or its machine.",
    {
        **_KEY,
        "pool": _POOL,
        "node": _text("The node's name, which a later node may have too."),
        "provider_id": _text("The cloud's name for the machine, as Kubernetes has it. NULL without one."),
        "created": Column("TIMESTAMP", "When the node joined the cluster.", _MAX),
        "model": _text("The model of its cards.", _MAX),
        "gpus": _number(
            "Its physical cards, as a mean over the recorded seconds.",
            "round(sum({} * recorded_seconds) / sum(recorded_seconds), 9)",
        ),
        "recorded_seconds": _number("How much of the hour the ledger has figures for it."),
        "cost": _number("The cost of all its cards in those seconds. NULL without a price."),
        "pricing": _text("`on-demand`, `spot` or `committed`. NULL without a price.", _MAX),
        "minimum_seconds": _number("The least time for which the node is charged.", _MAX),
        **_MACHINE,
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
        "kind": _text("`training`, `inference`, `interactive` or `other`, as far as the series show it.", _KIND),
        "peak_gpus": _number("The most GPUs that it held at once.", _MAX),
        "peak_activity": _number("The highest mean activity of its GPUs at any moment, from 0 to 1.", _MAX),
        "peak_memory": _number("The highest share of a card's or partition's memory that was in use.", _MAX),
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


def _dimension(name: str, doc: str, source: Table, key: Mapping[str, str], **more: Column) -> Dimension:
    seen = {
        "first_hour": Column("TIMESTAMP", "The first exported hour that has it.", "min({})"),
        "last_hour": Column("TIMESTAMP", "The last exported hour that has it.", _MAX),
    }
    return Dimension(name, doc, source, tuple(key), {**{k: _text(text) for k, text in key.items()}, **more, **seen})


_LATEST = "arg_max({}, last_hour)"
DIMENSIONS = (
    _dimension(
        "nodes",
        "Each machine that has been a GPU node. A name that a later machine took has a row for each.",
        NODE_HOURS,
        {"node_id": "The cluster, the node's name and its `provider_id`, with `/` between them."},
        cluster=_text("The cluster."),
        node=_text("The node's name."),
        provider_id=NODE_HOURS.columns["provider_id"],
        provider=_text("The key of `providers`."),
        pool=_text("Its latest pool.", _LATEST),
        model=_text("The latest model of its cards.", _LATEST),
        gpus=_number("Its latest number of physical cards.", _LATEST),
        created=NODE_HOURS.columns["created"],
    ),
    _dimension("teams", "Each team that has held GPUs.", GPU_SECONDS, {"team": "The team."}),
    _dimension(
        "workloads",
        "Each workload that has held GPUs.",
        WORKLOAD_HOURS,
        {"cluster": "The cluster.", "namespace": "The namespace.", "workload": "The job, or the pod that is in none."},
        team=_text("Its latest team. The fact table has the team of each hour.", _LATEST),
        kind=WORKLOAD_HOURS.columns["kind"],
        peak_gpus=WORKLOAD_HOURS.columns["peak_gpus"],
    ),
    _dimension(
        "accelerators",
        "Each model of card.",
        GPU_SECONDS,
        {"model": "The model, as the vendor's node label has it."},
        vendor=_text("Its vendor. NULL for a model that fleetgen does not know.", _MAX),
        memory_gb=_number("The memory of one card.", _MAX),
        power_watts=_number("The power limit of one card.", _MAX),
    ),
    _dimension(
        "providers",
        "Each provider of nodes.",
        NODE_HOURS,
        {"provider": "The scheme of its nodes' `provider_id`, whether or not fleetgen knows it."},
    ),
)
