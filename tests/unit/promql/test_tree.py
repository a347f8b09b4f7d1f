"""A regex that is kept from the parser, for speed, makes no difference to the tree or to an error."""

import pytest

from fleetgen.promql.tree import Matcher, QueryError, parse, parse_any


def test_each_matcher_keeps_its_label_operator_and_value():
    query = parse(r"""up{a=~"x|y.*", b!~"$z", c="=~", d!='e=~"f"', g=~"(h)\\d", iRegex=~""} # j=~"k" """)
    assert query.selectors[0].matchers == (
        *(Matcher("a", "=~", "x|y.*"), Matcher("b", "!~", "$z"), Matcher("c", "=", "=~")),
        *(Matcher("d", "!=", 'e=~"f"'), Matcher("g", "=~", r"(h)\d"), Matcher("iRegex", "=~", "")),
    )


@pytest.mark.parametrize(
    "text", ['up{a=~"("}', 'up{a=~"*"}', 'up{a=~"x", b=~"[z-a]"}', 'up{__name__=~"x"}', 'up!~"x"', 'rate(up{a=~"x"})']
)
def test_an_error_is_the_parsers_own_on_the_text_as_it_is(text):
    with pytest.raises(QueryError) as expected:
        parse_any(text)
    with pytest.raises(QueryError) as found:
        parse(text)
    assert str(found.value) == str(expected.value)
