"""The first day of `scripts.healthy_week`, which has each kind of event. The whole week takes too long for CI."""

import pytest

from scripts.healthy_week import play

pytestmark = pytest.mark.long(seconds=130)


def test_a_simulated_healthy_day_raises_no_page_or_ticket(program):
    program("promtool")
    quiet, report = play(days=1, seed=1)
    assert quiet, report
