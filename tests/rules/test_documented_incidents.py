"""Each incident that the docs walk through gives the answers that they show, on the simulator's own cluster."""

import re
import shlex

import pytest

from fleetgen.commands.simulate.faults import injector_for
from tests.support import ROOT, ask, example, simulate
from tests.support.factory import EXAMPLE

pytestmark = pytest.mark.long(seconds=20)

SECTIONS = (ROOT / "docs/guides/rehearsals.md").read_text(encoding="utf-8").split("\n## ")[1:]
ONSET = 2


@pytest.fixture(scope="module")
def result():
    return example(EXAMPLE)


def shown(section):
    """Returns each query of a section, with the words of each row of its answer."""
    (block,) = re.findall(r"```promql\n(.*?)```", section, re.S)
    answers = {}
    for line in block.splitlines():
        if line.startswith("#"):
            next(reversed(answers.values())).append(set(shlex.split(line[1:])))
        else:
            answers[line] = []
    return answers


def test_there_are_six():
    assert len(SECTIONS) == 6


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.partition("\n")[0])
def test_an_incident_gives_the_answers_shown(result, program, tmp_path, section):
    injector, expected = injector_for(result.plan.clusters[0]), shown(section)
    for order in re.findall(r"--break (\S+)", section):
        injector.start(order, 60 * ONSET)
    last = ONSET + int(re.search(r"After (\d+) minutes", section)[1])
    events = {minute: lambda minute=minute: injector.advance(60 * minute) for minute in (0, ONSET)}
    series = simulate(result, injector.sim, events, last)
    answers = ask(program("promtool"), tmp_path, result, series, [(last, query) for query in expected])
    for (_, query), rows in answers.items():
        found = [{f"{value:g}", *(f"{name}={text}" for name, text in labels.items())} for labels, value in rows]
        assert len(found) == len(expected[query]), (query, found)
        assert [words for words in expected[query] if not any(words <= row for row in found)] == [], (query, found)
