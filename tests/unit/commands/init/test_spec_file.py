"""`fleetgen init -o` writes the whole file or leaves nothing, and never overwrites one."""

import resource
from pathlib import Path

import pytest

from fleetgen.cli import main
from tests.support import fleetgen


def files_of_at_most(size):
    """Makes each write beyond this size fail, as on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("size", [0, 100])
@pytest.mark.parametrize("path", ["fleet.yaml", "kept/new/newer/fleet.yaml"])
def test_a_failed_write_leaves_nothing_so_that_a_retry_works(tmp_path, monkeypatch, size, path):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (tmp_path / "kept").mkdir()
    failed = fleetgen("init", "-o", path, cwd=tmp_path, preexec_fn=files_of_at_most(size))
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.startswith(f"fleetgen: error [init/cannot-create]: cannot create {path}: File too large\n")
    assert list(tmp_path.rglob("*")) == [tmp_path / "kept"]
    assert main(["init", "-o", str(tmp_path / path)]) == 0
    assert (tmp_path / path).read_text().endswith("is refused\n")


def test_an_interrupted_write_leaves_nothing(tmp_path, monkeypatch):
    real_open = Path.open

    def interrupt(text):
        raise KeyboardInterrupt

    def interrupted_open(path, *args, **options):
        file = real_open(path, *args, **options)
        if path.name == "fleet.yaml":
            file.write = interrupt
        return file

    monkeypatch.setattr(Path, "open", interrupted_open)
    assert main(["init", "-o", str(tmp_path / "fleet.yaml")]) == 130
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["spec", "empty", "folder", "link", "dangling", "spec/below"])
def test_what_exists_is_neither_overwritten_nor_removed(tmp_path, capsys, name):
    (tmp_path / "spec").write_text("mine")
    (tmp_path / "empty").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("spec")
    (tmp_path / "dangling").symlink_to("nowhere")
    assert main(["init", "-o", str(tmp_path / name)]) == 1
    assert "[init/cannot-create]" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dangling", "empty", "folder", "link", "spec"]
    assert [(tmp_path / file).read_text() for file in ("spec", "empty")] == ["mine", ""]
