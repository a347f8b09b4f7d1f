"""A folder that holds only what Git or a file manager left there takes a first build, and loses none of it."""

import json

import pytest

from fleetgen.problems import RefusedError
from fleetgen.write import stale, write

FILES = {"README.md": b"generated", "rules/a.yaml": b"a"}
LEFT_BY_TOOLS = [
    *(".gitkeep", ".keep", ".gitignore", ".gitattributes", ".git", ".git/objects/ab/cd", ".hg/store", ".svn/wc.db"),
    *(".DS_Store", "._.DS_Store", "Thumbs.db", "desktop.ini", "Desktop.ini"),
]


def folder_with(tmp_path, *names):
    for name in names:
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_bytes(b"mine")
    return tmp_path / "out"


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", LEFT_BY_TOOLS)
def test_it_builds_and_the_file_outlives_every_build(tmp_path, name):
    out = folder_with(tmp_path, name)
    assert {problem.id for problem in stale(FILES, out)} == {"output/stale"}
    for files in FILES, {"other.yaml": b"b"}:
        write(files, out)
        found = files_in(out)
        assert json.loads(found.pop(".fleetgen.json"))["files"] == sorted(files)
        assert found == {**files, name: b"mine"}
        assert stale(files, out) == []
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("name", ["README.md", "notes.txt", ".bashrc", ".ssh/config", "docs/.gitkeep"])
def test_anything_else_beside_it_is_named_and_left_alone(tmp_path, name):
    out = folder_with(tmp_path, ".gitkeep", name)
    with pytest.raises(RefusedError) as caught:
        write(FILES, out)
    (problem,) = caught.value.problems
    assert (problem.id, name.partition("/")[0] in problem.cause) == ("output/not-ours", True)
    assert files_in(out) == {".gitkeep": b"mine", name: b"mine"}


def test_a_generated_file_of_the_same_name_does_not_replace_it(tmp_path):
    out = folder_with(tmp_path, ".gitignore")
    with pytest.raises(RefusedError, match="output/in-the-way"):
        write({**FILES, ".gitignore": b"generated"}, out)
    assert files_in(out) == {".gitignore": b"mine"}
