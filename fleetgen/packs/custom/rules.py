"""The spec's own metrics, records and alerts. They are declared as any pack's are, and pass the same checks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from fleetgen.model import Alert, AlertTest, Metric, Pack, Record, Runbook, Source, TestContext, Threshold
from fleetgen.model.metrics import Count
from fleetgen.problems import Check, suggest
from fleetgen.promql.text import substitute_durations, template_text
from fleetgen.promql.tree import QueryError, Select, parse
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.sections.alerts import SEVERITIES
from fleetgen.spec.value import Value
from fleetgen.vendors import EXPORTERS

NO_COUNT = Check("custom/series", "A metric or record is counted in the budget, so it must say how many series it has.")
BAD_FIELD = Check("custom/unknown-field", "The exporter crash-loops on a field name that it does not know.")
BAD_EXAMPLE = Check("custom/example", 'An example is a series, such as `name{label="value"}`, with its value.')
UNTESTED = Check("custom/untested", "Without examples, no test shows that the alert can fire.", warning=True)
AS_DURATION = Check(
    "custom/threshold-as-duration",
    "A threshold is a number, so as a range or offset `$lasting` is the built-in duration and not the threshold.",
    warning=True,
)

_DASHBOARDS = {"UUID": "gpu", "namespace": "researcher", "node": "node"}  # by the first of these labels of an alert
_CUSTOM_SOURCE = Source("custom", lambda context: "custom")

_NAME = s.text(pattern=r"^[A-Za-z_][A-Za-z0-9_:]*$", shape="a metric name: letters, digits, `_` and `:`")
_RECORD_NAME = s.text(pattern=r"^[A-Za-z]\w*(:\w+){2}$", shape="`level:metric:operation`, such as `node:gpu_fan:max`")
_ALERT_NAME = s.text(pattern=r"^[A-Z][A-Za-z0-9]{0,79}$", shape="a name in CamelCase, such as `GPUFanStopped`")
_TYPE = s.choice(
    "The metric's type. A counter only counts up, so queries take its `rate()`.", ("gauge", "counter"), "gauge"
)
_EXPR = s.text("PromQL. `$window` is a range that suits the interval. Join to `$teams` or `$pools` to add that label.")
_SERIES = s.either(
    "How many series there are in each cluster: a number, or a number for each GPU, node and GPU pod.",
    s.integer(""),
    s.record(
        "", {f"per_{unit}": s.real(f"Series for each {unit}.", 0, maximum=10**9) for unit in ("gpu", "node", "pod")}
    ),
)
_EXAMPLE = s.mapping(
    "Series and their values; for a counter, its growth each second.",
    s.line(),
    s.real("", minimum=-(10**15)),
    minimum=1,
)
_ALERT = s.record(
    "",
    {
        "expr": _EXPR,
        "for": s.duration("How long the condition must hold.", "5m", maximum="1d"),
        "severity": s.choice("`critical` pages, `warning` is a ticket and `info` is a note.", SEVERITIES, "warning"),
        "owner": s.choice(
            "Who is notified. For `team`, the result needs a `team` label.", ("platform", "team"), "platform"
        ),
        "subject": s.one_or_more(
            "The labels that identify what the alert is about, such as `node`.", s.prometheus_label()
        ),
        "summary": s.line(
            "A one-line summary. `{{ $labels.NAME }}` and `{{ $value }}` are expanded; the rest is text."
        ),
        "description": s.text("A longer description, expanded as `summary` is."),
        "thresholds": s.mapping(
            "Numbers that `expr` uses as `$name`, and overrides can change. Each hides a placeholder of its name.",
            s.prometheus_label(),
            s.real(""),
        ),
        "runbook": s.record(
            "The alert's runbook, in Markdown.",
            {
                "means": s.text("What the alert means."),
                "affects": s.text("Who is affected."),
                "confirm": s.text("How to confirm the problem."),
                "act": s.text("What to do."),
            },
        ),
        "examples": s.record(
            "Input series for the alert's promtool test: some that raise it once, and some that do not.",
            {"firing": _EXAMPLE, "quiet": _EXAMPLE},
            required=("firing", "quiet"),
        ),
    },
    required=("expr", "summary"),
)


def _count(value: Value) -> Count:
    if value.entries is None:
        return lambda context: int(value.scalar or 0)
    gpu, node, pod = (value[f"per_{unit}"].scalar for unit in ("gpu", "node", "pod"))
    return lambda context: round(gpu * context.cards + node * context.nodes + pod * context.pods)


def _metric(name: str, value: Value) -> Metric:
    kind, labels = value["type"].scalar, tuple(label.scalar for label in value["labels"])
    exporter = next((each for each in EXPORTERS if each.metric_prefix and name.startswith(each.metric_prefix)), None)
    if exporter and name in exporter.catalogue():
        return replace(exporter.metric(name, "Declared in the spec.", kind, labels), custom=True, at=value.key_at)
    if exporter:
        fix = suggest(name, exporter.catalogue(), "Only numeric fields of a GPU can be collected.")
        value.report(BAD_FIELD, f"{name} is not a field that fleetgen can collect", fix, key=True)
    elif not value["series"]:
        value.report(NO_COUNT, f"{name} does not say how many series it has", "Add `series:`.")
    sample, count = dict.fromkeys(labels, "simulated"), _count(value["series"])
    return Metric(name, _CUSTOM_SOURCE, labels, count, lambda target: [(sample, 0)], kind, custom=True, at=value.key_at)


def _record(name: str, value: Value) -> Record:
    expr, count = value["expr"], _count(value["series"])
    return Record(
        name, "Declared in the spec.", expr.scalar, count, value["type"].scalar, "estimate", custom=True, at=expr.at
    )


def _template(text: str) -> str:
    """The text as a Go template that expands only `{{ $value }}` and `{{ $labels.NAME }}`."""
    parts = re.split(r"(\{\{ *\$(?:value|labels\.[A-Za-z_][A-Za-z0-9_]*) *\}\})", text)
    return "".join(part if index % 2 else template_text(part) for index, part in enumerate(parts))


def _example(value: Value) -> dict[Select, float]:
    example = {}
    for text, number in value.items():
        try:
            series = parse(text).root
        except QueryError:
            series = None
        if isinstance(series, Select) and not series.lookback and all(m.operator == "=" for m in series.matchers):
            example[series] = number.scalar
        else:
            number.report(BAD_EXAMPLE, f"`{text}` is not one series", 'Write it as `name{label="value"}`.', key=True)
    return example


def _alert(name: str, value: Value) -> Alert:
    expr, summary = value["expr"].scalar, value["summary"].scalar
    thresholds = {threshold: number.scalar for threshold, number in value["thresholds"].items()}
    firing, quiet = _example(value["examples"]["firing"]), _example(value["examples"]["quiet"])
    if not value["examples"]:
        value.report(UNTESTED, f"{name} has no test", "Give it `examples`, with a `firing` and a `quiet` input.")
    if "lasting" in thresholds and expr and substitute_durations(expr, "lasting", "") != expr:
        cause = f"as a range or offset, `$lasting` in {name} is 15m plus its `for`, and not the threshold `lasting`"
        value["expr"].report(AS_DURATION, cause, "Rename the threshold, or write the duration out.")

    def cases(test: TestContext) -> Iterator[AlertTest]:
        """The examples hold for the alert's declared thresholds, so there is no test where an override changes one."""
        if firing and all(test[threshold] == thresholds[threshold] for threshold in thresholds):
            changes = {series.text: (quiet.get(series), firing.get(series)) for series in (*firing, *quiet)}
            yield AlertTest("its example", True, given=changes)
            yield AlertTest("its example", False, given={series.text: (v, v) for series, v in quiet.items()})

    subject = [label.scalar for label in value["subject"]]
    if value["owner"].scalar == "team":
        subject.append("team")
    texts = {part: text.scalar or "The spec does not say." for part, text in value["runbook"].items()}
    return Alert(
        name,
        "An alert that the fleet's spec declares.",
        value["severity"].scalar,
        value["for"].scalar,
        expr,
        labels=tuple(dict.fromkeys(subject)),
        summary=_template(summary),
        description=_template(value["description"].scalar or summary),
        runbook=Runbook(**{part: texts.get(part, "") for part in ("means", "affects", "confirm", "act")}),
        cases=cases,
        thresholds={
            threshold: Threshold(default, "Declared in the spec.") for threshold, default in thresholds.items()
        },
        owner=value["owner"].scalar,
        dashboard=next((name for label, name in _DASHBOARDS.items() if label in subject), "platform"),
        custom=True,
        at=value["expr"].at,
    )


METRICS = Section(
    "custom.metrics",
    s.mapping(
        "Metrics that your own monitors scrape, so that queries may read them. A GPU exporter's field needs no entry.",
        _NAME,
        s.record(
            "",
            {"type": _TYPE, "labels": s.one_or_more("The metric's labels.", s.prometheus_label()), "series": _SERIES},
        ),
    ),
    lambda value: [_metric(name, entry) for name, entry in value.items()],
)
RECORDS = Section(
    "custom.records",
    s.mapping(
        "Recording rules, evaluated in each cluster, each after those that it reads.",
        _RECORD_NAME,
        s.record("", {"expr": _EXPR, "series": _SERIES, "type": _TYPE}, required=("expr", "series")),
    ),
    lambda value: [_record(name, entry) for name, entry in value.items()],
)
ALERTS = Section(
    "custom.alerts",
    s.mapping("Alerts, evaluated in each cluster.", _ALERT_NAME, _ALERT),
    lambda value: [_alert(name, entry) for name, entry in value.items()],
)

PACK = Pack("custom", (), from_spec=lambda fleet: (*METRICS.of(fleet), *RECORDS.of(fleet), *ALERTS.of(fleet)))
