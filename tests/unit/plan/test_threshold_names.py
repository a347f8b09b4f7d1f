"""A custom threshold that is named like a built-in placeholder stands for its own number."""

import pytest

from fleetgen.model.queries import placeholders
from tests.support import compiled, documents, spec

BUSY = "cluster:gpus_busy:sum"
NAMES = ["lasting", "sample_limit", "interval", "window", "exporter", "gpu_resource"]
NAMES += ["card", "device", "pod", "pools", "teams"]


def alert(expr, **thresholds):
    examples = {"firing": {BUSY: 91}, "quiet": {BUSY: 89}}
    return {"expr": expr, "thresholds": thresholds, "summary": "Busy.", "examples": examples}


def exprs(result):
    (group,) = documents(result, "clusters/east/rules/70-custom.yaml")[0]["groups"]
    return [rule["expr"] for rule in group["rules"]]


def test_each_gives_its_number_and_has_a_test(tmp_path):
    alerts = {f"Busy{index}": alert(f"{BUSY} > ${name}", **{name: 90}) for index, name in enumerate(NAMES)}
    result = compiled(tmp_path, spec(custom={"alerts": alerts}))
    assert set(NAMES) >= set(placeholders(result.plan.clusters[0].context))
    assert (exprs(result), result.warnings) == ([f"{BUSY} > 90"] * len(NAMES), ())
    assert [name for name in alerts if f"clusters/east/tests/{name}.yaml" not in result.files] == []


def test_an_override_changes_it(tmp_path):
    custom = {"alerts": {"Busy": alert(f"{BUSY} > $lasting", lasting=90)}}
    result = compiled(tmp_path, spec(custom=custom, alerts={"Busy": {"thresholds": {"lasting": 7}}}))
    assert exprs(result) == [f"{BUSY} > 7"]


def test_without_such_a_threshold_lasting_is_15_minutes_more_than_for(tmp_path):
    result = compiled(tmp_path, spec(custom={"alerts": {"Busy": alert(f"max_over_time({BUSY}[$lasting]) > 90")}}))
    assert (exprs(result), result.warnings) == ([f"max_over_time({BUSY}[20m]) > 90"], ())


@pytest.mark.parametrize("use", ["max_over_time(X[{}])", "max_over_time(X[1h:{}])", "X offset {}"])
def test_lasting_stays_a_duration_where_only_one_can_stand(tmp_path, use):
    use = use.replace("X", BUSY)
    custom = {"alerts": {"Busy": alert(f"{use.format('$lasting')} > $lasting", lasting=90)}}
    result = compiled(tmp_path, spec(custom=custom))
    assert exprs(result) == [f"{use.format('20m')} > 90"]
    assert [warning.id for warning in result.warnings] == ["custom/threshold-as-duration"]
