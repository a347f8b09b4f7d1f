"""The suite's settings, and the fixtures for what lies outside the repository.

A test whose program, or ../shared, is missing is skipped. Under FLEETGEN_NO_SKIPS it fails.
"""

import gc
import os
from collections.abc import Callable, Generator
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fleetgen.process import programs

pytest.register_assert_rewrite("tests.support")

MAX_WORKERS = 8  # More would only wait for the longest file.

# Collecting garbage less often saves a quarter of promtool's time, and a sixth of the compiler's.
os.environ.setdefault("GOGC", "400")
gc.set_threshold(500_000)

settings.register_profile(
    "fleetgen",
    derandomize=True,
    database=None,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fleetgen")


@pytest.fixture(scope="module", autouse=True)
def _one_thread_for_promtool(request: pytest.FixtureRequest) -> Generator[None]:
    """The workers fill every core already, and on one thread promtool takes a fifth less CPU. Servers keep theirs."""
    with pytest.MonkeyPatch.context() as patch:
        if "e2e" not in request.path.relative_to(Path(__file__).parent).parts:
            patch.setenv("GOMAXPROCS", "1")
        yield


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder beside the checkout that has upstream's schemas and the captures of real clusters."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared, with upstream's schemas and the captures of real clusters, is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def program() -> Callable[[str], Path]:
    """A function that gives the path of an outside program, or skips the test if it is not installed."""

    def locate(name: str) -> Path:
        return programs.find(name) or pytest.skip(f"{name} is not installed; `make tools` fetches it")

    return locate


@pytest.fixture(scope="session", params=["promtool", "promtool2"])
def promtool(request: pytest.FixtureRequest, program: Callable[[str], Path]) -> Path:
    """The promtool of Prometheus 3, and then that of Prometheus 2: the test runs once with each."""
    return program(request.param)


@pytest.fixture(scope="session")
def promtool3(program: Callable[[str], Path]) -> Path:
    """The promtool of Prometheus 3 alone."""
    return program("promtool")


def pytest_xdist_auto_num_workers() -> int | None:
    """Starts a worker more than there are cores, so that no core idles while a test waits for a server."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    return min((os.cpu_count() or 1) + 1, MAX_WORKERS)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Runs the longest files first, so that the workers finish together.

    A file's tests stay together, and `--dist loadfile` gives them to one worker, so its fixtures are set up once.
    """

    def seconds(item: pytest.Item) -> int:
        mark = item.getparent(pytest.Module).get_closest_marker("long")
        return mark.kwargs["seconds"] if mark else 0

    items.sort(key=lambda item: (-seconds(item), item.path))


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
