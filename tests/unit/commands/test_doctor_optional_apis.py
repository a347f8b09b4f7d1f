"""What doctor does with the parts of Prometheus' API that only sharpen a finding."""

from types import SimpleNamespace

import pytest

from fleetgen.commands.doctor import _context, examine
from fleetgen.model.doctor import Candidate, PrometheusApiError, Row
from fleetgen.packs.doctor.relabeling import absences
from fleetgen.packs.doctor.rules import _rules
from fleetgen.packs.doctor.scrape_errors import failed_scrapes
from tests.support import compiled, spec
from tests.support.specs import hosted


def context(tmp_path, api, query=lambda expr, at: []):
    result = compiled(tmp_path, spec())
    return _context(result, result.plan.clusters[0], SimpleNamespace(api=api, query=query), 0, shared=False)


def test_an_api_that_fails_is_asked_once_and_not_for_each_node(tmp_path):
    nodes, asked = [f"gpu-{number}" for number in range(20)], []

    def api(path):
        asked.append(path.partition("?")[0])
        raise PrometheusApiError("The server did not answer in 120 seconds.", "Raise `--timeout`.")

    def samples(expr, at):
        return [Row({"node": node}, 60 if "scrape_samples_scraped" in expr else 12) for node in nodes]

    doctor = context(tmp_path, api, samples)
    assert [absence.dropped for node in nodes for absence in absences(doctor, "job", ["watts"], node)] == [None] * 20
    assert asked == ["targets", "targets/metadata"]


def test_the_parameters_of_a_failing_scrape_are_not_printed(tmp_path):
    error = 'Get "http://array:9100/metrics?token=s3cret&target=a": connection refused'
    targets = {"activeTargets": [{"labels": {"job": "array", "instance": "a"}, "lastError": error}]}
    doctor = context(tmp_path, lambda path: targets)
    (failed,) = failed_scrapes(doctor, "array", "instance", ["a"], Candidate("It has stopped.", "Start it."))
    assert failed.error == ' (Get "http://array:9100/metrics": connection refused)'


def test_rules_are_not_called_unloaded_by_a_server_that_does_not_list_them(tmp_path):
    def api(path):
        raise PrometheusApiError("The server answered HTTP 404 with nothing.", "Check the address.", 404)

    (finding,) = _rules(context(tmp_path, api))
    assert finding.evidence.endswith("does not show which rules are loaded")
    assert finding.candidates[-1].cause.startswith("The rules are loaded")


@pytest.fixture(scope="module")
def two_hosted(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("hosted"), hosted(clusters=("east", "west")))


def test_another_cluster_of_a_hosted_store_does_not_pass_for_ours(two_hosted):
    def query(expr, at=None):
        return [] if '"east"' in expr else [Row({"cluster": "other"}, 1)]

    store = SimpleNamespace(api=lambda path: {"groups": []}, query=query)
    layers = {layer.name: layer for layer in examine(two_hosted, two_hosted.plan.clusters[0], store)}
    assert layers["prometheus"].summary == "the store answers, and lacks `east`"
    assert "Alloy does not scrape it, or cannot send." in layers["inventory"].findings[0].fix


def test_a_ruler_of_several_clusters_is_asked_for_the_groups_of_ours_and_of_the_fleet(two_hosted):
    groups = [group.name for owner in ("east", None) for group in two_hosted.plan.hosted[owner].groups]
    listed = {"groups": [{"name": groups[0], "rules": []}]}
    store = SimpleNamespace(api=lambda path: listed, query=lambda expr, at: [Row({}, 16)])
    finding, *_ = _rules(_context(two_hosted, two_hosted.plan.clusters[0], store, 0, shared=True))
    assert list(finding.subjects) == groups[1:]
