"""`check --against` finds each query in the forms that teams keep them in, or says that it could not."""

import json
import sys
from textwrap import indent

import pytest
import yaml

from fleetgen.commands.against.review import review
from tests.support import ROOT, example
from tests.support.commands import call

FAN, TEMP = "DCGM_FI_DEV_FAN_SPEED", "DCGM_FI_DEV_GPU_TEMP"
MINIMAL = ROOT / "specs/minimal.yaml"
LOKI = {"type": "loki", "uid": "a"}
GROUPS = f"groups:\n- name: g\n  rules:\n  - alert: Fan\n    expr: |\n      1 >\n        {FAN}\n"
RULE = f"kind: PrometheusRule\nspec:\n{indent(GROUPS, '  ')}"


def board(expr=FAN, variables=(), **target):
    panel = {"title": "Fans 🌀", "targets": [{"expr": expr, **target}]}
    return {"panels": [{"type": "row", "panels": [panel]}], "templating": {"list": list(variables)}}


def reviewed(folder, text):
    (path := folder / "theirs.yaml").write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return review(example(MINIMAL), MINIMAL, [path])


def kinds(found):
    return sorted(problem.id.removeprefix("against/") for problem in found.problems)


FORMS = {
    "rule file": GROUPS,
    "with a byte-order mark and CRLF": "\ufeff# Lüfter 🌀\r\n" + GROUPS.replace("\n", "\r\n"),
    "documents": f"---\nkind: Service\n---\n{RULE}---\n",
    "list": f"kind: List\nitems:\n-\n{indent(RULE, '  ')}",
    "joined files": f"{GROUPS}groups: []\n",
    "aliases": f"base: &base\n  expr: {FAN}\nrules:\n- *base\n- *base\n",
    "rules in a ConfigMap": f"kind: ConfigMap\ndata:\n  alerts: |\n{indent(GROUPS, '    ')}",
    "dashboard": json.dumps(board(), indent="\t"),
    "API export": json.dumps({"meta": {}, "dashboard": board()}),
    "old rows": json.dumps({"rows": [{"panels": [{"targets": [{"expr": FAN}]}]}]}),
    "dashboard in a ConfigMap": f"data:\n  a.json: |-\n\n{indent(json.dumps(board(), indent=2), '    ')}\n",
    "annotation": json.dumps(board("up") | {"annotations": {"list": [{"name": "Stops", "expr": FAN}]}}),
    "variable": json.dumps(board("up", [{"type": "query", "query": f'label_values({FAN}{{a=~".*"}}, gpu)'}])),
    "new variable": json.dumps(board("up", [{"type": "query", "query": {"query": f"query_result({FAN})"}}])),
    "Grafana's alert": f"rules:\n- title: Fan\n  data:\n  - model: {{expr: {FAN}}}\n",
    "autoscaler": f"triggers:\n- metadata:\n    query: sum({FAN})\n- metadata:\n    query: SELECT 1\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_finding_points_at_the_metric(tmp_path, text):
    (problem,) = reviewed(tmp_path, text).problems
    ((line, column),) = [(n, row.index(FAN) + 1) for n, row in enumerate(text.split("\n"), 1) if FAN in row]
    assert (problem.id, problem.at.line, problem.at.column) == ("against/lost-metric", line, column)


def test_a_dashboard_in_a_quoted_value_is_reported_at_that_value(tmp_path):
    (problem,) = reviewed(tmp_path, f"data:\n  a.json: {json.dumps(json.dumps(board()))}\n").problems
    assert (problem.at.line, problem.at.column, problem.cause[:18]) == (2, 11, "the panel `Fans 🌀`")


@pytest.mark.parametrize(
    ("dashboard", "expected"),
    [
        (board(f'rate({TEMP}{{job="$j", gpu=~"${{g:regex}}|[[g]]"}}[$__rate_interval] offset $o) * $__range_s'), []),
        (board(f"max_over_time({TEMP}[${{__range_s}}s:[[step]]]) # costs $5 or $more"), []),
        (board(f'{TEMP}{{instance=~"$node:9400"}}'), ["changed-label"]),
        (board(f'{TEMP}{{job="$j"}}', [{"name": "j", "type": "constant", "query": "gpus"}]), ["changed-label"]),
        (board("avg($m)", [{"name": "m", "type": "custom", "query": f"{TEMP}, Fan : {FAN}"}]), ["lost-metric"]),
        (board(f"topk($n, {TEMP})", [{"name": "n", "type": "textbox", "query": "5"}]), []),
        (board(TEMP, legendFormat="{{ exported_pod }} {{gpu}}"), ["lost-label"]),
        (board(f"avg({TEMP})", legendFormat="{{exported_pod}}"), []),
        (board("up", [{"type": "query", "query": f"label_values({TEMP}, exported_pod)"}]), ["lost-label"]),
        (board("$metric * 100"), ["unchecked"]),
        (board("DCGM_FI_${field}"), ["unchecked"]),
        (board(f"sum({FAN}"), ["unchecked"]),
        (board("up", [{"type": "query", "query": "label_values(exported_pod)"}]), ["unchecked"]),
        ({"panels": [{"libraryPanel": {"uid": "a"}}]}, ["unchecked"]),
        ({"panels": [{"libraryPanel": {"uid": "a"}}], "__elements": {"a": {"model": board()}}}, ["lost-metric"]),
        (board('{app="x"} |= "XID"', datasource=LOKI), []),
        (board('{app="x"} |= "XID"', datasource="Loki"), []),
        (board("{a} |= 1", [{"name": "logs", "type": "datasource", "query": "loki"}], datasource="$logs"), []),
        (board(datasource={"type": "${kind}"}), ["lost-metric"]),
        ({"elements": [{"query": {"group": "loki", "spec": {"expr": "{a} |= 1"}}}]}, []),
        (
            {"kind": "QueryVariable", "spec": {"query": {"group": "prometheus", "spec": {"query": FAN}}}},
            ["lost-metric"],
        ),
        (board(datasource={"type": "prometheus"}) | {"datasource": LOKI}, ["lost-metric"]),
    ],
)
def test_grafanas_syntax(tmp_path, dashboard, expected):
    assert kinds(reviewed(tmp_path, [dashboard, {"expr": "up"}])) == expected


@pytest.mark.parametrize(
    "text",
    [
        "{{- if .Values.on }}\n" + GROUPS + "{{- end }}\n",
        json.dumps(board())[:-9],
        "[" * 5000,
        "a: *missing\n",
        "a: \x01\n",
        "binaryData: {a.json.gz: H4sI}\n",
        "spec: {gzipJson: H4sI}\n",
        yaml.safe_dump({"data": {"a.json": json.dumps(board())[:-9]}}),
        "kind: Service\n",
        "",
    ],
    ids=range(10),
)
def test_what_cannot_be_read_never_passes(tmp_path, text):
    found = reviewed(tmp_path, text)
    assert kinds(found) == ["nothing-checked", "unchecked"]
    assert not found.problems[0].warning


def test_a_folder_is_read_once_without_the_spec_hidden_folders_and_the_output(tmp_path):
    for name in ("a/b/one.YML", "fleet.yaml", ".git/two.yaml", "out/three.yaml", "out/.fleetgen.json", "notes.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(GROUPS)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    found = review(example(MINIMAL), tmp_path / "fleet.yaml", [tmp_path, tmp_path / "a", tmp_path / "gone"])
    assert kinds(found) == ["file/unreadable", "lost-metric"]
    assert found.summary.startswith("Read 1 query in 1 file: 1 would lose")


def test_build_does_not_import_it(tmp_path):
    script = "import sys; from fleetgen.cli import main; print(main(sys.argv[1:]), *sys.modules)"
    printed = call(sys.executable, "-c", script, "build", MINIMAL, "-o", tmp_path / "out").stdout.splitlines()[-1]
    assert printed.startswith("0 ")
    assert "fleetgen.render" in printed
    assert "commands.against" not in printed
