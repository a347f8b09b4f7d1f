"""Baselines, each remedy planted once, and the cost of tokens. Every GPU-hour costs 2."""

import pytest
import yaml

from tests.support import compiled, spec
from tests.support.reports import Books, job, use, words

DAY = "2026-11-01"


def office_days():
    for day in ("2026-11-01", "2026-11-02", "2026-11-03"):
        for hour, hours, activity in ((0, 9, 0), (9, 8, 0.8), (17, 7, 0)):
            yield job("office", f"{day}T{hour:02}", hours, 1, activity, idle=not activity, team="labs")


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    return Books(
        tmp_path_factory.mktemp("waste"),
        # Eleven at 0.75 outnumber all the others, so the median of training is 0.75 and its spread is 0.
        *(job(f"well-fed-{n}", DAY, 2, 8, 0.75) for n in range(11)),
        job("modest", DAY, 10, 8, 0.45),
        job("unseen", DAY, 10, 8, None),
        *(job("barely-seen", DAY, 1, 8, 0.1), job("barely-seen", f"{DAY}T01", 9, 8, None)),
        *(job("paused", DAY, 23, 8, 0.75), job("paused", f"{DAY}T23", 1, 8, 0, idle=True)),
        *(job("hung", DAY, 4, 8, 0.75), job("hung", f"{DAY}T04", 6, 8, 0, idle=True)),
        job("oversized", DAY, 10, 4, 0.15, peak_activity=0.2, peak_memory=0.3, team="speech"),
        job("small", DAY, 8, 1, 0.075, peak_activity=0.1, peak_memory=0.1, team="speech"),
        job("full-memory", DAY, 4, 1, 0.075, peak_activity=0.1),
        job("starved", DAY, 4, 2, 0.15, peak_activity=0.9),
        job("memory-unknown", DAY, 2, 1, 0.15, peak_memory=None),
        *(job("gang", DAY, 5, 4, 0, idle=True), job("gang", f"{DAY}T05", 5, 8, 0.75)),
        job("old-rules", DAY, 3, 1, 0, idle=None),
        *office_days(),
        job("chat", DAY, 2, 2, 0.3, kind="inference", input_tokens=3e6, output_tokens=1e6),
        job("chat", f"{DAY}T02", 2, 2, 0.3, kind="inference"),
    )


@pytest.fixture(scope="module")
def data(books):
    return books.data("--api-price", "0.25,1.25")


def test_each_wasteful_workload_gets_its_remedy_and_no_other_is_accused(data):
    assert [(w["workload"], w["remedy"], w["wasted"]["gpu_hours"]) for w in data["waste"]["worst"]] == [
        ("hung", "reclaim", 48),  # 8 GPUs for 6 hours
        ("office", "reschedule", 48),  # 16 hours on each of 3 days
        ("oversized", "rightsize", 32),  # 40 GPU-hours at a fifth of the typical activity
        ("gang", "reschedule", 20),
        ("small", "rightsize", 7.2),  # 8 at a tenth
        ("starved", "reschedule", 6.4),
        ("full-memory", "reschedule", 3.6),
        ("old-rules", "reclaim", 3),
        ("memory-unknown", "rightsize", 1.6),
    ]
    reasons = {w["workload"]: w["reason"] for w in data["waste"]["worst"]}
    for workload, evidence in {
        "hung": "60%",
        "office": "09:00-17:00 UTC",
        "gang": "only some of its GPUs",
        "starved": "bursts",
        "full-memory": "memory",
        "memory-unknown": "not all recorded",
    }.items():
        assert evidence in reasons[workload]


def test_teams_are_ranked_by_the_cost_of_their_waste(data):
    costs = [(team, [part["cost"] for part in remedies.values()]) for team, remedies in data["waste"]["teams"].items()]
    assert costs == [("vision", [102, 3.2, 60]), ("labs", [0, 0, 96]), ("speech", [0, 78.4, 0])]


def test_rightsizing_keeps_room_for_the_peaks(data, books):
    # 4 cards at 0.3 of their memory need 1.33 cards at 0.9, so 2. One card at 0.1 needs an eighth, so a quarter.
    saved = [(w["workload"], w["fits_gpus"], w["saving"]["cost"]) for w in data["rightsizing"]["workloads"]]
    assert saved == [("oversized", 2, 40), ("small", 0.25, 12)]
    assert "would have saved 26.0 GPU-hours (52.00 USD)" in words(books.text())


def test_a_baseline_is_learnt_where_the_history_is_enough(data):
    # Of 24 training jobs, two were hardly measured and three mostly idle.
    assert data["baselines"] == {
        "training": {"workloads": 19, "median": 0.75, "typical": 0.75, "floor": 0.4, "source": "learnt"},
        "inference": {"workloads": 1, "median": 0.3, "typical": 0.2, "floor": 0.1, "source": "thin history"},
    }


def test_the_proposed_thresholds_compile(data, tmp_path):
    lines = yaml.safe_load(data["proposed_alerts"])
    assert lines["alerts"]["GPUAllocatedButIdle"] == {"thresholds": {"activity": 0.025}}  # a quarter of 0.1
    files = compiled(tmp_path, spec(**lines)).files
    assert any(b"< 0.025" in files[path] for path in files if path.startswith("clusters/east/rules/"))


def test_a_week_of_a_kind_that_is_all_bad_sets_no_baseline(tmp_path):
    days = [job(f"bad-{n}", f"2026-11-0{n % 7 + 1}", 1, 1, 0.1, peak_memory=0.1) for n in range(8)]
    data = Books(tmp_path, *days).data()
    assert data["baselines"]["training"] == {
        "workloads": 8,
        "median": 0.1,
        "typical": 0.5,
        "floor": 0.25,
        "source": "low history",
    }
    assert [w["wasted"]["gpu_hours"] for w in data["waste"]["worst"]] == [0.8] * 8
    lines = yaml.safe_load(data["proposed_alerts"])
    assert lines["alerts"]["GPUUtilizationCollapse"] == {"thresholds": {"baseline": 0.05}}  # half of a usual day
    assert compiled(tmp_path, spec(**lines)).errors == ()


def test_tokens_cost_what_was_held_while_they_were_counted(data):
    # Two hours cost 8 and serve 8 million. The API asks 0.5 for this mix, so an hour's 4 buys 8 million there.
    (chat,) = data["inference"]
    assert (chat["cost"], chat["cost_per_million_tokens"], chat["api_cost_per_million_tokens"]) == (8, 1, 0.5)
    assert chat["tokens_per_second"] == pytest.approx(4e6 / 3600)
    assert chat["break_even_tokens_per_second"] == pytest.approx(8e6 / 3600)


def test_the_document_says_whether_the_api_is_cheaper(books):
    # A million cost 1 here, so an API at 0.5 is cheaper and one at 2 is not.
    for price, count, verdict in ((0.5, 0, "2,222 0.500 The API"), (2, 1, "556 2.000 Ours")):
        text = words(books.text("--api-price", price))
        assert f"a million tokens cost 1.000 USD. At their loads, {count} of 1 cost less" in text
        assert f"jobs/chat vision 8.0 8.00 1.000 1,111 {verdict}" in text


def test_a_server_of_unknown_kind_is_not_held_to_the_standard_of_training(tmp_path):
    pods = [job(f"pod-{n}", DAY, 1, 1, activity, kind="other") for n, activity in enumerate([0.8] * 8 + [0.3, 0.15])]
    assert [w["workload"] for w in Books(tmp_path, *pods).data()["waste"]["worst"]] == ["pod-9"]


def test_rightsizing_never_saves_more_than_was_wasted(tmp_path):
    # At the typical 0.2 it would have needed 45% of its time, but it fits on a quarter of its card.
    data = Books(tmp_path, job("light", DAY, 4, 1, 0.09, kind="inference", peak_memory=0.1)).data()
    assert data["waste"]["worst"][0]["wasted"]["cost"] == data["rightsizing"]["saving"]["cost"] == 6


def test_hours_without_workloads_are_charged_and_not_judged(tmp_path):
    books = Books(tmp_path, {"gpu_seconds": use(DAY, 5, "stranded", 2, team="vision", node=None)})
    text = words(books.text("--api-price", "1"))
    for sentence in ("vision 10.0 20.00", "names no workloads, so no waste can be judged", "has no token counts"):
        assert sentence in text
