"""The tests that are emitted for a spec's own alerts pass, whichever records those alerts read."""

import subprocess

import pytest

from tests.support import ask, compiled, spec, unpack

SUSPECT = 'workload:gpu_suspect:info{namespace="a", workload="b"}'
PRICE = "node:gpu_hourly_price:max"
BUSY, HOURLY = "cluster:gpus_busy:sum", "cluster:gpus_busy:avg1h"


def alert(expr, firing, quiet, **more):
    return {"expr": expr, "summary": "It happened.", "examples": {"firing": firing, "quiet": quiet}, **more}


RECORDS = {
    "cluster:suspects:count": {"expr": "count(workload:gpu_suspect:info > 0)", "series": 1},
    "cluster:gpus_busy:twice": {"expr": f"2 * {HOURLY}", "series": 1},
    "cluster:gpus_busy:least": {"expr": f"min_over_time({HOURLY}[30m])", "series": 1},
}
ALERTS = {
    "OnSuspect": alert("workload:gpu_suspect:info > 0", {SUSPECT: 1}, {SUSPECT: 0}, subject="workload"),
    "OnRecordOfSuspect": alert("cluster:suspects:count > 0", {SUSPECT: 1}, {SUSPECT: 0}),
    "OnRollup": alert(f"{HOURLY} < 1", {HOURLY: 0}, {HOURLY: 8}),
    "OnShortRollup": alert("cluster:gpus_busy:max5m < 1", {BUSY: 0}, {BUSY: 8}),
    "OnRollupOfExample": alert(f"{HOURLY} < 1", {BUSY: 0}, {BUSY: 8}),
    "OnRecordOfRollup": alert("cluster:gpus_busy:twice < 1", {HOURLY: 0}, {HOURLY: 8}),
    "OnOwnRange": alert(f"sum_over_time({BUSY}[1h]) < 100", {BUSY: 0}, {BUSY: 8}),
    "OnTwoRanges": alert("cluster:gpus_busy:least > 7.9", {BUSY: 8}, {BUSY: 1}),
    "OnAbsent": alert(f"absent({PRICE})", {BUSY: 1}, {PRICE: 2}),
    "OnAbsentOverTime": alert(f"absent_over_time({PRICE}[30m])", {BUSY: 1}, {PRICE: 2}),
    **{
        f"OnThreshold{index}": alert(f"{BUSY} > ${name}", {BUSY: 91}, {BUSY: 89}, thresholds={name: 90})
        for index, name in enumerate(("lasting", "sample_limit", "window", "teams"))
    },
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    data = spec(custom={"records": RECORDS, "alerts": ALERTS}, retention={"backend": "prometheus"})
    return compiled(tmp_path_factory.mktemp("custom"), data)


def test_each_alert_fires_and_stays_quiet_as_its_examples_say(promtool, result, tmp_path):
    files = [unpack(result, tmp_path) / "clusters/east/tests" / f"{name}.yaml" for name in ALERTS]
    run = subprocess.run([promtool, "test", "rules", *files], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


def test_records_on_the_diagnosis_and_on_a_rollup_have_values(promtool, result, tmp_path):
    series = {SUSPECT: "1x70", f'{BUSY}{{cluster="east"}}': "6x70"}
    answers = ask(promtool, tmp_path, result, series, [(70, "cluster:suspects:count"), (70, "cluster:gpus_busy:twice")])
    assert [[value for _, value in answer] for answer in answers.values()] == [[1], [pytest.approx(12)]]
