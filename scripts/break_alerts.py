"""Breaks each alert's expression on purpose, and shows that its emitted test notices.

    python -m scripts.break_alerts SPEC...

Each alert is made never to fire, and made to fire always. Only that alert's test file is run, and it must fail both
times. An alert that several specs have is broken in the first.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import yaml

from fleetgen.compiler import compile_spec
from fleetgen.process import programs

BREAKS = {"never fires": "({}\n) unless on () vector(1)", "always fires": "({}\n) or on () vector(1)"}


class Verdict(NamedTuple):
    alert: str
    how: str
    noticed: bool


def verdicts(specs: Iterable[Path]) -> Iterator[Verdict]:
    tested: dict[str, tuple[Mapping[str, bytes], Path]] = {}
    wanted: set[str] = set()
    for spec in specs:
        compiled = compile_spec(spec)
        wanted.update(alert.name for alert in compiled.plan.alerts)
        for path in map(Path, compiled.files):
            if path.parent.name == "tests":
                tested.setdefault(path.stem, (compiled.files, path))
    yield from (Verdict(alert, "has no test", False) for alert in sorted(wanted - tested.keys()))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(lambda job: _try(*job), [(*entry, how) for entry in tested.values() for how in BREAKS])


def _try(files: Mapping[str, bytes], test: Path, how: str) -> Verdict:
    with tempfile.TemporaryDirectory() as scratch:
        for folder in ("rules", "tests"):
            Path(scratch, folder).mkdir()
        Path(scratch, "tests", test.name).write_bytes(files[str(test)])
        for relative in yaml.load(files[str(test)], yaml.CSafeLoader)["rule_files"]:
            text = files[os.path.normpath(test.parent / relative)]
            if f"alert: {test.stem}\n".encode() in text:
                data = yaml.load(text, yaml.CSafeLoader)
                for rule in (rule for group in data["groups"] for rule in group["rules"]):
                    if rule.get("alert") == test.stem:
                        rule["expr"] = BREAKS[how].format(rule["expr"])
                text = json.dumps(data, ensure_ascii=False).encode()
            Path(scratch, "tests", relative).write_bytes(text)
        run = programs.run("promtool", "test", "rules", f"tests/{test.name}", cwd=Path(scratch))
    # A wrong answer counts. A rule that does not load would fail any test, and shows nothing.
    return Verdict(test.stem, how, run.returncode != 0 and "exp:" in run.stdout + run.stderr)


def main() -> int:
    results = list(verdicts(map(Path, sys.argv[1:])))
    for alert, how, noticed in results:
        print("caught" if noticed else "MISSED", alert, how)
    return int(not results or not all(result.noticed for result in results))


if __name__ == "__main__":
    sys.exit(main())
