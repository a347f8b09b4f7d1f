"""The spec's `sources.training` key."""

from __future__ import annotations

from fleetgen.model import ClusterContext
from fleetgen.packs.sources.common import coverage_row, is_on, source_key
from fleetgen.spec import schema as s

TRAINING = source_key(
    "training",
    s.either(
        "Groups pods into jobs by their labels, and looks for stragglers and hangs.",
        s.boolean(""),
        s.record(
            "",
            {
                "job_label": s.label_key(
                    "A pod label of your own that names the job. It takes precedence over the labels that "
                    "fleetgen knows."
                )
            },
        ),
    ),
    lambda value: str(value["job_label"].scalar or ""),
)
has_training = is_on(TRAINING)
CATEGORY = coverage_row(110, "Training jobs", TRAINING, "pod labels, the GPU exporter")


def own_job_label(context: ClusterContext) -> str | None:
    """The spec's `job_label`: empty if it gives none, and None while the source is off."""
    return TRAINING.of(context.cluster)
