"""A case of an emitted promtool file keeps the rules that its alert reads through, and only those."""

import pytest
import yaml

from scripts.emitted_tests import cases_of

GROUPS = [
    {"name": "first", "rules": [{"record": "a", "expr": "raw"}, {"record": "unread", "expr": "a"}]},
    {"name": "second", "rules": [{"record": "b", "expr": "a + later"}, {"record": "b", "expr": "other_raw"}]},
    {"name": "third", "rules": [{"alert": "Mine", "expr": "b > 0"}, {"alert": "Other", "expr": "unread > 0"}]},
    {"name": "fourth", "rules": [{"record": "later", "expr": "raw"}, {"record": "of_alerts", "expr": "ALERTS"}]},
]


def case_expecting(expr):
    test = {"rule_files": ["../rules/all.yaml"], "tests": [{"name": "fires", "promql_expr_test": [{"expr": expr}]}]}
    files = {"rules/all.yaml": {"groups": GROUPS}, "tests/Mine.yaml": test}
    (case,) = cases_of({path: yaml.safe_dump(data).encode() for path, data in files.items()}, "tests/Mine.yaml")
    return case


def names(case):
    return [rule.data.get("record") or rule.data["alert"] for rule in case.rules]


def test_every_writer_of_what_is_read_stays_in_its_place():
    case = case_expecting('ALERTS{alertname="Mine"}')
    assert names(case.narrowed_to(case.alerting_rules)) == ["a", "b", "b", "Mine", "later"]
    assert names(case.narrowed_to(case.rules[-1:])) == names(case)


@pytest.mark.parametrize("expr", ["unread", 'ALERTS{alertname="Other"}', 'ALERTS{alertname="Mine"} or unread'])
def test_a_case_that_expects_more_than_its_alert_is_refused(expr):
    with pytest.raises(ValueError, match="no rule may be left out"):
        case_expecting(expr)
