"""Makes promtool, which evaluates every group each minute, evaluate a slow group only as often as Prometheus would.

Between two evaluations, each of its records repeats its last result. `phase` is the minute of the first evaluation.
"""

import math
import re


def at_their_intervals(groups, phase):
    return [_held(group, phase) if _is_slow(group) else group for group in groups]


def _minutes(duration):
    units = {"s": 1 / 60, "m": 1, "h": 60, "d": 24 * 60}
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)([smhd])", duration))


def _is_slow(group):
    return _minutes(group["interval"]) > 1 and "rollups" not in group["name"]


def _held(group, phase):
    every = round(_minutes(group["interval"]))
    due = f"(vector(time() / 60 % {every}) == {phase % every})"

    def held(rule):
        if "record" in rule:
            return rule | {"expr": f"({rule['expr']}\n) and on () {due} or {rule['record']} unless on () {due}"}
        # An alert can begin to fire only at an evaluation.
        return rule | {"for": f"{math.ceil(_minutes(rule.get('for', '')) / every) * every}m"}

    return group | {"rules": [held(rule) for rule in group["rules"]]}
