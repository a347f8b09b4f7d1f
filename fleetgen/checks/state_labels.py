"""Warns of Kubernetes label keys that kube-state-metrics cannot publish side by side."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem

CONFLICT = Check(
    "labels/conflict",
    "kube-state-metrics gives two label keys one name if they differ only in case or punctuation. On an object that "
    "has both, it renames both, and no rule finds either.",
    warning=True,
)


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters:
        for resource, keys in cluster.allowlist.items():
            first: dict[str, str] = {}
            for key in keys:
                if (other := first.setdefault(label := names.state_label(key), key)) != key:
                    cause = f"the {resource}' labels `{other}` and `{key}` are both published as `{label}`"
                    yield CONFLICT(cluster.context.cluster.at, cause, "Use only one of the two keys in the spec.")
