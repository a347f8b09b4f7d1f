"""The YAML writer's text reads back as the same data."""

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from fleetgen.render.yaml_text import NOTICE, emitted, inline, to_yaml

LOOKALIKES = ["y", "No", "on", "~", "null", "", "1e3", "08", "0o17", "1_0", "1:30", ".inf", "2024-01-01", "<<", " a\n"]
TEXT = st.text() | st.sampled_from(LOOKALIKES)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=150)
@given(DATA)
@example([LOOKALIKES, [1, 1.0, True, "1"]])
def test_yaml_1_1_and_1_2_readers_get_the_data_back(data):
    text = to_yaml({"a": data, "b": data})
    assert yaml.safe_load(text) == {"a": data, "b": data}
    assert YAML(typ="safe", pure=True).load(text) == {"a": data, "b": data}
    assert yaml.safe_load(f"a: {inline(data)}") == {"a": data}
    assert not any(getattr(event, "anchor", None) for event in yaml.parse(text))


def test_equal_values_of_other_types_keep_their_own_spelling():
    assert inline([1, 1.0, True, "1", 1e-5, ("n",)]) == '[1, 1.0, true, "1", 1.0e-05, ["n"]]'


MARKS = st.text(" \n\t#:-?.'\"\\|>{[,&*!%@`~=<ay1é\xa0\x85\u2028\ufeff😀", max_size=4) | TEXT
SHAPES = st.recursive(
    st.none() | st.booleans() | st.integers() | MARKS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(MARKS, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.lists(SHAPES, max_size=2))
@example([{"a": [[1, [], {}], {"b": "c\n\n d\n", "e": ["f\ng", {"h": {"i": None}}]}]}, [LOOKALIKES[:-1]]])
@example([{"k" * 120: 1}])
@example([{"k" * 129: 1}])
def test_the_text_is_what_the_librarys_emitter_writes(documents):
    assert to_yaml(*documents) == f"# {NOTICE}\n" + emitted(documents)
