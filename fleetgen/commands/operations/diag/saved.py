"""Reads a file to which a check's output was saved."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.diag.suites import SUITES
from fleetgen.commands.operations.diag.verdicts import CheckVerdict, not_run
from fleetgen.problems import Check, Position, RefusedError

UNREADABLE = Check("diag/unreadable", "`--result` must name a file with a check's output.")

_MAX_BYTES = 32 * 2**20
_LOG_TIME = re.compile(r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d) ")  # as `kubectl logs --timestamps` adds it


def read_saved(path: Path, request: CheckRequest, exit_status: int | None) -> CheckVerdict:
    if request.vendor not in SUITES:
        return not_run("diag", request.cards, request.unsupported)
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        cause = f"cannot read the file: {error.strerror}"
        raise RefusedError(UNREADABLE(Position(str(path)), cause, "Check its path.")) from None
    if len(content) > _MAX_BYTES:
        raise RefusedError(UNREADABLE(Position(str(path)), "the file is over 32 MiB", "Give one run's output."))
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    text = _LOG_TIME.sub("", content.decode(encoding, "replace").replace("\r\n", "\n"))
    suite = SUITES[request.vendor]
    return suite.read(suite.check_of(text), text, exit_status, request)
