"""A rule group in Prometheus' format, as both rule files and PrometheusRules hold it."""

from __future__ import annotations

from typing import Any

from fleetgen.durations import format_duration
from fleetgen.model import Record
from fleetgen.plan.model import Rule, RuleGroup


def group_data(group: RuleGroup) -> dict[str, Any]:
    limit = {"limit": group.limit} if group.limit else {}
    return {
        "name": group.name,
        "interval": format_duration(group.interval),
        **limit,
        "rules": list(map(_rule_data, group.rules)),
    }


def _rule_data(rule: Rule) -> dict[str, Any]:
    data = {
        "record" if isinstance(rule.declared, Record) else "alert": rule.name,
        "expr": rule.expr,
        "for": rule.for_ and format_duration(rule.for_),
        "keep_firing_for": rule.keep_firing and format_duration(rule.keep_firing),
        "labels": dict(rule.labels),
        "annotations": dict(rule.annotations),
    }
    return {key: value for key, value in data.items() if value}
