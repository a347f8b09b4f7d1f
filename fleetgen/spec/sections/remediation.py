"""`remediation`: the limits within which `fleetgen remediate` takes nodes out of service."""

from __future__ import annotations

from fleetgen.dataclass import dataclass
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value


@dataclass(frozen=True)
class RemediationPolicy:
    """Durations are in seconds."""

    max_share: float
    let_finish: str  # `when-safe`, `always` or `never`
    long_job: int
    longest_wait: int
    evict_ownerless: bool
    relapse_within: int
    plan_expires: int
    leave_alone: tuple[str, ...]


def _resolve(value: Value) -> RemediationPolicy:
    return RemediationPolicy(
        max_share=value["max_share"].scalar,
        let_finish=value["let_finish"].scalar,
        long_job=value["long_job"].scalar,
        longest_wait=value["longest_wait"].scalar,
        evict_ownerless=value["evict_ownerless"].scalar,
        relapse_within=value["relapse_within"].scalar,
        plan_expires=value["plan_expires"].scalar,
        leave_alone=tuple(dict.fromkeys(key.scalar for key in value["leave_alone"])),
    )


REMEDIATION = Section(
    "remediation",
    s.record(
        "The policy of `fleetgen remediate`.",
        {
            "max_share": s.real(
                "The share of a pool's nodes that may be out of service at once, for any reason. It is rounded down, "
                "and is at least one node.",
                0.1,
                maximum=1,
            ),
            "let_finish": s.choice(
                "When a drain waits for a long job. `when-safe` waits unless a fault's remedy is to drain at once.",
                ("when-safe", "always", "never"),
                "when-safe",
            ),
            "long_job": s.duration("The age from which a job is a long one.", "1h"),
            "longest_wait": s.duration("How long after the cordon a drain still waits for long jobs.", "12h"),
            "evict_ownerless": s.boolean(
                "Whether to evict a pod that has no controller to start it again. Otherwise it holds up the drain.",
                False,
            ),
            "relapse_within": s.duration(
                "A node that fails again this soon after its return has relapsed, and goes to a person.", "7d"
            ),
            "plan_expires": s.duration(
                "The age from which a plan starts on no further node.", "1h", minimum="1m", maximum="1d"
            ),
            "leave_alone": s.one_or_more(
                "Keys of labels, annotations or taints that mark a node as someone else's to repair.", s.label_key()
            ),
        },
    ),
    _resolve,
)
