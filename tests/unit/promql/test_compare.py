"""Two queries have one fingerprint if they differ only in spelling."""

from collections import defaultdict

import pytest

from fleetgen.promql.compare import fingerprint

DIFFERENT = [
    *("a", "b", "-a", "- -a", "1", "-1", "1.5", "NaN", "Inf", "-Inf"),
    *('a{x="1"}', 'a{x!="1"}', 'a{x=~"1"}', 'a{x!~"1"}', 'a{y="1"}', 'a{x="2"}', 'a{x="1", y="1"}', 'a{x="1 "}'),
    *(r'a{x="\n"}', r"a{x=`\n`}", 'a{x="#"}', 'a{x="#1"}', r'a{x="\xe9"}', 'a{x="é"}'),
    *("sum(a)", "max(a)", "sum by (x) (a)", "sum without (x) (a)", "sum without () (a)", "sum by (x, y) (a)"),
    *("topk(1, a)", "topk(2, a)", "bottomk(1, a)", 'count_values("x", a)', 'count_values("y", a)'),
    *("a > b", "a > bool b", "a >= b", "b > a", "a > 1", "a > bool 1", "a > -b", "-a > b", "-(a > b)"),
    *("a * b", "a * on () b", "a * on (x) b", "a * on (y) b", "a * ignoring (x) b"),
    *("a * on (x) group_left b", "a * on (x) group_right b", "a * on (x) group_left (y) b", "a * on () group_left b"),
    *("a * ignoring (x) group_left b", "a and b", "a and on () b", "a unless b", "a or b"),
    *("a offset 5m", "a offset -5m", "a offset 6m", "a offset 5m1ms"),
    *("a @ 100", "a @ 101", "a @ 100.001", "a @ -100", "a @ 1e12", "a @ start()", "a @ end()", "a @ 100 offset 5m"),
    *("a @ 1 + b", "a + b @ 1", "a @ 1 + b @ 2", "a @ 2 + b @ 1"),
    *("rate(a[5m])", "irate(a[5m])", "rate(a[6m])", "rate(a[5m1ms])", "rate(a[5m] offset 1m)", "rate(a[4m] offset 1m)"),
    *("rate(a[5m:])", "rate(a[5m:1m])", "rate(a[5m:2m])", "rate(a[6m:1m])", "rate(a[5m:1m] @ end())"),
    *("rate(a[5m:1m] offset 1m)", "rate((a offset 1m)[5m:1m])", "rate(a[6m:1m] offset -1m)"),
    *("a - b - c", "a - (b - c)", "(a + b) * c", "a + b * c", "-a ^ 2", "(-a) ^ 2", "-1 ^ 2", "(-1) ^ 2"),
    *("round(round(a), 1)", "round(round(a, 1))", "clamp(a, 0, 1)", "clamp(a, 1, 0)"),
    *("a >", "b >", "(" * 5000 + "a" + ")" * 5000),
]


def test_every_part_of_a_query_counts():
    alike = defaultdict(list)
    for query in DIFFERENT:
        alike[fingerprint(query)].append(query)
    assert [queries for queries in alike.values() if len(queries) > 1] == []


@pytest.mark.parametrize(
    ("written", "respelt"),
    [
        ("SUM(a)  BY (y,x,) # it's a comment @ 1\n AND\n b", "sum by (x, y) (a) and b"),
        ("sum by () (a)", "sum(a)"),
        ("a{y='2',x=`\\d`,}", r'a{x="\\d",y="2"}'),
        (r'a{x="\x41\101\u00e9\xc3\xa9\x09"}', r'a{x="AAéé\t"}'),
        ("a{}", "a"),
        ("rate(a[90s] offset 60m)", "rate(a[1m30s] offset 1h)"),
        ("a offset 1m @ 1e2", "a @ 100.000 offset 1m"),
        ("a @ 100.0004", "a @ 100.000"),
        ("a > 1500000 < 0x10 != Inf != nan", "a > 1.5e+06 < 16 != +Inf != NaN"),
        ("a > 30d", "a > 2.592e+06"),
        ("a * ignoring () b", "a * b"),
        ("a * on (x) group_left b", "a * on (x) group_left () b"),
        ("((a)) + (b * c)", "a + b * c"),
    ],
)
def test_spelling_does_not_count(written, respelt):
    assert fingerprint(written) == fingerprint(respelt)
