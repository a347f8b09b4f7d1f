"""`alerts` and `links`: overrides of alerts' settings, and the URLs that alerts link to."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

SEVERITIES = ("critical", "warning", "info")
OWNERS = ("platform", "team")  # the values of `owner`, which tells fleetgen's alerts from all others
UNKNOWN_OWNER = Check("alerts/owner", "The generated routes match `owner` as `platform` or `team`, and no other value.")
RESERVED_LABEL = Check("alerts/reserved-label", "Routing, inhibition and links depend on an alert's own labels.")
_RESERVED = (
    "alertname",
    "alertstate",
    "severity",
    "cluster",
    "pool",
    "node",
    "gpu",
    "UUID",
    "namespace",
    "pod",
    "team",
)


@dataclass(frozen=True)
class Override:
    """A spec's changes to one alert. None leaves a setting as it is."""

    enabled: bool | None
    for_: int | None
    severity: str | None
    thresholds: Mapping[str, float]
    labels: Mapping[str, str]
    at: Position
    thresholds_at: Mapping[str, Position]


@dataclass(frozen=True)
class Links:
    runbooks: str
    grafana: str


def _override(value: Value) -> Override:
    for name, label in value["labels"].items():
        if name in _RESERVED:
            label.report(RESERVED_LABEL, f"fleetgen sets the label `{name}` itself", "Choose another name.", key=True)
        elif name == "owner" and not label.flawed and label.scalar not in OWNERS:
            fix = "Give `platform` or `team`, or call the label something else."
            label.report(UNKNOWN_OWNER, f"`owner` cannot be `{label.scalar}`", fix)
    thresholds = [(name, limit) for name, limit in value["thresholds"].items() if not limit.flawed]
    return Override(
        enabled=value["enabled"].scalar,
        for_=value["for"].scalar,
        severity=value["severity"].scalar,
        thresholds={name: limit.scalar for name, limit in thresholds},
        labels={name: label.scalar for name, label in value["labels"].items()},
        at=value.key_at,
        thresholds_at={name: limit.key_at for name, limit in thresholds},
    )


_OVERRIDE = s.record(
    "",
    {
        "enabled": s.boolean("Whether the alert is evaluated."),
        "for": s.duration("How long the alert's condition must be true before it fires.", maximum="1d"),
        "severity": s.choice("`critical` pages, `warning` is a ticket and `info` is a note.", SEVERITIES),
        "thresholds": s.mapping("The alert's thresholds, by name.", s.prometheus_label(), s.real("")),
        "labels": s.mapping("Labels to add to the alert.", s.prometheus_label(), s.line()),
    },
)
OVERRIDES = Section(
    "alerts",
    s.mapping(
        "Overrides of alerts, by alert name. A team's take precedence over a pool's, a cluster's and the fleet's.",
        s.line(),
        _OVERRIDE,
    ),
    lambda value: {name: _override(entry) for name, entry in value.items()},
    scopes=("fleet", "cluster", "pool", "team"),
)
LINKS = Section(
    "links",
    s.record(
        "The base URLs of the links in alerts. Without these, the links are relative.",
        {
            "runbooks": s.url("The URL under which the output's `runbooks/` folder can be read."),
            "grafana": s.url("Grafana's URL."),
        },
    ),
    lambda value: Links(
        (value["runbooks"].scalar or "runbooks").rstrip("/"), (value["grafana"].scalar or "").rstrip("/")
    ),
)
