"""The tooling that the other tests stand on: the Makefile, the workflows, and the script that fetches programs."""

import re
import shutil
import subprocess
import threading

import pytest

from tests.support import ROOT
from tests.support.commands import call, script


def test_every_workflow_passes_actionlint(program):
    workflows = sorted((ROOT / ".github/workflows").glob("*.y*ml"))
    assert workflows
    result = call(program("actionlint"), *workflows, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr


def test_make_says_when_python_is_too_old(tmp_path):
    for name in "Makefile", "pyproject.toml":
        shutil.copy(ROOT / name, tmp_path)
    result = call("make", "example", f"PYTHON={script(tmp_path / 'old-python', 'exit 1')}", cwd=tmp_path)
    assert result.returncode != 0
    assert "needs Python 3.11 or later" in result.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize(("name", "major"), [("prometheus", 3), ("promtool", 3), ("prometheus2", 2), ("promtool2", 2)])
def test_both_prometheus_generations_are_what_their_names_say(program, name, major):
    result = call(program(name), "--version")
    assert f", version {major}." in result.stdout + result.stderr


def test_the_alertmanager_server_starts(program, tmp_path):
    (tmp_path / "alertmanager.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    command = [program("alertmanager"), "--config.file=alertmanager.yml", "--storage.path=data"]
    command += ["--web.listen-address=127.0.0.1:0", "--cluster.listen-address="]
    log = ""
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        watchdog = threading.Timer(60, server.kill)
        watchdog.start()
        try:
            while "Listening on" not in log and (line := server.stderr.readline()):
                log += line
        finally:
            watchdog.cancel()
            server.kill()
    assert "Listening on" in log


class TestGetTools:
    @pytest.fixture
    def get_tools(self, tmp_path):
        """Runs a copy of the script with no package manager on PATH, which is `tmp_path/path`."""
        (tmp_path / "path").mkdir()
        for name in "bash", "awk", "dirname", "ln", "mkdir", "mktemp", "rm":
            (tmp_path / "path" / name).symlink_to(shutil.which(name))
        (tmp_path / "scripts").mkdir()
        copy = shutil.copy(ROOT / "scripts/get-tools", tmp_path / "scripts")
        return lambda **variables: call(copy, env={"PATH": str(tmp_path / "path"), **variables})

    def test_a_missing_program_is_a_notice_that_says_what_to_do(self, get_tools):
        result = get_tools(CI="true")
        assert result.returncode == 0
        assert "helm is missing. Put it on PATH, or install micromamba" in result.stderr

    def test_a_missing_program_fails_when_nothing_may_skip(self, get_tools):
        assert get_tools(FLEETGEN_NO_SKIPS="1").returncode == 1

    def test_a_program_on_path_takes_the_name_of_its_major_version(self, get_tools, tmp_path):
        old = script(tmp_path / "path/promtool", "echo 'promtool, version 2.53.3 (branch: main)'")
        result = get_tools()
        assert (tmp_path / ".tools/bin/promtool2").samefile(old)
        assert "promtool (version 3.x) is missing" in result.stderr

    def test_it_is_silent_once_everything_is_there(self, get_tools, tmp_path):
        for name in re.findall(r"get-tools: (\S+) .*is missing", get_tools().stderr):
            script(tmp_path / "path" / name, f"echo '{name}, version {2 if name.endswith('2') else 3}.0.0'")
        for _ in range(2):
            result = get_tools(FLEETGEN_NO_SKIPS="1")
            assert (result.returncode, result.stderr) == (0, "")
        assert [path.name for path in (tmp_path / ".tools").iterdir()] == ["bin"]
