"""A folder of accounts has one writer, and is never left with half a day."""

import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import count

import pytest

from fleetgen.commands.accounts import staging
from fleetgen.commands.accounts.folder import AccountsFolder
from fleetgen.problems import RefusedError
from tests.support import spec, write_spec
from tests.support.commands import call
from tests.support.exports import KilledError, kill_at
from tests.support.servers import http_server


def test_a_kill_at_any_step_leaves_all_the_old_files_or_all_the_new(tmp_path, monkeypatch):
    outcomes = []
    for step in count():
        folder = AccountsFolder.create(tmp_path / str(step), "acme").path
        targets = [folder / "a/day", folder / "b/day", folder / "c"]
        staging.replace_files(folder, dict.fromkeys(targets, lambda file: file.write_text("old")))
        with monkeypatch.context() as patch, suppress(KilledError):
            kill_at(patch, step)
            staging.replace_files(folder, dict.fromkeys(targets, lambda file: file.write_text("new")))
            break
        with AccountsFolder.held(folder, "acme"):
            outcomes.append("".join(target.read_text()[0] for target in targets))
            assert sorted(entry.name for entry in folder.iterdir()) == ["a", "accounts.json", "b", "c"]
    # Three files and their list are written, and the list is committed. Three moves and two removals follow.
    assert outcomes == ["ooo"] * 5 + ["nnn"] * 5


@pytest.mark.parametrize("step", range(6))
def test_a_kill_while_the_folder_is_created_does_not_spoil_it(tmp_path, monkeypatch, step):
    with monkeypatch.context() as patch:
        kill_at(patch, step)
        with pytest.raises(KilledError):
            AccountsFolder.create(tmp_path, "acme")
    with AccountsFolder.held(tmp_path, "acme") as folder:
        assert folder.fleet == "acme"


def refusal_of(path, fleet):
    with pytest.raises(RefusedError) as refusal, AccountsFolder.held(path, fleet):
        pass
    return [problem.id for problem in refusal.value.problems]


def test_a_second_writer_another_fleet_and_a_folder_of_other_files_are_refused(tmp_path):
    with AccountsFolder.held(tmp_path / "accounts", "acme"):
        assert refusal_of(tmp_path / "accounts", "acme") == ["accounts/in-use"]
    assert refusal_of(tmp_path / "accounts", "other") == ["accounts/other-fleet"]
    assert refusal_of(tmp_path, "acme") == ["accounts/folder"]
    assert [entry.name for entry in tmp_path.iterdir()] == ["accounts"]


def test_without_duckdb_build_works_and_export_names_the_extra(tmp_path):
    program = "import runpy, sys; sys.modules['duckdb'] = None; runpy.run_module('fleetgen', run_name='__main__')"
    command, file = (sys.executable, "-c", program), write_spec(tmp_path, spec())
    assert call(*command, "build", file, "-o", tmp_path / "out").returncode == 0
    with http_server(BaseHTTPRequestHandler) as url:
        result = call(*command, "export", file, "--prometheus", url, "-o", tmp_path / "accounts")
    assert result.returncode == 1
    assert "[accounts/extra]: `fleetgen export` needs the extra `fleetgen[accounts]`" in result.stderr
    assert not (tmp_path / "accounts").exists()
