"""Tells a metric that a relabeling drops from one that its source never published, by what Prometheus scraped."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.packs.doctor.common import detail
from fleetgen.promql.text import quote

_FAMILY_SUFFIX = re.compile("_(total|bucket|sum|count)$")  # a target may describe a metric under its name without this


@dataclass(frozen=True)
class Absence:
    """What a scrape shows of metrics that have no series."""

    metrics: Sequence[str]
    dropped: bool | None  # by a relabeling; None if the scrape does not show whether they are
    evidence: str  # a sentence to append to a finding's evidence, with the full stop before it; or empty
    job: str

    def causes(self, unpublished: Sequence[Candidate]) -> list[Candidate]:
        """The causes that the scrape leaves, given the reasons why the source might not publish the metrics."""
        relabeling = Candidate(
            "A metric relabeling drops them.",
            f"Look for the rule under the `metric_relabel_configs` of the scrape of `{self.job}`, on Prometheus' page "
            "Status > Configuration. It comes from the monitor's `metricRelabelings`, or from a scrape class.",
        )
        return [*([] if self.dropped is False else [relabeling]), *([] if self.dropped else unpublished)]


def absences(doctor: DoctorContext, job: str, metrics: Sequence[str], node: str = "") -> Iterator[Absence]:
    """Groups a job's absent metrics by what its scrape shows of them. `node` narrows the scrape to that node's.

    If every sample was kept, nothing was dropped. Fewer kept samples do not say which ones went, since the generated
    monitors drop what no query reads. The targets' metadata then says whether the answer had the metric.
    """
    scraped, kept = (
        doctor.by("node", f"sum {'by (node) ' if node else ''}({name}{{job={quote(job)}}})").get(node)
        for name in ("scrape_samples_scraped", "scrape_samples_post_metric_relabeling")
    )
    if scraped is None or kept is None:
        yield Absence(metrics, None, "", job)
        return
    if not scraped > kept:
        yield Absence(metrics, False, ". Prometheus keeps every sample that it scrapes, so the source omits them", job)
        return
    groups: dict[bool | None, list[str]] = {}
    for metric in metrics:
        groups.setdefault(_is_published(doctor, job, metric, node), []).append(metric)
    compared = f"Prometheus keeps {kept:,.0f} of the {scraped:,.0f} samples that it scrapes"
    evidence = {
        True: f". The source publishes them, and {compared}",
        False: ". The source's answer does not have them",
        None: f". {compared}",
    }
    yield from (Absence(alike, published, evidence[published], job) for published, alike in groups.items())


def _is_published(doctor: DoctorContext, job: str, metric: str, node: str) -> bool | None:
    for name in dict.fromkeys((metric, _FAMILY_SUFFIX.sub("", metric))):
        if (targets := detail(partial(doctor.publishers, job, name))) is None:
            return None
        if any(not node or labels.get("node") == node for labels in targets):
            return True
    return False
