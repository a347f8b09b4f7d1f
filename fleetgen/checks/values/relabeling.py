"""Tries a user's relabeling steps on examples of the series that the rules read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from fleetgen.checks.values import patterns
from fleetgen.checks.values.settings import Hazard, Setting, always, words
from fleetgen.dataclass import dataclass

_UNKNOWN = "\0"


def unknown(*labels: str) -> dict[str, str]:
    """Labels whose values only the running cluster knows. Each value differs, and only a wildcard matches it."""
    return {label: _UNKNOWN * number for number, label in enumerate(labels, 1)}


@dataclass(frozen=True)
class Example:
    """A series, a target or an alert, and those of its labels that must stay as they are."""

    title: str
    labels: dict[str, str]
    needed: frozenset[str] = frozenset()


def relabeling_hazards(steps: Setting, examples: Iterable[Example]) -> Iterator[Hazard]:
    """A hazard for each step that drops an example, or after which a needed label is lost or changed for good."""
    if not (listed := list(steps)):
        return
    harms: dict[int, dict[str, None]] = {}
    for example in examples:
        for index, harm in _harms(listed, example):
            harms.setdefault(index, {})[harm] = None
    for index, found in harms.items():
        more = f", and {len(found) - 3} more" if len(found) > 3 else ""
        effect = f"this step {', '.join(list(found)[:3])}{more}"
        fix = "Narrow the step, or remove it."
        if listed[index]["regex"].data == "":
            fix = "The operator leaves an empty `regex` out, and the default matches everything. Write `^$`."
        yield Hazard(listed[index], always, effect, fix)


def _harms(steps: Sequence[Setting], example: Example) -> Iterator[tuple[int, str]]:
    labels = example.labels
    changed_by: dict[str, int] = {}
    for index, step in enumerate(steps):
        if (after := _applied(step, labels)) is None:
            yield index, f"drops {example.title}"
            return
        changed_by |= {name: index for name in example.needed if after.get(name) != labels.get(name)}
        labels = after
    for name, index in sorted(changed_by.items()):
        if labels.get(name) != example.labels.get(name):
            yield index, f"{'overwrites' if labels.get(name) else 'removes'} `{name}` on {example.title}"


def _applied(step: Setting, labels: dict[str, str]) -> dict[str, str] | None:
    """The labels after a step, or None if it drops them. A step whose outcome cannot be known changes nothing."""
    action = str(step["action"].data or "replace").lower()
    sources = words((step["sourceLabels"] or step["source_labels"]).data)
    pattern = str(step["regex"].data) if step["regex"].data not in (None, "") else "(.*)"
    regex = patterns.regex(pattern)
    if not regex or "{{" in str(step.data) or "[:" in pattern:  # a Helm template, or a class that Python's `re` lacks
        return labels
    if action in ("labeldrop", "labelkeep"):
        return {name: value for name, value in labels.items() if bool(regex.fullmatch(name)) == (action == "labelkeep")}
    separator = str(step["separator"].data or ";")
    match = regex.fullmatch(separator.join(labels.get(name, "") for name in sources))
    joined = separator.join(labels.get(name, _UNKNOWN) for name in sources)  # a real series may have more labels
    if action == "drop":
        return None if match and regex.fullmatch(joined) else labels
    if action == "keep":
        return labels if match or _UNKNOWN in joined else None
    if not labels.keys() >= set(sources):
        return labels
    if action != "replace" or not match:
        return labels
    groups = {str(number): text for number, text in enumerate((match[0], *match.groups("")))} | match.groupdict("")
    template = str(step["replacement"].data) if step["replacement"] else "$1"
    value = re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda found: groups.get(found[1] or found[2], ""), template)
    result = labels | {str((step["targetLabel"] or step["target_label"]).data): value}
    return {name: text for name, text in result.items() if text}
