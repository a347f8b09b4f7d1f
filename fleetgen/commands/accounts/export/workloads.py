"""What the series say of each pod in an hour: its workload, that workload's kind and peaks, and its tokens."""

from __future__ import annotations

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from fleetgen.commands.accounts.export.copies import LedgerCopy, tagged
from fleetgen.commands.accounts.export.spans import MINUTE_MS, Span
from fleetgen.promapi.answers import StoredSeries

Pod = tuple[str, str]  # a namespace and a name
# History from before the records has only the server's own counter.
_TOKENS = {
    "vllm:prompt_tokens_total": "input_tokens",
    "pod:input_tokens:total": "input_tokens",
    "vllm:generation_tokens_total": "output_tokens",
    "pod:output_tokens:total": "output_tokens",
}
_NOTEBOOK = re.compile(r"(^|-)(jupyter\w*|notebooks?|vscode|code-server|rstudio)(-|$)")
_NO_JOB, _SERVING_JOB = "pod", "leaderworkerset"  # values of `kind` in `pod:gpu_workload:info`
_WORKLOAD = "pod:gpu_workload:info"
_MARGIN = 6 * MINUTE_MS  # a pod that ended during a restart stays in the records that are made from its own so long


class PodFacts:
    """The pods that held GPUs in or near a span."""

    def __init__(self, copy: LedgerCopy, span: Span, interval: int) -> None:
        self._copy, self._span, self._interval = copy, span, interval
        self._peaks: dict[str, dict[Pod, float]] = defaultdict(dict)
        self._jobs: dict[Pod, tuple[bool, float, str, str]] = {}
        self._serving: set[Pod] = set()
        for labels, value in copy.reader.over(self._labels_query, *span.padded(_MARGIN)):
            pod, kind = (labels.get("namespace", ""), labels.get("pod", "")), labels.get("kind", _NO_JOB)
            if labels.get("of") == "serving":
                self._serving.add(pod)
            else:  # a pod may stand alone for a moment, until the labels that name its job are scraped
                job = (kind != _NO_JOB, value, labels.get("workload", pod[1]), kind)
                self._jobs[pod] = max(job, self._jobs.get(pod, job))
        self._add_peaks(self._pod_peaks_query, "pod", "")
        if any(in_job for in_job, *_ in self._jobs.values()):
            self._add_peaks(self._job_peaks_query, "workload", "job ")
        self._counters: dict[Pod, list[StoredSeries]] = defaultdict(list)
        if self._serving:
            for series in copy.samples(span.padded(_MARGIN), *_TOKENS, scraped=True):
                self._counters[series.labels.get("namespace", ""), series.labels.get("pod", "")].append(series)

    def _labels_query(self, window: str) -> str:
        serving = self._copy.select("pod:inference_expected:info", "pod:inference_model:info", *_TOKENS, scraped=True)
        jobs = f"count_over_time({self._copy.select(_WORKLOAD)}{window})"
        return tagged(
            {
                "job": f"sum by (namespace, pod, workload, kind) ({jobs})",
                "serving": f"group by (namespace, pod) (last_over_time({serving}{window}))",
            }
        )

    def _pod_peaks_query(self, window: str) -> str:
        records = {
            "gpus": "pod:gpus_allocated:sum",
            "activity": "pod:gpu_activity:ratio",
            "memory": "holder:gpu_memory_used:ratio",
        }
        peak = "max by (namespace, pod) (max_over_time({}{}))"
        return tagged({name: peak.format(self._copy.select(record), window) for name, record in records.items()})

    def _job_peaks_query(self, window: str) -> str:
        """A job's peak is not the sum of its pods' peaks, since one pod may have replaced another."""
        jobs = self._copy.select(_WORKLOAD, where=f'kind!="{_NO_JOB}"')
        members = (
            f"topk by (namespace, pod) (1, group by (namespace, pod, workload) "
            f"(last_over_time({jobs}[{3 * self._interval}ms])))"
        )

        def of_job(pods: str) -> str:
            return f"sum by (namespace, workload) ({pods} * on (namespace, pod) group_left (workload) {members})"

        def now(record: str) -> str:
            return f"last_over_time({self._copy.select(record)}[{self._interval - 1}ms])"

        activity = now("pod:gpu_activity:ratio")
        weights = f"({now('pod:gpus_allocated:sum')} and on (node, namespace, pod) {activity})"
        busy = f"({now('pod:gpus_allocated:sum')} * on (node, namespace, pod) {activity})"
        queries = {"gpus": of_job(now("pod:gpus_allocated:sum")), "activity": f"{of_job(busy)} / {of_job(weights)}"}
        steps = f"{window[:-1]}:{self._interval}ms]"
        return tagged({name: f"max_over_time(({query}){steps})" for name, query in queries.items()})

    def _add_peaks(self, query: Callable[[str], str], label: str, prefix: str) -> None:
        for labels, value in self._copy.reader.over(query, self._span.start - self._interval, self._span.end - 1):
            peaks, key = (
                self._peaks[prefix + labels.get("of", "")],
                (labels.get("namespace", ""), labels.get(label, "")),
            )
            if math.isfinite(value):
                peaks[key] = max(value, peaks.get(key, value))

    def workload(self, pod: Pod) -> str:
        return self._jobs[pod][2] if pod in self._jobs else pod[1]

    def usage(self, pod: Pod, spans: Sequence[Span]) -> dict[str, object]:
        """The pod's part of its workload's row in `workload_hours`, with its tokens in some spans."""
        in_job, _, name, kind = self._jobs.get(pod, (False, 0, pod[1], _NO_JOB))
        if pod in self._serving or kind == _SERVING_JOB:
            kind = "inference"
        else:
            kind = "interactive" if _NOTEBOOK.search(name) else "training" if in_job else "other"

        def peak(of: str) -> float | None:
            own = self._peaks[of].get(pod)
            return self._peaks[f"job {of}"].get((pod[0], name), own) if in_job else own

        peaks = {"peak_gpus": peak("gpus"), "peak_activity": peak("activity"), "peak_memory": peak("memory")}
        return {"kind": kind, **peaks, **_tokens(self._counters.get(pod, ()), spans)}


def _tokens(counters: Sequence[StoredSeries], spans: Sequence[Span]) -> Mapping[str, float]:
    """A pod's tokens. Its engines' counters add up, but a record and each job that scrapes it all count the same."""
    by_source: dict[tuple[str, str], float] = defaultdict(float)
    for series in counters:
        by_source[series.labels.get("__name__", ""), series.labels.get("job", "")] += sum(_increases(series, spans))
    tokens: dict[str, float] = {}
    for (metric, _), count in sorted(by_source.items()):  # the scraped counter is last, and is the more exact
        if metric in _TOKENS:
            tokens[_TOKENS[metric]] = count
    return tokens


def _increases(counter: StoredSeries, spans: Sequence[Span]) -> Iterator[float]:
    """How much a counter grew in each span, if it grew evenly between its samples and a fall was a restart from 0."""
    times = counter.times
    grown = [0, *accumulate(new - old if new >= old else new for old, new in pairwise(counter.values))]

    def at(time: int) -> float:
        before, after = bisect_right(times, time) - 1, bisect_left(times, time)
        if before < 0 or after == len(times) or before == after:
            return grown[max(0, before)]
        return grown[before] + (grown[after] - grown[before]) * (time - times[before]) / (times[after] - times[before])

    return (at(span.end) - at(span.start) for span in spans)
