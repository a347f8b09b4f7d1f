"""The command line as a user meets it: streams, exit statuses and what is left on disk."""

import contextlib
import os
import pty
import re
import shutil
import sys
import time
import tomllib

import pytest

from fleetgen import cli
from fleetgen.cli import main, messages
from fleetgen.problems import Position, Problem
from tests.support import ROOT, fleetgen, spec, write_spec

BROKEN = """\
name: lab
clusters:
  east:
    pools:
      train: {model: h100, nodes: many, gpus_per_nod: 8}
alerts:
  GPUMising: {for: 5m}
"""


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("GITHUB_WORKSPACE", "NO_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_problem_comes_in_one_run_with_position_line_id_and_fix(tmp_path):
    write_spec(tmp_path, BROKEN)
    run = fleetgen("build", "fleet.yaml", "-o", "out")
    assert (run.returncode, run.stdout, os.listdir()) == (1, "", ["fleet.yaml"])  # noqa: PTH208
    lines = run.stderr.splitlines()
    assert lines[4:8] == [
        "fleet.yaml:5:41: error [spec/unknown-key]: `gpus_per_nod` is not a key here",
        "          train: {model: h100, nodes: many, gpus_per_nod: 8}",
        "                                            ^",
        "  fix: Did you mean `gpus_per_node`?",
    ]
    assert [line.split(": ")[0] for line in lines[::4]] == ["fleet.yaml:5:35", "fleet.yaml:5:41", "fleet.yaml:7:3"]
    assert "`GPUMissing`" in lines[-1]


@pytest.mark.parametrize("call", ["", "bulid", "build x.yaml", "check", "build x.yaml --out o", "check --format xml x"])
def test_a_wrong_call_exits_2(call, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(call.split())
    assert capsys.readouterr().err.startswith("usage: fleetgen")


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert capsys.readouterr().out == f"fleetgen {project['version']}\n"


def test_check_goes_on_after_a_bad_spec_and_writes_nothing(tmp_path, capsys):
    write_spec(tmp_path, spec())
    assert main(["check", "missing.yaml", ".", "fleet.yaml"]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("[file/unreadable]")) == ("fleet.yaml: ok, for up to 8 GPUs.\n", 2)
    assert list(tree(tmp_path)) == ["fleet.yaml"]


def test_build_check_fails_until_the_output_is_rebuilt(tmp_path, capsys):
    build = ["build", "fleet.yaml", "-o", "out"]
    write_spec(tmp_path, spec())
    assert [main([*build, "--check"]), (tmp_path / "out").exists()] == [1, False]
    assert [main(build), main([*build, "--check"])] == [0, 0]
    before = tree(tmp_path / "out")
    write_spec(tmp_path, spec(collection={"interval": "15s"}))
    assert main([*build, "--check"]) == 1
    assert "values/gpu-operator.yaml differs" in capsys.readouterr().err
    write_spec(tmp_path, spec(budgets={"series": 1000}))
    assert [main(build), main(["build", "fleet.yaml", "-o", "new"])] == [1, 1]
    assert "[budget/series]" in capsys.readouterr().err
    assert tree(tmp_path / "out") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fleet.yaml", "out"]


def test_output_is_the_same_across_hash_seeds_folders_and_locales(tmp_path):
    shutil.copytree(ROOT / "specs", tmp_path / "else where")
    first = fleetgen("build", ROOT / "specs/acme.yaml", "-o", "a", env=os.environ | {"PYTHONHASHSEED": "1"})
    other = {"PYTHONHASHSEED": "2", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TZ": "Asia/Tokyo"}
    second = fleetgen("build", "acme.yaml", "-o", "../b/c", cwd="else where", env=os.environ | other)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert tree(tmp_path / "a") == tree(tmp_path / "b/c")


def test_annotations_name_the_line_from_the_root_of_the_workspace(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path.parent))
    (tmp_path / "a,b.yaml").write_text(BROKEN.replace("many", "5%"))
    assert main(["check", "--format", "github", "a,b.yaml"]) == 1
    first, *others = capsys.readouterr().out.splitlines()
    where = f"file={tmp_path.name}/a%2Cb.yaml,line=5,col=35,title=spec/bad-value"
    assert first.startswith(f"::error {where}::`5%25` is not a number%0AWrite ")
    assert len(others) == 2


@contextlib.contextmanager
def terminal(monkeypatch):
    """Makes standard error a terminal, and gives a function that waits for what is shown on it."""
    screen, line = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(line, "w") as stream, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys, "stderr", stream)
        yield lambda: shown.read(4096).decode()


def test_colour_is_for_terminals_and_never_comes_from_the_spec(monkeypatch):
    problem = Problem("a/b", "\x1b[2J", "Fix.", Position("f", 1, 1, "\x1b[2J"))
    assert "\x1b" not in messages.formatted(problem)
    with terminal(monkeypatch):
        assert "\x1b[1;31merror [a/b]\x1b[0m" in messages.formatted(problem)
        assert "\x1b[2J" not in messages.formatted(problem)
        monkeypatch.setenv("NO_COLOR", "1")
        assert "\x1b" not in messages.formatted(problem)


def test_long_work_shows_progress_on_a_terminal_only(monkeypatch, capsys):
    with terminal(monkeypatch) as shown:
        with messages.progress("Rendering"):
            assert shown().startswith("\rRendering... 1 s")
        assert "\x1b[K" in shown()
    with messages.progress("Rendering"):
        time.sleep(1.1)
    assert capsys.readouterr().err == ""


def test_the_page_of_commands_has_each_one_and_a_real_message(tmp_path, capsys):
    page = (ROOT / "docs/reference/commands.md").read_text()
    commands = set(cli.COMMANDS)
    assert set(re.findall(r"(?m)^## (\w+)$", page)) == commands
    write_spec(tmp_path, BROKEN)
    main(["check", "fleet.yaml"])
    assert re.search(r"(?s)```text\n(.*?)```", page)[1] in capsys.readouterr().err
