"""An output folder whose line endings became CRLF is still up to date, and any other change is still found."""

import pytest

from fleetgen.load.limits import MAX_BYTES
from fleetgen.load.read import read_text
from fleetgen.problems import RefusedError
from fleetgen.write import stale, write

FILES = {"README.md": b"# One\n\nTwo\n", "rules/a.yaml": b"a: 1\nb: 2\n"}


@pytest.fixture
def out(tmp_path):
    write(FILES, tmp_path / "out")
    for name in (*FILES, ".fleetgen.json"):
        path = tmp_path / "out" / name
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    return tmp_path / "out"


def test_crlf_is_no_difference(out):
    assert stale(FILES, out) == []


@pytest.mark.parametrize("edited", [b"a: 1\r\nb: 3\r\n", b"a: 1\r\nb: 2", b"a: 1\rb: 2\r", b"a: 1\r\n\r\nb: 2\r\n"])
def test_any_other_change_is_reported(out, edited):
    (out / "rules/a.yaml").write_bytes(edited)
    assert [problem.cause for problem in stale(FILES, out)] == [f"{out}/rules/a.yaml differs from what the spec gives."]


def test_a_build_rewrites_only_the_files_whose_text_changed(out):
    listed = (out / ".fleetgen.json").read_bytes()
    write(FILES | {"rules/a.yaml": b"a: 3\n"}, out)
    assert (out / "rules/a.yaml").read_bytes() == b"a: 3\n"
    assert (out / "README.md").read_bytes() == b"# One\r\n\r\nTwo\r\n"
    assert (out / ".fleetgen.json").read_bytes() == listed


def test_a_build_still_removes_what_a_crlf_list_names(out):
    write({"README.md": FILES["README.md"]}, out)
    assert sorted(path.name for path in out.iterdir()) == [".fleetgen.json", "README.md"]


def test_a_generated_crlf_that_git_turned_into_lf_is_no_difference(tmp_path):
    write({"runbook.md": b"a\nb\n"}, tmp_path / "out")
    assert stale({"runbook.md": b"a\r\nb\n"}, tmp_path / "out") == []


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_the_size_limit_of_a_spec_counts_a_line_ending_once(tmp_path, ending):
    path = tmp_path / "fleet.yaml"
    path.write_bytes(ending * MAX_BYTES)
    assert len(read_text(path)) == MAX_BYTES
    path.write_bytes(ending * (MAX_BYTES + 1))
    with pytest.raises(RefusedError, match="file/limit"):
        read_text(path)
