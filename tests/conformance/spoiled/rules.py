"""Finds, in an output's rule files, what the ledger reads and the alerts that could say that it is wrong."""

import re

import yaml

LEDGER = (
    "(node|namespace|team|cluster|fleet):(gpus_(?:installed|reporting|free|unavailable|allocated|busy|stranded|idle"
    "|unmeasured|pending)|gpu_power_watts|gpu_cost_per_hour):sum"
)
# These alerts report the ledger's figures as facts, so they are no warning that a figure is wrong.
BELIEVE_THE_LEDGER = ("GPUNodeStranded", "GPUUtilizationCollapse")

_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_NO_METRIC = re.compile(  # matchers, ranges, lists of labels, calls, aggregations and operators
    r"\{[^}]*\}|\[[^\]]*\]|\b(?:\w+ (?:by|without)|on|ignoring|group_left|group_right) \([^)]*\)|\w+\("
    r"|\b(?:and|or|unless|bool|offset|group_left|group_right)\b"
)


class Rules:
    """The rules that a trial loads: the ledger's records, the alerts on sources, and all that those read through."""

    def __init__(self, files):
        groups = [group for path in files for group in yaml.load(path.read_bytes(), yaml.CSafeLoader)["groups"]]
        self._all = [rule for group in groups for rule in group["rules"]]
        ledger = self._read_through([rule for rule in self._all if re.fullmatch(LEDGER, rule.get("record", ""))])
        self.ledger_metrics = _scraped(ledger)
        self.ledger_labels = _found(r"\blabel_(?!replace\b|join\b)\w+", ledger)
        alerts = [rule for rule in self._all if _warns(rule) and _scraped(self._read_through([rule]))]
        loaded = self._read_through([*ledger, *alerts])
        self.metrics = _scraped(loaded)
        self.figures = {match.groups() for rule in ledger if (match := re.fullmatch(LEDGER, rule["record"]))}
        narrowed = (group | {"rules": [rule for rule in group["rules"] if rule in loaded]} for group in groups)
        self.groups = [group for group in narrowed if group["rules"]]

    def _read_through(self, rules):
        read = _found(r"\w+:\w+:\w+", rules)
        more = [rule for rule in self._all if rule.get("record") in read and rule not in rules]
        return self._read_through([*rules, *more]) if more else rules


def _warns(rule):
    """Whether a rule is an alert that would make its reader doubt the ledger.

    An alert for a team, one about a card's hardware and one about an objective's budget would not.
    """
    if "alert" not in rule or rule["alert"] in BELIEVE_THE_LEDGER or rule["labels"]["owner"] == "team":
        return False
    return not re.search(r"\$labels\.(UUID|slo)\b", " ".join(rule["annotations"].values()))


def _found(pattern, rules):
    return {name for rule in rules for name in re.findall(pattern, rule["expr"])}


def _scraped(rules):
    """The metrics that the rules read, apart from records."""
    text = _NO_METRIC.sub(" ", _STRING.sub(" ", " ".join(rule["expr"] for rule in rules)))
    return {name for name in re.findall(r"(?<![\w:.])[A-Za-z_][\w:]*", text) if ":" not in name}
