"""Every example's output passes the promtool tests that are emitted with it."""

from pathlib import Path

import pytest

from fleetgen.commands.test.helm import render_charts
from scripts.emitted_tests import cases_of, is_test_file, run
from tests.support import EXAMPLES, ROOT, example
from tests.support.commands import call
from tests.support.emitted import EVERY_CASE, failures
from tests.support.outputs import unpack

pytestmark = pytest.mark.long(seconds=350)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_passes_its_own_tests(path, program):
    """Each case runs with only the rules that it needs."""
    program("promtool")
    program("amtool")
    result = example(path)
    assert any("/tests/" in file for file in result.files)
    assert failures(result.files, on_every_input=False) == []
    assert [outcome.problem for outcome in render_charts(result, None) if outcome.problem] == []


def test_the_example_with_every_alert_passes_on_prometheus_2(program, tmp_path):
    """Every rule must load. Each alert's first case runs, or all of them with FLEETGEN_EVERY_CASE."""
    result, promtool = example(ROOT / "specs/acme.yaml"), program("promtool2")
    assert call(promtool, "check", "rules", *unpack(result, tmp_path).glob("**/rules/*.yaml")).returncode == 0
    by_alert = {Path(path).stem: path for path in reversed(result.files) if is_test_file(path)}
    cases = [case for path in by_alert.values() for case in cases_of(result.files, path)[: None if EVERY_CASE else 1]]
    assert len(cases) > 50
    tested = run([case.narrowed_to(case.alerting_rules) for case in cases], str(promtool))
    assert tested.returncode == 0, tested.stdout + tested.stderr
