"""The writer, on a real filesystem. Interruptions happen in a forked child, at each of its filesystem calls."""

import errno
import fcntl
import itertools
import json
import os
import resource
import shutil
import signal
import stat
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

from fleetgen.problems import RefusedError
from fleetgen.write import stale, swap, write

pytestmark = [pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"), pytest.mark.long(seconds=25)]

LIST = ".fleetgen.json"
OLD = {"README.md": b"old", "rules/a.yaml": b"old a", "gone/deep/b.yaml": b"b", "shape": b"a file"}
NEW = {"README.md": b"new", "rules/a.yaml": b"new a", "added/c.yaml": b"c", "shape/d.yaml": b"now in a folder"}
CHANGES = {"os.mkdir", "os.rename", "os.link", "os.symlink", "os.remove", "os.rmdir", "os.chmod", "os.chown"}
CALLS = CHANGES | {"open", "os.scandir", "os.listdir", "os.utime", "fcntl.flock"}
DONE, REFUSED, INTERRUPTED, CRASHED, NOT_REACHED, KILLED = 0, 1, 2, 3, 4, -signal.SIGKILL


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def put(path, data=b"mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def add_foreign(folder):
    put(folder / "run.sh").chmod(0o750)
    put(folder / ".git/HEAD").chmod(0o444)
    put(folder / "gone/notes.txt")
    (folder / "rules/empty").mkdir(mode=0o700, parents=True)
    (folder / "link").symlink_to("../nowhere/")
    folder.chmod(0o750)


def tree(folder):
    """Everything under a folder, itself included: its mode, and its bytes or where it points."""

    def content(path):
        return path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None

    paths = [folder, *folder.rglob("*")] if folder.exists() else []
    return {str(path.relative_to(folder)): (path.lstat().st_mode, content(path)) for path in paths}


def regular_files(folder):
    return {name: data for name, (mode, data) in tree(folder).items() if stat.S_ISREG(mode) and name != LIST}


def built(folder, files):
    """Starts afresh with one build and someone's additions to it."""
    shutil.rmtree(folder.parent, ignore_errors=True)
    write(files, folder)
    add_foreign(folder)
    return tree(folder)


def refused(files, folder, beside=None):
    """The problems of a build that must be refused and must change nothing."""
    before = tree(beside or folder.parent)
    with pytest.raises(RefusedError) as caught:
        write(files, folder)
    assert tree(beside or folder.parent) == before
    return caught.value.problems


def ids(problems):
    return [problem.id for problem in problems]


def start(action):
    if pid := os.fork():
        return pid
    status = CRASHED
    try:
        status = action() or DONE
    except RefusedError:
        status = REFUSED
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def finish(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def build_with(event, step, folder, files=NEW, calls=CALLS):
    """Builds in a child process, where `event` happens just before filesystem call number `step`."""

    def action():
        count = itertools.count()
        sys.addaudithook(lambda call, _: event() if call in calls and next(count) == step else None)
        write(files, folder)
        return NOT_REACHED if next(count) <= step else DONE

    return finish(start(action))


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def ctrl_c():
    raise KeyboardInterrupt


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def kill_when(condition, folder):
    for step in itertools.count():
        built(folder, OLD)
        assert build_with(kill, step, folder, calls={"os.rename", "os.remove"}) == KILLED
        if condition():
            return


class TestWriting:
    def test_a_first_build_makes_the_folder_and_its_parents(self, tmp_path):
        folder = tmp_path / "a/b/out"
        write(NEW, folder)
        assert regular_files(folder) == NEW
        assert list(folder.parent.iterdir()) == [folder]
        assert folder.stat().st_mode == folder.parent.stat().st_mode

    def test_an_empty_folder_is_taken(self, out):
        out.mkdir()
        write(NEW, out)
        assert regular_files(out) == NEW

    def test_the_list_depends_on_the_names_alone(self, tmp_path):
        write(NEW, tmp_path / "one")
        write(dict(reversed(NEW.items())), tmp_path / "two")
        assert tree(tmp_path / "one") == tree(tmp_path / "two")
        listed = json.loads((tmp_path / "one" / LIST).read_text())
        assert (listed["format"], listed["files"]) == (1, sorted(NEW))

    def test_stale_files_go_with_the_folders_that_they_leave_empty(self, out):
        write(OLD, out)
        write(NEW, out)
        assert regular_files(out) == NEW
        assert not (out / "gone").exists()
        write(OLD, out)
        assert regular_files(out) == OLD

    @pytest.mark.parametrize("hard_links", [True, False])
    def test_foreign_files_are_carried_over(self, tmp_path, monkeypatch, hard_links):
        def unsupported(*_):
            raise OSError(errno.EPERM, "No hard links here")

        if not hard_links:
            monkeypatch.setattr(os, "link", unsupported)
        folder = tmp_path / "a/out"
        built(folder, OLD)
        write(NEW, folder)
        assert tree(folder) == built(tmp_path / "b/out", NEW)
        assert list(folder.parent.iterdir()) == [folder]

    def test_a_named_pipe_is_carried_over_unread(self, out):
        write(OLD, out)
        os.mkfifo(out / "pipe")
        write(NEW, out)
        assert (out / "pipe").is_fifo()

    def test_output_can_join_a_foreign_folder(self, out):
        write(OLD, out)
        put(out / "added/mine.yaml")
        write(NEW, out)
        assert regular_files(out) == {**NEW, "added/mine.yaml": b"mine"}

    def test_an_edited_generated_file_is_regenerated(self, out):
        write(NEW, out)
        put(out / "README.md")
        write(NEW, out)
        assert regular_files(out) == NEW

    def test_a_current_folder_is_left_untouched(self, out):
        write(NEW, out)
        assert build_with(kill, 0, out, calls=CHANGES - {"os.mkdir"}) == NOT_REACHED

    def test_a_link_to_the_folder_stays_a_link(self, out, tmp_path):
        write(OLD, tmp_path / "real")
        out.symlink_to("real")
        write(NEW, out)
        assert out.is_symlink()
        assert regular_files(tmp_path / "real") == NEW
        assert stale(NEW, out) == []

    def test_list_entries_reach_nothing_outside_the_folder_or_in_git(self, out, tmp_path):
        write(OLD, out)
        precious = [put(tmp_path / "elsewhere/file"), put(out / ".git/HEAD")]
        (out / "door").symlink_to("../elsewhere")
        entries = [*OLD, "../elsewhere/file", str(precious[0]), "door/file", ".git/HEAD", "", "."]
        put(out / LIST, json.dumps({"format": 1, "files": entries}).encode())
        write(NEW, out)
        assert [path.read_bytes() for path in precious] == [b"mine", b"mine"]
        assert (out / "door").is_symlink()

    def test_builds_at_once_leave_one_whole_output(self, out):
        outputs = [{f"{number}/{name}": data for name, data in NEW.items()} for number in range(8)]
        write(OLD, out)
        put(out / "notes")
        children = [start(lambda files=files: write(files, out)) for files in outputs]
        assert [finish(child) for child in children] == [DONE] * 8
        assert regular_files(out) in [{**files, "notes": b"mine"} for files in outputs]
        assert list(out.parent.iterdir()) == [out]


class TestRefusals:
    @pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "", "a//b", "./a", "a/", "a\0", LIST, ".git/config"])
    def test_a_name_that_is_not_plainly_inside_the_folder(self, out, name):
        assert ids(refused({**NEW, name: b""}, out)) == ["output/bad-path"]

    def test_a_name_for_both_a_file_and_a_folder(self, out):
        assert ids(refused({**NEW, "rules": b""}, out)) == ["output/bad-path"]

    def test_a_folder_of_other_work(self, out):
        put(out / "thesis.tex")
        assert ids(refused(NEW, out)) == ids(stale(NEW, out)) == ["output/not-ours"]

    @pytest.mark.parametrize("below", ["", "deeper/still"])
    def test_a_file_for_a_folder(self, out, below):
        put(out)
        assert ids(refused(NEW, out / below, out.parent)) == ids(stale(NEW, out / below)) == ["output/not-a-folder"]

    @pytest.mark.parametrize(
        "text", [b"", b"<<<<<<< HEAD", b"\xff", b"[]", b'{"format": 1}', b'{"format": 1, "files": [1]}', b"[" * 9999]
    )
    def test_a_damaged_list(self, out, text):
        put(out / LIST, text)
        assert ids(refused(NEW, out)) == ids(stale(NEW, out)) == ["output/damaged-list"]

    def test_a_list_from_a_later_version(self, out):
        put(out / LIST, b'{"format": 2}')
        assert ids(refused(NEW, out)) == ["output/newer-format"]

    @pytest.mark.parametrize("mine", ["added/c.yaml", "added", "added/c.yaml/inside"])
    def test_a_foreign_file_in_the_way(self, out, mine):
        write(OLD, out)
        put(out / mine)
        assert ids(refused(NEW, out)) == ["output/in-the-way"]

    def test_a_foreign_file_in_a_folder_that_becomes_a_file(self, out):
        write(NEW, out)
        put(out / "shape/mine")
        assert ids(refused(OLD, out)) == ["output/in-the-way"]

    @pytest.mark.parametrize("name", ["rules", "README.md"])
    def test_a_link_in_place_of_our_own(self, out, tmp_path, name):
        write(OLD, out)
        (out / name).rename(tmp_path / "moved")
        (out / name).symlink_to("../moved")
        (problem,) = refused(NEW, out)
        assert problem.id == "output/in-the-way"
        assert f"{out / name}," in problem.cause

    @pytest.mark.parametrize("mine", [".out.fleetgen-swap", ".out.fleetgen-swap/mine", ".out.fleetgen-swap/new"])
    def test_a_foreign_file_where_the_swap_works(self, out, tmp_path, mine):
        put(tmp_path / mine)
        assert ids(refused(NEW, out)) == ["output/in-the-way"]

    @pytest.mark.parametrize(("inside", "path"), [("", "."), ("rules", "..")])
    def test_the_current_directory(self, out, monkeypatch, inside, path):
        write(OLD, out)
        monkeypatch.chdir(out / inside)
        assert ids(refused(NEW, Path(path), out.parent)) == ["output/current-folder"]
        assert stale(OLD, Path(path)) == []

    @pytest.mark.parametrize("mounted", ["", "rules", "volume"])
    def test_a_mount_point(self, out, monkeypatch, mounted):
        write(OLD, out)
        put(out / "volume/data")
        monkeypatch.setattr(os.path, "ismount", lambda path: path == out / mounted)
        (problem,) = refused(NEW, out)
        assert "is a mount point" in problem.cause

    def test_a_link_to_itself(self, out):
        out.symlink_to(out.name)
        assert ids(refused(NEW, out)) == ["output/filesystem"]

    def test_a_lock_that_is_never_released(self, out, monkeypatch):
        monkeypatch.setattr(swap, "LOCK_WAIT_SECONDS", 0.05)
        descriptor = os.open(out.parent, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            assert ids(refused(NEW, out)) == ["output/busy"]
        finally:
            os.close(descriptor)

    def test_space_that_runs_out_in_the_middle_of_a_file(self, out):
        def action():
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
            assert ids(refused({**NEW, "big": bytes(200_000)}, out)) == ["output/filesystem"]

        write(OLD, out)
        assert finish(start(action)) == DONE


class TestPermissions:
    def as_a_user(self, check):
        """Root is exempt from permissions, so it runs the check under another id."""

        def action():
            if os.geteuid() == 0:
                os.setuid(65534)
            with tempfile.TemporaryDirectory() as parent:
                check(Path(parent, "out"))

        return finish(start(action))

    @pytest.mark.parametrize("read_only", ["..", "."])
    def test_a_read_only_folder_or_parent_is_refused(self, read_only):
        def check(out):
            write(OLD, out)
            (out / read_only).chmod(0o555)
            (problem,) = refused(NEW, out)
            assert "Permission denied" in problem.cause

        assert self.as_a_user(check) == DONE

    def test_read_only_folders_inside_are_carried_over(self):
        def check(out):
            write(OLD, out)
            put(out / "vendor/file").parent.chmod(0o555)
            (out / "rules").chmod(0o555)
            write(NEW, out)
            assert regular_files(out) == {**NEW, "vendor/file": b"mine"}
            assert {stat.S_IMODE((out / name).stat().st_mode) for name in ("vendor", "rules")} == {0o555}
            assert list(out.parent.iterdir()) == [out]

        assert self.as_a_user(check) == DONE

    def test_an_unreadable_folder_is_a_problem(self):
        def check(out):
            write(OLD, out)
            out.chmod(0)
            assert ids(stale(OLD, out)) == ["output/filesystem"]

        assert self.as_a_user(check) == DONE


class TestInterruptions:
    @pytest.fixture
    def out(self, tmp_path):
        return tmp_path / "parent/out"

    @pytest.fixture
    def new(self, tmp_path):
        return built(tmp_path / "expected/out", NEW)

    @pytest.mark.parametrize(("event", "outcomes"), [(ctrl_c, {INTERRUPTED}), (disk_full, {REFUSED, DONE})])
    def test_an_exception_at_any_step_leaves_one_whole_output_and_nothing_else(self, out, new, event, outcomes):
        seen = set()
        for step in itertools.count():
            old = built(out, OLD)
            if (status := build_with(event, step, out)) == NOT_REACHED:
                break
            assert status in outcomes, step
            assert tree(out) in ([new] if status == DONE else [old, new]), step
            assert list(out.parent.iterdir()) == [out], step
            seen.add(tree(out) == new)
        assert seen == {False, True}

    @pytest.mark.parametrize("late_file", [False, True])
    def test_a_kill_at_any_step_is_repaired(self, out, new, late_file):
        seen = set()
        for step in itertools.count():
            old = built(out, OLD)
            if (status := build_with(kill, step, out)) == NOT_REACHED:
                break
            assert status == KILLED
            assert tree(out if out.exists() else out.with_name(".out.fleetgen-swap") / "old") in (old, new), step
            seen.add((out.exists(), tree(out) == new))
            if late_file:
                put(out / "rules/late.txt")
                out.chmod(0o750)
            write(NEW, out)
            if late_file:
                assert (out / "rules/late.txt").read_bytes() == b"mine", step
                (out / "rules/late.txt").unlink()
            assert tree(out) == new, step
            assert list(out.parent.iterdir()) == [out], step
        assert seen == {(True, False), (False, False), (True, True)}

    def test_a_kill_at_any_step_of_a_first_build_is_repaired(self, out):
        for step in itertools.count():
            shutil.rmtree(out.parent, ignore_errors=True)
            if build_with(kill, step, out) == NOT_REACHED:
                break
            assert regular_files(out) in ({}, NEW), step
            write(OLD, out)
            assert regular_files(out) == OLD, step
            assert list(out.parent.iterdir()) == [out], step
        assert step > len(NEW)

    def test_a_kill_at_any_step_of_a_repair_is_repaired(self, out, tmp_path):
        expected = tmp_path / "expected/out"
        built(expected, OLD)
        put(expected / "rules/late.txt")
        for step in itertools.count():
            kill_when(lambda: not out.exists(), out)
            put(out / "rules/late.txt")
            out.chmod(0o750)
            if build_with(kill, step, out, OLD, CHANGES) == NOT_REACHED:
                break
            write(OLD, out)
            assert tree(out) == tree(expected), step
            assert list(out.parent.iterdir()) == [out], step
        assert step > len(OLD)

    def test_a_file_saved_at_any_step_of_a_build_survives(self, out):
        def save():
            if out.exists():
                put(out / "rules/late.txt", b"late")

        survived = 0
        for step in itertools.count():
            built(out, OLD)
            if (status := build_with(save, step, out)) == NOT_REACHED:
                break
            assert status == DONE
            survived += regular_files(out).get("rules/late.txt") == b"late"
        assert survived == step - 1  # at one step, between the two renames, there is no folder to save into

    def test_both_versions_of_a_file_replaced_during_the_swap_are_kept(self, out):
        kill_when(lambda: regular_files(out).get("README.md") == b"new", out)
        put(out / "draft", b"edited").replace(out / "run.sh")
        write(NEW, out)
        assert (out / "run.sh").read_bytes() == b"edited"
        assert (out / "run.sh.fleetgen-kept-1").read_bytes() == b"mine"

    def test_a_late_file_is_never_mistaken_for_ours(self, out, new):
        kill_when(lambda: not out.exists(), out)
        put(out / "README.md")
        assert ids(refused(NEW, out)) == ["output/in-the-way"]
        shutil.rmtree(out)
        write(NEW, out)
        assert tree(out) == new

    def test_foreign_files_return_to_a_folder_restored_from_version_control(self, out, tmp_path):
        kill_when(lambda: not out.exists(), out)
        write(OLD, tmp_path / "checkout")
        (tmp_path / "checkout").rename(out)
        write(NEW, out)
        assert regular_files(out) == {**NEW, **dict.fromkeys(["run.sh", ".git/HEAD", "gone/notes.txt"], b"mine")}


class TestStale:
    def test_foreign_files_do_not_count(self, out):
        write(NEW, out)
        add_foreign(out)
        assert stale(NEW, out) == []

    def test_a_missing_folder_is_one_problem(self, tmp_path):
        assert ids(stale(NEW, tmp_path / "a/out")) == ["output/stale"]
        assert list(tmp_path.iterdir()) == []

    def test_each_difference_is_a_problem_and_nothing_is_written(self, out):
        write({"same": b"", "changed": b"1", "deleted": b"", "left": b""}, out)
        (out / "deleted").unlink()
        put(out / "taken", b"")
        before = tree(out.parent)
        problems = stale({"same": b"", "changed": b"2", "deleted": b"", "added": b"", "taken": b""}, out)
        assert [problem.cause.removeprefix(f"{out}/") for problem in problems] == [
            "added is missing.",
            "changed differs from what the spec gives.",
            "deleted is missing.",
            "left is left over from an earlier build.",
            "taken was not written by fleetgen.",
        ]
        assert tree(out.parent) == before

    def test_a_list_that_names_a_file_no_longer_generated(self, out):
        write({**NEW, "extra": b""}, out)
        (out / "extra").unlink()
        (problem,) = stale(NEW, out)
        assert LIST in problem.cause
