"""Evaluates an output's rules with promtool, over the series of a simulated cluster."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from fleetgen.sim import history
from fleetgen.sim.core import SimExporters
from tests.conformance.narrowing import narrowed, settings
from tests.support.outputs import documents


def simulate(result, sim, events=None, minutes=10):
    """The first cluster's stored series, as `selector: values` at one-minute steps. `events` are by minute."""
    cluster = result.plan.clusters[0]
    by_second = {60 * minute: [event] for minute, event in (events or {}).items()}
    played = history.play(
        SimExporters(cluster.context, cluster.scraped, cluster.allowlist), sim, by_second, 60 * minutes, 60
    )
    return {history.selector(series): history.notation(runs) for series, runs in played.items()}


def ask(promtool, folder, result, series, queries, *, step="1m", lagging=False):
    """Evaluates `(minute, query)` pairs over the first cluster's and the fleet's rules.

    promtool prints no results, so each query expects nothing and its answer is read from the complaint. Returns, for
    each pair, a list of `(labels, value)`. With `lagging` the groups run last to first, so that each reads what the
    others recorded an interval ago, as it may on a real Prometheus.
    """
    return ask_with_alerts(promtool, folder, result, series, queries, (), step=step, lagging=lagging)


def _pairs(text):
    return {name: json.loads(quoted) for name, quoted in re.findall(r'(\w+)=("(?:\\.|[^"\\])*")', text)}


def ask_with_alerts(promtool, folder, result, series, queries, alerts, *, step="1m", lagging=False):
    """As `ask`. Also returns, for each `(minute, alert)` pair, the `(labels, annotations)` of those that fire."""
    out = Path(folder, "asked")
    out.mkdir(parents=True, exist_ok=True)
    folders = f"clusters/{result.plan.clusters[0].name}/rules/", "fleet/rules/"
    paths = [path for rules in folders for path in sorted(result.files) if path.startswith(rules)]
    groups = [group for path in paths for group in documents(result, path)[0]["groups"]][:: -1 if lagging else 1]
    if not alerts:  # an alert's text may query any record
        groups = narrowed(groups, [query for _, query in queries])
    checks = [
        {"expr": f"{query} # {index}", "eval_time": f"{minute}m"} for index, (minute, query) in enumerate(queries)
    ]
    inputs = [{"series": selector, "values": values} for selector, values in series.items()]
    test = settings(groups, out / "rules.json") | {
        "evaluation_interval": step,
        "tests": [{"interval": step, "input_series": inputs, "promql_expr_test": checks}],
    }
    test["tests"][0]["alert_rule_test"] = [{"alertname": name, "eval_time": f"{minute}m"} for minute, name in alerts]
    (out / "test.yaml").write_text(json.dumps(test, ensure_ascii=False), encoding="utf-8")
    run = subprocess.run([promtool, "test", "rules", out / "test.yaml"], capture_output=True, text=True, check=False)
    said = run.stdout + run.stderr
    complaints = re.findall(r'# (\d+)", time: \S+\s+exp: nil\s+got: (.*)', said)
    assert " err: " not in said, said
    fired = {pair: [] for pair in alerts}
    for name, minute, text in re.findall(r"alertname: (\w+), time: (\d+)m(.*?)(?=alertname: |\Z)", said, re.DOTALL):
        printed = re.findall(r"Labels:(.*)\n\s*Annotations:(.*)", text)
        fired[int(minute), name] = [(_pairs(labels), _pairs(annotations)) for labels, annotations in printed]
    assert complaints or any(fired.values()) or not run.returncode, said
    answers = defaultdict(list)
    for index, text in complaints:
        for labels, value in re.findall(r'\{((?:\w+="(?:\\.|[^"\\])*"(?:, )?)*)\} ([^,\s]+)', text):
            answers[int(index)].append((_pairs(labels), float(value)))
    return {pair: answers[index] for index, pair in enumerate(queries)} | fired
