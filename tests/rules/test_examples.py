"""Every example's output passes the promtool tests that are emitted with it."""

import os

import pytest

from tests.support import EXAMPLES, ROOT, fleetgen


def run_tests(example, tools, tmp_path):
    """`fleetgen test`, with these programs first on PATH."""
    for name, path in tools.items():
        (tmp_path / name).symlink_to(path)
    run = fleetgen("test", example, env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    assert run.returncode == 0, run.stderr
    assert "ok   promtool test rules" in run.stdout


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_passes_its_own_tests(example, program, tmp_path):
    run_tests(example, {"promtool": program("promtool"), "amtool": program("amtool")}, tmp_path)


def test_the_example_with_every_alert_passes_on_prometheus_2(program, tmp_path):
    run_tests(ROOT / "specs/acme.yaml", {"promtool": program("promtool2"), "amtool": program("amtool")}, tmp_path)
