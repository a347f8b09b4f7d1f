"""The evidence that diagnosis weighs is declared consistently, and diagnosis raises no alert of its own."""

import pytest

from fleetgen.model import Alert
from fleetgen.model.evidence import Evidence
from tests.support.factory import Stage, factory


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("factory"), factory())


def test_each_clue_is_an_alert_that_names_what_it_reaches_and_no_two_weigh_the_same(stage):
    alerts = {alert.name: alert for alert in stage.cluster.declared(Alert)}
    clues = stage.cluster.declared(Evidence)
    subject = {"card": "UUID", "nvlink": "UUID", "cluster": None}
    for clue in clues:
        assert subject.get(clue.scope, clue.scope) in (*alerts[clue.alert].labels, None), clue.alert
    assert len({clue.weight for clue in clues}) == len(clues)


def test_diagnosis_raises_no_alert(stage):
    readers = [rule for rule in stage.cluster.rules if isinstance(rule.declared, Alert)]
    assert [rule.name for rule in readers if "ALERTS" in stage.cluster.behind(rule.query.metrics)] == []
