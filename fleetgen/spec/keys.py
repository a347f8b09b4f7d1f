"""The schema of spec version 1: the fleet's own keys, and those that sections add."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fleetgen.spec import schema as s
from fleetgen.spec.schema import Schema
from fleetgen.spec.section import Section, SpecLevel
from fleetgen.spec.stack import STACK_CHART
from fleetgen.spec.vendor import Vendor

Sections = Sequence[Section[Any]]
VERSION = 1


def selector(description: str) -> Schema:
    return s.mapping(description, s.label_key(), s.one_or_more("A value, or any of several.", s.label_value()))


def _range(description: str, minimum: int, maximum: int, required: tuple[str, ...]) -> Schema:
    keys = {
        "min": s.integer("The fewest.", minimum, minimum=minimum, maximum=maximum),
        "max": s.integer("The most, which sizes the budgets.", minimum=minimum, maximum=maximum),
    }
    return s.either(description, s.integer("", minimum=minimum, maximum=maximum), s.record("", keys, required))


_PRICE = s.record(
    "",
    {"selector": selector("Node labels. Leave it out for every other node."), "cost": s.real("Their price.")},
    required=("cost",),
)
_PROFILE = s.text(pattern=r"^[1-8]g\.[0-9]{1,3}gb([+.-][a-z.]+)?$", shape="a MIG profile, such as `1g.10gb`")


def _pool_keys(usual: Vendor) -> dict[str, Schema]:
    return {
        "model": s.one_or_more(f"The `{usual.product_label}` label or a short alias, or a list of them.", s.line()),
        "nodes": _range("How many nodes it has: a number, or `{min, max}` under an autoscaler.", 0, 10**7, ("max",)),
        "gpus_per_node": _range("Physical cards in a node: a number, or `{max}` where it varies.", 1, 128, ("max",)),
        "selector": selector("The labels of its nodes. The default selects by model."),
        "cost_per_gpu_hour": s.either(
            "The price of a physical card for an hour, or a list of prices in which the first match wins.",
            s.real(""),
            s.sequence("", _PRICE, minimum=1),
        ),
        "mig": s.record(
            "How its cards are partitioned.",
            {
                "strategy": s.choice("The device plugin's MIG strategy.", ("single", "mixed")),
                "profiles": s.mapping(
                    "Instances on each card.", _PROFILE, s.integer("", minimum=1, maximum=8), minimum=1
                ),
            },
            required=("strategy", "profiles"),
        ),
        "sharing": s.record(
            "Time-slicing or MPS.",
            {
                "replicas": s.integer("How many pods share a card or instance.", minimum=2, maximum=999),
                "resource": s.label_key(f"What pods request, such as `{usual.resource}.shared`.", usual.resource),
            },
            required=("replicas",),
        ),
    }


def values_keys(chart: str) -> dict[str, Schema]:
    return {
        "values": s.anything(
            f"Helm values for {chart}, merged with the generated ones so that no list loses an entry."
        ),
        "values_files": s.one_or_more("The same from your own files, relative to the spec.", s.line()),
    }


def labels(description: str) -> Schema:
    return s.mapping(description, s.label_key(), s.label_value(), minimum=1)


_CLUSTER = {
    "stack": s.record(
        "kube-prometheus-stack in this cluster.",
        {
            "mode": s.choice(
                "Whether the output installs it, or only adds to yours.", ("managed", "existing"), "managed"
            ),
            "release": s.dns_label("Its Helm release.", "kps"),
            "namespace": s.dns_label("Where it runs.", "monitoring"),
            "labels": labels(
                "What its Prometheus selects monitors and rules by. The default is `release`, and any `matchLabels` "
                "in your values."
            ),
            "prometheus_url": s.url(
                "With `existing`: its Prometheus, from within the cluster, if not the chart's Service."
            ),
            **values_keys(STACK_CHART),
        },
    ),
}
_NAMESPACE_PATTERN = s.text(
    pattern=r"^([A-Za-z0-9._-]{1,63}/)?[a-z0-9*?-]{1,63}$",
    shape="a namespace or a glob such as `vision-*`, in lower case, with `cluster/` in front to mean one cluster",
)
_TEAM = {
    "namespaces": s.one_or_more(
        "Names or globs (`*`, `?`). `cluster/name` holds in one cluster only.", _NAMESPACE_PATTERN
    ),
    "quota_gpus": s.real("The physical GPUs that it may hold across the fleet."),
}
_MODEL = s.record(
    "",
    {
        "profiling": s.boolean("Whether it reports SM activity. Data-centre cards do; GeForce cards and vGPUs do not."),
        "mig_slices": s.integer("Its compute slices under MIG, or 0 if it has no MIG.", 0, maximum=8),
        "nvlink": s.boolean("Whether it has NVLink.", False),
        "row_remap": s.boolean("Whether it remaps bad memory rows, as Ampere and later do.", True),
        "memory_gb": s.integer("Its memory.", minimum=1, maximum=9999),
        "power_watts": s.integer("Its power limit.", minimum=1, maximum=4999),
    },
    required=("profiling",),
)


def _with_sections(keys: dict[str, Schema], sections: Sections, scope: SpecLevel) -> dict[str, Schema]:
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
    return s.mapping("Who owns which namespaces, by team name.", s.line() | {"maxLength": 200}, team)


def included_schema(sections: Sections) -> Schema:
    return s.record("A file that a spec includes.", {"teams": _teams(sections)})


def spec_schema(sections: Sections, vendors: Sequence[Vendor]) -> Schema:
    """The schema of a whole spec. The first vendor is the one whose names its defaults and examples use."""
    pool = s.record(
        "", _with_sections(_pool_keys(vendors[0]), sections, "pool"), required=("model", "nodes", "gpus_per_node")
    )
    pools = s.mapping(
        "Groups of like nodes, by name. A node is in the first pool that selects it.", s.name(), pool, minimum=1
    )
    of_vendors = {key: schema for vendor in vendors for key, schema in vendor.cluster_keys().items()}
    cluster = s.record(
        "", _with_sections(of_vendors | _CLUSTER | {"pools": pools}, sections, "cluster"), required=("pools",)
    )
    interval = s.duration(
        "Exporter sampling, scraping and rule windows all follow it.", "30s", minimum="1s", maximum="2m"
    )
    keys = {
        "version": s.integer("The version of this format.", VERSION),
        "name": s.name("The fleet's name. Dashboard uids derive from it."),
        "include": s.one_or_more("Files, or globs of files, that hold `teams:` only; relative to the spec.", s.line()),
        "clusters": s.mapping(
            "Kubernetes clusters, by the value of their `cluster` label.", s.name(), cluster, minimum=1
        ),
        "models": s.mapping("GPU models that the catalogue lacks or has wrong, by product label.", s.line(), _MODEL),
        "teams": _teams(sections),
        "team_label": s.label_key("A namespace label whose value is the team, be it listed under `teams` or not."),
        "collection": s.record("How telemetry is collected.", {"interval": interval}),
    }
    root = s.record("A GPU fleet.", _with_sections(keys, sections, "fleet"), required=("name", "clusters"))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "fleetgen spec", **root}
