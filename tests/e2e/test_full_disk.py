"""The commands that run other programs, on a full disk."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import fleetgen, spec, write_spec


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
@pytest.mark.parametrize("call", [["test"], ["simulate", "--port", "0"]], ids=["test", "simulate"])
def test_a_full_standard_output_is_one_line_and_leaves_no_files(program, tmp_path, call):
    program("promtool"), program("prometheus")
    (scratch := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "fleetgen", *call, write_spec(tmp_path, spec())]
    with Path("/dev/full").open("w") as full:
        environment = os.environ | {"TMPDIR": str(scratch)}
        run = subprocess.run(command, env=environment, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (run.returncode, run.stderr) == (1, "fleetgen: cannot write to standard output: No space left on device\n")
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("call", [["diff", "HEAD"], ["test"]], ids=["diff", "test"])
def test_a_full_temporary_folder_is_named_as_the_cause(program, tmp_path, monkeypatch, call):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))

    program("promtool")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    write_spec(tmp_path, spec())
    git = [program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add a spec"]):
        subprocess.run([*git, *arguments], cwd=tmp_path, check=True, capture_output=True)
    run = fleetgen(*call, "fleet.yaml", cwd=tmp_path, preexec_fn=limit_file_size)
    assert run.returncode == 1
    assert run.stderr.startswith("fleetgen: error [program/temporary-folder]: Cannot write in ")
