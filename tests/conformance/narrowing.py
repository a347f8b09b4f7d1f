"""Leaves out the rules on which no answer depends, since promtool spends its time on every rule at every step.

The answers stay the same. What is lost is the evaluation of the other rules on the same series, which could have
failed. FLEETGEN_EVERY_CASE leaves no rule out.
"""

import json
import os
import re
from itertools import chain

EVERY_CASE = os.environ.get("FLEETGEN_EVERY_CASE")

_STRING = r'"(?:[^"\\]|\\.)*"'
# A string outside a selector is matched only so that its braces are skipped.
_SELECTOR = re.compile(rf"{_STRING}|([\w:]*)\s*\{{((?:{_STRING}|[^}}\"])*)\}}|([A-Za-z_][\w:]*)")
_MATCHER = re.compile(rf"(\w+)\s*(=~|!~|!=|=)\s*({_STRING})")


def narrowed(groups, queries):
    """Returns the groups with only the rules that the queries read through."""
    if EVERY_CASE:
        return groups
    rules = [rule for group in groups for rule in group["rules"]]
    by_name = {}
    for rule in rules:
        for name in (rule["record"],) if "record" in rule else ("ALERTS", "ALERTS_FOR_STATE"):
            by_name.setdefault(name, []).append((rule, _known_labels(rule) | {"__name__": name}))
    kept, unread = set(), list(queries)
    while unread:
        for name, matchers in set(_selectors(unread.pop())):
            for rule, labels in by_name.get(name, ()) if name else chain(*by_name.values()):
                if id(rule) not in kept and all(_may_match(labels, *matcher) for matcher in matchers):
                    kept.add(id(rule))
                    unread.append(rule["expr"])
    left = (group | {"rules": [rule for rule in group["rules"] if id(rule) in kept]} for group in groups)
    return [group for group in left if group["rules"]]


def _selectors(query):
    """Yields the name and the matchers of each selector, and every other word as if it were a metric's name."""
    for name, matchers, word in _SELECTOR.findall(query):
        if name or matchers or word:
            yield name or word, tuple(_MATCHER.findall(matchers))


def _known_labels(rule):
    return {"alertname": rule["alert"], "severity": rule["labels"]["severity"]} if "alert" in rule else {}


def _may_match(labels, name, operator, quoted):
    if name not in labels:
        return True
    value = json.loads(quoted)
    found = re.fullmatch(value, labels[name]) if "~" in operator else value == labels[name]
    return bool(found) != operator.startswith("!")


def settings(groups, path):
    """Writes the groups to a file, and returns the settings with which a promtool test evaluates them in order."""
    path.write_text(json.dumps({"groups": groups}, ensure_ascii=False), encoding="utf-8")
    return {"rule_files": [str(path)], "group_eval_order": [group["name"] for group in groups]}
