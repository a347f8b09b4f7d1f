"""What a script can hold of how the dashboards read, on every dashboard of every example."""

import re

import pytest

from fleetgen import names
from fleetgen.compiler import all_packs
from fleetgen.model import Pack
from fleetgen.model.dashboards import MONEY, Dashboard, Panel, Series, Text
from tests.support import EXAMPLES, compiled, example, manifests, spec
from tests.support.dashboards import column_titles, dashboards, panel, panels, settings
from tests.support.outputs import under_key

WORDS = {"shows": "a", "good": "b", "when_bad": "c"}
LONG = "x" * 40
TEAMS = ("R&D", "Platform", "vision", "Vision", "a/b", LONG)
# The letters of each width in pixels, measured in Inter Medium at 14 pixels. Any other counts as 9.
INTER = {3.5: "ijl ", 4: "I,.:", 5: "ft/", 5.5: "r()", 6.5: "1-", 7.5: "sxzJ", 8: "acekvyFL7", 8.5: "bdghnopquE25"}
INTER |= {9.5: "KXY", 10: "ADV", 10.5: "CGHNU", 11: "OQ", 11.5: "w%", 12.5: "mM", 13.5: "W"}
COST = "sum by (team) (team:gpu_cost_per_hour:sum{$cluster})"


@pytest.fixture(scope="module")
def boards():
    """Each example's dashboards, with one team's for all, and whether it has several clusters."""
    found = {}
    for path in EXAMPLES:
        result = example(path)
        for name, board in dashboards(result).items():
            found.setdefault((path.stem, name.partition("/")[0]), (board, len(result.plan.clusters) > 1))
    return found


@pytest.fixture(scope="module")
def shown(boards):
    """Each built-in panel with queries, by its example, dashboard and title."""
    every = {(*place, p["title"]): p for place, (board, _) in boards.items() for p in panels(board) if "targets" in p}
    return {place: p for place, p in every.items() if place[1] != "custom"}


@pytest.fixture(scope="module")
def tables(shown):
    return {place: p for place, p in shown.items() if p["type"] == "table"}


def visible_columns(table):
    every = {title: settings(table, title) for title in column_titles(table).values()}
    return {title: given for title, given in every.items() if not given.get("custom.hideFrom.viz")}


def pixels(text):
    return sum(next((width for width, letters in INTER.items() if letter in letters), 9) for letter in text)


def panel_pixels(p):
    return (1366 - 32 - 23 * 8) / 24 * p["gridPos"]["w"] + 8 * (p["gridPos"]["w"] - 1)


def first_screen(p):
    """A panel's queries, if it begins on the first screen."""
    return [target["expr"] for target in p.get("targets", ()) if 110 + 38 * p["gridPos"]["y"] < 768]


def without_examples(places):
    return sorted({place[1:] for place in places})


def test_every_column_is_on_a_screen_of_1366_pixels(tables):
    """Grafana gives each column without a width an equal share of the rest, but at least its least width."""
    too_wide = []
    for place, table in tables.items():
        room = panel_pixels(table) - 18
        columns = visible_columns(table).values()
        fixed = sum(given.get("custom.width", 0) for given in columns)
        least = [given.get("custom.minWidth", 150) for given in columns if "custom.width" not in given]
        if (width := fixed + sum(max(each, (room - fixed) / len(least)) for each in least)) > room + 0.5:
            too_wide.append((*place, round(width - room)))
    assert without_examples(too_wide) == []


def test_no_column_clips_its_title_or_a_state(tables):
    clipped = []
    for place, table in tables.items():
        for title, given in visible_columns(table).items():
            texts = [*(title.split() if given.get("custom.wrapHeaderText") else [title]), *under_key(given, "text")]
            if max(map(pixels, texts)) + 13 > given.get("custom.width", given.get("custom.minWidth")):
                clipped.append((*place, title))
    assert without_examples(clipped) == []


def test_no_panel_clips_its_title(shown):
    """The title's end says which filters the panel ignores. The padding and the description's icon take 48 pixels."""
    assert without_examples(place for place, p in shown.items() if pixels(p["title"]) + 48 > panel_pixels(p)) == []


def test_a_blank_cell_is_no_link_and_does_not_speak_for_the_table(tables):
    for place, table in tables.items():
        for given in visible_columns(table).values():
            assert given["noValue"] in (("",) if "links" in given else ("", "-")), place
    assert (
        without_examples(place for place, t in tables.items() if len(t["fieldConfig"]["defaults"]["noValue"]) < 4) == []
    )


@pytest.mark.parametrize(("dashboard", "title"), [("overview", "Firing alerts"), ("node", "Cards")])
def test_the_cluster_has_a_column_only_where_there_are_several(boards, dashboard, title):
    found = {
        (several, "Cluster" in visible_columns(panel(b, title)))
        for (_, name), (b, several) in boards.items()
        if name == dashboard
    }
    assert found == {(False, False), (True, True)}


def test_money_has_its_currency_and_fixed_decimals(shown):
    formats = {
        (*place, target["legendFormat"]): settings(
            p, target["legendFormat"] if p["type"] == "table" else target["refId"]
        )
        for place, p in shown.items()
        for target in p["targets"]
        if "cost_per_hour" in target["expr"].partition("\nand on")[0]
    }
    money = {place: given for place, given in formats.items() if given["unit"] != "percentunit"}
    assert money
    wrong = [
        place
        for place, given in money.items()
        if not given["unit"].startswith(("currency:financial:", "prefix:")) or given.get("decimals") not in (0, 2)
    ]
    assert without_examples(wrong) == []


def test_a_panel_obeys_each_filter_or_its_title_names_it(boards):
    silent = []
    for place, (board, several) in boards.items():
        filters = [v["name"] for v in board["templating"]["list"] if v["type"] == "query"]
        filters = ["uuid"] if "uuid" in filters else filters  # there the others only narrow the choice of a card
        for p in (p for p in panels(board) if place[1] != "custom"):
            for name in (name for name in filters if several or name != "cluster"):
                obeys = all(re.search(rf"\$\{{?{name}\b", target["expr"]) for target in p.get("targets", ()))
                if not obeys and not re.search(rf"\ball .*\b{name}s\b|\(unfiltered\)", p["title"], re.I):
                    silent.append((*place, p["title"], name))
    assert without_examples(silent) == []


def test_each_filter_changes_something_on_the_first_screen(boards):
    idle = [
        (*place, v["name"])
        for place, (board, _) in boards.items()
        for v in board["templating"]["list"]
        if v["type"] == "query" and place[1] not in ("custom", "gpu")
        if not any(re.search(rf"\$\{{?{v['name']}\b", expr) for p in board["panels"] for expr in first_screen(p))
    ]
    assert without_examples(idle) == []


def test_a_dashboard_opens_with_at_most_30_queries(boards):
    asked = {
        place: sum(len(p.get("targets", ())) for p in board["panels"]) + len(board["annotations"]["list"])
        for place, (board, _) in boards.items()
    }
    assert without_examples((*place, count) for place, count in asked.items() if count > 30) == []


def test_only_what_is_bad_has_a_colour_and_it_fills_its_cell(shown):
    for place, p in shown.items():
        marks = [
            *under_key(p, "steps"),
            *under_key(p, "mappings"),
            *(s for s in under_key(p, "value") if isinstance(s, list)),
        ]
        assert "green" not in set(under_key(marks, "color")), place
        if p["type"] in ("stat", "table"):
            assert not list(under_key(p, "fixedColor")), place
            assert p["options"].get("colorMode") != "value", place
            assert "color-text" not in set(under_key(p, "type")), place
        if p["type"] == "timeseries":
            assert 0 not in [step["value"] for steps in under_key(p, "steps") for step in steps], place


def test_a_charts_axis_reaches_its_limit(shown):
    """Grafana draws no line for a limit that is above the data, and an axis to 100 for data that is all zero."""
    burn, faults = (
        shown["two-clusters", name, title]["fieldConfig"]["defaults"]["custom"]["axisSoftMax"]
        for name, title in (("pipeline", "Burn rate (all nodes)"), ("history", "Hardware faults (all pools and teams)"))
    )
    assert (burn, faults) == (14.4, 1)


def test_a_stack_has_no_lines(shown):
    """That of a part which is zero would run along the top, and read as if it were the whole."""
    charts = (p["fieldConfig"]["defaults"]["custom"] for p in shown.values() if p["type"] == "timeseries")
    assert {(chart["stacking"]["mode"], chart["lineWidth"]) for chart in charts} == {("normal", 0), ("none", 2)}


def test_the_overviews_answer_begins_on_the_first_screen(boards):
    for board in (board for (_, name), (board, _) in boards.items() if name == "overview"):
        first = [p["title"].partition(",")[0] for p in board["panels"] if 130 + 38 * (p["gridPos"]["y"] + 5) < 768]
        assert {"Health", "GPUs", "Firing alerts", "Last active checks", "Nodes"} <= set(first)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    extra = (
        Text("", "node", "[Kernel log](/explore?node=${node:percentencode}&cluster=${cluster:regex})"),
        Dashboard("extra", "Extra", "?", sections=("Open", "Shut", "Last"), open_sections=("Open", "Last")),
        Panel("Bars", "extra", "bars", MONEY, {"{{team}}": COST}, **WORDS, section="Open", rows=7),
        Panel(
            "Teams",
            "extra",
            "table",
            MONEY,
            {"Cost": COST, "Heat": Series(COST, "watt")},
            **WORDS,
            section="Shut",
            columns={"team": "Team"},
        ),
        Panel("Whole", "overview", "stat", "short", {"": "sum(cluster:gpus_free:sum{$cluster})"}, **WORDS),
        Panel("Mixed", "overview", "stat", "short", {"a": "sum(node:gpus_free:sum{$node})", "b": "vector(1)"}, **WORDS),
        Panel("After", "extra", "stat", "short", {"": "vector(1)"}, **WORDS, section="Last"),
    )
    data = spec(
        {"train": {"model": "h100", "nodes": 1, "gpus_per_node": 1, "cost_per_gpu_hour": 2}},
        teams={name: {"namespaces": [f"n{number}"]} for number, name in enumerate(TEAMS)},
        accounts={"currency": "EUR"},
        links={"runbooks": "https://git.example.com/runbooks/"},
    )
    return compiled(tmp_path_factory.mktemp("reading"), data, [*all_packs(), Pack("extra", extra)])


def test_a_collapsed_row_holds_its_panels_and_takes_one_line(odd):
    top = [
        (p["title"], p["gridPos"]["y"], [q["title"] for q in p.get("panels", ())])
        for p in dashboards(odd)["extra"]["panels"]
    ]
    assert top[1:] == [("Open", 2, []), ("Bars", 3, []), ("Shut", 11, ["Teams"]), ("Last", 12, []), ("After", 13, [])]


def test_bars_are_the_highest_in_order_and_money_is_the_fleets(odd):
    extra = dashboards(odd)["extra"]
    (target,) = panel(extra, "Bars")["targets"]
    assert (target["expr"].startswith("sort_desc(topk(7, "), target["instant"]) == (True, True)
    formats = [settings(panel(extra, "Teams"), title) for title in ("Cost", "Heat")]
    assert [(given["unit"], given["decimals"]) for given in formats] == [("currency:financial:€", 2), ("watt", None)]


def test_a_title_names_the_filter_that_its_panel_ignores(odd):
    titles = {p["title"] for p in panels(dashboards(odd)["overview"])}
    assert {"Whole (all nodes)", "Mixed (partly all nodes)", "Health"} <= titles


def test_a_panel_that_ignores_many_filters_and_obeys_none_is_unfiltered(boards):
    titles = [panel(boards[name, "teams"][0], "GPUs now")["title"] for name in ("two-clusters", "acme")]
    assert titles == ["GPUs now (unfiltered)", "GPUs now (all namespaces and pods)"]


def test_a_teams_name_leads_to_its_own_dashboard(odd):
    every = dashboards(odd)
    table = panel(every["extra"], "Teams")
    listed, *patterns = (mapping["options"] for mapping in settings(table, "team_dashboard")["mappings"])

    def uid(team):
        if team in listed:
            return listed[team]["text"]
        first = next(p for p in patterns if re.match(p["pattern"], team))
        return re.sub(first["pattern"], first["result"]["text"].replace("$1", r"\1"), team)

    by_title = {board["title"]: board["uid"] for board in every.values()}
    assert [uid(team) for team in TEAMS] == [by_title[f"Team: {team}"] for team in TEAMS]
    assert uid("unassigned") == uid("Not in the spec") == every["finance"]["uid"]
    assert "vision" not in listed, "adding such a team changes no other dashboard"
    assert settings(table, "Team")["links"][0]["url"].startswith(
        "/d/${__data.fields.team_dashboard}?${__url_time_range}"
    )


def test_a_teams_folder_has_its_name_where_a_directory_can(odd):
    folders = {
        o["metadata"].get("annotations", {}).get("grafana_folder", "").partition(" - Team ")[2] for o in manifests(odd)
    }
    assert folders - {""} == {"R&D", "Platform", LONG, "vision", names.slug("Vision"), names.slug("a/b")}


def test_an_alert_leads_to_its_runbook_only_where_the_spec_says_where_that_is(odd, boards):
    (link,) = settings(panel(dashboards(odd)["overview"], "Firing alerts"), "Alert")["links"]
    assert link["url"] == "https://git.example.com/runbooks/${__value.raw}.md"
    assert "links" not in settings(panel(boards["minimal", "overview"][0], "Firing alerts"), "Alert")


def test_an_alert_about_a_node_or_card_opens_its_dashboard(odd):
    urls = {rule.name: rule.annotations.get("dashboard_url") for rule in odd.plan.clusters[0].rules}
    node = "var-cluster=east&var-node={{ $labels.node | urlquery }}"
    assert urls["GPUMissing"] == urls["GPUNodeNotReady"] == f"/d/lab-node?{node}"
    assert urls["GPUXidHardware"] == f"/d/lab-gpu?{node}&var-uuid={{{{ $labels.UUID | urlquery }}}}"


def test_no_link_gives_all_to_a_variable_that_takes_one_value(odd):
    every = dashboards(odd)
    urls = {name: {link["title"]: link["url"] for link in every[name]["links"]} for name in ("overview", "node")}
    assert "${node:" not in urls["overview"]["Node"]
    assert "${node:" in urls["node"]["Overview"]


def test_another_packs_text_is_on_the_nodes_dashboard_with_its_variables(odd):
    texts = [p["options"]["content"] for p in dashboards(odd)["node"]["panels"] if p["type"] == "text"]
    assert "[Kernel log](/explore?node=${node:percentencode}&cluster=${cluster:regex})" in texts


def test_a_fleet_of_amds_cards_has_no_figure_that_only_nvidias_report(tmp_path, odd):
    def named(result):
        every = (p for board in dashboards(result).values() for p in panels(board))
        texts = {text for p in every for t in p.get("targets", ()) for text in (p["title"], t["legendFormat"])}
        return sorted(text for text in texts if re.search("XID|SM act|occupancy|Tensor|NVLink|Remap|its limit", text))

    pools = {"train": {"model": "mi300x", "nodes": 1, "gpus_per_node": 8}}
    assert named(compiled(tmp_path, spec(pools, teams={"a": {"namespaces": ["a"]}}, retention={}))) == []
    assert named(odd)
