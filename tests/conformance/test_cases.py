"""fleetgen's output gives the expected answers in every conformance case on Prometheus 3, and in some on 2."""

import os

import pytest

from tests.conformance import cases, cases_exporter, cases_kubernetes

CASES = [*cases.CASES, *cases_exporter.CASES, *cases_kubernetes.CASES]
EVERY_CASE = os.environ.get("FLEETGEN_EVERY_CASE")  # on Prometheus 2, where the suite has time for one in eight

pytestmark = pytest.mark.long(seconds=250)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(runner, promtool3, case):
    if problems := runner.problems(case, promtool3):
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.mark.parametrize("case", CASES if EVERY_CASE else CASES[::8], ids=lambda case: case.name)
def test_case_on_prometheus_2(runner, program, case):
    if problems := runner.problems(case, program("promtool2")):
        pytest.fail("\n".join(problems), pytrace=False)
