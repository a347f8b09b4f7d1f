"""What fleetgen says of a query's syntax is what promtool 2 and promtool 3 say."""

import json
import re
import subprocess

import pytest

from fleetgen.promql.dialects import incompatibilities
from fleetgen.promql.tree import parse


def regexes(*patterns):
    return [f"x{{a=~{json.dumps(pattern)}}}" for pattern in patterns]


EVERYWHERE = [
    *("x > 2592000", "x > 1e3", "x > 1e-400", "x > .5", "x > 5.", "x > 0x1d", "x > Inf", "x ^ -1"),
    *("x1d > 1", "a:5m:1h > 1", "x > 1 # > 30d", 'x{a="30d"}', "x{a='> 30d'}", "x{a=`30d`}", 'x{a="#"} > 1'),
    *('label_replace(x, "a", "30d", "b", "(")', 'count_values("a", x)', "x @ -100", "rate(x[5m] @ end())"),
    *("rate(x[1h30m])", "rate(x[ 5m ])", "max_over_time(x[1h:5m])", "max_over_time(x[1h : 5m] offset 1d)"),
    *("max_over_time((x offset 1m)[5m:])", "x offset 5m", "x OFFSET -5m", "x offset 5m + 60", "x offset # c\n 5m"),
    *("sum by (a,) (x)", "x * on (a) group_left (b) y", "+x + 1"),
    *regexes("(?i)a", "(?s-m:a)", "(?P<n>a)", "a*?", "a{2}?", "a{1000}", "(a{10}){100}", "a{600}b{600}", "a{"),
    *regexes("[+*]+", r"\++", r"\\u", r"\x{41}+", r"\p{Greek}+", "[[:alpha:]]+", "[]+]+", "[(?x)]", r"\(?x"),
]
ONLY_IN_3 = [
    *("x > 30d", "x > 1h30m", "x > -5m", "x > 5ms", "vector(5m)", "topk(5m, x)", "predict_linear(x[1h], 4h)"),
    *("x @ -5m", "max_over_time(x[5m:1m] @ 1h)", "x offset 5m + 1m", "rate(x[5m]) * 5m", "x # c\r> 30d"),
    *("rate(x[3e2])", "rate(x[0x12c])", "max_over_time(x[3e2:])", "max_over_time(x[5m:6e1])"),
    *("x offset 3e2", "x OFFSET 300", "x offset-300", "x offset - 300", "x offset +300", "x offset +5m"),
    *('sum by ("a") (x)', "sum without (a, 'b') (x)", 'x * on ("a") y', 'x * on (a) group_left ("b") y'),
]
NOWHERE = [
    *("x > 1e400", "x > 300y", "rate(x[300y])", 'sum by ("") (x)', 'x{a="\ufffd"}', "x\f> 1"),
    *regexes("(?x)a b", "(?iu:a)", "a**", "a++", "a*?+", "a{2}{3}", "a{1001}", "a{2,1001}", "(b|a{100}){11}"),
    *regexes(r"\u0041", r"[\u{41}]", r"\U00000041", r"\p{Script=Greek}", "[[:foo:]]", "(?P<a.b>a)", ")("),
]
QUERIES = [*EVERYWHERE, *ONLY_IN_3, *NOWHERE]


@pytest.mark.parametrize(("name", "expected"), [("promtool2", [*ONLY_IN_3, *NOWHERE]), ("promtool", NOWHERE)])
def test_promtool_rejects_the_queries_that_are_listed_so(program, tmp_path, name, expected):
    rules = [{"record": f"r{index}", "expr": query} for index, query in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    run = subprocess.run([program(name), "check", "rules", tmp_path / "rules.yaml"], capture_output=True, check=False)
    rejected = {int(index) for index in re.findall(rb'"r(\d+)": ', run.stdout + run.stderr)}
    assert [QUERIES[index] for index in sorted(rejected)] == expected


@pytest.mark.parametrize(("queries", "expected"), [(EVERYWHERE, None), (ONLY_IN_3, True), (NOWHERE, False)])
def test_fleetgen_agrees(queries, expected):
    verdicts = {q: min((found.in_prometheus_3 for found in incompatibilities(parse(q))), default=None) for q in queries}
    assert verdicts == dict.fromkeys(queries, expected)
