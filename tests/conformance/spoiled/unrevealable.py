"""The trials that leave a wrong figure with no alert, because no other source could reveal it.

`unrevealable.csv` lists them. A row's `spoilings` and `where` are lists, and it stands for each pair of the two.
"""

import csv
from pathlib import Path

from tests.conformance.spoiled.trials import Trial

ROWS = list(csv.DictReader(Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()))
TRIALS = [
    Trial(row["source"], how, where)
    for row in ROWS
    for how in row["spoilings"].split()
    for where in row["where"].split()
]


def surprises(results):
    """Yields a sentence for each result that is silently wrong and not listed, or listed and not so."""
    for trial, result in results:
        if result.unexplained and trial not in TRIALS:
            yield f"{trial} is wrong in silence: {result}"
        elif trial in TRIALS and not result.unexplained:
            yield f"{trial} is no longer wrong in silence, so take it out of unrevealable.csv: {result}"


def markdown():
    """The rows as `docs/guides/trust.md` has them."""
    return "\n".join(
        f"| `{source}` | {', '.join(spoilings.split())} | {', '.join(where.split())} | {why} |"
        for source, spoilings, where, why in (row.values() for row in ROWS)
    )
