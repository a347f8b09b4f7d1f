"""Joins the alerts that are declared as Evidence to the pods that they concern."""

from __future__ import annotations

from collections.abc import Iterable

from fleetgen.model.evidence import Evidence
from fleetgen.promql.text import one_of, substitute

# The pods that hold more GPUs than the exporter measures for them, as one on a lost card does. The exporter names a new
# pod a little later than Kubernetes does, so those are left out.
LACKING_CARDS = substitute(
    """
    (
      pod:gpus_allocated:sum offset $window
      and on ($pod) pod:gpus_allocated:sum
      unless on ($pod) max by ($pod) (pod:gpus_measured:sum) > max by ($pod) (pod:gpus_allocated:sum) - 0.001
      unless on ($pod) pod:gpu_untraced:info
    )
    """
)


def weighted(evidence: Iterable[Evidence], more: str = "") -> str:
    """A selector for these alerts while they are pending or firing, each with its weight. `more` adds matchers."""
    return f"alert:gpu_clue:weight{{{one_of('alertname', (each.alert for each in evidence))}{more}}}"
