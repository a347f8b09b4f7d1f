"""The test suite's own machinery."""

import os
import shutil
import sys

import pytest

from tests.support import ROOT
from tests.support.commands import call


@pytest.mark.parametrize(
    ("no_skips", "workers", "summary"),
    [("", "0", "3 skipped, 1 xfailed"), ("1", "0", "1 xfailed, 3 errors"), ("1", "1", "1 xfailed, 3 errors")],
)
def test_a_skip_fails_the_run_only_when_forbidden(tmp_path, no_skips, workers, summary):
    tests = tmp_path / "checkout/tests"
    tests.mkdir(parents=True)
    shutil.copy(ROOT / "tests/conftest.py", tests)
    (tests / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    (tests / "test_functions.py").write_text(
        "import pytest\n"
        "def test_fixture(shared): assert shared\n"
        "@pytest.mark.skip\n"
        "def test_mark(): assert False\n"
        "@pytest.mark.xfail\n"
        "def test_expected_failure(): assert False\n"
    )
    command = [sys.executable, "-m", "pytest", "-n", workers, "--continue-on-collection-errors"]
    result = call(*command, cwd=tests, env={**os.environ, "FLEETGEN_NO_SKIPS": no_skips})
    assert summary in result.stdout
    assert bool(result.returncode) == bool(no_skips)
