"""Compiles the regular expressions of a user's Helm values, which are written for Go."""

from __future__ import annotations

import re
import warnings


def regex(pattern: object) -> re.Pattern[str] | None:
    """The compiled pattern, or None if Python's `re` does not take it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `re` would print its doubts about a set such as `[[a]`
        try:
            return re.compile(str(pattern))
        except (re.error, RecursionError, OverflowError):
            return None
