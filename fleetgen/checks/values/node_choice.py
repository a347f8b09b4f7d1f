"""Finds the pools that a user's values keep a DaemonSet away from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.checks.values.settings import Hazard, Setting, always, words
from fleetgen.spec.fleet import Pool

_TERMS = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"


def node_choice_hazards(chart: Setting, pools: Sequence[Pool], daemon: str) -> Iterator[Hazard]:
    """The hazards of a chart's `nodeSelector` and node affinity. Only the labels that select the pools are known."""
    selector, terms = chart["nodeSelector"], chart[_TERMS]
    wanted = [(key, "In", [str(value.scalar)]) for key, value in selector.value.items() if value.scalar is not None]
    alternatives = [
        [
            (str(one["key"].data), str(one["operator"].data), words(one["values"].data))
            for one in term["matchExpressions"]
        ]
        for term in terms
    ]
    for setting, choices in ((selector, [wanted]), (terms, alternatives)):
        missed = [pool for pool in pools if choices and _misses(pool, choices)]
        if missed:
            effect = f"nodes of {', '.join(f'`{pool.name}`' for pool in missed)} get no {daemon}"
            yield Hazard(setting, always, effect, "Widen it to every pool, or remove it.")


def _misses(pool: Pool, choices: Sequence[Sequence[tuple[str, str, list[str]]]]) -> bool:
    """Whether each alternative turns away one and the same kind of the pool's nodes."""
    known = {**pool.selector, pool.vendor.present_label: ("true",)}
    fixed = {key: values[0] for key, values in known.items() if len(values) == 1}
    kinds = (fixed | {key: value} for key, values in known.items() for value in values)
    return any(all(any(_fails(labels, *one) for one in choice) for choice in choices) for labels in kinds)


def _fails(labels: dict[str, str], key: str, operator: str, values: list[str]) -> bool:
    if key not in labels:
        return False
    listed = labels[key].lower() in map(str.lower, values)  # YAML's `true` is read as `True`
    return {"In": not listed, "NotIn": listed, "DoesNotExist": True}.get(operator, False)
