"""Fails any unit test that uses an outside program, so that `make quick` passes the same on every machine.

A unit test may start Python, Git, or a script that it wrote itself. It is stopped in three ways:

- it fails if it asks for the `program` fixture, or for one such as `promtool` that is built on it;
- an audit hook refuses any other process that this one is about to start;
- each program of scripts/get-tools has a stand-in first on PATH, which notes a call from a child process.

A refusal is also noted, so the test fails even if the code under test swallows the error.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.commands import script

TOOLS = re.findall(r"(?m)^(\S+) +[-\d] +(?:sid|trixie|conda|go) ", (ROOT / "scripts/get-tools").read_text())
ADVICE = "A unit test may not use an outside program. Move it to tests/rules or tests/e2e."


class Guard:
    """Keeps a log of the outside programs that were called while it was on."""

    def __init__(self, tmp_path_factory):
        self.on = False
        self.temporary = tmp_path_factory.getbasetemp().resolve()
        self.stand_ins = tmp_path_factory.mktemp("outside-programs")
        self.log = self.stand_ins / "called"
        self.log.touch()
        for name in TOOLS:
            script(self.stand_ins / name, f"echo {name} >>'{self.log}'; echo '{ADVICE}' >&2; exit 127")

    def audit(self, event, arguments):
        if self.on and event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
            name = "sh" if event == "os.system" else os.fsdecode(arguments[0])
            if not self._allows(name):
                with self.log.open("a") as log:
                    print(Path(name).name, file=log)
                pytest.fail(f"It started {name}. {ADVICE}")

    def _allows(self, name):
        path = Path(shutil.which(name) or name).resolve()
        return path == Path(sys.executable).resolve() or path.name == "git" or path.is_relative_to(self.temporary)

    def check(self):
        called = self.log.read_text().split()
        self.log.write_text("")
        if called:
            pytest.fail(f"It called {', '.join(sorted(set(called)))}. {ADVICE}", pytrace=False)


@pytest.fixture(scope="session")
def _guard(tmp_path_factory):
    guard = Guard(tmp_path_factory)
    sys.addaudithook(guard.audit)  # A hook cannot be removed, so it is switched on for each file.
    return guard


@pytest.fixture(scope="module", autouse=True)
def _guarded_file(_guard):
    """Covers the file's own fixtures too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(_guard.stand_ins), prepend=os.pathsep)
        patch.setattr(_guard, "on", True)
        yield
    _guard.check()


@pytest.fixture(autouse=True)
def _guarded_test(_guard):
    yield
    _guard.check()


def pytest_runtest_setup(item):
    if "program" in item.fixturenames:
        pytest.fail(f"It asks for the `program` fixture. {ADVICE}", pytrace=False)
