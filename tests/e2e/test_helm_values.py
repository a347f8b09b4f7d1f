"""The real Helm reads a values file as fleetgen means it."""

import subprocess
from dataclasses import replace

import yaml

from fleetgen.load.scalars import read_untyped
from fleetgen.targets.user_values import with_user_values
from tests.support import compiled, spec
from tests.support.charts import nested

PASSED_ON = {
    "no": False,
    "On": True,
    "nO": "nO",
    "0644": 420,
    "0x1F": 31,
    "1_000": 1000,
    "1e3": 1000.0,
    "1.5Gi": "1.5Gi",
}


def test_values_that_are_passed_on_are_typed_as_helm_types_them(tmp_path, program):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 1.0.0}")
    (tmp_path / "templates/echo.yaml").write_text("seen: {{ toJson .Values.list }}")
    (tmp_path / "values.yaml").write_text(f"list: [{', '.join(PASSED_ON)}]")
    said = subprocess.run([program("helm"), "template", tmp_path], capture_output=True, check=True).stdout
    assert (
        yaml.safe_load(said)["seen"] == [read_untyped(text, plain=True) for text in PASSED_ON] == [*PASSED_ON.values()]
    )


def test_our_text_stays_text_where_the_chart_runs_a_template(tmp_path, program):
    text = "{{ .Release.Name }} `}}` {{{"
    ours = nested({"grafana.additionalDataSources": [{"name": text}], "grafana.other": text})
    result = compiled(tmp_path, spec())
    values = {**result.deployment.values, ("east", "kube-prometheus-stack"): ours}
    deployment = with_user_values(result.plan, replace(result.deployment, values=values))
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: stand-in, version: 1.0.0}")
    (tmp_path / "chart/values.yaml").write_text(yaml.safe_dump(deployment.values["east", "kube-prometheus-stack"]))
    template = "other: {{ toJson .Values.grafana.other }}\n"
    template += "sources:\n{{ tpl (toYaml .Values.grafana.additionalDataSources) . }}"
    (tmp_path / "chart/templates/a.yaml").write_text(template)
    run = subprocess.run([program("helm"), "template", tmp_path / "chart"], capture_output=True, text=True, check=True)
    assert yaml.safe_load(run.stdout) == {"other": text, "sources": [{"name": text}]}
