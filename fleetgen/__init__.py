"""Compiles one spec of a Kubernetes GPU fleet into all of its monitoring.

The names in `__all__` are the whole Python API. Everything else is internal and may change in any release.
"""

from __future__ import annotations

import os
from pathlib import Path

from fleetgen.problems import Problem, RefusedError

__all__ = ["Problem", "RefusedError", "build", "check"]


def check(spec: str | os.PathLike[str]) -> tuple[Problem, ...]:
    """Validates a spec and tests its budgets. Returns the warnings, or raises RefusedError."""
    from fleetgen.compiler import compile_spec

    return compile_spec(Path(spec)).warnings


def build(spec: str | os.PathLike[str], output: str | os.PathLike[str]) -> tuple[Problem, ...]:
    """Compiles a spec into a folder. Returns the warnings, or raises RefusedError and leaves the folder as it was."""
    from fleetgen.compiler import compile_spec
    from fleetgen.write import write

    compiled = compile_spec(Path(spec))
    write(compiled.files.rendered(), Path(output))
    return compiled.warnings
