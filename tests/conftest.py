"""Fixtures for what lies outside the repository. Its absence is a skip, or under FLEETGEN_NO_SKIPS a failure."""

import os
from collections.abc import Callable, Generator
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fleetgen.process import programs

settings.register_profile(
    "fleetgen",
    derandomize=True,
    database=None,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fleetgen")


@pytest.fixture(scope="session")
def shared() -> Path:
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared, with upstream's schemas, the captures and the referee, is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def program() -> Callable[[str], Path]:
    def locate(name: str) -> Path:
        return programs.find(name) or pytest.skip(f"{name} is not installed; `make tools` fetches it")

    return locate


@pytest.fixture(scope="session", params=["promtool", "promtool2"])
def promtool(request: pytest.FixtureRequest, program: Callable[[str], Path]) -> Path:
    return program(request.param)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    _forbid_skip(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    _forbid_skip(report)
    return report


def _forbid_skip(report: pytest.TestReport | pytest.CollectReport) -> None:
    if os.environ.get("FLEETGEN_NO_SKIPS") and report.skipped and isinstance(report.longrepr, tuple):
        report.outcome = "failed"
        report.longrepr = f"FLEETGEN_NO_SKIPS forbids this skip. {report.longrepr[2]}"
