"""Breaks each alert's expression on purpose, and shows that its emitted test notices.

    python -m scripts.break_alerts SPEC...

Each alert is made never to fire, and made to fire always. Both times a case of that alert's test file must fail. An
alert that several specs have is broken in the first.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fleetgen.compiler import Compiled, compile_spec
from scripts.emitted_tests import Case, cases_of, is_test_file, run


class Break(NamedTuple):
    """A way to break an alert."""

    name: str
    expr: str  # in place of the alert's own
    noticed_by: str  # how the names of the cases that should notice it begin; those are tried first


BREAKS = (
    Break("never fires", "vector(1) < 0", "fires"),
    Break("always fires", "vector(1)", "quiet"),
)


class Verdict(NamedTuple):
    alert: str
    how: str
    noticed: bool


def verdicts(results: Iterable[Compiled]) -> Iterator[Verdict]:
    """Yields a verdict for each alert and each break, and one for each alert that has no test."""
    tested: dict[str, list[Case]] = {}
    wanted: set[str] = set()
    for compiled in results:
        wanted.update(alert.name for alert in compiled.plan.alerts)
        for path in filter(is_test_file, compiled.files):
            if (alert := Path(path).stem) not in tested:
                tested[alert] = cases_of(compiled.files, path)
    yield from (Verdict(alert, "has no test", False) for alert in sorted(wanted - tested.keys()))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(lambda job: _verdict(*job), [(cases, how) for cases in tested.values() for how in BREAKS])


def _verdict(cases: Sequence[Case], how: Break) -> Verdict:
    likeliest_first = sorted(cases, key=lambda case: not case.test["name"].startswith(how.noticed_by))
    return Verdict(cases[0].alert, how.name, any(_notices(case, how) for case in likeliest_first))


def _notices(case: Case, how: Break) -> bool:
    broken = tuple(replace(rule, data=rule.data | {"expr": how.expr}) for rule in case.alerting_rules)
    result = run([replace(case, rules=broken, test=case.test | {"input_series": []})])
    # A wrong answer counts. A rule that does not load would fail any test, and shows nothing.
    return result.returncode != 0 and "exp:" in result.stdout + result.stderr


def main() -> int:
    results = list(verdicts(compile_spec(Path(spec)) for spec in sys.argv[1:]))
    for alert, how, noticed in results:
        print("caught" if noticed else "MISSED", alert, how)
    return int(not results or not all(result.noticed for result in results))


if __name__ == "__main__":
    sys.exit(main())
