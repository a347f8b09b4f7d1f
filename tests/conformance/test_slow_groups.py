"""The cases hold when the slow groups run only at their own intervals, in a standard fleet and in a lean one."""

import re
from dataclasses import replace
from functools import partial

import pytest

from tests.conformance.slow_groups import at_their_intervals
from tests.conformance.test_cases import CASES, EVERY_CASE

pytestmark = pytest.mark.long(seconds=30)

_NOT_LEAN = "gpu:(sm_active|sm_occupancy|power_of_limit):ratio"
_USUAL = {("series-count", "lean", 0), ("exporter-frozen", "standard", 1), ("thermal-throttle", "lean", 3)}
RUNS = [
    pytest.param(case, detail, phase, id=f"{case.name}-{detail}-{phase}")
    for case in CASES
    for detail, phases in (("standard", range(2)), ("lean", range(4)))
    for phase in phases
    if EVERY_CASE or (case.name, detail, phase) in _USUAL
]


def with_detail(case, detail):
    def edit(spec):
        if case.edit_spec:
            case.edit_spec(spec)
        spec["collection"]["detail"] = detail

    kept = {query: value for query, value in case.values.items() if not re.search(_NOT_LEAN, query)}
    return case if detail == "standard" else replace(case, edit_spec=edit, values=kept)


def test_the_usual_runs_name_cases():
    assert {name for name, _, _ in _USUAL} <= {case.name for case in CASES}


@pytest.mark.parametrize(("case", "detail", "phase"), RUNS)
def test_case_at_the_groups_own_intervals(runner, promtool3, case, detail, phase):
    paced = partial(at_their_intervals, phase=phase)
    if problems := runner.problems(with_detail(case, detail), promtool3, edit_groups=paced):
        pytest.fail("\n".join(problems), pytrace=False)
