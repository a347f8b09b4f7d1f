"""The quick check of a spec agrees with jsonschema, which it stands in for."""

import pytest
from jsonschema import Draft202012Validator

from fleetgen.load.fits import surely_fits
from fleetgen.spec import schema as s

SCHEMAS = [
    s.dns_label(),
    s.text() | {"maxLength": 1},
    s.choice("", ("a", "b")),
    s.boolean(""),
    s.integer("", minimum=1, maximum=2),
    s.real("", maximum=1),
    s.one_or_more("", s.name()) | {"maxItems": 1},
    s.mapping("", s.dns_label(), s.integer(""), minimum=1) | {"maxProperties": 1},
    s.record("", {"a": s.integer(""), "b": s.text()}, required=("a",)),
]
DATA = [
    *(None, True, 0, 1, 3, 0.5, 1.5, "", "a", "A", "ab", [], ["a"], ["-"], ["a", "b"]),
    *({}, {"a": 1}, {"A": 1}, {"a": -1}, {"b": "x"}, {"a": 1, "b": "x"}, {"a": 1, "c": 1}),
]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_it_accepts_what_jsonschema_accepts(schema):
    valid = [data for data in DATA if Draft202012Validator(schema).is_valid(data)]
    assert valid
    assert [data for data in DATA if surely_fits(data, schema)] == valid


def test_a_keyword_that_it_does_not_know_is_left_to_jsonschema():
    assert not surely_fits(4, {"multipleOf": 2})
