"""pint's checks that the compiler does not make itself, over the rules of every example.

The others are in `fleetgen.checks`, so an example that builds without warnings has passed them.
"""

import re

import pytest

from fleetgen.model import Alert
from fleetgen.promql.flow import is_scalar
from fleetgen.promql.tree import COMPARISONS, Aggregate, Binary, Call, Select, parse, walk
from tests.support import EXAMPLES, example

COUNTER_READERS = {"rate", "increase", "resets", "changes", "absent", "count", "group"}


@pytest.fixture(scope="module")
def results():
    return [example(path) for path in EXAMPLES]


@pytest.fixture(scope="module")
def rule_sets(results):
    return [rule_set for result in results for rule_set in (*result.plan.clusters, result.plan.hub)]


@pytest.fixture(scope="module")
def rules(rule_sets):
    return [rule for rule_set in rule_sets for rule in rule_set.rules]


def test_no_example_has_a_doubtful_rule(results):
    assert [p for result in results for p in result.warnings if p.id.startswith(("rule/", "query/"))] == []


def test_names_labels_and_annotations(rules):
    for rule in rules:
        if isinstance(rule.declared, Alert):
            assert re.fullmatch(r"[A-Z][A-Za-z0-9]+", rule.name)
            assert {"cluster", "severity", "owner"} <= {*rule.labels, *rule.declared.labels}, rule.name
            assert all(rule.annotations[key] for key in ("summary", "description", "runbook_url")), rule.name
            assert not any("$value" in value for value in rule.labels.values()), rule.name
        else:
            assert re.fullmatch(r"[a-z]+:[a-z0-9_]+:[a-z0-9_]+", rule.name)


def test_a_runbook_has_a_real_command_and_a_drain_says_what_is_lost(results):
    runbooks = {
        path: data.decode() for result in results for path, data in result.files.items() if path.startswith("runbooks/")
    }
    for path, text in runbooks.items():
        assert re.search(r"kubectl |nvidia-smi|dcgmi |ipmitool |snmpwalk |promtool ", text), path
        assert "kubectl drain" not in text or "--dry-run=server" in text, path


def test_groups_run_often_and_record_nothing_twice(rule_sets):
    for rule_set in rule_sets:
        assert all(group.interval <= 300 for group in rule_set.groups)
        identities = [(rule.name, *sorted(rule.labels.items())) for rule in rule_set.rules]
        assert len(identities) == len(set(identities))


def test_an_absence_outlasts_two_scrapes(rule_sets):
    for rule_set in rule_sets:
        for rule in rule_set.rules:
            if isinstance(rule.declared, Alert) and "absent(" in rule.expr:
                assert rule.for_ >= 2 * rule_set.context.fleet.interval, rule.name


def test_a_regex_is_needed_and_has_no_anchor(rules):
    matchers = {m for rule in rules for s in rule.query.selectors for m in s.matchers if "~" in m.operator}
    assert matchers
    assert [m for m in matchers if not re.search(r"[.*+?|\[(]", m.value) or re.search(r"^\^|(?<!\\)\$$", m.value)] == []


def alternatives(node):
    if isinstance(node, Binary) and node.operator == "or":
        return [*alternatives(node.left), *alternatives(node.right)]
    return [node]


def selectors_read_for_value(root):
    """Leaves out a bare selector on the right of `and` or `unless`, which asks only whether its series exist."""
    filters = (node for node in walk(root) if isinstance(node, Binary) and node.operator in ("and", "unless"))
    present = {id(side) for node in filters for side in alternatives(node.right)}
    return [node for node in walk(root) if isinstance(node, Select) and id(node) not in present]


def test_a_comparison_in_a_filter_reads_a_value():
    root = parse("a unless (b or c > 1) and d").root
    assert sorted(selector.metric for selector in selectors_read_for_value(root)) == ["a", "c"]


def test_an_alert_never_reads_a_counter_raw(rule_sets):
    for rule_set in rule_sets:
        for rule in (rule for rule in rule_set.rules if isinstance(rule.declared, Alert)):
            for selector in selectors_read_for_value(rule.query.root):
                if (stored := rule_set.metrics.get(selector.metric)) and stored.kind == "counter":
                    assert selector.function in COUNTER_READERS, rule.name


def guarded(divisor, records):
    """Whether it cannot be 0: a constant, a count, filtered, or a record or a sum of such."""
    match divisor:
        case Binary() if divisor.operator in COMPARISONS or is_scalar(divisor):
            return True
        case Binary():
            sides = [divisor.left] if divisor.operator in ("and", "unless") else [divisor.left, divisor.right]
            return divisor.operator != "-" and all(guarded(side, records) for side in sides)
        case Aggregate():
            return divisor.operator in ("count", "group") or guarded(divisor.argument, records)
        case Call(function="clamp_min"):
            return True
        case Call(function="label_replace" | "vector"):
            return guarded(divisor.arguments[0], records)
        case Select():
            return divisor.metric in records and guarded(records[divisor.metric].query.root, records)
    return is_scalar(divisor)


def test_no_sum_or_average_holds_a_division_that_could_give_nan(rule_sets):
    risky = {
        rule.name
        for rule_set in rule_sets
        for rule in rule_set.rules
        for outer in walk(rule.query.root)
        if isinstance(outer, Aggregate) and outer.operator in ("sum", "avg", "stddev", "stdvar")
        for node in walk(outer.argument)
        if isinstance(node, Binary) and node.operator == "/" and not guarded(node.right, rule_set.records)
    }
    assert risky == set()
