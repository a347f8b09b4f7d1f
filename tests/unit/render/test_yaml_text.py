"""The YAML writer's text reads back as the same data."""

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from fleetgen.render.yaml_text import inline, to_yaml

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
