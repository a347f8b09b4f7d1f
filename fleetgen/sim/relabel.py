"""Applies Prometheus' relabeling to simulated samples, so that backfilled history has the labels of real scrapes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fleetgen.sim.core import Labels, ScrapedSample


def relabeled(labels: Mapping[str, str], rules: Iterable[Mapping[str, Any]]) -> dict[str, str] | None:
    """The labels after these relabeling rules, or None if one drops them. Only fleetgen's actions are supported."""
    result = dict(labels)
    for rule in rules:
        regex, action = re.compile(rule.get("regex", "(.*)"), re.DOTALL), rule.get("action", "replace").lower()
        value = rule.get("separator", ";").join(result.get(name, "") for name in rule.get("source_labels", ()))
        match = regex.fullmatch(value)
        if action in ("keep", "drop") and bool(match) != (action == "keep"):
            return None
        if action in ("labelkeep", "labeldrop"):
            result = {k: v for k, v in result.items() if bool(regex.fullmatch(k)) == (action == "labelkeep")}
        elif action == "replace" and match:
            result[rule["target_label"]] = _expanded(rule.get("replacement", "$1"), match)
    return {name: value for name, value in result.items() if value}


def _expanded(template: str, match: re.Match[str]) -> str:
    groups = {"$": "$", **{str(n): text for n, text in enumerate((match[0], *match.groups("")))}, **match.groupdict("")}
    return re.sub(r"\$(?:\{(\w+)\}|(\w+|\$))", lambda reference: groups.get(reference[1] or reference[2], ""), template)


class Scraper:
    """Relabels the samples of one target as one scrape configuration says."""

    def __init__(self, config: Mapping[str, Any], discovered: Mapping[str, str]) -> None:
        self._config = config
        labels = relabeled(discovered, config["relabel_configs"])
        self._target = labels and {name: value for name, value in labels.items() if not name.startswith("__")}
        self._relabeled: dict[tuple[str, Labels], tuple[str, Labels] | None] = {}

    def stored(self, samples: list[ScrapedSample] | None) -> Iterator[ScrapedSample]:
        if self._target is None:
            return
        count = 0
        for name, labels, value, rate in samples or ():
            if (key := (name, labels)) not in self._relabeled:
                self._relabeled[key] = self._series(name, dict(labels), self._target)
            if series := self._relabeled[key]:
                count += 1
                yield ScrapedSample(*series, value, rate)
        yield ScrapedSample("up", tuple(self._target.items()), samples is not None)
        yield ScrapedSample("scrape_samples_post_metric_relabeling", tuple(self._target.items()), count)

    def _series(self, name: str, exposed: dict[str, str], target: dict[str, str]) -> tuple[str, Labels] | None:
        if not self._config["honor_labels"]:
            exposed = {f"exported_{key}" if key in target else key: value for key, value in exposed.items()}
        labels = relabeled({**target, **exposed, "__name__": name}, self._config["metric_relabel_configs"])
        return None if labels is None else (labels.pop("__name__"), tuple(labels.items()))
