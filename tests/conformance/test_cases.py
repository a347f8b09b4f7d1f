"""fleetgen's output gives the expected answers in every conformance case, on Prometheus 3 and on Prometheus 2."""

import pytest

from tests.conformance import cases, cases_exporter, cases_kubernetes

CASES = [*cases.CASES, *cases_exporter.CASES, *cases_kubernetes.CASES]

pytestmark = pytest.mark.long(seconds=250)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(runner, promtool, case):
    if problems := runner.problems(case, promtool):
        pytest.fail("\n".join(problems), pytrace=False)
