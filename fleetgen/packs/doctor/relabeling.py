"""Tells a metric that a relabeling drops from one that its source never published, by what Prometheus scraped."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from fleetgen.dataclass import dataclass
from fleetgen.model.doctor import Candidate, DoctorContext, LoadedRelabeling
from fleetgen.packs.doctor.common import detail
from fleetgen.packs.doctor.stacks import by_stack
from fleetgen.promql.text import quote

_FAMILY_SUFFIX = re.compile("_(total|bucket|sum|count)$")  # a target may describe a metric under its name without this
_LONGEST_REGEX = 100  # that a finding quotes


@dataclass(frozen=True)
class Absence:
    """What a scrape shows of metrics that have no series."""

    metrics: Sequence[str]
    dropped: bool | None  # by a relabeling; None if the scrape does not show whether they are
    evidence: str  # a sentence to append to a finding's evidence, with the full stop before it; or empty
    job: str
    origin: str  # a sentence on where the job's relabeling comes from

    def causes(self, unpublished: Sequence[Candidate]) -> list[Candidate]:
        """The causes that the scrape leaves, given the reasons why the source might not publish the metrics."""
        relabeling = Candidate(
            "A metric relabeling drops them.",
            f"Look for the rule under the `metric_relabel_configs` of the scrape of `{self.job}`, on Prometheus' page "
            f"Status > Configuration. {self.origin}",
        )
        return [*([] if self.dropped is False else [relabeling]), *([] if self.dropped else unpublished)]


def _origin(doctor: DoctorContext) -> str:
    return by_stack(
        doctor,
        "It comes from the monitor's `metricRelabelings`, or from a scrape class.",
        plain="The generated rule keeps what the spec needs, so give Prometheus the files of a new build.",
        alloy="Alloy has no such page: its rules are in the monitor, or in the chart's `metricsTuning`.",
    )


def absences(doctor: DoctorContext, job: str, metrics: Sequence[str], node: str = "") -> Iterator[Absence]:
    """Groups a job's absent metrics by what its scrape shows of them. `node` narrows the scrape to that node's.

    If every sample was kept, nothing was dropped. Fewer kept samples do not say which ones went, since the generated
    monitors drop what no query reads. A rule that drops the metric by its name then decides, or else the targets'
    metadata, which says whether the answer had the metric.
    """
    scraped, kept = (
        doctor.by("node", f"sum {'by (node) ' if node else ''}({name}{{job={quote(job)}}})").get(node)
        for name in ("scrape_samples_scraped", "scrape_samples_post_metric_relabeling")
    )
    if scraped is None or kept is None:
        yield Absence(metrics, None, "", job, _origin(doctor))
        return
    if not scraped > kept:
        yield Absence(
            metrics,
            False,
            ". Prometheus keeps every sample that it scrapes, so the source omits them",
            job,
            _origin(doctor),
        )
        return
    by_name = list(dropped_by_name(doctor, job, metrics))
    yield from by_name
    groups: dict[bool | None, list[str]] = {}
    for metric in metrics:
        if not any(metric in absence.metrics for absence in by_name):
            groups.setdefault(_is_published(doctor, job, metric, node), []).append(metric)
    compared = f"Prometheus keeps {kept:,.0f} of the {scraped:,.0f} samples that it scrapes"
    evidence = {
        True: f". The source publishes them, and {compared}",
        False: ". The source's answer does not have them",
        None: f". {compared}",
    }
    yield from (
        Absence(alike, published, evidence[published], job, _origin(doctor)) for published, alike in groups.items()
    )


def dropped_by_name(doctor: DoctorContext, job: str, metrics: Sequence[str]) -> Iterator[Absence]:
    """The metrics that a rule of the job's scrape drops by their name, whether or not the source has series of them."""
    job_names = {target.job_name for target in detail(doctor.targets) or () if target.labels.get("job") == job}
    if len(job_names) != 1:  # what one scrape drops, another may keep
        return
    left = list(metrics)
    for step in (detail(doctor.metric_relabelings) or {}).get(job_names.pop(), ()):
        if step.target_label == "__name__":  # the later rules see other names
            return
        if dropped := [metric for metric in left if _drops(step, metric)]:
            regex = step.regex if len(step.regex) <= _LONGEST_REGEX else f"{step.regex[:_LONGEST_REGEX]}..."
            yield Absence(
                dropped, True, f". Its scrape has a `{step.action}` rule for the names `{regex}`", job, _origin(doctor)
            )
            left = [metric for metric in left if metric not in dropped]


def _drops(step: LoadedRelabeling, metric: str) -> bool:
    # Python reads RE2's classes such as `[[:alpha:]]` as something else.
    if step.action not in ("drop", "keep") or step.source_labels != ("__name__",) or "[:" in step.regex:
        return False
    try:
        return bool(re.fullmatch(step.regex, metric)) == (step.action == "drop")
    except re.error:
        return False


def _is_published(doctor: DoctorContext, job: str, metric: str, node: str) -> bool | None:
    for name in dict.fromkeys((metric, _FAMILY_SUFFIX.sub("", metric))):
        if (targets := detail(partial(doctor.publishers, job, name))) is None:
            return None
        if any(not node or labels.get("node") == node for labels in targets):
            return True
    return False
