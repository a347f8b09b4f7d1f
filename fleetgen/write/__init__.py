"""Puts rendered files into the output folder, or says how the folder differs from them."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from fleetgen.problems import Check, Problem, RefusedError
from fleetgen.write import swap
from fleetgen.write.owned import LIST_NAME, FolderContents, encode_list, folders_of, is_ownable, require_ours, survey

__all__ = ["stale", "write"]

BAD_PATH = Check("output/bad-path", "Every generated file needs a path of its own inside the output folder.")
NOT_A_FOLDER = Check(
    "output/not-a-folder", "The output is a folder, and fleetgen does not delete a file to make room for it."
)
CURRENT_FOLDER = Check(
    "output/current-folder", "A build replaces the folder, which would leave a shell inside it in a deleted directory."
)
FILESYSTEM = Check("output/filesystem", "The output is staged beside its folder and then renamed into place.")
STALE = Check("output/stale", "Committed output that differs from its spec installs something that nobody reviewed.")

_PERMISSION_FIX = "Build where you can write to both the output folder and its parent."
_SPACE_FIX = "Free some space: a build needs room for the old and the new output at once."
_MOUNT_FIX = "Build into a new folder that is not a mount point, contains none, and is not part of a container's image."
_FIXES: Mapping[int | None, str] = {
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), _PERMISSION_FIX),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), _SPACE_FIX),
    **dict.fromkeys((errno.EXDEV, errno.EBUSY), _MOUNT_FIX),
}


def write(files: Mapping[str, bytes], folder: Path) -> None:
    """Makes `files`, by relative POSIX path, the folder's generated files. Everything else in it is kept.

    It holds one file at a time, so `files` may make each as it is read.
    """
    _require_ownable(files)
    try:
        folder = Path(os.path.realpath(folder))
        _require_folder(folder)
        _require_outside(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with swap.locked(folder):
            swap.finish_or_undo(folder)
            contents = FolderContents(frozenset(), frozenset(), frozenset())
            if folder.exists():
                require_ours(folder)
                contents = survey(folder)
                if not _differences(files, folder, contents):
                    return
                _require_room(files, folder, contents)
            swap.replace(folder, [*files, LIST_NAME], partial(_content, files, folder, contents), contents)
    except OSError as error:
        raise RefusedError(_failure("write", folder, error)) from error


def stale(files: Mapping[str, bytes], folder: Path) -> list[Problem]:
    """Each way in which the folder differs from what `write` would leave there. Neither writes nor raises."""
    try:
        _require_ownable(files)
        _require_folder(folder)
        if not folder.exists():
            return [_stale(folder, "does not exist")]
        require_ours(folder)
        return _differences(files, folder, survey(folder))
    except RefusedError as refusal:
        return list(refusal.problems)
    except OSError as error:
        return [_failure("read", folder, error)]


def _differences(files: Mapping[str, bytes], folder: Path, contents: FolderContents) -> list[Problem]:
    found = []
    for name in sorted({*files, *contents.owned}):
        path = folder / name
        if name not in files:
            found.append(_stale(path, "is left over from an earlier build"))
        elif name not in contents.owned:
            found.append(_stale(path, "was not written by fleetgen" if os.path.lexists(path) else "is missing"))
        elif not _same_text(path.read_bytes(), files[name]):
            found.append(_stale(path, "differs from what the spec gives"))
    listing = folder / LIST_NAME
    if not found and not (listing.exists() and _same_text(listing.read_bytes(), encode_list(files))):
        found.append(_stale(listing, "does not list exactly the generated files"))
    return found


def _same_text(found: bytes, generated: bytes) -> bool:
    """Git may check a file out with CRLF line endings. Every generated file is text that means the same with them."""
    return found == generated or found.replace(b"\r\n", b"\n") == generated.replace(b"\r\n", b"\n")


def _content(files: Mapping[str, bytes], folder: Path, contents: FolderContents, name: str) -> bytes:
    """One of the files or their list, as the folder's own bytes if its text is unchanged.

    `git status` would otherwise show every file of a CRLF checkout as modified, since its size would have changed.
    """
    generated = encode_list(files) if name == LIST_NAME else files[name]
    if name == LIST_NAME or name in contents.owned:
        with suppress(OSError):  # a file that cannot be read is replaced
            if _same_text(found := (folder / name).read_bytes(), generated):
                return found
    return generated


def _require_ownable(files: Mapping[str, bytes]) -> None:
    folders = folders_of(filter(is_ownable, files))
    if bad := sorted(name for name in files if not is_ownable(name) or name in folders):
        fix = "Rename whatever in the spec gives the file this name."
        raise RefusedError(*(BAD_PATH(None, f"{name!r} cannot be a file in the output folder.", fix) for name in bad))


def _require_folder(folder: Path) -> None:
    for path in (folder, *folder.parents):
        if path.exists() and not path.is_dir():
            raise RefusedError(NOT_A_FOLDER(None, f"{path} is not a folder.", "Give `-o` a folder, or a new path."))


def _require_outside(folder: Path) -> None:
    try:
        inside = Path.cwd().is_relative_to(folder)
    except FileNotFoundError:  # the current directory has been deleted
        inside = False
    if inside:
        fix = "Run the build from outside that folder, or build into a subfolder such as `-o out`."
        raise RefusedError(CURRENT_FOLDER(None, f"{folder} is or contains the current directory.", fix))


def _require_room(files: Mapping[str, bytes], folder: Path, contents: FolderContents) -> None:
    """Refuses the build if someone else's file is at a path that the output needs."""
    # A foreign directory may share its name with a generated one, so the paths below it are looked at too.
    taken = set(files) & folders_of(contents.foreign)
    for name in {*files, *folders_of(files)} - contents.owned - contents.owned_folders:
        path = folder / name
        if os.path.lexists(path) and (name in files or not swap.is_real_folder(path)):
            taken.add(name)
    if outermost := sorted(name for name in taken if taken.isdisjoint(folders_of([name]))):
        raise RefusedError(*(swap.in_the_way(folder / name) for name in outermost))


def _stale(path: Path, how: str) -> Problem:
    return STALE(None, f"{path} {how}.", "Run the same build without `--check`.")


def _failure(verb: str, folder: Path, error: OSError) -> Problem:
    where = f" ({error.filename})" if error.filename and str(error.filename) != str(folder) else ""
    fix = _FIXES.get(error.errno, "Correct that and try again, or choose another folder.")
    return FILESYSTEM(None, f"Cannot {verb} {folder}: {error.strerror or error}{where}.", fix)
