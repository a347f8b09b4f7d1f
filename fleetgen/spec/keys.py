"""The schema of spec version 1: the fleet's own keys, and those that sections add."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fleetgen.spec import schema as s
from fleetgen.spec.allocation import ALLOCATIONS, DEVICE_PLUGIN
from fleetgen.spec.fleet import DETAILS, ON_DEMAND, SPOT, STANDARD, Selector
from fleetgen.spec.schema import Schema
from fleetgen.spec.section import Section, SpecLevel
from fleetgen.spec.stack import STACK_CHART
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import Vendor

Sections = Sequence[Section[Any]]
VERSION = 1


def selector(description: str) -> Schema:
    """The schema of a node selector, in which each label may list several values."""
    return s.mapping(
        description,
        s.label_key(),
        s.one_or_more("The label's value, or a list of values of which any matches.", s.label_value()),
    )


def resolve_selector(value: Value) -> Selector:
    return {key: tuple(dict.fromkeys(choice.scalar for choice in choices)) for key, choices in value.items()}


def _range(description: str, minimum: int, maximum: int, required: tuple[str, ...]) -> Schema:
    keys = {
        "min": s.integer("The lowest number.", minimum, minimum=minimum, maximum=maximum),
        "max": s.integer("The highest number, which the budgets are computed for.", minimum=minimum, maximum=maximum),
    }
    return s.either(description, s.integer("", minimum=minimum, maximum=maximum), s.record("", keys, required))


def term_keys(subject: str) -> dict[str, Schema]:
    """The keys `from` and `until`, which say when something applies."""
    return {
        "from": s.moment(f"When {subject} starts: a date, which means midnight UTC, or a time with its zone."),
        "until": s.moment(f"When {subject} ends. That day or moment is not included."),
    }


_PRICE = s.record(
    "",
    {
        "selector": selector("The labels of the nodes that have this price. Leave it out to match every other node."),
        "cost": s.real("The price of a physical card for an hour on those nodes."),
        **term_keys("the price"),
        "pricing": s.choice(
            "How the nodes are bought. No commitment covers a spot node.", (ON_DEMAND, SPOT), ON_DEMAND
        ),
        "minimum": s.duration("The least time for which the provider charges a node.", maximum="30d"),
    },
    required=("cost",),
)
_COMMITMENT = s.record(
    "",
    {
        "gpus": s.integer("How many physical cards are paid for.", minimum=1),
        "cost": s.real("The price of one of those cards for an hour, on top of anything that is `prepaid`."),
        "prepaid": s.real("The total that is paid in advance, which is spread evenly over the cards and the term."),
        **term_keys("the commitment"),
        "selector": selector("The labels of the nodes that it can cover. Leave it out for any node of the pool."),
    },
    required=("gpus",),
)
_PROFILE = s.text(pattern=r"^[1-8]g\.[0-9]{1,3}gb([+.-][a-z.]+)?$", shape="a MIG profile, such as `1g.10gb`")


def _pool_keys(default_vendor: Vendor) -> dict[str, Schema]:
    return {
        "model": s.one_or_more(
            f"The GPU model, as its `{default_vendor.product_label}` label or a short alias; or a list of models.",
            s.line(),
        ),
        "nodes": _range(
            "How many nodes the pool has: a number, or `{min, max}` under an autoscaler.", 0, 10**7, ("max",)
        ),
        "gpus_per_node": _range("Physical cards in a node: a number, or `{max}` where it varies.", 1, 128, ("max",)),
        "selector": selector("The labels of the pool's nodes. By default, nodes are selected by their GPU model."),
        "cost_per_gpu_hour": s.either(
            "The price of a physical card for an hour, or a list of prices in which the first match wins.",
            s.real(""),
            s.sequence("", _PRICE, minimum=1),
        ),
        "commitments": s.sequence(
            "Reservations, prepaid blocks and committed use: GPUs that are paid for whether or not a node has them.",
            _COMMITMENT,
        ),
        "allocation": s.choice("How Kubernetes hands out the pool's GPUs.", tuple(ALLOCATIONS), DEVICE_PLUGIN.name),
        "partitions": s.integer(
            "How many equal compute partitions each card is split into, for cards that have no MIG.",
            1,
            minimum=1,
            maximum=8,
        ),
        "mig": s.record(
            "How the pool's cards are partitioned into MIG instances.",
            {
                "strategy": s.choice("The device plugin's MIG strategy.", ("single", "mixed")),
                "profiles": s.mapping(
                    "How many instances of each profile one card has.",
                    _PROFILE,
                    s.integer("", minimum=1, maximum=8),
                    minimum=1,
                ),
            },
            required=("strategy", "profiles"),
        ),
        "sharing": s.record(
            "How pods share the pool's cards, by time-slicing, MPS or HAMi.",
            {
                "replicas": s.integer("How many pods share a card or instance.", minimum=2, maximum=999),
                "resource": s.label_key(
                    f"The resource that pods request, such as `{default_vendor.resource}.shared`.",
                    default_vendor.resource,
                ),
            },
            required=("replicas",),
        ),
    }


def values_keys(chart: str) -> dict[str, Schema]:
    """The keys `values` and `values_files`, by which a user gives their own Helm values for a chart."""
    return {
        "values": s.anything(
            f"Helm values for {chart}, merged with the generated ones so that no list loses an entry."
        ),
        "values_files": s.one_or_more(
            f"Files of Helm values for {chart}, relative to the spec. They are merged as `values` is.", s.line()
        ),
    }


def labels(description: str) -> Schema:
    return s.mapping(description, s.label_key(), s.label_value(), minimum=1)


_CLUSTER = {
    "stack": s.record(
        "What collects this cluster's metrics.",
        {
            "mode": s.choice(
                "`managed` installs kube-prometheus-stack, and `existing` only adds to one that you have. `alloy` "
                "sends to a hosted store with Grafana's k8s-monitoring chart. `plain` gives the files of a Prometheus "
                "that runs without the operator.",
                ("managed", "existing", "alloy", "plain"),
                "managed",
            ),
            "release": s.dns_label(
                "The name of the stack's Helm release. Helm takes at most 53 characters. "
                "With `alloy`, the default is `k8s-monitoring`.",
                "kps",
            ),
            "namespace": s.dns_label("The namespace that the stack runs in.", "monitoring"),
            "labels": labels(
                "The labels by which the stack's Prometheus selects monitors and rules. "
                "The default is `release`, and any `matchLabels` in your values."
            ),
            "prometheus_url": s.url(
                "With `existing`: the URL of the stack's Prometheus within the cluster, if not the chart's Service. "
                "With `plain`: the URL at which Grafana reaches it, by default port 9090 of the Service `prometheus`."
            ),
            **values_keys(f"{STACK_CHART} or, with `alloy`, for k8s-monitoring"),
        },
    ),
}
_NAMESPACE_PATTERN = s.text(
    pattern=r"^([A-Za-z0-9._-]{1,63}/)?[a-z0-9*?-]{1,63}$",
    shape="a namespace or a glob such as `vision-*`, in lower case, with `cluster/` in front to mean one cluster",
)
_TEAM = {
    "namespaces": s.one_or_more(
        "The team's namespaces, as names or globs (`*`, `?`). `cluster/name` applies to one cluster only.",
        _NAMESPACE_PATTERN,
    ),
    "quota_gpus": s.real("How many physical GPUs the team may hold across the fleet."),
}
_MODEL = {
    "profiling": s.boolean(
        "Whether the model reports SM activity. Data-centre cards do; GeForce cards and vGPUs do not."
    ),
    "mig_slices": s.integer("A card's MIG compute slices, or 0 if the model has no MIG.", 0, maximum=8),
    "nvlink": s.boolean("Whether the model has NVLink.", False),
    "row_remap": s.boolean("Whether the model remaps bad memory rows, as Ampere and later do.", True),
    "memory_gb": s.integer("A card's memory, in GB.", minimum=1, maximum=9999),
    "power_watts": s.integer("A card's power limit, in watts.", minimum=1, maximum=4999),
}


def vendor_key(vendor: Vendor) -> str:
    """How a model's `vendor` names this vendor."""
    return vendor.title.lower()


def _models(vendors: Sequence[Vendor]) -> Schema:
    vendor = s.choice(
        "Who makes the model. No other maker's accelerators are supported. "
        f"The default is the vendor whose brand or family is in the model's name, or else `{vendor_key(vendors[0])}`.",
        tuple(map(vendor_key, vendors)),
    )
    model = s.record("", {"vendor": vendor, **_MODEL}, required=("profiling",))
    return s.mapping("GPU models that the catalogue lacks or has wrong, by product label.", s.line(), model)


def _with_sections(keys: dict[str, Schema], sections: Sections, scope: SpecLevel) -> dict[str, Schema]:
    """The keys of one level of the spec, with those that sections add to that level."""
    keys = dict(keys)
    for section in sections:
        if scope in section.scopes:
            parent, _, key = section.key.rpartition(".")
            if parent:
                outer = keys.get(parent) or s.record(f"Optional {parent}.", {})
                keys[parent] = outer | {"properties": outer["properties"] | {key: section.schema}}
            else:
                keys[key] = section.schema
    return keys


def _teams(sections: Sections) -> Schema:
    team = s.record("", _with_sections(_TEAM, sections, "team"))
    return s.mapping("The teams by name, and the namespaces that each owns.", s.line() | {"maxLength": 200}, team)


def included_schema(sections: Sections) -> Schema:
    return s.record("A file that a spec includes.", {"teams": _teams(sections)})


def spec_schema(sections: Sections, vendors: Sequence[Vendor]) -> Schema:
    """The schema of a whole spec. The first vendor is the one whose names its defaults and examples use."""
    pool = s.record(
        "", _with_sections(_pool_keys(vendors[0]), sections, "pool"), required=("model", "nodes", "gpus_per_node")
    )
    pools = s.mapping(
        "Groups of nodes with the same GPUs, by name. A node is in the first pool that selects it.",
        s.name(),
        pool,
        minimum=1,
    )
    vendor_keys = {key: schema for vendor in vendors for key, schema in vendor.cluster_keys().items()}
    cluster = s.record(
        "", _with_sections(vendor_keys | _CLUSTER | {"pools": pools}, sections, "cluster"), required=("pools",)
    )
    interval = s.duration(
        "The time between samples. It sets exporter sampling, scrapes and rule windows. "
        "The default is 1m with `detail: lean`, or if any cluster's stack is `alloy`.",
        "30s",
        minimum="1s",
        maximum="2m",
    )
    detail = s.choice(
        "How much the rules record. `standard` evaluates every two minutes what only charts and slow alerts read, and "
        "`full` evaluates it at every interval. `lean` keeps the ledger and every alert, and gives up most charts of "
        "single cards and pods.",
        DETAILS,
        STANDARD,
    )
    keys = {
        "version": s.integer("The version of the spec format.", VERSION),
        "name": s.name("The fleet's name. Dashboard uids derive from it."),
        "include": s.one_or_more("Files, or globs of files, that hold `teams:` only; relative to the spec.", s.line()),
        "clusters": s.mapping(
            "Kubernetes clusters, by the value of their `cluster` label.", s.name(), cluster, minimum=1
        ),
        "models": _models(vendors),
        "teams": _teams(sections),
        "team_label": s.label_key("A namespace label whose value is the owning team, whether or not `teams` lists it."),
        "collection": s.record("How telemetry is collected.", {"interval": interval, "detail": detail}),
    }
    root = s.record("A GPU fleet.", _with_sections(keys, sections, "fleet"), required=("name", "clusters"))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "fleetgen spec", **root}
