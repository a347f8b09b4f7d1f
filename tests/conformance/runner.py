"""Runs cases, and keeps the work that they have in common in a folder that all of pytest's workers share."""

import fcntl
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.conformance.checks import checks_of
from tests.conformance.cluster import Cluster
from tests.conformance.errors import OutputError
from tests.conformance.output import Output
from tests.conformance.promtool import evaluate, input_series
from tests.conformance.scraper import Scraper

CHECKOUT = Path(__file__).resolve().parents[2]


class Runner:
    """A runner builds each distinct spec once and plays each case once, whichever worker or promtool asks first."""

    def __init__(self, cache):
        self._cache = cache
        self._outputs = {}

    def build(self, case):
        """Returns the folder of fleetgen's output for the case's spec. Other cases read it, so do not change it."""
        text = yaml.safe_dump(case.spec(), sort_keys=False)

        def create(folder):
            (folder / "fleet.yaml").write_text(text, encoding="utf-8")
            command = [sys.executable, "-m", "fleetgen", "build", folder / "fleet.yaml", "-o", folder / "out"]
            # From the checkout, `-m` finds this fleetgen even where another one is installed.
            run = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=600, check=False)
            if run.returncode:
                raise OutputError(f"The build failed:\n{run.stderr.strip()}")

        return self._once("build", text, create) / "out"

    def problems(self, case, promtool, folder=None, edit_groups=list):
        """Lists what is wrong with the output in `folder`, by default a fresh build, as the case judges it."""
        try:
            output, scraper = self._read(folder or self.build(case), case.spec())
            checks = list(checks_of(case, output))
            inputs, queries = self._play(case, output, scraper), [check.query for check in checks]
            answers = evaluate(promtool, output.cluster_name, edit_groups(output.groups), inputs, queries)
        except OutputError as error:
            return [str(error)]
        return [problem for check, answer in zip(checks, answers, strict=True) if (problem := check.problem(answer))]

    def series(self, case):
        """Returns what is stored of the case's cluster under a fresh build, as a promtool test's `input_series`."""
        return self._play(case, *self._read(self.build(case), case.spec()))

    def _read(self, folder, spec):
        if folder not in self._outputs:
            try:
                output = Output(folder, spec)
            except FileNotFoundError as error:
                raise OutputError(f"The output lacks the file {error.filename}.") from error
            except KeyError as error:
                raise OutputError(f"The output lacks the key {error}.") from error
            self._outputs[folder] = output, Scraper(output)
        return self._outputs[folder]

    def _play(self, case, output, scraper):
        def create(folder):
            cluster = Cluster(output.cluster_name, case.spec()["clusters"][output.cluster_name]["pools"])
            inputs = input_series(scraper.play(cluster, case.events, case.minutes), case.minutes)
            (folder / "series.json").write_text(json.dumps(inputs), encoding="utf-8")

        folder = self._once(case.name, f"{output.folder} {case.minutes}", create)
        return json.loads((folder / "series.json").read_text(encoding="utf-8"))

    def _once(self, name, key, create):
        """Returns the cache's folder for a name and a key, after `create` has filled it if no worker had yet."""
        folder = self._cache / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
        with Path(f"{folder}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                unfinished = Path(tempfile.mkdtemp(dir=self._cache))
                create(unfinished)
                unfinished.rename(folder)
        return folder
