"""Explains failing scrapes by each target's last error and by the samples that Prometheus read before it gave up."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.packs.doctor.common import detail
from fleetgen.promql.text import quote

_URL_PARAMETERS = re.compile(r'(https?://[^\s"?]*)\?[^\s"]*')  # a scrape's `params` may hold a token
_SAMPLE_LIMIT = Candidate(
    "The answer has more samples than the scrape's `sample_limit`, so Prometheus discards all of it.",
    "Compare `scrape_samples_post_metric_relabeling` with the monitor's `sampleLimit` and Prometheus' "
    "`enforcedSampleLimit`. Raise the lower limit, or have the source publish less.",
)
_OTHER_LIMIT = Candidate(
    "The scrape is over one of Prometheus' limits on labels, targets or the answer's size.",
    "The target's error on Prometheus' Targets page names the limit. Raise it, in the monitor or among Prometheus' "
    "`enforced...Limit` settings.",
)
_WITHOUT_OPERATOR = {
    _SAMPLE_LIMIT: _SAMPLE_LIMIT._replace(
        check="`scrape_samples_post_metric_relabeling` is then over it. The limit follows the spec, so describe the "
        "source there as it is, or have it publish less."
    ),
    _OTHER_LIMIT: _OTHER_LIMIT._replace(check="The target's error names the limit. Raise it."),
}
_MALFORMED = Candidate(
    "Prometheus cannot parse the answer.",
    "The target's error on Prometheus' Targets page quotes the place.",
)
_NETWORK = Candidate(
    "A NetworkPolicy, a firewall or the network keeps Prometheus out.",
    "The source then runs and answers from its own node. Look at `kubectl get networkpolicy -A`.",
)
_SLOW = Candidate(
    "The source hangs, or needs longer than the scrape's timeout.",
    "`scrape_duration_seconds` then rose before the scrapes failed, or its log has stopped.",
)
_WRONG_PORT = Candidate(
    "The source listens on another port or address than the one that is scraped.",
    "Its pod then runs without restarts, and its log says where it listens.",
)
_REFUSING = Candidate("The source answers with an error.", "Its log says why.")
_LOGIN = Candidate("The source refuses the scrape's credentials.", "Correct the Secret or the RBAC rule that it needs.")
_TLS = Candidate("TLS fails.", "Correct the scrape's scheme, or the authority that it trusts.")


class FailedScrapes(NamedTuple):
    """Targets whose scrapes fail in the same way."""

    error: str  # the last error of one of them, in brackets after a space; or empty
    causes: Sequence[Candidate]
    subjects: Sequence[str]


def failed_scrapes(
    doctor: DoctorContext, job: str, label: str, subjects: Collection[str], stopped: Candidate, sample_limit: int = 0
) -> Iterator[FailedScrapes]:
    """Groups a job's failing targets, given by their `label`. `stopped` is the cause that the source does not run."""
    if not subjects:
        return
    errors = {
        target.labels.get(label): _URL_PARAMETERS.sub(r"\1", target.last_error)
        for target in detail(doctor.targets) or ()
        if target.labels.get("job") == job and target.last_error
    }
    read = doctor.by(label, f"max by ({label}) (scrape_samples_post_metric_relabeling{{job={quote(job)}}}) > 0")
    groups: dict[tuple[Candidate, ...], list[str]] = {}
    for subject in sorted(subjects):
        if not (causes := _by_error(errors.get(subject, ""), stopped)):
            if subject not in read:
                causes = stopped, _NETWORK, _SLOW, _REFUSING
            elif 0 < sample_limit < read[subject]:
                causes = (_SAMPLE_LIMIT,)
            else:
                causes = _SAMPLE_LIMIT, _OTHER_LIMIT, _MALFORMED
        if not doctor.context.cluster.stack.kube_prometheus:
            causes = tuple(_WITHOUT_OPERATOR.get(cause, cause) for cause in causes)
        groups.setdefault(causes, []).append(subject)
    for causes, alike in groups.items():
        seen = [errors[subject][:200] for subject in alike if subject in errors][:1]
        seen += [
            f"Prometheus read {read[subject]:,.0f} samples and stored none" for subject in alike if subject in read
        ][:1]
        yield FailedScrapes(f" ({'; '.join(seen)})" if seen else "", causes, alike)


def _by_error(error: str, stopped: Candidate) -> tuple[Candidate, ...]:
    """The causes that a target's last error leaves, or none if the error is not a known one."""
    known: dict[str, tuple[Candidate, ...]] = {
        "sample limit exceeded": (_SAMPLE_LIMIT,),
        "limit exceeded": (_OTHER_LIMIT,),
        "HTTP status 40[13]": (_LOGIN,),
        "HTTP status": (_REFUSING,),
        "x509: |tls: |HTTP response to HTTPS": (_TLS,),
        "connection refused": (stopped, _WRONG_PORT),
        "no route to host|network is unreachable|i/o timeout": (_NETWORK, stopped),
        "context deadline exceeded": (_SLOW, _NETWORK),
        "while parsing|Content-Type": (_MALFORMED,),
    }
    return next((causes for pattern, causes in known.items() if re.search(pattern, error)), ())
