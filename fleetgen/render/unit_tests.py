"""Test files in promtool's format."""

from __future__ import annotations

from typing import Any

from fleetgen.durations import format_duration
from fleetgen.plan.rule_tests.builder import Expectation, ExpectedAlert, TestFile
from fleetgen.sim.history import selector


def test_data(file: TestFile) -> dict[str, Any]:
    return {
        "rule_files": [f"../rules/{group.file}" for group in file.groups],
        "group_eval_order": [group.name for group in file.groups],
        "evaluation_interval": format_duration(file.step),
        "tests": [
            {
                "name": test.name,
                "interval": format_duration(file.step),
                "input_series": [{"series": series, "values": values} for series, values in test.series.items()],
                "promql_expr_test": [_expectation(expectation) for expectation in test.expectations],
                **({"alert_rule_test": [_alert(file.alert, test.alert)]} if test.alert else {}),
            }
            for test in (simulate() for simulate in file.tests)
        ],
    }


def _expectation(expectation: Expectation) -> dict[str, Any]:
    labels = expectation.labels
    samples = [] if labels is None else [{"labels": selector(("", tuple(labels.items()))), "value": 1}]
    return {"expr": expectation.expr, "eval_time": format_duration(expectation.second), "exp_samples": samples}


def _alert(name: str, alert: ExpectedAlert) -> dict[str, Any]:
    expected = {"exp_labels": dict(alert.labels), "exp_annotations": dict(alert.annotations)}
    return {"alertname": name, "eval_time": format_duration(alert.second), "exp_alerts": [expected]}
