"""Every command, when a standard stream is closed or on a full disk."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import spec, write_spec

FULL = pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
CALLS = [
    "--help",
    "--version",
    "build --help",
    "init",
    "init -o new.yaml",
    "schema",
    "check fleet.yaml",
    "build fleet.yaml -o out",
    "budget fleet.yaml",
    "diff fleet.yaml fleet.yaml",
    "simulate --list-faults",
    "doctor fleet.yaml --prometheus URL",
]


@pytest.fixture
def run(tmp_path):
    """Runs a call with a shell's redirection. URL is a port of ours that refuses connections."""
    write_spec(tmp_path, spec())
    (tmp_path / "bad.yaml").write_text("taems: {}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def call(words, redirection="", unbuffered="", **streams):
            arguments = words.replace("URL", f"http://127.0.0.1:{closed.getsockname()[1]}").split()
            command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "fleetgen", *arguments]
            environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
            return subprocess.run(command, cwd=tmp_path, env=environment, text=True, check=False, **streams)

        yield call


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("redirection", "reason"),
    [(">&-", "it is closed"), pytest.param(">/dev/full", "No space left on device", marks=FULL)],
)
def test_output_that_cannot_be_written_is_one_line_and_a_failure(run, call, redirection, reason):
    result = run(call, redirection)
    assert (result.returncode, result.stderr) == (1, f"fleetgen: cannot write to standard output: {reason}\n")


@FULL
@pytest.mark.parametrize("call", ["--help", "--version", "init"])
def test_the_same_holds_without_buffering(run, call):
    result = run(call, ">/dev/full", unbuffered="1")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)


@FULL
def test_a_refusal_is_still_shown_when_its_annotation_cannot_be_written(run):
    result = run("check --format github bad.yaml", ">/dev/full")
    assert result.returncode == 1
    assert "[spec/unknown-key]" in result.stderr
    assert result.stderr.endswith("\nfleetgen: cannot write to standard output: No space left on device\n")


@pytest.mark.parametrize("call", ["--help", "--version", "schema"])
def test_a_pipe_whose_reader_has_left_fails_without_a_message(run, call):
    reader, writer = os.pipe()
    os.close(reader)
    result = run(call, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "")


@pytest.mark.parametrize("redirection", ["2>&-", pytest.param("2>/dev/full", marks=FULL)])
def test_without_standard_error_the_status_and_the_output_are_as_ever(run, redirection):
    for call, status in (("check bad.yaml", 1), ("bulid", 2)):
        result = run(call, redirection)
        assert (result.returncode, result.stdout) == (status, "")
    result = run("budget fleet.yaml --format json --pod-label uid=50000", redirection)
    assert (result.returncode, list(json.loads(result.stdout)["clusters"])) == (1, ["east"])
    result = run("check fleet.yaml", redirection)
    assert (result.returncode, result.stdout) == (0, "fleet.yaml: ok, for up to 8 GPUs.\n")


def test_with_both_closed_the_status_still_tells(run):
    assert run("--version", ">&- 2>&-").returncode == 1


def test_a_closed_standard_input_is_refused_as_unreadable(run):
    result = run("init --from-nodes -", "<&-")
    assert result.returncode == 1
    assert result.stderr.startswith("fleetgen: error [file/unreadable]: cannot read standard input: it is closed\n")
