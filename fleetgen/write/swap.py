"""Replaces a whole folder, in steps that the next build can finish or undo wherever they stop.

The work is done in `.NAME.fleetgen-swap`, beside the folder:

1. `new` is filled with the output and with hard links to the foreign files. It can always be thrown away.
2. The folder becomes `old`.
3. `new` becomes the folder.
4. `old` is emptied. A foreign file is dropped from it only if the folder has the same file, and moves there if not.
"""

from __future__ import annotations

import errno
import fcntl
import filecmp
import itertools
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fleetgen.problems import Check, Problem, RefusedError
from fleetgen.write.owned import LIST_NAME, FolderContents, folders_of, has_list, survey

LOCK_WAIT_SECONDS = 30.0
_NO_HARD_LINK = {errno.EPERM, errno.EACCES, errno.EMLINK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}

BUSY = Check("output/busy", "Two builds that swap one folder at once would undo each other.")
IN_THE_WAY = Check("output/in-the-way", "fleetgen never overwrites a file that it did not write.")


def in_the_way(path: Path) -> Problem:
    cause = f"fleetgen needs the path {path}, and did not write what is there."
    return IN_THE_WAY(None, cause, "Move or delete it, then build again.")


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks the parent, which outlives the swap. The lock ends with its process and leaves no file."""
    descriptor = os.open(folder.parent, os.O_RDONLY)
    try:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                cause = f"Another process has held the lock on {folder.parent} for {LOCK_WAIT_SECONDS:g} seconds."
                raise RefusedError(BUSY(None, cause, "Let the other build finish, then build again."))
            time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def replace(folder: Path, files: Sequence[str], content: Callable[[str], bytes], contents: FolderContents) -> None:
    """Replaces the folder with one that has `files`, each with its `content`, and the foreign part of `contents`."""
    work = _work_folder(folder)
    if folder.exists():
        for name in ["", *sorted(contents.owned_folders)]:
            _require_movable(folder / name)
    try:
        work.mkdir(mode=0o700)
        _stage(work / "new", files, content, folder, contents)
        if folder.exists():
            folder.rename(work / "old")
        (work / "new").rename(folder)
        finish_or_undo(folder)
    except BaseException:
        with suppress(OSError, RefusedError):  # the first failure is the one to report
            finish_or_undo(folder)
        raise


def finish_or_undo(folder: Path) -> None:
    """Finishes or undoes a swap that stopped at any step, and removes its work folder."""
    work = _work_folder(folder)
    if not os.path.lexists(work):
        return
    old, new = work / "old", work / "new"
    if not is_real_folder(work):
        raise RefusedError(in_the_way(work))
    if foreign := [path for path in sorted(work.iterdir()) if path not in (old, new) or not is_real_folder(path)]:
        raise RefusedError(*map(in_the_way, foreign))
    if old.exists():
        if not folder.exists():
            old.rename(folder)
        elif has_list(folder):
            _remove_old(old, folder)
        else:
            _restore(old, folder)
    if new.exists():
        _discard(new)
    work.rmdir()


def _work_folder(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.fleetgen-swap")


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _stage(
    new: Path, files: Sequence[str], content: Callable[[str], bytes], folder: Path, contents: FolderContents
) -> None:
    folders = ["", *sorted(folders_of([*files, *contents.foreign]))]
    for name in folders:
        (new / name).mkdir()
    for name in files:
        with (new / name).open("xb") as file:
            file.write(content(name))
    for name in sorted(contents.foreign):
        _link_foreign(folder / name, new / name)
    for name in reversed(folders):
        if is_real_folder(folder / name):
            _copy_attributes(folder / name, new / name)


def _link_foreign(source: Path, target: Path) -> None:
    """Recreates a foreign file, link or folder in the staged output, with hard links where they are possible."""
    if source.is_symlink():
        target.symlink_to(os.readlink(source))  # noqa: PTH115 (a Path would normalise the link's text)
    elif source.is_dir():
        _require_movable(source)
        if not target.is_dir():
            target.mkdir()
        for child in sorted(source.iterdir()):
            _link_foreign(child, target / child.name)
        _copy_attributes(source, target)
    else:
        try:
            os.link(source, target)
        except OSError as error:
            if error.errno not in _NO_HARD_LINK:
                raise
            shutil.copy2(source, target)


def _require_movable(folder: Path) -> None:
    """Refuses, while nothing has changed yet, a directory that step 4 could not empty."""
    if os.path.ismount(folder):
        raise OSError(errno.EXDEV, "It is a mount point", str(folder))
    if not os.access(folder, os.W_OK) and folder.stat().st_uid != os.geteuid():
        raise OSError(errno.EACCES, "It belongs to another user", str(folder))


def _copy_attributes(source: Path, target: Path) -> None:
    status = source.stat()
    for user, group in (-1, status.st_gid), (status.st_uid, -1):
        with suppress(OSError):  # only root may give a directory away
            os.chown(target, user, group)
    shutil.copystat(source, target)


def _remove_old(old: Path, folder: Path) -> None:
    """Step 4: deletes the previous output, and moves to the folder any foreign file that it lacks."""
    contents = survey(old)
    for name in ["", *sorted(contents.owned_folders)]:
        _make_writable(old / name)
    for name in sorted(contents.owned):
        (old / name).unlink()
    for name in sorted(contents.owned_folders - folders_of(contents.foreign), reverse=True):
        (old / name).rmdir()
    (old / LIST_NAME).unlink(missing_ok=True)
    _merge(old, folder)


def _restore(old: Path, folder: Path) -> None:
    """Moves the previous output back into a folder that someone else created between steps 2 and 3."""
    contents = survey(old)
    taken = [name for name in contents.owned if os.path.lexists(folder / name)]
    taken += [n for n in contents.owned_folders if os.path.lexists(folder / n) and not is_real_folder(folder / n)]
    if taken:
        raise RefusedError(*(in_the_way(folder / name) for name in sorted(taken)))
    _merge(old, folder)


def _merge(source: Path, target: Path) -> None:
    """Removes `source` by moving to `target` all that it lacks. Of two versions of a file, both are kept."""
    if not os.path.lexists(target):
        source.rename(target)
    elif is_real_folder(source) and is_real_folder(target):
        _make_writable(source)
        # The list goes last: its arrival says that the folder has all of the output.
        for child in sorted(source.iterdir(), key=lambda path: (path.name == LIST_NAME, path.name)):
            _merge(child, target / child.name)
        source.rmdir()
    elif _same(source, target):
        source.unlink()
    else:
        names = (target.with_name(f"{target.name}.fleetgen-kept-{number}") for number in itertools.count(1))
        source.rename(next(name for name in names if not os.path.lexists(name)))


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)


def _discard(staged: Path) -> None:
    """Deletes a folder and its contents. `shutil.rmtree` would stop at a read-only directory."""
    _make_writable(staged)
    for child in sorted(staged.iterdir()):
        if is_real_folder(child):
            _discard(child)
        else:
            child.unlink()
    staged.rmdir()


def _make_writable(folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
