"""Which cards a node has lost, as far as the last day's telemetry tells."""

from __future__ import annotations

from fleetgen.durations import DAY, format_duration
from fleetgen.model import ClusterContext, Pack, Record
from fleetgen.promql.text import substitute
from fleetgen.spec.sections.retention import RETENTION


def _gone(context: ClusterContext) -> str:
    template = """
        group by ($card) (
          max_over_time(gpu:vanished_seconds:max[$memory])
          unless on (node, UUID) gpu:reporting:info
          unless max_over_time(gpu:vanished_seconds:max[$memory]) < on (node) group_left () node:gpu_created_seconds:max
        )
        """
    return substitute(template, memory=format_duration(min(DAY, RETENTION.of(context.fleet).raw)))


def _missing() -> str:
    """Names no more cards than the node lacks.

    Cards are numbered anew at a reboot, so they are told by their UUID. Where too many have gone, some were replaced,
    and those whose slot is empty are taken.
    """
    template = """
        group by ($card) (
          $gone and on (node) count by (node) $gone <= $lacking
          or
          $of_empty_slots and on (node) count by (node) $of_empty_slots <= $lacking
        )
        and on (node) max by (node) (up{$exporter}) == 1
        """
    return substitute(
        template,
        gone="(gpu:gone:info)",
        of_empty_slots="(gpu:gone:info unless on (node, gpu) gpu:reporting:info)",
        lacking="max by (node) (node:gpus_expected:sum) - max by (node) (node:gpus_reporting:sum)",
    )


PACK = Pack(
    "missing-cards",
    (
        # This record has series only just after a loss, which makes a day of it cheap to read.
        Record(
            "gpu:vanished_seconds:max",
            "The present Unix time, for each card that has stopped reporting in the last five minutes.",
            """
            time() * group by ($card) (
              gpu:reporting:info offset $window
              unless on (node, UUID) gpu:reporting:info
              and on (node) node:gpu_pool:info
            )
            """,
            lambda context: 0,
            slow=True,
        ),
        Record(
            "gpu:gone:info",
            "1 for each card that has reported in the last day, and no longer does. It may have been replaced.",
            _gone,
            lambda context: 0,
            slow=True,
        ),
        Record(
            "gpu:missing:info",
            "1 for each card that has reported in the last day, and that its node now lacks.",
            _missing(),
            lambda context: 0,
            slow=True,
        ),
    ),
    group="availability",
)
