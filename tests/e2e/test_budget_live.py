"""`fleetgen budget --prometheus` and doctor's warning, on a real Prometheus whose series no part of fleetgen models."""

import json
import re
import urllib.parse
from itertools import count

import pytest
import yaml

from fleetgen.cli import main
from fleetgen.commands.doctor import examine
from fleetgen.process import servers
from fleetgen.promapi import remote_write
from fleetgen.promapi.client import Client
from tests.support import POOL, compiled, spec, write_spec
from tests.support.doctor import assert_finds, proxy
from tests.support.doctor_series import JOB, series
from tests.support.pasting import pasted
from tests.support.specs import hosted

HOURS = count()
SAMPLES = "scrape_samples_post_metric_relabeling"
STACK = 9_005 + 2 * 1_205 + 2 * 305 + 2 * 705 + 405  # the jobs of `stack()`, with five more series for each target


def target(job, instance, samples, up=1, **labels):
    own = {"job": job, "instance": instance, **labels}
    return [series("up", up, **own), series(SAMPLES, samples, **own)]


def stack(api_server=9_000):
    found = [*target("apiserver", "api", api_server), *target("kube-state-metrics", "state", 400)]
    for node in "ab":
        found += target("node-exporter", node, 1_200)
        found += target("kubelet", node, 300, metrics_path="/metrics")
        found += target("kubelet", node, 700, metrics_path="/metrics/cadvisor")
    return found


def ours():
    """Two exporters with 100 series each, and 8 records of cards."""
    cards = [series("gpu:utilization:ratio", UUID=f"GPU-{n}") for n in range(8)]
    return [*target(JOB, "a", 95), *target(JOB, "b", 95), *cards]


def of(cluster, entries):
    return [(labels | {"cluster": cluster}, value) for labels, value in entries]


@pytest.fixture(scope="module")
def server(program):
    program("prometheus")
    with servers.prometheus({}, "--web.enable-remote-write-receiver") as running:
        yield running


@pytest.fixture
def holding(server, monkeypatch):
    """Stores series a day after the last test's, and makes that moment the time of every query."""
    now, query = 1_700_000_000 + 86_400 * next(HOURS), Client.query
    monkeypatch.setattr(Client, "query", lambda client, expr, at=None: query(client, expr, now))

    def store(entries, timed=()):
        earlier = [(labels, [(now - ago, 1) for ago in agos]) for labels, agos in timed]
        remote_write.write(server.client, [*earlier, *((labels, [(now - 10, value)]) for labels, value in entries)])
        return server.url

    return store


@pytest.fixture
def budget(tmp_path, capsys):
    def run(data, url, *arguments):
        status = main(["budget", str(write_spec(tmp_path, data)), "--prometheus", url, *arguments])
        out, err = capsys.readouterr()
        return json.loads(out)["live"] if "json" in arguments else (status, out, err)

    return run


def live(budget, data, url, *arguments):
    return budget(data, url, "--format", "json", *arguments)


def measured(lines):
    return {name: line["server"] for name, line in lines.items()}


def test_the_counts_by_job_are_the_series_that_a_scraping_prometheus_stores(program, budget):
    program("prometheus")

    def page(request):
        lines = [f'{name}{{n="{n}"}} 1\n' for name in ("kept", "dropped") for n in range(int(request.path[1:]))]
        return 200, "".join(lines).encode(), ("Content-Type", "text/plain")

    drop = [{"action": "drop", "source_labels": ["__name__"], "regex": "dropped"}]
    with proxy(page) as pages:
        jobs = [
            {"job_name": job, "metrics_path": f"/{size}", "metric_relabel_configs": drop, "sample_limit": 500}
            | {"static_configs": [{"targets": [pages.removeprefix("http://")]}]}
            for job, size in {JOB: 70, "node-exporter": 300, "shop": 40, "too-large": 900}.items()
        ]
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}
        with servers.prometheus(config, "--scrape.discovery-reload-interval=100ms") as real:
            real.until(lambda: real.client.value("count(up)") == 4)
            found, stored = live(budget, spec(), real.url), real.client.value('count({__name__=~".+"})')
    assert measured(found["sources"])["exporter"] == 75
    assert measured(found["sources"]["base stack"]["parts"])["node-exporter"] == 305
    assert found["total"]["server"] == stored == 75 + 305 + 45 + 5
    assert found["head_series"] >= stored  # from the status API, since this server does not scrape itself


def test_each_line_is_measured_or_said_not_to_be(holding, budget):
    groups = {"a.yaml;k8s.rules": 600, "b.yaml;fleetgen.ledger": 50}
    rules = [
        series("prometheus_rule_group_last_evaluation_samples", samples, rule_group=group, instance=replica)
        for group, samples in groups.items()
        for replica in "01"
    ]
    own = [series("fan_rpm", job="shop", fan=str(n)) for n in range(7)]
    custom = {
        "metrics": {"fan_rpm": {"series": 3}},
        "records": {"all:fan_rpm:sum": {"expr": "sum(fan_rpm)", "series": 1}},
    }
    sources = {"host": True, "fabric": {"ports_per_node": 8, "gbps": 400}}
    data = spec(cluster={"sources": sources}, custom=custom, retention={"raw": "7d"})
    jobs = [*target("shop", "s", 95), *target("fleetgen-host", "a", 0, up=0)]
    url = holding([*stack(), *ours(), *rules, *own, *jobs])
    found = live(budget, data, url)
    assert measured(found["sources"]) == {
        "base stack": STACK + 600 + 100 - 7,
        "exporter": 200,
        "recorded": 8,
        "custom": 7,
        "recorded (by namespace)": None,
        "host": None,
        "fabric": None,
    }
    parts = measured(found["sources"]["base stack"]["parts"])
    assert (parts["kubelet"], parts["cAdvisor"], parts["kube-proxy"]) == (610, 1_410, None)
    assert (parts["the chart's and other rules"], parts["other jobs"]) == (600, 93)
    assert set(measured(found["tiers"]).values()) == {None}
    status, out, _ = budget(data, url)
    assert status == 0
    assert re.search(r"^host +\S+ +not measured", out, re.MULTILINE)
    assert "`host`: Its targets are all down." in out
    assert "`fabric`: The server has no target of it." in out
    assert "No assumption accounts for the excess of `custom`" in out


@pytest.mark.parametrize("of_namespaces", [17, 400])
def test_pasting_the_lines_makes_the_budget_true(holding, budget, tmp_path, of_namespaces):
    data = spec({"train": POOL | {"nodes": 20}}, teams={"ml": {"namespaces": ["ml", "ml-*"]}}, budgets={"series": "1M"})
    by_namespace = [series("namespace:gpus_allocated:sum", namespace=f"n{n}") for n in range(of_namespaces)]
    # Four pods at a time for 6 hours, each for 30 minutes. The last four ended 10 minutes ago.
    pods = [
        (
            {"__name__": "pod:gpus_allocated:sum", "pod": f"{slot}-{turn}"},
            range(turn * 1800 + 2400, turn * 1800 + 600, -30),
        )
        for turn in reversed(range(12))  # Prometheus refuses what is an hour older than its latest sample
        for slot in range(4)
    ]
    url = holding([*stack(), *ours(), *by_namespace], pods)
    _, out, _ = budget(data, url)
    corrected = pasted(yaml.safe_dump(data, sort_keys=False), out)
    written = json.loads(compiled(tmp_path, corrected).files["budget.json"])
    sources = written["clusters"]["east"]["sources"]
    assert sources["base stack"]["series"] == STACK
    assert sources["recorded (by namespace)"]["series"] == pytest.approx(of_namespaces, abs=5)
    assert written["assume"]["pod_lifetime"] == "30m"
    assert live(budget, corrected, url)["spec_lines"] == []


def test_a_sources_up_and_sample_count_are_in_the_exporters_line_as_in_the_budget(holding, budget):
    url = holding([*ours(), *target("fleetgen-host", "a", 4), *target("fleetgen-host", "b", 4)])
    lines = measured(live(budget, spec(cluster={"sources": {"host": True}}), url)["sources"])
    assert (lines["host"], lines["exporter"]) == (2 * (4 + 3), 200 + 2 * 2)


def test_a_pool_that_is_not_full_is_compared_at_its_size_and_corrected_for_its_maximum(holding, budget, tmp_path):
    data = spec({"train": POOL | {"nodes": {"max": 40}}})
    url = holding([*stack(), *ours(), *(series("node:gpu_pool:info", node=node, pool="train") for node in "ab")])
    small, found = compiled(tmp_path, spec()).cost.clusters[0].raw, live(budget, data, url)
    for load in small.loads:
        assert found["sources"][load.source]["budget"] == pytest.approx(load.series, rel=0.01)
    assert found["assume"]["base_series"]["east"] > 2 * STACK
    again = live(budget, data | {"budgets": {"assume": found["assume"]}}, url)
    assert (again["sources"]["base stack"]["budget"], again["assume"]) == (STACK, {})


def two_clusters():
    data = spec()
    data["clusters"]["west"] = data["clusters"]["east"]
    return data


def test_a_store_of_several_clusters_is_read_for_one(holding, budget):
    nodes = [series("kube_node_status_capacity")]
    url = holding([*of("east", [*stack(), *ours(), *nodes]), *of("west", [*stack(500_000), *ours(), *nodes])])
    found = live(budget, two_clusters(), url, "--cluster", "east")
    assert (found["total"]["server"], found["head_series"]) == (STACK + 208, None)
    assert found["assume"] == {"base_series": {"east": STACK}}
    with pytest.raises(SystemExit, match="2"):
        budget(two_clusters(), url)
    status, out, err = budget({"name": "lab", "clusters": {"north": spec()["clusters"]["east"]}}, url)
    assert (status, out) == (1, "")
    assert "does not hold `north`, only other clusters: east, west" in err


def test_a_hosted_store_is_counted_after_alloys_filters(holding, budget):
    job = "integrations/kubernetes/kube-state-metrics"
    sent = [series("kube_pod_info", job=job, pod=str(n)) for n in range(30)]
    cards = [series("DCGM_FI_DEV_GPU_UTIL", job=JOB, gpu=str(n)) for n in range(4)]
    entries = [*target(job, "state", 9_999), *sent, *target(JOB, "a", 9_999), *cards]
    found = live(budget, hosted(), holding([*of("east", entries), *of("elsewhere", entries)]))
    lines = measured(found["sources"])
    assert (lines["Kubernetes"], lines["exporter"], lines["ended, still active"]) == (32, 6, None)
    assert found["assume"] == {"base_series": {"east": 32}}


def test_without_the_targets_counts_the_base_is_not_measured_and_not_corrected(holding, budget):
    entries = [entry for entry in (*stack(), *ours()) if entry[0]["__name__"] != SAMPLES]
    found = live(budget, spec(), holding(entries))
    assert (found["sources"]["base stack"]["server"], found["assume"]) == (None, {})
    assert SAMPLES in found["sources"]["base stack"]["note"]


def test_another_clusters_name_and_targets_that_are_down_are_remarked_on(holding, budget):
    entries = [*stack(), *ours(), *target("kube-proxy", "a", 0, up=0), series("kube_node_status_capacity")]
    found = live(budget, spec(), holding(of("west", entries)))
    assert found["sources"]["base stack"]["note"] == "1 of its 9 targets are down."
    assert "The server calls its cluster `west`. Correct nothing unless that is `east`." in found["notes"]


@pytest.mark.parametrize("samples", [-20, 1e308])
def test_an_answer_that_cannot_be_a_count_corrects_nothing(holding, budget, samples):
    found = live(budget, spec(), holding([*stack(api_server=samples), *ours()]))
    assert (found["sources"]["base stack"]["server"], found["assume"]) == (None, {})
    assert "where a count was asked for" in found["sources"]["base stack"]["note"]


def test_a_server_that_refuses_some_requests_loses_only_their_lines_and_no_query_is_broad(holding, budget):
    real, asked = Client(holding([*stack(), *ours()])), []

    def answer(request):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(request.path).query).get("query", [""])[0]
        asked.append(query)
        if request.headers["X-Scope-OrgID"] != "ml" or not query:
            return 404, b"no such page"
        return (422, b'{"error": "too many series"}') if "gpu:" in query else (200, real.request(request.path[1:]))

    with proxy(answer) as url:
        found = live(budget, spec(), url, "--tenant", "ml")
        status, _, err = budget(spec(), url)
    assert (found["total"]["server"], found["head_series"]) == (STACK + 200, None)
    assert "too many series" in found["sources"]["recorded"]["note"]
    assert (status, "[budget/server]: The server answered HTTP 404" in err) == (1, True)
    selectors = [selector for query in asked for selector in re.findall(r"(?<![\w:])\{.*?\}", query)]
    assert selectors
    assert [one for one in selectors if not re.match(r'\{__name__=~?"[\w:|]+"', one)] == []


@pytest.mark.parametrize("arguments", ["--prometheus http://127.0.0.1:1 --grow 2", "--tenant ml", "--cluster east"])
def test_flags_that_make_no_sense_together(tmp_path, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["budget", str(write_spec(tmp_path, spec())), *arguments.split()])


def doctors_budget(result, url):
    return next(layer for layer in examine(result, result.plan.clusters[0], Client(url)) if layer.name == "budget")


@pytest.mark.parametrize(
    ("api_server", "words"), [(9_000, "72% fewer"), (34_000, ""), (57_000, ""), (59_000, "28% more")]
)
def test_doctor_warns_of_a_difference_of_over_a_quarter(holding, tmp_path, api_server, words):
    result = compiled(tmp_path, spec(budgets={"assume": {"base_series": {"east": "50k"}}}))
    layer = doctors_budget(result, holding([*stack(api_server), *ours()]))
    if words:
        assert_finds(layer, "warning", words, "expects 50,208", "fleetgen budget SPEC --prometheus URL")
    else:
        assert (layer.status, "within a quarter" in layer.summary) == ("ok", True)


@pytest.mark.parametrize(
    ("data", "entries", "reason"),
    [
        (spec(), target("kube-state-metrics", "state", 400), "none of a cluster's own components"),
        (spec(cluster={"stack": {"mode": "existing"}}), stack(5_000_000), "may hold other things"),
        (spec({"train": POOL | {"nodes": {"max": 400}}}), stack(), "may not be full"),
    ],
)
def test_doctor_does_not_judge_a_base_that_the_budget_cannot_know(holding, tmp_path, data, entries, reason):
    layer = doctors_budget(compiled(tmp_path, data), holding([*entries, *ours()]))
    assert (layer.status, reason in layer.summary) == ("ok", True)
