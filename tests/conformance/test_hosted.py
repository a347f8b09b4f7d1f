"""The rules give the expected answers as they are split for a hosted ruler, whose tenant has other clusters too."""

import copy

import pytest

from tests.conformance import hosted
from tests.conformance.case import Case
from tests.conformance.cases import ALLOCATED, workday
from tests.conformance.promtool import Query
from tests.conformance.test_cases import CASES, EVERY_CASE

pytestmark = pytest.mark.long(seconds=25)

# With `slowest`, every read from another group lags by a whole interval, and only false alarms count.
RUNS = [(case, slowest) for case in CASES for slowest in (False, True)]


@pytest.mark.parametrize(
    ("case", "slowest"),
    [
        pytest.param(case, slowest, id=case.name + ("-slowest" if slowest else ""))
        for case, slowest in RUNS
        if EVERY_CASE or (case.name, slowest) == ("exporter-down", False)
    ],
)
def test_case_on_a_hosted_ruler(runner, promtool3, case, slowest):
    if problems := hosted.problems(runner, case, promtool3, slowest):
        pytest.fail("\n".join(problems), pytrace=False)


def test_clusters_with_the_same_names_stay_apart_and_a_silent_one_is_missed(runner, promtool3):
    def two_clusters(spec):
        spec["clusters"]["west"] = copy.deepcopy(spec["clusters"]["east"])

    def one_pod(cluster):
        cluster.start("vision/resnet", "train-0", 1, 0.5)  # In `east`, a pod of this name holds 4 GPUs of that node.

    east = runner.series(Case("hosted-east", 24, {0: workday}))
    west = hosted.sent_by("west", runner.series(Case("hosted-west", 5, {0: one_pod})))  # Then it sends nothing.
    folder = runner.build(hosted.on_alloy(Case("two", 0, {}, edit_spec=two_clusters)))
    absent = 'ALERTS{alertname="GPUInventoryAbsent", alertstate="firing"}'
    expected = {
        Query(7, 'node:gpus_allocated:sum{cluster="east", node="train-0"}'): 4,
        Query(7, 'node:gpus_allocated:sum{cluster="west", node="train-0"}'): 1,
        Query(7, 'team:gpus_busy:sum{cluster="west", team="vision"}'): 0.5,
        Query(7, "fleet:gpus_installed:sum"): 32,
        Query(7, "fleet:gpus_allocated:sum"): ALLOCATED + 1,
        Query(24, "fleet:gpus_installed:sum"): 32,
        Query(24, "fleet:gpus_allocated:sum"): ALLOCATED,
        Query(24, "fleet:gpus_unavailable:sum"): 16,
        Query(24, f"count({absent})"): 1,
        Query(24, f'{absent[:-1]}, cluster="west"}}'): 1,
    }
    # The tenant also has a cluster that is not in the spec, with the same nodes and with records of its own.
    stranger = hosted.sent_by("stranger", east)
    stranger.append({"series": 'cluster:gpus_installed:sum{cluster="stranger"}', "values": "1000x24"})
    found = hosted.answers(promtool3, folder, [*east, *west, *stranger], list(expected))
    assert [[value for _, value in answer] for answer in found] == [[pytest.approx(v)] for v in expected.values()]
