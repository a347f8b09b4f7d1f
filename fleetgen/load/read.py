"""Reads a file as text and parses it as YAML, or says why it cannot be read."""

from __future__ import annotations

import codecs
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from fleetgen.load.limits import MAX_BYTES, TOO_LARGE, too_deep
from fleetgen.load.yaml_nodes import ENCODING, QUOTE_GLOB, SYNTAX, Composer, YamlNode, position_at
from fleetgen.problems import Check, Position, Problem, RefusedError

UNREADABLE = Check("file/unreadable", "The spec, or a file that it names, cannot be opened.")

FAST_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # keeps every scalar as text
_QUICKLY_READ = 32_000  # characters; ruamel.yaml reads a shorter file whole in a fraction of a second
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


def read_yaml(path: Path, problems: list[Problem], named_at: Position | None = None) -> YamlNode:
    """Parses a YAML file. Raises if that fails, and adds other problems, such as a duplicate key, to the list."""
    return parse_yaml(read_text(path, named_at), str(path), problems)


def read_text(path: Path, named_at: Position | None = None) -> str:
    """A file's text. If it cannot be opened, the problem is reported at `named_at`, where the spec names it."""
    start = Position(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(2 * MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = f"cannot read {path}: {getattr(error, 'strerror', error)}"
        raise RefusedError(UNREADABLE(named_at or start, cause, "Check the path and its permissions.")) from None
    if len(data) - data.count(b"\r\n") > MAX_BYTES:  # a file that fits still does when Git checks it out with CRLF
        fix = "Move teams into files of their own, under `include`."
        raise RefusedError(TOO_LARGE(start, f"the file is larger than {MAX_BYTES >> 20} MiB", fix))
    return decode(data, str(path))


def decode(data: bytes, file: str) -> str:
    """A file's text, with no byte-order mark and with LF line endings."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # how .xlsx and .ods files start, and how .xls does
        cause = "the file is a workbook, a document or an archive, and not text"
        raise RefusedError(ENCODING(Position(file), cause, "Save it as plain text: a spreadsheet as CSV in UTF-8."))
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        *before, line = error.object[: error.start].decode(encoding, "replace").split("\n")
        at = Position(file, len(before) + 1, len(line) + 1)
        raise RefusedError(ENCODING(at, "the file is not valid UTF-8 or UTF-16 here", "Save it as UTF-8.")) from None


def parse_yaml(text: str, file: str, problems: list[Problem]) -> YamlNode:
    """Parses a file of any size in one way: with libyaml or, if that refuses it, with ruamel.yaml.

    libyaml goes first because it is about ten times faster. It implements YAML 1.1, and ruamel.yaml 1.2.
    """
    composer = Composer(file, text.split("\n"))
    if space := re.search(r"(?m)^ *([\w./-]+:|-)?[\xa0\u2000-\u200b\u3000]", text):  # pasted from a web page
        at = position_at(text, file, space.end() - 1)
        raise RefusedError(SYNTAX(at, "YAML reads this no-break or typographic space as text", "Type a plain space."))
    if control := _CONTROL.search(text):
        at = position_at(text, file, control.start())
        fix = "Remove it, and save the file as UTF-8."
        raise RefusedError(ENCODING(at, "the file has a control character here", fix))
    try:
        composer.compose(yaml.parse(text, FAST_LOADER))
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and "nesting" in f"{error.problem}":
            raise too_deep(composer.position(error.problem_mark.line, error.problem_mark.column)) from None
        composer = Composer(file, composer.lines)
        if len(text) > _QUICKLY_READ:
            _refuse_invalid_quickly(text, composer)
        _compose_strictly(text, composer)
    problems += composer.problems
    return composer.root or YamlNode(composer.position(0, 0), "", plain=True)


def _refuse_invalid_quickly(text: str, composer: Composer) -> None:
    # ruamel.yaml is slow to import and few specs need it, so these three functions import it late.
    from fleetgen.load.syntax_scan import raise_shared_error

    with _refusing_syntax_errors(composer):
        raise_shared_error(text, composer.file, FAST_LOADER)


def _compose_strictly(text: str, composer: Composer) -> None:
    from ruamel.yaml import YAML

    with _refusing_syntax_errors(composer):
        composer.compose(YAML(typ="safe", pure=True).parse(text))


@contextmanager
def _refusing_syntax_errors(composer: Composer) -> Iterator[None]:
    from ruamel.yaml.error import YAMLError

    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise RefusedError(_not_yaml(error, composer)) from None


def _not_yaml(error: Any, composer: Composer) -> Problem:
    """The problem for an error of either parser."""
    if not (mark := getattr(error, "problem_mark", None)):
        return SYNTAX(composer.position(0, 0), f"this is not YAML 1.2: {error}", "Check its directives and escapes.")
    began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    return _syntax_problem(composer.position(mark.line, mark.column), f"{error.problem}{began}")


def _syntax_problem(at: Position, cause: str) -> Problem:
    if "\t" in at.source_line[: at.column]:
        return SYNTAX(at, "YAML does not allow a tab here", "Indent with spaces.")
    if at.source_line.startswith("```"):
        return SYNTAX(at, "this is a Markdown fence", "Remove the line.")
    if "alias" in cause:
        return SYNTAX(at, cause, QUOTE_GLOB)
    return SYNTAX(at, cause, "Check the indentation, brackets and quotes at and before this line.")
