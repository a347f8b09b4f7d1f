"""`export` on three hours of written ledgers in real Prometheus servers. Each cluster is one story.

Unless a story says otherwise, one node has 8 GPUs at 2 an hour, and `vision` holds 4 of them at an activity of 0.75.
"""

import json
import os
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import pytest

from benchmarks._ledger import Node, Pod, ledger, receiver
from fleetgen.promapi import history, remote_write
from fleetgen.promapi.client import Client
from tests.support import POOL, fleetgen, spec, write_spec
from tests.support.exports import KilledError, at, contents, exported, files, kill_at, rows
from tests.support.servers import http_server

NODE, POD = Node("n1", provider_id="aws:///a/i-1"), Pod("job", "n1", 4)
ODD = "o'; DROP TABLE hours; --\"\\ é"
# 4 GPUs for 3 hours, of which three quarters are busy, and 4 free ones. Each row is a state, GPU-hours and a cost.
WHOLE = [("busy", 9, 18), ("free", 12, 24), ("stranded", 3, 6)]


def every(seconds, first=-10, last=190, late=0):
    """The times of the evaluations from one minute up to another."""
    return [second + late for second in range(at(first), at(last), seconds)]


def story(times=None, nodes=(NODE,), pods=(POD,), **labels):
    return list(ledger(times or every(30, late=7), nodes, pods, **labels))


def torn():
    """Prometheus was killed in the evaluation of minute 30, after the pods' records and before the free GPUs."""
    for labels, points in story(every(30)):
        lost = labels["__name__"] == "node:gpus_free:sum"
        yield labels, [point for point in points if not (lost and point[0] == at(30))]


def released():
    """The first release recorded no machine, coverage or idle time. Scraped series have no `cluster`."""
    for labels, points in story():
        if labels["__name__"] == "node:gpu_machine:info":
            yield labels | {"__name__": "kube_node_info"}, points
        elif not re.search("idle|coverage|created", labels["__name__"]):
            yield labels, points


def means(covered=None):
    """The `5m` tier, whose rule group runs 100 s into each five minutes. `covered` has the shares below 1, by time."""
    shares = dict.fromkeys(every(300, late=100), 1) | (covered or {})
    pool, team = {"pool": "train"}, {"pool": "train", "team": "vision"}
    held = team | {"namespace": "vision"}
    for name, labels, value in (
        ("cluster:gpus_installed:avg5m", {}, 8),
        ("cluster:gpu_coverage:avg5m", {}, 1),
        ("namespace:gpus_busy:avg5m", held, 3),
        ("namespace:gpus_stranded:avg5m", held, 1),
        ("namespace:gpu_cost_per_hour:avg5m", held, 8),
        ("team:gpus_busy:avg5m", team, 3),
        ("team:gpus_stranded:avg5m", team, 1),
        ("team:gpu_cost_per_hour:avg5m", team, 8),
        ("pool:gpus_free:avg5m", pool, 4),
        ("pool:gpu_free_cost_per_hour:avg5m", pool, 8),
    ):
        yield {"__name__": name, **labels}, [(time, value * share) for time, share in shares.items() if share]
    yield {"__name__": "cluster:gpus_installed:max5m"}, [(time, 8) for time, share in shares.items() if share]


def skipped():
    """A restart skipped the rollups of minute 55, and the next evaluation made up for the means."""
    for labels, points in means():
        time = at(55) + 100
        yield labels, [point for point in points if point[0] != time]
        if "avg5m" in (name := labels["__name__"]):
            yield labels | {"__name__": name.replace("avg5m", "missed5m")}, [(time + 300, dict(points)[time])]


def expired():
    """A commitment covers the node in the second hour only."""
    labels = {"__name__": "node:gpu_pricing:info", "node": "n1", "pricing": "committed", "minimum_seconds": "0"}
    return [*story(every(30)), (labels, [(time, 1) for time in every(30, 60, 120)])]


def renamed(series):
    """The spec has its own record, which is always 99, under each later name."""
    for labels, points in series:
        if new := TAKEN.get(labels["__name__"]):
            yield labels | {"__name__": new}, points
            yield labels | {"provider_id": "own"}, [(time, 99) for time, _ in points]
        else:
            yield labels, points


TAKEN = {
    **{name: f"{name}_builtin" for name in ("pod:gpus_idle:sum", "cluster:gpu_coverage:sum", "node:gpu_machine:info")},
    "cluster:gpu_coverage:avg5m": "cluster:gpu_coverage:sum_builtin_avg5m",
}
ONE, TWO = every(30, last=20, late=7) + every(30, 90, late=7), every(30, last=120, late=19) + every(30, 160, late=19)
STORIES = {
    "steady": story(),
    "interval": story(every(30, last=40) + every(15, 40, 100) + every(120, 100, 150) + every(60, 150)),
    "restart": story(every(30, last=60) + every(30, 60, late=41)),
    "expired": expired(),
    "torn": list(torn()),
    "replicas": story(ONE),
    "store": story(ONE, replica="0") + story(TWO, replica="1"),
    "released": list(released()),
    "tier": list(means()),
    "skipped": list(skipped()),
    "aged": [*means(), *story(every(30, 80, late=100))],
    "tier-gap": list(means({at(20) + 100: 0.4, at(25) + 100: 0, at(90) + 100: 0.5})),
    "downsampled": [
        (labels | {"replica": str(hour)}, points)
        for hour in (0, 1)
        for labels, points in means(dict.fromkeys(every(300, 60 * hour, 60 * hour + 60, late=100), 0))
    ],
    "outage": story(every(30, last=20) + every(30, 40, 60) + every(30, 120)),
    "short": story(pods=[Pod("brief", "n1", 8, 0, team=ODD, start=at(57), end=at(63))]),
    "moved": story(
        every(30),
        [Node("n1", price=2, end=at(75)), Node("n1", price=4, start=at(75)), Node("n2", gpus=1, price=None)],
        [Pod("job", "n1", 4, end=at(30)), Pod("job", "n1", 4, team="speech", start=at(30))],
    ),
    "reused": story(
        every(30),
        [Node("n1", provider_id="aws:///a/i-1", end=at(20)), Node("n1", provider_id="gce://p/z/b", start=at(30))],
        [],
    ),
    "job": story(
        pods=[
            Pod("rank-0", "n1", 2, 1, job="tune"),
            Pod("rank-1", "n1", 2, 0.5, job="tune", end=at(30)),
            Pod("rank-2", "n1", 2, 0.5, job="tune", start=at(32)),
        ]
    ),
}


def fleet(*clusters, price=9, **more):
    """No price, team or interval of this spec is that of the histories."""
    pools = {"pools": {"train": POOL | {"cost_per_gpu_hour": price}}}
    return spec(collection={"interval": "15s"}, **more) | {"clusters": dict.fromkeys(clusters, pools)}


def store(server, stories):
    for cluster, series in stories.items():
        own = (({"cluster": cluster} if ":" in labels["__name__"] else {}) | labels for labels, _ in series)
        remote_write.write(server.client, zip(own, (points for _, points in series), strict=True))


@pytest.fixture(scope="module")
def urls(program):
    """A Prometheus 3 with every story, and a Prometheus 2 with the second replica of one."""
    with receiver(program("prometheus").name) as first, receiver(program("prometheus2").name) as second:
        store(first, STORIES)
        store(second, {"replicas": story(TWO)})
        yield first.url, second.url


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stories") / "accounts"


@pytest.fixture(scope="module")
def outcome(urls, folder):
    return exported(folder, fleet(*STORIES), *urls)


@pytest.fixture
def ask(outcome, folder):
    return lambda query: rows(folder, query)


@pytest.fixture
def fresh(tmp_path):
    return tmp_path / "accounts"


def states(folder, cluster):
    return rows(folder, f"SELECT state, sum(gpu_seconds) / 3600, sum(cost) FROM {facts(cluster)} GROUP BY ALL")


def facts(cluster, table="gpu_seconds"):
    return f"(FROM {table} WHERE cluster = '{cluster}')"


def errors(outcome):
    return [problem for problem in outcome.problems if not problem.warning]


@pytest.mark.parametrize(
    "cluster", ["steady", "interval", "restart", "torn", "replicas", "store", "released", "tier", "skipped", "aged"]
)
def test_no_interval_restart_outage_of_one_replica_or_tier_changes_the_hours(ask, folder, cluster):
    assert states(folder, cluster) == WHOLE
    assert ask(f"SELECT hour, recorded_seconds FROM {facts(cluster, 'hours')}") == [(0, 3600), (1, 3600), (2, 3600)]


def test_an_outage_is_missing_and_not_zero(ask, outcome):
    assert ask(f"SELECT hour, recorded_seconds FROM {facts('outage', 'hours')}") == [(0, 2400), (2, 3600)]
    assert ask(f"SELECT hour, sum(gpu_seconds) FROM {facts('outage')} GROUP BY ALL") == [(0, 8 * 2400), (2, 8 * 3600)]
    (cluster,) = (cluster for cluster in outcome.clusters if cluster.name == "outage")
    remarks = [re.sub(r" \(.*", "", line) for line in cluster.lines(outcome.period)]
    assert remarks == ["outage: added 2 hours.", "  Missing: 1 hour", "  With a gap, of 20 min in all: 1 hour"]
    assert outcome.problems == []


def test_a_tier_gives_only_what_the_ledger_no_longer_has(ask):
    assert ask(f"SELECT hour, tier FROM {facts('aged', 'hours')}") == [(0, "5m"), (1, "5m"), (2, "live")]
    assert ask(f"SELECT node, sum(gpu_seconds) / 8 FROM {facts('aged')} GROUP BY ALL") == [("n1", 5900), (None, 4900)]


def test_a_gap_in_a_tier_is_missing(ask):
    recorded = [(0, 3600 - 180 - 300), (1, 3600 - 150), (2, 3600)]
    assert ask(f"SELECT hour, recorded_seconds FROM {facts('tier-gap', 'hours')}") == recorded
    assert ask(f"SELECT hour, sum(gpu_seconds) / 8 FROM {facts('tier-gap')} GROUP BY ALL") == recorded


def test_the_first_releases_own_prometheus_gives_machines_and_unknown_idle_time(program, fresh):
    with receiver(program("prometheus2").name) as server:
        store(server, {"released": STORIES["released"]})
        exported(fresh, fleet("released"), server.url, hours=1)
    query = "SELECT provider_id, idle_gpu_seconds FROM gpu_seconds JOIN nodes USING (node_id) WHERE state = 'stranded'"
    assert rows(fresh, query) == [("aws:///a/i-1", None)]


def test_a_short_idle_job_is_divided_between_its_hours(ask):
    """The evaluations see it from 57:07 to 63:07."""
    query = f"SELECT hour, team, workload, state, gpu_seconds, idle_gpu_seconds FROM {facts('short')} WHERE team > ''"
    assert ask(query) == [(hour, ODD, "brief", "stranded", 8 * n, 8 * n) for hour, n in enumerate((173, 187))]


def test_each_second_has_the_team_and_the_price_of_its_time(ask):
    # `speech` has 45 minutes at 2, and 105 at 4. Nobody holds 4 GPUs for 75 minutes at 2, and for 105 at 4.
    sums = "sum(gpu_seconds) / 3600, sum(cost), sum(unpriced_gpu_seconds) / 3600"
    assert ask(f"SELECT node, team, {sums} FROM {facts('moved')} GROUP BY ALL") == [
        ("n1", "speech", 10, 6 + 28, 0),
        ("n1", "vision", 2, 4, 0),
        ("n1", None, 12, 10 + 28, 0),
        ("n2", None, 3, None, 3),
    ]


def test_a_node_is_committed_only_while_its_commitment_lasts(ask):
    assert ask(f"SELECT hour, pricing FROM {facts('expired', 'node_hours')}") == [
        (0, "on-demand"),
        (1, "committed"),
        (2, "on-demand"),
    ]


def test_the_specs_own_records_are_not_taken_for_the_later_ones_of_their_names(fresh):
    records = {name: {"expr": "vector(99)", "series": 1} for name in TAKEN if "avg5m" not in name}
    half = [
        (labels, [(t, 0.5 if "coverage" in labels["__name__"] else v) for t, v in points]) for labels, points in story()
    ]
    with receiver() as server:
        store(server, {"own": list(renamed(half)), "own-tier": list(renamed(means({at(20) + 100: 0.4})))})
        exported(fresh, fleet("own", "own-tier", custom={"records": records}), server.url, hours=1)
    assert rows(fresh, "SELECT cluster, recorded_seconds FROM hours") == [("own", 1800), ("own-tier", 3600 - 180)]
    assert rows(fresh, f"SELECT sum(idle_gpu_seconds) FROM {facts('own')}") == [(0,)]
    assert rows(fresh, "SELECT provider_id FROM nodes") == [("aws:///a/i-1",)]


def test_two_machines_of_one_name_keep_their_provider_ids(ask):
    query = f"SELECT provider_id, provider, recorded_seconds, cost FROM {facts('reused', 'node_hours')}"
    assert ask(f"{query} WHERE hour(hour) = 22") == [
        ("aws:///a/i-1", "aws", 1200, 5.333333),
        ("gce://p/z/b", "gce", 1800, 8),
    ]
    joined = f"{facts('reused')} JOIN nodes USING (node_id)"
    assert ask(f"SELECT provider_id, created, sum(gpu_seconds) / 60 FROM {joined} GROUP BY ALL") == [
        ("aws:///a/i-1", None, 8 * 20),
        ("gce://p/z/b", 0.5, 8 * 150),
    ]


def test_a_pod_that_replaces_another_does_not_raise_its_jobs_peak(ask):
    query = f"SELECT DISTINCT workload, kind, peak_gpus, peak_memory FROM {facts('job', 'workload_hours')}"
    assert ask(query) == [("tune", "training", 4, 0.5)]


def test_the_dimensions_list_what_the_facts_have(ask):
    assert ask("SELECT team, first_hour, last_hour FROM teams") == [(ODD, 0, 1), ("speech", 0, 2), ("vision", 0, 2)]
    assert ask("SELECT provider FROM providers") == [("aws",), ("gce",), ("none",)]
    joined = "gpu_seconds LEFT JOIN accelerators USING (model)"
    assert ask(f"SELECT DISTINCT vendor, memory_gb FROM {joined}") == [("NVIDIA", 80)]


def test_a_later_export_fills_a_gap_and_one_with_a_changed_spec_changes_nothing(urls, fresh):
    exported(fresh, fleet("replicas"), urls[0])
    assert rows(fresh, "SELECT hour, recorded_seconds FROM hours") == [(0, 1207), (1, 1793), (2, 3600)]
    assert list(exported(fresh, fleet("replicas"), urls[1]).lines()) == [
        "replicas: added 0 hours, and improved 2 hours."
    ]
    assert states(fresh, "replicas") == WHOLE
    before = files(fresh)
    changed = fleet("replicas", price=1, teams={"ads": {"namespaces": ["vision"]}}, accounts={"currency": "EUR"})
    assert list(exported(fresh, changed, *urls).lines()) == ["replicas: added 0 hours."]
    assert files(fresh) == before


def test_exports_that_are_killed_again_and_again_end_as_one_whole_export_does(urls, fresh, tmp_path, monkeypatch):
    exported(whole := tmp_path / "whole", fleet("replicas"), *urls)
    for step in (2, 7, 9, 11, 13):
        with monkeypatch.context() as patch:
            kill_at(patch, step)
            with pytest.raises(KilledError):
                exported(fresh, fleet("replicas"), *urls)
    exported(fresh, fleet("replicas"), *urls)
    assert contents(fresh) == contents(whole)


def proxy(url, interfere):
    """Passes queries on to a server, unless `interfere(query, request)` gives a status and an answer of its own."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            own = interfere(parse_qs(urlsplit(self.path).query)["query"][0], self)
            self.send_response(own[0] if own else 200)
            self.end_headers()
            self.wfile.write(json.dumps(own[1]).encode() if own else Client(url).request(self.path[1:]))

        def log_message(self, *_):
            pass

    return http_server(Handler)


def test_a_server_that_fails_each_first_attempt_and_limits_its_queries_gives_the_same_hours(urls, fresh, monkeypatch):
    monkeypatch.setattr(history, "PAUSES", (0, 0))
    failed, refused = set(), []

    def interfere(query, request):
        if request.path not in failed:
            failed.add(request.path)
            return 503, {}
        if any(
            int(span) > (1_500_000 if "sum_over" in query else 9_000_000) for span in re.findall(r"(\d+)ms]", query)
        ):
            refused.append(query)
            return 422, {"error": "query processing would load too many samples into memory in query execution"}
        return None

    with proxy(urls[0], interfere) as url:
        assert errors(exported(fresh, fleet("steady"), url)) == []
    assert {"sum_over" in query for query in refused} == {True, False}
    assert states(fresh, "steady") == WHOLE


def test_a_partial_answer_is_an_error_and_the_other_replica_is_still_read(urls, fresh):
    partial = {"status": "success", "data": {"resultType": "vector", "result": []}, "warnings": ["store is down"]}
    with proxy(urls[0], lambda query, _: (200, partial) if "pod:gpus_busy" in query else None) as url:
        (error,) = errors(exported(fresh, fleet("replicas"), url, urls[1]))
    assert (error.id, error.cause) == ("export/server", f"{url}: The server's answer is partial: store is down")
    assert rows(fresh, "SELECT hour, recorded_seconds FROM hours") == [(0, 3600), (1, 3600), (2, 19 + 1181)]
    exported(fresh, fleet("replicas"), *urls)
    assert states(fresh, "replicas") == WHOLE


def test_a_store_with_only_its_hourly_resolution_and_two_replicas_that_were_out_in_turn_loses_nothing(urls, fresh):
    """The proxy stands in for Thanos beyond the retention of its finer resolutions."""

    def interfere(query, request):
        if query == "time()" or "max_source_resolution=1h" in request.path:
            return None
        return 200, {"status": "success", "data": {"resultType": "matrix", "result": []}}

    with proxy(urls[0], interfere) as url:
        assert errors(exported(fresh, fleet("downsampled"), url)) == []
    assert states(fresh, "downsampled") == WHOLE
    assert rows(fresh, "SELECT recorded_seconds, tier FROM hours") == [(3600, "1h")] * 3


def test_the_command_takes_doctors_credentials_and_shows_its_progress(urls, fresh, tmp_path):
    def interfere(_, request):
        login = request.headers["Authorization"], request.headers["X-Scope-OrgID"]
        return None if login == ("Bearer s3cret", "gpu") else (401, {})

    with proxy(urls[0], interfere) as url:
        call = ("export", write_spec(tmp_path, fleet("steady")), "--prometheus", url, "-o", fresh, "--tenant", "gpu")
        refused, passed = (fleetgen(*call, env=os.environ | {"FLEETGEN_TOKEN": token}) for token in ("old", "s3cret"))
    assert (refused.returncode, passed.returncode) == (1, 0), passed.stderr
    assert "HTTP 401" in refused.stderr
    # Without --from and --to, it also finds the ten minutes before and after the three hours.
    assert re.findall(r"steady \S+: wrote (\d+) of its hours", passed.stderr) == ["3", "2"]
    assert passed.stdout.startswith("steady: added 5 hours.\n")
    assert rows(fresh, "SELECT sum(gpu_seconds) / 60 FROM gpu_seconds") == [(8 * 200,)]
