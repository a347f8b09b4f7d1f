"""A query is limited to a cluster by a matcher in each selector, and nothing else in its text changes."""

import pytest

from fleetgen.promql.scope import scoped
from fleetgen.promql.tree import QueryError, parse


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("up", "up{@}"),
        ("up{} + up {job='a}'}", "up{@} + up{@, job='a}'}"),
        ("rate(a:b[5m:1m] offset 1h) > 1e3", "rate(a:b{@}[5m:1m] offset 1h) > 1e3"),
        ("sum by (up) (up) * ON (up) group_left (a) a", "sum by (up) (up{@}) * ON (up) group_left (a) a{@}"),
        ('label_replace(up, "up", "up{", "", "") # up', 'label_replace(up{@}, "up", "up{", "", "") # up'),
        ('up # why\n{up="up", # }\n}', 'up{@, up="up", # }\n}'),
        ("online and bytes and on_call", "online{@} and bytes{@} and on_call{@}"),
        ("time() - time", "time() - time{@}"),
        ("absent(up) and vector(1) and a", 'absent(up{cluster=~"e\\\\.1"}) and vector(1) and a{@}'),
    ],
)
def test_each_selector_gets_the_matcher(query, expected):
    assert scoped(parse(query), "cluster", ["e.1"]).text == expected.replace("@", 'cluster="e.1"')


def test_several_values_and_a_metric_that_is_left_alone():
    assert scoped(parse("a + b"), "cluster", ["x", "y"], but={"b"}).text == 'a{cluster=~"x|y"} + b'


def test_a_selector_that_cannot_be_told_from_a_keyword_is_refused():
    with pytest.raises(QueryError):
        scoped(parse("sum by (a) (sum)"), "cluster", ["x"])
