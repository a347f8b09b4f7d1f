"""Facts about NVIDIA's cards, exporter versions and error codes."""

import csv
from pathlib import Path


def table(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
