"""Tells the files that fleetgen wrote in an output folder from foreign ones, by the list in `.fleetgen.json`."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, RefusedError

LIST_NAME = ".fleetgen.json"
LIST_FORMAT = 1
# What version control and file managers leave in an otherwise empty folder, in lower case. Not every hidden file
# counts, since a new home folder has nothing else.
_HOUSEKEEPING = {
    *(".git", ".gitattributes", ".gitignore", ".gitkeep", ".hg", ".hgignore", ".hgkeep", ".jj", ".svn"),
    *(".editorconfig", ".empty", ".keep", ".keepme", ".placeholder"),
    *(".directory", ".ds_store", ".localized", "desktop.ini", "thumbs.db"),
}

NOT_OURS = Check("output/not-ours", "A mistyped `-o` must not mix generated files into a folder of other work.")
DAMAGED_LIST = Check("output/damaged-list", "Without `.fleetgen.json`, fleetgen cannot tell its own files from yours.")
NEWER_LIST = Check("output/newer-format", "This fleetgen could misread the `.fleetgen.json` of a later one.")


@dataclass(frozen=True)
class FolderContents:
    """What a folder holds, as relative paths. `.fleetgen.json` itself is in none of the sets."""

    owned: frozenset[str]  # the files that fleetgen wrote
    owned_folders: frozenset[str]  # the folders that those are in
    foreign: frozenset[str]  # a foreign directory stands for everything in it


def is_ownable(name: str) -> bool:
    """Whether a generated file may have this path: one inside the output folder, and neither the list nor Git's."""
    parts = name.split("/")
    return parts[0] != LIST_NAME and "\0" not in name and {"", ".", "..", ".git"}.isdisjoint(parts)


def folders_of(names: Iterable[str]) -> set[str]:
    """Every folder that contains one of the paths, at any depth."""
    found: set[str] = set()
    for name in names:
        while (name := posixpath.dirname(name)) and name not in found:
            found.add(name)
    return found


def encode_list(names: Iterable[str]) -> bytes:
    about = "The files that fleetgen generated here. Each build replaces them and keeps all others."
    return json.dumps({"about": about, "format": LIST_FORMAT, "files": sorted(names)}, indent=2).encode() + b"\n"


def has_list(folder: Path) -> bool:
    return os.path.lexists(folder / LIST_NAME)


def _is_housekeeping(name: str) -> bool:
    return name.lower() in _HOUSEKEEPING or name.startswith("._")  # macOS keeps a file's attributes in `._NAME`


def require_ours(folder: Path) -> None:
    """Refuses a folder of other work: one with no list, and with more in it than an empty folder tends to collect."""
    if has_list(folder):
        return
    if other := min((path.name for path in folder.iterdir() if not _is_housekeeping(path.name)), default=None):
        cause = f"{folder} is not empty (it holds {other!r}), and has no {LIST_NAME} to show that fleetgen wrote it."
        raise RefusedError(NOT_OURS(None, cause, "Build into a new or empty folder."))


def survey(folder: Path) -> FolderContents:
    """Sorts the folder's contents into owned and foreign. It follows no link, so no path can lead out of the folder."""
    listed = _read_list(folder / LIST_NAME) if has_list(folder) else set()
    listed_folders = folders_of(listed)
    owned, owned_folders, foreign = set(), set(), set()
    for name, entry in _entries(folder, "", listed_folders):
        if name in listed and entry.is_file(follow_symlinks=False):
            owned.add(name)
        elif name in listed_folders and entry.is_dir(follow_symlinks=False):
            owned_folders.add(name)
        elif name != LIST_NAME:
            foreign.add(name)
    return FolderContents(frozenset(owned), frozenset(owned_folders), frozenset(foreign))


def _entries(folder: Path, prefix: str, descend: set[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder / prefix) as entries:
        for entry in entries:
            name = prefix + entry.name
            yield name, entry
            if name in descend and entry.is_dir(follow_symlinks=False):
                yield from _entries(folder, f"{name}/", descend)


def _read_list(path: Path) -> set[str]:
    try:
        data = json.loads(path.read_bytes()) if path.is_file() and not path.is_symlink() else None
    except (ValueError, RecursionError):
        data = None
    match data:
        case {"format": int(number)} if number > LIST_FORMAT:
            cause = f"{path} has format {number}, and this fleetgen reads format {LIST_FORMAT}."
            raise RefusedError(NEWER_LIST(None, cause, "Upgrade fleetgen, or build into a new folder."))
        case {"format": number, "files": list(names)} if number == LIST_FORMAT:
            if all(isinstance(name, str) for name in names):
                return set(filter(is_ownable, names))
    fix = "Restore it from version control, or build into a new folder and move your own files over."
    raise RefusedError(DAMAGED_LIST(None, f"{path} is not a list of files as fleetgen writes it.", fix))
