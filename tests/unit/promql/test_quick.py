"""The quick parser gives the library's tree, or gives up. It never takes a query that the library refuses."""

import random
from itertools import product

from fleetgen.promql.library import library_tree
from fleetgen.promql.quick import _ARGUMENTS, quick_tree
from fleetgen.promql.tree import QueryError
from tests.support import ROOT, example

OPERANDS = ["a", "1", '"t"', "a[5m]", "time()"]
OPERATORS = ["+", "*", "^", ">", "> bool", "+ bool", "and", "or", "unless on (l)", "/ ignoring (l) group_right"]
OPERATORS += ["* on (l) group_left (m)", "* on (l) group_left (l)", "or on (l) group_left ()", "== on ()"]
PIECES = [
    *OPERANDS,
    *OPERATORS,
    *"()[]{},:\"`'#\\\n -@.$é",
    *("sum(", "sum by (l, l) (", "sum without (on) (", " by (l)", "rate(", "topk(1, ", "inf", "bool", "010", "1e3"),
    *("[1h5m:]", "[5m1h]", "[0s]", "[5m:1m]", "[300]", " offset 1m", " offset -1m", "{}", '{l="x"}', '{l=~"("}'),
    *('{__name__="a"}', r'{l!~"\\d", m=~`x`,}', '{l="x" or l="y"}', '{l="\\q"}'),
]


def taken(texts):
    """How many of the texts the quick parser takes. Each must have the library's tree."""
    trees = {text: tree for text in texts if (tree := quick_tree(text))}
    for text, tree in trees.items():
        try:
            assert tree == library_tree(text, strict=True), text
        except QueryError as error:
            raise AssertionError(text) from error
    return len(trees)


def test_it_takes_nearly_all_the_queries_of_a_fleet():
    plan = example(ROOT / "specs/ai-factory.yaml").plan
    texts = {rule.expr for rule_set in plan.rule_sets.values() for rule in rule_set.rules}
    texts |= {query.text for dashboard in plan.dashboards for query in dashboard.parsed}
    assert taken(texts) > 0.9 * len(texts) > 500


def test_types_and_precedence_of_operators():
    assert taken(map(" ".join, product(OPERANDS, OPERATORS, OPERANDS))) > 40
    assert taken(f"a {first} b {second} c" for first, second in product(OPERATORS, repeat=2)) > 100


def test_the_arguments_of_each_function():
    lists = [", ".join(given) for count in range(4) for given in product(OPERANDS[:4], repeat=count)]
    lists += ["a" + ', "t"' * count for count in (3, 4, 5)]
    for name in _ARGUMENTS:
        assert taken(f"{name}({given})" for given in lists), name


def test_random_edits():
    chance, start = random.Random(0), ["sum by (l) (", "rate(", "a", '{l="x"}', "[5m]", ")", ")", " > ", "b", ""]

    def edited():
        pieces, at = list(start), chance.randrange(len(start))
        pieces[at : at + chance.randrange(2)] = chance.choices(PIECES, k=chance.randrange(3))
        return "".join(pieces)

    assert taken(edited() for _ in range(4000)) > 30


def test_deep_queries_are_left_to_the_library():
    assert quick_tree("(" * 101 + "a" + ")" * 101) is None
    assert quick_tree(" + ".join("a" * 2000)) is None
