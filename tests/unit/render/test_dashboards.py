"""The emitted dashboards against Grafana's schemas and dashboard-linter's rules, and what neither of those checks."""

import json
import re
import runpy
from itertools import combinations

import pytest

from fleetgen import names
from fleetgen.compiler import all_packs
from fleetgen.model import Pack, Record
from fleetgen.model.dashboards import Dashboard, Panel, Text
from fleetgen.packs.custom.panels import PANELS
from fleetgen.problems import RefusedError
from fleetgen.promql.tree import RATES, parse
from fleetgen.spec.stack import STACK_CHART
from tests.support import EXAMPLES, compiled, example, manifests, refusal, spec
from tests.support.dashboards import (
    ODD_TEAM,
    column_titles,
    dashboards,
    interpolated,
    panel,
    panels,
    query_variables,
    targets,
)
from tests.support.outputs import under_key

WORDS = {"shows": "Fans.", "good": "They turn.", "when_bad": "Call facilities."}
FANS = {"queries": {"{{node}}": "max by (node) (DCGM_FI_DEV_FAN_SPEED{$cluster, $node})"}, **WORDS}
TEAMS = {
    ODD_TEAM: {"namespaces": ["vision"]},
    "x" * 60 + "1": {"namespaces": ["a"]},
    "x" * 60 + "2": {"namespaces": ["b"]},
}
HUB = {"hub": {"cluster": "east"}}


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    table = {"kind": "table", "columns": "node", "queries": {"Speed": "DCGM_FI_DEV_FAN_SPEED"}, **WORDS}
    own = {"Fans": FANS | {"dashboard": ["platform", "gpu"]}, "Table": table, "Stat": FANS | {"kind": "stat"}}
    return compiled(tmp_path_factory.mktemp("odd"), spec(teams=TEAMS, custom={"panels": own}))


@pytest.fixture(scope="module", params=[*EXAMPLES, None], ids=lambda path: path.stem if path else "odd")
def result(request, odd):
    return example(request.param) if request.param else odd


@pytest.fixture(scope="module")
def emitted(result):
    """The dashboards by name. The teams' differ only in their names, so the first stands for all."""
    every = dashboards(result)
    first_team = next((name for name in every if name.startswith("teams/")), None)
    return {name: dashboard for name, dashboard in every.items() if name == first_team or not name.startswith("teams/")}


def overridden(data, name):
    return [
        setting["value"] for settings in under_key(data, "properties") for setting in settings if setting["id"] == name
    ]


@pytest.fixture(scope="module")
def schema_errors(shared):
    return runpy.run_path(str(shared / "upstream/grafana-schema/validate.py"))["errors"]


def test_grafanas_schemas_find_nothing(emitted, schema_errors):
    assert [(name, error.message) for name, dashboard in emitted.items() for error in schema_errors(dashboard)] == []
    assert list(schema_errors(emitted["overview"] | {"rows": []})), "grafanalib's own keys would be found"


def test_units_are_grafanas(emitted, shared):
    definitions = json.loads((shared / "upstream/grafana-schema/units.jsonschema.json").read_text())["definitions"]
    offered = next(under_key(PANELS.schema, "unit"))["enum"]
    used = {*under_key(emitted, "unit"), *overridden(emitted, "unit"), *offered}
    money = {"currency:financial:$", "prefix:$"}  # Grafana's way to write a symbol and every digit
    assert used - set(under_key(definitions, "const")) <= money


def test_panels_have_ids_and_places_of_their_own(emitted):
    for dashboard in emitted.values():
        assert len({p["id"] for p in panels(dashboard)}) == len(panels(dashboard))
        collapsed = [(p["gridPos"]["y"] + 1, p["panels"]) for p in dashboard["panels"] if p.get("collapsed")]
        for top, shown in ((0, dashboard["panels"]), *collapsed):
            places = [p["gridPos"] for p in shown]
            cells = [
                {(x, y) for x in range(p["x"], p["x"] + p["w"]) for y in range(p["y"], p["y"] + p["h"])} for p in places
            ]
            assert not any(a & b for a, b in combinations(cells, 2))
            bottom = max(p["y"] + p["h"] for p in places)
            assert set().union(*cells) == {(x, y) for x in range(24) for y in range(top, bottom)}


def test_the_linters_rules_on_variables(emitted):
    for name, dashboard in emitted.items():
        assert dashboard["editable"] is False
        sources = [(v["name"], v["label"]) for v in dashboard["templating"]["list"] if v["type"] == "datasource"]
        if len(sources) == 1:
            assert sources == [("datasource", "Data source")]
        else:
            assert name.startswith("teams/")
            assert sources == [
                ("prometheus_datasource", "Prometheus data source"),
                ("prometheus_1h_datasource", "Prometheus 1h data source"),
            ]
        assert {source["uid"] for source in under_key(dashboard, "datasource")} == {
            f"${{{name}}}" for name, _ in sources
        }
        assert {v["refresh"] for v in dashboard["templating"]["list"] if v["type"] == "query"} == {2}
        assert all(parse(interpolated(dashboard, selector)) for _, selector, _ in query_variables(dashboard))


def test_the_linters_rules_on_panels_and_queries(emitted, result):
    for dashboard in emitted.values():
        for shown in (p for p in panels(dashboard) if p["type"] not in ("row", "text")):
            assert shown["title"]
            assert shown["targets"]
            assert shown["fieldConfig"]["defaults"]["unit"]
            assert re.fullmatch(r"\S.+\n\n\*\*Good:\*\* \S.+\n\n\*\*If not:\*\* \S.+", shown["description"], re.S)
        for _, target in targets(dashboard):
            for selector in parse(interpolated(dashboard, target["expr"], step=1234)).selectors:
                assert selector.function not in ("rate", "irate") or selector.window == 4 * 1234
                stored = result.plan.hub.metrics.get(selector.metric)
                counter = selector.metric.endswith("total") or (stored and stored.kind == "counter")
                assert not counter or selector.function in RATES


def test_no_data_has_no_colour_and_is_no_number(emitted):
    """Grafana gives it the colour of the first threshold, and draws a numeric `noValue` as if it were a sample."""
    figures = [p for dashboard in emitted.values() for p in panels(dashboard) if p["type"] in ("stat", "table")]
    for thresholds in (*under_key(figures, "thresholds"), *overridden(figures, "thresholds")):
        assert thresholds["steps"][0] == {"value": None, "color": "transparent"}
        limits = [step["value"] for step in thresholds["steps"][1:]]
        assert limits == sorted(limits)
    assert not any(re.fullmatch(r"[\d.\s]*", text) for text in under_key(emitted, "noValue"))
    assert set(under_key(emitted, "spanNulls")) == {False}


def test_built_in_panels_read_only_records_and_alerts(result):
    own = [p for dashboard in result.plan.dashboards for p in dashboard.panels if not p.declared.at]
    stored = result.plan.hub.metrics
    read = {name for p in own for query in p.parsed for name in query.metrics if name in stored} - {"ALERTS"}
    assert read
    assert [name for name in read if not isinstance(stored[name].declared, Record)] == []


def test_links_lead_to_a_dashboard_and_its_variables_with_the_time(emitted, result):
    variables = {b["uid"]: {v["name"] for v in b["templating"]["list"]} for b in dashboards(result).values()}
    for dashboard in emitted.values():
        assert all(link["keepTime"] for link in dashboard["links"])
        for shown in (dashboard["links"], *(p for p in panels(dashboard) if p["type"] != "row")):
            for url in (url for url in under_key(shown, "url") if re.match(r"/d/[\w-]", url)):
                uid, query = re.fullmatch(r"/d/([\w-]+)\??(.*)", url).groups()
                kept = set(re.findall(r"\$\{(\w+):queryparam\}", query))
                assert {*re.findall(r"var-(\w+)=", query), *kept} <= variables[uid]
                assert kept <= variables[dashboard["uid"]]
                assert "team" not in query or query.endswith("%FF"), "or Grafana decodes the & of R&D"
                assert shown is dashboard["links"] or query.startswith("${__url_time_range}")
                for column in re.findall(r"__data\.fields\.(\w+)", query):
                    assert column in column_titles(shown)


def test_alerts_link_to_dashboards_that_exist(result):
    uids = {dashboard["uid"] for dashboard in dashboards(result).values()}
    urls = {r.annotations.get("dashboard_url") for e in (*result.plan.clusters, result.plan.hub) for r in e.rules}
    assert {re.search(r"/d/([\w-]+)", url)[1] for url in urls if url} <= uids


def test_a_click_sets_the_subject_and_nothing_narrower(odd):
    overrides = panel(dashboards(odd)["overview"], "Cards, worst first")["fieldConfig"]["overrides"]
    urls = {o["matcher"]["options"]: url for o in overrides for url in under_key(o, "url")}
    assert {column: (url.partition("?")[0], re.findall(r"var-(\w+)", url)) for column, url in urls.items()} == {
        "Node": ("/d/lab-node", ["cluster", "node"]),
        "GPU": ("/d/lab-gpu", ["cluster", "node", "uuid"]),
        "UUID": ("/d/lab-gpu", ["cluster", "node", "uuid"]),
    }


def test_each_dashboard_has_a_config_map_a_folder_and_a_stable_uid(odd):
    every = dashboards(odd)
    maps = [o for o in manifests(odd) if o["metadata"]["labels"].get("grafana_dashboard") == "1"]
    carried = {file: json.loads(text) for config_map in maps for file, text in config_map["data"].items()}
    assert carried == {f"{dashboard['uid']}.json": dashboard for dashboard in every.values()}
    assert len({o["metadata"]["name"] for o in maps}) == len(every) == len(carried)
    assert all(re.fullmatch(r"[a-z0-9-]{1,40}", dashboard["uid"]) for dashboard in every.values())
    assert [every[name]["uid"] for name in ("overview", "gpu", "finance")] == ["lab-overview", "lab-gpu", "lab-finance"]
    folders = {next(iter(o["data"])): o["metadata"]["annotations"]["grafana_folder"] for o in maps}
    assert folders["lab-finance.json"] == "GPUs of lab - Finance"
    assert len({folder for file, folder in folders.items() if "-teams-" in file}) == len(TEAMS)
    assert not any("/" in folder for folder in folders.values())
    assert every[f"teams/{names.slug(ODD_TEAM)}"]["title"] == f"Team: {ODD_TEAM}"
    assert not any(b"\\u0000" in data for data in odd.files.values())


@pytest.mark.parametrize("mode", ["managed", "existing"])
def test_only_our_own_grafana_is_told_to_use_folders(tmp_path, mode):
    deployment = compiled(tmp_path, spec(cluster={"stack": {"mode": mode}})).deployment
    sidecar = deployment.values["east", STACK_CHART].get("grafana", {}).get("sidecar", {}).get("dashboards", {})
    assert (sidecar.get("folderAnnotation") == "grafana_folder") == (mode == "managed")
    assert any("folderAnnotation" in note.text for note in deployment.notes) == (mode == "existing")


def test_colours_follow_the_alert_as_the_spec_has_it(tmp_path):
    def limits(**top):
        shown = panel(dashboards(compiled(tmp_path, spec(**top)))["gpu"], "Slowed by heat")
        steps = shown["fieldConfig"]["defaults"]["thresholds"]["steps"]
        return [(step["value"], step["color"]) for step in steps[1:]], "sets differently" in shown["description"]

    override = {"GPUThermalThrottle": {"severity": "critical", "thresholds": {"share": 0.2}}}
    assert limits() == ([(0.05, "orange")], False)
    assert limits(alerts=override) == ([(0.2, "red")], False)
    assert limits(alerts={"GPUThermalThrottle": {"enabled": False}}) == ([], False)
    pools = {"train": {"model": "h100", "nodes": 1, "gpus_per_node": 1, "alerts": override}}
    assert limits(pools=pools) == ([(0.05, "orange")], True)


def test_a_long_range_reads_the_long_tier_and_each_says_how_far_it_reaches(tmp_path, odd):
    def about(dashboard):
        stores = [v["current"]["value"] for v in dashboard["templating"]["list"] if v["type"] == "datasource"]
        return stores, re.findall(r"\d+ (?:day|year)s?", dashboard["panels"][0]["options"]["content"])

    assert about(dashboards(odd)["finance"]) == (["prometheus"], ["15 days"])
    assert "history" not in dashboards(odd)
    retention = {"raw": "7d", "5m": "90d", "1h": "3y"}
    tiered = dashboards(compiled(tmp_path, spec(teams={"a": {"namespaces": ["a"]}}, retention=retention)))
    assert about(tiered["platform"]) == (["prometheus"], ["7 days"])
    assert about(tiered["history"]) == (["fleetgen-5m"], ["90 days"])
    assert about(tiered["finance"]) == (["fleetgen-1h"], ["3 years"])
    assert about(tiered["teams/a"]) == (["prometheus", "fleetgen-1h"], ["7 days", "3 years"])
    assert not any("timeFrom" in shown for shown in panels(tiered["finance"])), "the trends follow the time picker"
    carried = {link["title"] for link in tiered["platform"]["links"] if "datasource" in link["url"]}
    assert "Overview" in carried
    assert "Finance" not in carried


def test_what_could_have_no_data_is_left_out(tmp_path):
    never = Record("node:never:sum", "", lambda context: None, lambda context: 0)
    items = (never, Dashboard("extra", "Extra", "?"), Text("", "extra", "Words."))
    pack = Pack("extra", (*items, Panel("Never", "extra", "stat", "none", {"": never.name}, **WORDS)))
    every = dashboards(compiled(tmp_path, spec(retention={}), [*all_packs(), pack]))
    assert "extra" not in every
    assert not any(name.startswith("teams/") or name == "custom" for name in every)
    assert not any("extra" in link["url"] for link in every["overview"]["links"])
    assert "Cost" not in [p["title"] for p in panels(every["finance"])], "no pool has a price"
    assert panel(every["finance"], "GPUs without a price")


def test_a_panel_of_the_spec_is_shown_and_its_field_collected(odd):
    every = dashboards(odd)
    exprs = {name: panel(every[name], "Fans")["targets"][0]["expr"] for name in ("platform", "gpu")}
    assert set(exprs.values()) == {'max by (node) (DCGM_FI_DEV_FAN_SPEED{cluster=~"$cluster", node=~"$node"})'}
    assert [p["title"] for p in panels(every["platform"])[-2:]] == ["Custom", "Fans"]
    assert [p["type"] for p in every["custom"]["panels"]] == ["text", "table", "stat"]
    assert "DCGM_FI_DEV_FAN_SPEED" in [field.name for field in odd.plan.clusters[0].exporter_metrics]


def test_a_tables_query_may_end_in_a_comment(tmp_path):
    queries = {"Busy": "node:gpus_busy:sum # held", "Free": "node:gpus_free:sum # not held"}
    table = {"kind": "table", "columns": "node", "queries": queries, **WORDS}
    dashboard = dashboards(compiled(tmp_path, spec(custom={"panels": {"Nodes": table}})))["custom"]
    read = [set(parse(target["expr"]).metrics) for _, target in targets(dashboard)]
    assert read == [{"node:gpus_busy:sum"}, {"node:gpus_busy:sum", "node:gpus_free:sum"}]


def asking(expr, **more):
    return {"queries": {"a": expr}, **more}


@pytest.mark.parametrize(
    ("change", "top", "check"),
    [
        (asking("sum("), {}, "query/syntax"),
        (asking("node:gpus_busy:sum{$nod}"), {}, "query/syntax"),
        (asking("node:gpus_bussy:sum"), {}, "query/unknown-metric"),
        (asking("cluster:gpus_busy:sum{$node}"), {}, "query/unknown-label"),
        ({"queries": {"{{pod}}": "node:gpus_busy:sum"}}, {}, "query/unknown-label"),
        (asking("rate(gpu:power_watts:max[$__rate_interval])"), {}, "query/rate-of-gauge"),
        (asking("avg_over_time(gpu:power_watts:max[30d])"), {}, "query/long-window"),
        (asking("rate(gpu:energy_joules:total[5m])"), {}, "panels/fixed-rate"),
        (asking("gpu:energy_joules:total"), {}, "panels/raw-counter"),
        (asking('node:gpus_busy:sum{node="$host"}'), {}, "panels/unknown-variable"),
        (asking("team:gpus_busy:sum", dashboard="team"), {}, "panels/other-teams"),
        (asking('team:gpus_busy:sum{team="a"}', dashboard="team"), {}, "panels/other-teams"),
        (
            asking("team:gpus_busy:sum{$team} / scalar(cluster:gpus_busy:sum)", dashboard="team"),
            {},
            "panels/other-teams",
        ),
        (asking("node:gpus_busy:sum{$team}", dashboard="team"), {}, "query/unknown-label"),
        ({}, HUB, "panels/not-in-store"),
        ({"dashboard": "finanse"}, {}, "panels/unknown-dashboard"),
        ({"dashboard": "history"}, {}, "panels/unknown-dashboard"),
        ({"dashboard": "team"}, {"teams": {}}, "panels/unknown-dashboard"),
        ({"kind": "table"}, {}, "panels/columns"),
        ({"columns": ["node"]}, {}, "panels/columns"),
        ({"limit": {"alert": "GPUHot", "threshold": "share"}}, {}, "panels/unknown-limit"),
        ({"limit": {"alert": "GPUThermalThrottle", "threshold": "degrees"}}, {}, "panels/unknown-limit"),
    ],
)
def test_a_bad_panel_is_refused_once_at_its_place(tmp_path, change, top, check):
    data = spec(**{"teams": {"a": {"namespaces": ["a"]}}} | top, custom={"panels": {"Fans": FANS | change}})
    (problem,) = refusal(tmp_path, data)
    assert problem.id == check
    assert problem.at.line >= (tmp_path / "fleet.yaml").read_text().splitlines().index("    Fans:") + 1


def test_a_query_that_does_not_parse_is_not_also_said_to_lack_data(tmp_path):
    with pytest.raises(RefusedError) as refused:
        compiled(tmp_path, spec(custom={"panels": {"Fans": FANS | asking("sum(")}}))
    assert [problem.id for problem in refused.value.problems] == ["query/syntax"]


def test_a_panel_of_the_spec_is_not_left_out_silently(tmp_path):
    result = compiled(tmp_path, spec(custom={"panels": {"Cost": FANS | asking("cluster:gpu_cost_per_hour:sum")}}))
    assert [warning.id for warning in result.warnings] == ["panels/no-data"]
    assert "custom" not in dashboards(result)


def test_a_packs_panel_cannot_ask_a_tier_for_what_it_does_not_keep(tmp_path):
    shown = Panel("Old", "finance", "stat", "none", {"": "sum(namespace:gpus_busy:avg5m{$team})"}, **WORDS, tier="1h")
    (problem,) = refusal(tmp_path, spec(retention={}), [*all_packs(), Pack("extra", (shown,))])
    assert problem.id == "panels/not-in-store"
