"""Prometheus' own spelling of the rules that it has loaded is no drift."""

import json

import pytest

from fleetgen.commands.doctor import examine
from fleetgen.compiler import compile_spec
from fleetgen.process import servers
from fleetgen.promql.compare import fingerprint
from tests.support import ROOT

ODD_SPELLINGS = [
    "SUM(a)  BY (y,x,) # it's a comment\n AND\n b",
    "sum by () (a) + sum without () (b)",
    "a{y='2\\'',x=~`\\d\\\\n`,z!=\"#\",}",
    r'a{x="\x41\101\u00e9\xc3\xa9\x09\U0001F600\u200b\x7f\a"}',
    "label_replace(a, 'x', `$1\\`, \"y\", '(\")')",
    "rate(a{}[90s] offset 60m) + rate(a[1500ms] offset -8d) + a offset 366d",
    "a offset 1m @ 1e2 + a @ 100.0004 + a @ 100.0006 + a @ -5 + a @ 0x10 + rate(a[5m] @ end())",
    "max_over_time((a @ start())[1h:90s] offset 1m @ 5) + max_over_time(a[60m:])",
    "a > 1500000 < 0x10 != inf != nan != -Inf != 1e-7 != .5 != 010 != -0 != 1e21 != 0.1234567890123456789",
    "+a - -b - - -1 + -(1) + -1 ^ 2 + (-1) ^ 2 + Inf ^ 2 + 2 ^ -a",
    "a * ignoring () b + a * ignoring () group_left (x) b",
    "(a * on () group_right b) > bool on (y, x) group_left (w, v) c",
    "topk by (x) (1 + 1, a) or count_values without (y) ('x', a) unless on () (a atan2 b)",
]


@pytest.fixture(params=["prometheus", "prometheus2"])
def prometheus(request, program, tmp_path):
    program(request.param)

    def start(files):
        servers.unpack(files, tmp_path)
        return servers.prometheus({"rule_files": list(files)}, program=request.param, folder=tmp_path)

    return start


@pytest.fixture(scope="module", params=["acme", "ai-factory"])
def example(request):
    return compile_spec(ROOT / f"specs/{request.param}.yaml")


def test_the_rule_files_of_an_example_show_no_drift(prometheus, example):
    cluster = example.plan.clusters[0]
    folders = (f"clusters/{cluster.name}/rules/", "fleet/rules/")
    with prometheus({path: data for path, data in example.files.items() if path.startswith(folders)}) as server:
        layer = next(layer for layer in examine(example, cluster, server.client) if layer.name == "rules")
        loaded = {rule["query"] for group in server.client.api("rules")["groups"] for rule in group["rules"]}
    assert (layer.status, layer.findings) == ("ok", ())
    assert len(loaded - {rule.expr for rule in cluster.rules}) > 50  # so many were respelt
    assert [query for query in loaded if fingerprint(query) == query] == []  # and each was parsed


def test_odd_spellings_come_back_with_the_same_fingerprint(prometheus):
    rules = [{"record": f"rule:{index}", "expr": query} for index, query in enumerate(ODD_SPELLINGS)]
    with prometheus({"rules.yaml": json.dumps({"groups": [{"name": "odd", "rules": rules}]}).encode()}) as server:
        loaded = [rule["query"] for rule in server.client.api("rules")["groups"][0]["rules"]]
    pairs = zip(ODD_SPELLINGS, loaded, strict=True)
    assert [(written, respelt) for written, respelt in pairs if fingerprint(written) != fingerprint(respelt)] == []
