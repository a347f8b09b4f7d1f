"""The trials that are known to leave a wrong figure with no alert, as the two tables in this folder list them.

`unrevealable.csv` has those that no other source could reveal. `open_faults.csv` has those that one could, and that the
rules do not catch yet. A row's `spoilings` and `where` are lists, and it stands for each pair of the two.
"""

import csv
from pathlib import Path

from tests.conformance.spoiled.trials import Trial


def rows(table):
    return list(csv.DictReader((Path(__file__).parent / f"{table}.csv").read_text(encoding="utf-8").splitlines()))


def trials_in(table):
    return [
        Trial(row["source"], how, where)
        for row in rows(table)
        for how in row["spoilings"].split()
        for where in row["where"].split()
    ]


def surprises(results):
    """Yields a sentence for each result that is silently wrong and in no table, or in a table and not so."""
    listed = {trial: table for table in ("unrevealable", "open_faults") for trial in trials_in(table)}
    for trial, result in results:
        if result.unexplained and trial not in listed:
            yield f"{trial} is wrong in silence: {result}"
        elif trial in listed and not result.unexplained:
            yield f"{trial} is no longer wrong in silence, so take it out of {listed[trial]}.csv: {result}"


def markdown(table):
    """The table's rows as `docs/guides/trust.md` has them."""
    cells = (row.values() for row in rows(table))
    return "\n".join(
        f"| `{source}` | {', '.join(spoilings.split())} | {', '.join(where.split())} | {why} |"
        for source, spoilings, where, why in cells
    )
