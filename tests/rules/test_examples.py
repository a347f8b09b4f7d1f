"""Every example's output passes the promtool tests that are emitted with it."""

from pathlib import Path

import pytest

from fleetgen.commands.test.helm import render_charts
from fleetgen.process import servers
from scripts.emitted_tests import cases_of, is_test_file, run
from tests.support import EXAMPLES, example
from tests.support.commands import call
from tests.support.emitted import EVERY_CASE, failures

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


def test_every_alert_passes_on_prometheus_2(program, tmp_path):
    """Every rule must load. Each alert's first case runs, or all of them with FLEETGEN_EVERY_CASE."""
    promtool, tested = program("promtool2"), {}
    for path in EXAMPLES:
        files = example(path).files
        rules = {name: files[name] for name in files if Path(name).parent.name == "rules"}
        servers.unpack(rules, tmp_path / path.stem)
        for name in filter(is_test_file, files):
            if Path(name).stem not in tested:
                tested[Path(name).stem] = cases_of(files, name)[: None if EVERY_CASE else 1]
    assert call(promtool, "check", "rules", *tmp_path.rglob("*.yaml")).returncode == 0
    assert {"GPUMissing", "GPUCoolantLeak"} < tested.keys()
    result = run([case.narrowed_to(case.alerting_rules) for cases in tested.values() for case in cases], str(promtool))
    assert result.returncode == 0, result.stdout + result.stderr
