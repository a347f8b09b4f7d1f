"""The suite's own machinery: a skip can be forbidden, and a unit test cannot use an outside program."""

import os
import re
import shutil
import sys

import pytest

from tests.support import ROOT
from tests.support.commands import call, script

OWN_RUN = {"PYTEST_ADDOPTS": "", "PYTHONPATH": str(ROOT)}  # for a pytest that one of these tests starts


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
    result = call(*command, cwd=tests, env=os.environ | OWN_RUN | {"FLEETGEN_NO_SKIPS": no_skips})
    assert summary in result.stdout
    assert bool(result.returncode) == bool(no_skips)


UNIT_TESTS = """
import contextlib, os, subprocess, sys, pytest
from fleetgen.process import programs

@pytest.fixture(scope="module")
def started_early(): subprocess.run(["true"])

def test_fixture(program): pass
def test_fixture_built_on_it(promtool3): pass
def test_module_fixture(started_early): pass
def test_full_path(): subprocess.run([os.environ["OUTSIDE"]])
def test_shell(): os.system("true")
def test_link(tmp_path):
    (tmp_path / "mine").symlink_to(os.environ["OUTSIDE"])
    subprocess.run([tmp_path / "mine"])
def test_found_by_fleetgen(): programs.run("promtool", "--version")
def test_swallowed():
    with contextlib.suppress(BaseException): subprocess.run(["true"])
def test_from_a_child(): subprocess.run([sys.executable, "-c", "import subprocess; subprocess.run('helm')"])
def test_python_git_and_its_own_script(tmp_path):
    (tmp_path / "own").write_text("#!/bin/sh")
    (tmp_path / "own").chmod(0o755)
    for command in [sys.executable, "-V"], ["git", "--version"], [tmp_path / "own"]: subprocess.run(command, check=True)
"""


def test_a_unit_test_that_uses_an_outside_program_fails(tmp_path):
    tests = tmp_path / "checkout/tests"
    (tests / "unit").mkdir(parents=True)
    for name in "conftest.py", "unit/conftest.py":
        shutil.copy(ROOT / "tests" / name, tests / name)
    (tests / "unit/test_inside.py").write_text(UNIT_TESTS)
    (tests / "zz_test.py").write_text("import subprocess\ndef test_later_and_elsewhere(): subprocess.run(['true'])\n")
    environment = os.environ | OWN_RUN | {"OUTSIDE": str(script(tmp_path / "outside"))}
    command = [sys.executable, "-m", "pytest", "-rA", "--import-mode=importlib", f"--basetemp={tmp_path / 'temporary'}"]
    printed = call(*command, cwd=tests, env=environment).stdout
    failed = set(re.findall(r"(?m)^(?:FAILED|ERROR) \S+::(\w+)", printed))
    assert set(re.findall(r"def (test_\w+)", UNIT_TESTS)) - failed == {"test_python_git_and_its_own_script"}, printed
    assert "PASSED zz_test.py::test_later_and_elsewhere" in printed
