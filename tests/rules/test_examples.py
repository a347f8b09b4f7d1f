"""Every example's output passes the promtool tests that are emitted with it."""

import os

import pytest

from fleetgen.commands.test.helm import render_charts
from tests.support import EXAMPLES, ROOT, example, fleetgen
from tests.support.emitted import failures

pytestmark = pytest.mark.long(seconds=350)


def run_tests(path, tools, tmp_path):
    """Runs `fleetgen test` as a user would, with these programs first on PATH."""
    for name, tool in tools.items():
        (tmp_path / name).symlink_to(tool)
    run = fleetgen("test", path, env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    assert run.returncode == 0, run.stderr
    assert "ok   promtool test rules" in run.stdout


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
    run_tests(ROOT / "specs/acme.yaml", {"promtool": program("promtool2"), "amtool": program("amtool")}, tmp_path)
