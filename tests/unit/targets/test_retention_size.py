"""Prometheus' `retentionSize` holds the data and leaves room on the volume. It reads 0 as no limit."""

import json

import pytest

from tests.support import compiled, documents, spec


def sizes(folder, raw, volume):
    alerts = {"GPUTelemetryBudgetSlowBurn": {"enabled": False}}  # it looks back 6h
    result = compiled(folder, spec(retention={"raw": raw}, budgets={"volumes_gib": {"raw": volume}}, alerts=alerts))
    (values,) = documents(result, "clusters/east/values/kube-prometheus-stack.yaml")
    data_gib = json.loads(result.files["budget.json"])["clusters"]["east"]["disk_bytes"] / 2**30
    return values["prometheus"]["prometheusSpec"]["retentionSize"], data_gib


@pytest.mark.parametrize(
    ("volume", "expected"), [(1, "870MiB"), (2, "1GiB"), (7, "5GiB"), (10, "8GiB"), (100, "85GiB")]
)
def test_it_is_85_percent_of_the_volume_and_never_zero(tmp_path, volume, expected):
    assert sizes(tmp_path, "2h", volume)[0] == expected


def test_it_is_not_rounded_down_to_less_than_the_data(tmp_path):
    size, data_gib = sizes(tmp_path, "24h", 2)
    assert 1 < data_gib < 1.6
    assert size == "1740MiB"
