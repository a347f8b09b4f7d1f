"""How large a spec may be. The limits keep a wrong file, or aliases that multiply, from using up time and memory."""

from __future__ import annotations

from fleetgen.problems import Check, Position, RefusedError

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 40
MAX_VALUES = 100_000

TOO_LARGE = Check(
    "file/limit",
    f"A file may have {MAX_BYTES >> 20} MiB and {MAX_DEPTH} levels of nesting. A spec and its includes may have "
    f"{MAX_VALUES:,} keys and values, with aliases expanded.",
)


def too_deep(at: Position) -> RefusedError:
    return RefusedError(TOO_LARGE(at, f"the nesting is deeper than {MAX_DEPTH} levels", "Flatten it."))


def too_many_values(at: Position) -> RefusedError:
    cause = f"with its aliases expanded, the spec passes {MAX_VALUES:,} keys and values here"
    return RefusedError(TOO_LARGE(at, cause, "Use fewer aliases, and globs in place of long lists."))
