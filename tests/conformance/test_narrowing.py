"""No rule that could change an answer is left out."""

import pytest

from tests.conformance import narrowing

RULES = [
    {"record": "a:b:c", "expr": "up"},
    {"record": "a:b:cd", "expr": 'label_replace(a:b:c{job="}"}, "x", "{", "", "")'},
    {"alert": "Loud", "expr": "a:b:cd > 1", "labels": {"severity": "critical"}},
    {"alert": "Soft", "expr": "up == 0", "labels": {"severity": "info"}},
    {"record": "clue:b:c", "expr": 'ALERTS{alertname="Soft", node="a"}'},
]


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("up", ""),
        ("sum(a:b:c)", "a:b:c"),
        ("a:b:cd offset 1m", "a:b:c a:b:cd"),
        ("ALERTS", "a:b:c a:b:cd Loud Soft"),
        ('ALERTS{alertstate="firing", severity!="info"}', "a:b:c a:b:cd Loud"),
        ('ALERTS_FOR_STATE{alertname=~"S.+|Other"}', "Soft"),
        ('{__name__=~"clue:.+"}', "Soft clue:b:c"),
        ('count({node="a"})', "a:b:c a:b:cd Loud Soft clue:b:c"),
    ],
)
def test_the_rules_that_a_query_reads_through_are_kept(monkeypatch, query, kept):
    monkeypatch.setattr(narrowing, "EVERY_CASE", None)
    groups = narrowing.narrowed([{"name": "all", "rules": RULES}], [query])
    assert [rule.get("record") or rule["alert"] for group in groups for rule in group["rules"]] == kept.split()
