"""Reads the CSV tables of facts that are part of this package."""

import csv
from pathlib import Path


def read_table(path: str) -> list[dict[str, str]]:
    """The rows of the table at a path relative to this folder, each by its column names."""
    with (Path(__file__).parent / path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
