"""Runs every trial, or those whose names contain one of the arguments, and prints each result."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.conformance.runner import Runner
from tests.conformance.spoiled.trials import Trials, build
from tests.conformance.spoiled.unrevealable import surprises


def main(words):
    with tempfile.TemporaryDirectory() as cache:
        trials = Trials(build(Runner(Path(cache))), "promtool")
    if (control := trials.control).wrong:
        print(f"The ledger is wrong with nothing spoiled: {control}")
        return 1
    results, counts = [], Counter()
    for trial, result in trials.run([trial for trial in trials.all if any(w in str(trial) for w in words or [""])]):
        verdict = "silent" if result.unexplained else "alerted" if result.wrong else "right"
        print(f"{verdict:8}{trial}: {result}", flush=True)
        results.append((trial, result))
        counts[verdict] += 1
    found = list(surprises(results))
    print(*found, f"{len(results)} trials: {', '.join(f'{n} {verdict}' for verdict, n in counts.items())}", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
