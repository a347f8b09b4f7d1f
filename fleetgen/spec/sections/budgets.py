"""`budgets`: the limits that a spec must meet before anything is written, and what the estimates assume."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.problems import Position
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

POD_LABEL_VALUES = 10_000
COST_SHARE = 0.01
CPUS_PER_CARD, NICS_BESIDE_CARDS = 24, 2  # of a GPU node, unless `assume` says otherwise
# The size of each tier's claim template, unless `volumes_gib` has one. A change here would change what is installed.
CLAIM_GIB = {"raw": 100, "live": 10, "5m": 10, "1h": 10, "thanos store": 30, "thanos compact": 100, "thanos ruler": 10}


def volume_key(tier: str) -> str:
    """A tier's key in `volumes_gib`."""
    return tier.replace(" ", "_")


@dataclass(frozen=True)
class Assumptions:
    """What the estimates take as given, because the rest of the spec does not say it."""

    pod_lifetime: int  # seconds
    namespaces_per_glob: int
    other_namespaces: int
    base_series: Mapping[str, int]  # by cluster
    cpus_per_node: int | None  # this and the next follow a node's cards if they are None
    nics_per_node: int | None
    pods_per_node: int
    containers_per_pod: float
    other_nodes: int
    api_servers: int


@dataclass(frozen=True)
class Prices:
    """What monitoring's own resources cost, in dollars a month."""

    cpu_core: float
    memory_gib: float
    disk_gib: float
    bucket_gib: float
    thousand_series: float


@dataclass(frozen=True)
class Budgets:
    """The spec's `budgets`. A limit that it does not set is None."""

    series: int | None
    series_per_team: int | None
    label_values: int | None
    labels_per_series: int | None
    memory_gib: float | None
    volumes_gib: Mapping[str, int]  # by tier
    cost_share: float | None
    assume: Assumptions
    describes_nodes: bool  # whether `assume` gives any key of `OF_BASE_STACK`
    prices: Prices
    at: Mapping[str, Position]  # of each limit, of each volume by its tier, and of `base_series`


_LIMITS = {
    "series": s.integer(
        "The most active series in each cluster's Prometheus or, with `alloy`, that it has in its store.", minimum=1
    ),
    "series_per_team": s.integer(
        "The most series that one team's GPU pods and namespaces may cause in a cluster.", minimum=1
    ),
    "label_values": s.integer(
        f"The most values of one label at a time. "
        f"By default {POD_LABEL_VALUES:,} for `pod_labels`, and otherwise no limit.",
        minimum=1,
    ),
    "labels_per_series": s.integer("The most labels on one series, its name included.", minimum=1),
    "memory_gib": s.real("The most memory that one Prometheus may request, in GiB.", minimum=0.1, maximum=10**6),
    "cost_share": s.real(
        f"The most that monitoring may cost, as a share of the GPUs' cost. Without it, over {COST_SHARE} is a warning.",
        maximum=1,
    ),
}
_VOLUMES = {
    "raw": "each cluster's Prometheus",
    "live": "the hub's Prometheus that receives live data",
    "5m": "the Prometheus that keeps the 5m tier",
    "1h": "the Prometheus that keeps the 1h tier",
    "thanos store": "Thanos' store gateway",
    "thanos compact": "Thanos' compactor",
    "thanos ruler": "Thanos' ruler",
}
# What the base stack's series follow.
OF_BASE_STACK = {
    "cpus_per_node": s.integer(
        f"The logical CPUs of an average GPU node. By default {CPUS_PER_CARD} for each card.", minimum=1, maximum=10**4
    ),
    "nics_per_node": s.integer(
        "The network interfaces of an average GPU node, apart from its pods'. "
        f"By default {NICS_BESIDE_CARDS}, and one for each card.",
        minimum=1,
        maximum=10**4,
    ),
    "pods_per_node": s.integer("The pods on an average node that hold no GPU.", 12, maximum=10**4),
    "containers_per_pod": s.real("The containers of an average pod.", 1.5, minimum=1, maximum=100),
    "other_nodes": s.integer("How many nodes of each cluster are in no pool.", 3, maximum=10**5),
    "api_servers": s.integer("How many API servers each cluster's Prometheus scrapes.", 3, maximum=100),
}
_ASSUME = {
    "pod_lifetime": s.duration("How long a GPU pod lives, on average. It sets the series churn.", "4h", minimum="10s"),
    "namespaces_per_glob": s.integer(
        "How many namespaces a glob, or a team's label, matches.", 3, minimum=1, maximum=10**5
    ),
    "other_namespaces": s.integer("How many namespaces hold GPUs and belong to no listed team.", 5, maximum=10**6),
    "base_series": s.mapping(
        "The stack's own series by cluster, if you have measured them. By default they are estimated. "
        "With `alloy`, they are all that the chart sends apart from fleetgen's own scrapes.",
        s.name(),
        s.integer(""),
    ),
    **OF_BASE_STACK,
}
_PRICES = {
    "cpu_core": s.real("The monthly price of a CPU core.", 25),
    "memory_gib": s.real("The monthly price of a GiB of memory.", 3.5),
    "disk_gib": s.real("The monthly price of a GiB of a volume.", 0.08),
    "bucket_gib": s.real("The monthly price of a GiB of object storage.", 0.025),
    "thousand_series": s.real(
        "The monthly price of 1,000 series in a remote or hosted store, at up to one sample a minute.", 8
    ),
}


def _resolve(value: Value) -> Budgets:
    assume = value["assume"]
    volumes = {tier: size for tier in _VOLUMES if (size := value["volumes_gib"][volume_key(tier)])}
    return Budgets(
        **{key: value[key].scalar for key in _LIMITS},
        volumes_gib={tier: size.scalar for tier, size in volumes.items()},
        assume=Assumptions(
            assume["pod_lifetime"].scalar,
            assume["namespaces_per_glob"].scalar,
            assume["other_namespaces"].scalar,
            {cluster: series.scalar for cluster, series in assume["base_series"].items()},
            **{key: assume[key].scalar for key in OF_BASE_STACK},
        ),
        describes_nodes=any(assume[key] for key in OF_BASE_STACK),
        prices=Prices(**{key: value["prices"][key].scalar for key in _PRICES}),
        at={key: entry.at for key, entry in (*value.items(), *assume.items(), *volumes.items())},
    )


BUDGETS = Section(
    "budgets",
    s.record(
        "Limits on the size and cost of monitoring, and what their estimates assume.",
        {
            **_LIMITS,
            "volumes_gib": s.record(
                "The sizes of the claim templates, which never follow the fleet. The data must fit a size that is set.",
                {
                    volume_key(tier): s.integer(
                        f"The volume of {server}, in GiB. Without it, the template has {CLAIM_GIB[tier]}.",
                        minimum=1,
                        maximum=10**7,
                    )
                    for tier, server in _VOLUMES.items()
                },
            ),
            "assume": s.record(
                "What the estimates assume about things that the rest of the spec does not say.", _ASSUME
            ),
            "prices": s.record(
                "Prices in dollars a month. The defaults are round figures, not a provider's quote.", _PRICES
            ),
        },
    ),
    _resolve,
)
