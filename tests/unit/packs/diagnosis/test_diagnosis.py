"""The evidence that diagnosis weighs is declared consistently, and diagnosis raises no alert for the platform."""

import pytest

from fleetgen.model import Alert
from fleetgen.model.evidence import Evidence
from tests.support.factory import FactoryFleet, factory


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return FactoryFleet(tmp_path_factory.mktemp("factory"), factory())


def test_each_piece_of_evidence_is_an_alert_that_names_its_scope_and_no_two_weigh_the_same(fleet):
    alerts = {alert.name: alert for alert in fleet.cluster.declared(Alert)}
    declared_evidence = fleet.cluster.declared(Evidence)
    subject = {"card": "UUID", "nvlink": "UUID", "lost card": "node", "cluster": None}
    for evidence in declared_evidence:
        assert subject.get(evidence.scope, evidence.scope) in (*alerts[evidence.alert].labels, None), evidence.alert
    assert len({evidence.weight for evidence in declared_evidence}) == len(declared_evidence)


def test_only_the_notice_to_teams_follows_other_alerts_and_it_is_no_evidence(fleet):
    readers = [rule for rule in fleet.cluster.rules if isinstance(rule.declared, Alert)]
    following = [rule.name for rule in readers if "ALERTS" in fleet.cluster.with_inputs(rule.query.metrics)]
    assert following == ["GPUJobHitByFault"]
    assert {evidence.alert for evidence in fleet.cluster.declared(Evidence)}.isdisjoint(following)
