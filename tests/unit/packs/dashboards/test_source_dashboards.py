"""The dashboards of the optional sources agree with those sources' alerts."""

import re

import pytest

from fleetgen.model import Alert
from tests.support.dashboards import dashboards, panel
from tests.support.factory import FactoryFleet, factory


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return FactoryFleet(tmp_path_factory.mktemp("dashboards"), factory())


def test_an_alert_about_a_rack_links_to_a_dashboard_with_that_filter(fleet):
    filters = {b["uid"]: {v["name"] for v in b["templating"]["list"]} for b in dashboards(fleet.result).values()}
    urls = [rule.annotations["dashboard_url"] for rule in fleet.cluster.rules if isinstance(rule.declared, Alert)]
    uids = {re.search(r"/d/([\w-]+)", url)[1] for url in urls if "var-rack=" in url}
    assert uids
    assert all("rack" in filters[uid] for uid in uids)


@pytest.mark.parametrize(
    ("title", "steps"),
    [
        ("Port errors a second", [(None, "transparent"), (1, "orange")]),
        ("Coolant pressure", [(None, "orange"), (20, "transparent")]),
    ],
)
def test_a_chart_has_its_alerts_limit_in_its_own_unit(fleet, title, steps):
    drawn = panel(dashboards(fleet.result)["investigate"], title)["fieldConfig"]["defaults"]["thresholds"]["steps"]
    assert [(step["value"], step["color"]) for step in drawn] == steps
