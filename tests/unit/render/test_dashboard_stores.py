"""Which store a dashboard reads, how far back it says that it reaches, and in which currency it shows money."""

import pytest

from tests.support import POOL, compiled, manifests, refusal, spec
from tests.support.backends import BACKENDS, HUB, two_clusters
from tests.support.dashboards import dashboards, panel, panels, targets, title_of

PRICED = {"train": POOL | {"cost_per_gpu_hour": 2}}


def custom(**queries):
    texts = {"shows": "a", "good": "b", "when_bad": "c"}
    return {"panels": {title: {"dashboard": "finance", "queries": {"x": q}, **texts} for title, q in queries.items()}}


def heading(dashboard):
    return dashboard["panels"][0]["options"]["content"]


@pytest.mark.parametrize(
    ("kept", "words", "opens"),
    [("90d", "90 days", "now-30d"), ("15d", "15 days", "now-7d"), ("1d", "1 day", "now-12h")],
)
def test_an_existing_stack_reaches_as_far_as_its_own_values_say(tmp_path, kept, words, opens):
    stack = {"mode": "existing", "values": {"prometheus": {"prometheusSpec": {"retention": kept}}}}
    panels = custom(Long=f"max_over_time(fleet:gpus_allocated:sum[{kept}])")
    finance = dashboards(compiled(tmp_path, spec(cluster={"stack": stack}, custom=panels)))["finance"]
    assert words in heading(finance)
    assert finance["time"]["from"] == opens, "the store must hold the period before too"


def test_a_custom_panel_reads_the_longest_tier_that_keeps_its_rollups(tmp_path):
    panels = custom(
        Fleet="avg_over_time(fleet:gpus_allocated:avg1h[90d])",
        Namespaces="sum(avg_over_time(namespace:gpus_allocated:avg5m[30d]))",
        Now="fleet:gpus_allocated:sum",
    )
    finance = dashboards(compiled(tmp_path, spec(retention={}, custom=panels)))["finance"]
    sources = {
        f"${{{v['name']}}}": v["current"]["value"] for v in finance["templating"]["list"] if v["type"] == "datasource"
    }
    read = {title: sources[panel(finance, title)["datasource"]["uid"]] for title in panels["panels"]}
    assert read == {"Fleet": "fleetgen-1h", "Namespaces": "fleetgen-5m", "Now": "prometheus"}


def test_a_custom_panel_may_not_look_further_back_than_its_tier_keeps(tmp_path):
    panels = custom(Namespaces="sum(avg_over_time(namespace:gpus_allocated:avg5m[100d]))")
    (problem,) = refusal(tmp_path, spec(retention={}, custom=panels))
    assert "the 5m tier is kept for 90d" in problem.cause
    assert "retention.5m" in problem.fix


def test_without_thanos_store_gateway_the_accounts_fail_and_the_live_data_and_alerts_go_on(tmp_path):
    result = compiled(tmp_path, two_clusters(hub=HUB, retention=BACKENDS["thanos"]))
    objects = list(manifests(result))
    (query,) = (o for o in objects if (o["kind"], o["metadata"]["name"]) == ("Deployment", "fleetgen-thanos-query"))
    args = query["spec"]["template"]["spec"]["containers"][0]["args"]
    assert [arg for arg in args if "thanos-store" in arg] == [
        "--endpoint-strict=fleetgen-thanos-store.monitoring.svc:10901"
    ]
    assert "--no-query.partial-response" in args
    sources = "".join(
        str(o["data"]) for o in objects if o["kind"] == "ConfigMap" and "datasources" in o["metadata"]["name"]
    )
    assert (sources.count("partial_response=false"), sources.count("partial_response=true")) == (2, 1)
    groups = [group for o in objects if o["kind"] == "PrometheusRule" for group in o["spec"]["groups"]]
    assert sum(group.get("partial_response_strategy") == "warn" for group in groups) == len(result.plan.hub.groups)


@pytest.mark.parametrize(("currency", "unit"), [(None, "$"), ("EUR", "€"), ("SGD", "SGD ")])
def test_money_is_in_the_specs_currency(tmp_path, currency, unit):
    accounts = {"currency": currency} if currency else {}
    found = dashboards(
        compiled(tmp_path, spec(PRICED, teams={"a": {"namespaces": "a"}}, accounts=accounts, retention={}))
    )
    for name in ("finance", "teams/a", "history"):
        assert f"Money is in {currency or 'USD'}." in heading(found[name])
    assert panel(found["finance"], "The whole bill")["fieldConfig"]["defaults"]["unit"] == f"currency:financial:{unit}"


def test_every_dashboard_with_a_sum_over_time_shows_coverage(tmp_path):
    found = dashboards(compiled(tmp_path, spec(PRICED, teams={"a": {"namespaces": "a"}}, retention={})))
    with_hours = {name for name, each in found.items() if any("/ 3600" in t["expr"] for _, t in targets(each))}
    with_coverage = {name for name, each in found.items() if "Coverage" in map(title_of, panels(each))}
    assert with_hours == with_coverage == {"finance", "history", "teams/a"}
