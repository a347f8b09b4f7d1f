"""The records and alerts that find a distributed job's stragglers and hangs.

A rank that waits in a collective runs a polling kernel, so the victims read fully utilized and the culprit may not.
"""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Metric,
    Pack,
    Record,
    Runbook,
    Sample,
    SimTarget,
    TestContext,
    Threshold,
)
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD, HOLDER, KUBE_STATE
from fleetgen.packs.allocation.common import JOBSET, WORKLOAD, is_rank, runs_rank, with_workload
from fleetgen.packs.hardware.common import (
    OVERHEATED,
    REASONS,
    THROTTLED_SECONDS,
    THROTTLED_SHARE,
    if_recorded,
    vendors_record,
)
from fleetgen.packs.sources.absence import (
    Needed,
    absence_alert,
    absence_cases,
    lacking,
)
from fleetgen.packs.sources.common import with_state
from fleetgen.packs.sources.training.keys import has_training
from fleetgen.promql.text import bracket, quote, substitute
from fleetgen.spec.fleet import Pool

STRAGGLER = Fault(
    "straggler",
    "card",
    {"clock_share": 0.78, "ceiling": 0.3},
    "One card is slow, and its job waits for it.",
    suits=runs_rank,
)
HUNG = Fault(
    "job-hung",
    "pod",
    {"activity": 0.08, "utilization": 1, "ceiling": 0.08},
    "The job hangs in a collective.",
    suits=is_rank,
)
UNLABELLED = Fault("pod-labels-absent", "cluster", {"pod_labels": False}, "kube-state-metrics drops pods' labels.")
JOB_LABEL_DROPPED = Fault(
    "job-label-absent",
    "pod",
    {"owner_kind": "Job"},
    "A Job owns the pod, and kube-state-metrics omits the Job's label.",
)
_IN_JOB = Fault("in-job", "pod", {"labels": {JOBSET: "job"}}, "The pod belongs to a job.")
_JOBS, _PODS_IN_JOB = '{kind!="pod"}', 4
_RANK = f"{WORKLOAD}, node, pod"


def _of_cards(record: str) -> str:
    return f"rank:gpu_card:info * on ($card) group_left () {record}"


def _has_whole_cards(pool: Pool) -> bool:
    """Whether each pod in the pool has its cards to itself. Only then does a card's load say anything of one rank."""
    return not pool.mig and pool.partitions == pool.replicas == 1


def _whole_cards(context: ClusterContext) -> int:
    return sum(pool.cards for pool in context.pools if _has_whole_cards(pool))


def _jobs(context: ClusterContext) -> int:
    return context.pods // _PODS_IN_JOB


def _straggling(context: ClusterContext) -> str:
    explained = [
        *if_recorded(context, THROTTLED_SECONDS, f"rate({THROTTLED_SECONDS}[$window]) > 0"),
        *if_recorded(context, REASONS, f"{REASONS} % 256 >= 32"),
        *if_recorded(context, THROTTLED_SHARE, f"{THROTTLED_SHARE} > 0"),
    ]
    slow = "\nunless on ($card) ".join(["rank:gpu_clock_of_median:ratio < $clock_share", *explained])
    return f"{bracket(slow)}\n* on (namespace) group_left (team) $teams"


def _straggler_cases(test: TestContext) -> Iterator[AlertTest]:
    if test.pool and _has_whole_cards(test.pool):
        slow = STRAGGLER.with_value(0.95 * test["clock_share"])
        yield AlertTest("one card is slow", True, (_IN_JOB, slow), cards=3, labels={"workload": "job"})
        yield AlertTest("heat explains the slow card", False, (_IN_JOB, slow, OVERHEATED), cards=3)
        if vendors_record(test, REASONS):
            braked = with_state(slow, power_brake=1)
            yield AlertTest("the power brake explains the slow card", False, (_IN_JOB, braked), cards=3)
        yield AlertTest("the pod is in no job", False, (slow,), cards=3)


def _hung_cases(test: TestContext) -> Iterator[AlertTest]:
    if test.pool and _has_whole_cards(test.pool):
        yield AlertTest("busy at idle power", True, (_IN_JOB, HUNG.with_value(0.001)), labels={"workload": "job"})
        yield AlertTest("the job works", False, (_IN_JOB,))
        yield AlertTest("the job is idle", False, (_IN_JOB, with_state(HUNG, activity=0)))


def _late_cases(test: TestContext) -> Iterator[AlertTest]:
    namespace = "sample"
    team = test.team.name if test.team else names.NO_TEAM
    for name, fires, gap in (("one rank is late", True, 1.1), ("the ranks are nearly even", False, 0.9)):
        given: dict[str, tuple[float, float]] = {
            f'rank:gpu_utilization:ratio{{namespace="{namespace}", workload="job", node="gpu-node-{rank}", '
            f'pod="job-{rank}"}}': (1, 1 if rank else 1 - gap * test["gap"])
            for rank in range(2)
        }
        given[f'namespace:gpu_team:info{{namespace="{namespace}", team={quote(team)}}}'] = (1, 1)
        yield AlertTest(name, fires, given=given, labels={"pod": "job-0", "team": team})


def _owners(target: SimTarget) -> Iterator[Sample]:
    for pod in target.sim.pods:
        if kind := "Job" if _JOB_NAME in pod.all_labels else pod.state.get("owner_kind"):
            yield {"namespace": pod.namespace, "pod": pod.name, "owner_kind": kind}, 1


# A cluster may have no jobs. But Kubernetes labels every pod of a Job, so such a pod shows whether labels get through.
_JOB_NAME = "batch.kubernetes.io/job-name"
# Volcano's own kind of job is also called Job, and its pods have another label.
_OF_PLAIN_JOBS = f"""\
pod:gpus_allocated:sum and on (namespace, pod) kube_pod_owner{{owner_kind="Job"}}
unless on (namespace, pod) kube_pod_labels{{{names.state_label("volcano.sh/job-name")}!=""}}"""
_NEEDED = (
    Needed("kube_pod_labels"),
    Needed(
        f'kube_pod_labels{{{names.state_label(_JOB_NAME)}!=""}}',
        where=_OF_PLAIN_JOBS,
        name=f"the pod label {_JOB_NAME}",
    ),
)
_STACKS = """\
The last command needs `py-spy` in the pod (install it with `pip install py-spy`), and the container needs the
capability `SYS_PTRACE`. PID is the process of a rank.

```sh
kubectl logs -n NAMESPACE POD --tail=100
kubectl exec -n NAMESPACE POD -- sh -c 'grep -l python /proc/[0-9]*/cmdline'
kubectl exec -n NAMESPACE POD -- py-spy dump --pid PID
```"""

PACK = Pack(
    "training",
    (
        *(STRAGGLER, HUNG, UNLABELLED, JOB_LABEL_DROPPED),
        Metric("kube_pod_owner", KUBE_STATE, ("namespace", "pod", "owner_kind"), lambda context: context.pods, _owners),
        Record(
            "rank:gpu_card:info",
            "1 for each whole card that a job's pod has to itself, with the pod and its `workload`.",
            "group by ($card, namespace, pod, workload) "
            + bracket(with_workload('(pod:gpu_share:ratio{GPU_I_ID=""} == 1)', _JOBS)),
            _whole_cards,
            basis="upper bound",
        ),
        Record(
            "rank:gpu_utilization:ratio",
            "The mean GPU utilization of each pod of a job. A rank that waits for another polls, and so reads high.",
            f"avg by ({_RANK}) ({_of_cards('avg_over_time(gpu:utilization:ratio[$window])')})",
            _whole_cards,
            basis="upper bound",
        ),
        Record(
            "rank:gpu_clock_of_median:ratio",
            "A loaded card's clock as a share of its job's median, in jobs of three or more cards. "
            "Only values under 0.95 are kept.",
            substitute(
                """
                $clocks
                / on ($job) group_left () quantile by ($job) (0.5, $clocks) < 0.95
                and on ($job) count by ($job) (rank:gpu_card:info) >= 3
                """,
                clocks=bracket(_of_cards("(gpu:sm_clock_hertz:max and on ($card) gpu:utilization:ratio > 0.2)")),
                job=WORKLOAD,
            ),
            lambda context: 0,
        ),
        Record(
            "workload:gpu_power_of_limit:max",
            "The highest recent power draw among a job's cards, as a share of the card's limit.",
            f"max by ({WORKLOAD}) ({_of_cards('max_over_time(gpu:power_of_limit:ratio[$window])')})",
            _jobs,
            basis="estimate",
        ),
        Alert(
            "GPUJobStraggler",
            "One card's clock is well below that of its job's other cards, and neither heat nor the power "
            "brake explains it.",
            "info",
            15 * MINUTE,
            _straggling,
            thresholds={
                "clock_share": Threshold(
                    0.85, "The card's clock, as a share of the median of its job's cards.", 0.1, 0.95
                )
            },
            labels=(*CARD, *HOLDER, "workload"),
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} may hold {{ $labels.workload }} back.",
            description="The card runs at {{ $value | humanizePercentage }} of the job's median clock.",
            runbook=Runbook(
                means="One card of the job is slow, and every step waits for its slowest rank. "
                "Pipeline-parallel and expert-parallel jobs, and jobs on mixed GPU models, are uneven by design.",
                affects="The whole job.",
                confirm="Compare the card's clocks, power and throttling with those of the job's other cards.",
                act="Restart the job from a checkpoint without this node, and tell the platform team.",
            ),
            cases=_straggler_cases,
            owner="team",
            dashboard="training",
        ),
        Alert(
            "GPUJobRankLate",
            "One pod of a job has a much lower GPU utilization than the others, which read fully utilized.",
            "info",
            15 * MINUTE,
            substitute(
                """
                (
                  rank:gpu_utilization:ratio
                  < on ($job) group_left () (max by ($job) (rank:gpu_utilization:ratio) > 0.9) - $gap
                )
                * on (namespace) group_left (team) $teams
                """,
                job=WORKLOAD,
            ),
            thresholds={
                "gap": Threshold(0.3, "How far the pod's GPU utilization must be below the job's highest.", 0.05, 0.85)
            },
            labels=("node", *HOLDER, "workload"),
            summary="{{ $labels.pod }} may hold {{ $labels.workload }} back.",
            description="The pod's GPUs are utilized for {{ $value | humanizePercentage }} of the time.",
            runbook=Runbook(
                means="This rank comes late to each collective, and the others poll until it does. "
                "Its host or its data is slow, unless the job gives it less to do by design.",
                affects="The whole job.",
                confirm=_STACKS,
                act="Open the Investigate dashboard for this job, and look at this pod's CPU and storage.",
            ),
            cases=_late_cases,
            owner="team",
            dashboard="training",
        ),
        Alert(
            "GPUJobHung",
            "A job's cards read fully utilized, and none draws more than idle power.",
            "info",
            15 * MINUTE,
            substitute(
                """
                (
                  workload:gpu_power_of_limit:max < $power
                  and on ($job) max by ($job) (rank:gpu_utilization:ratio) > 0.95
                  and on ($job) count by ($job) (rank:gpu_card:info) >= 2
                )
                * on (namespace) group_left (team) $teams
                """,
                job=WORKLOAD,
            ),
            thresholds={
                "power": Threshold(
                    0.22, "The highest power draw among the job's cards, as a share of the card's limit.", 0.13, 0.6
                )
            },
            labels=("namespace", "workload", "team"),
            summary="{{ $labels.namespace }}/{{ $labels.workload }} seems to hang.",
            description="The job's cards read busy, and draw at most {{ $value | humanizePercentage }} of "
            "their power limit.",
            runbook=Runbook(
                means="The job's ranks poll in a collective that will never end: one rank has died, or has called a "
                "different collective.",
                affects="The team pays for the job's GPUs, and gets nothing.",
                confirm="A rank whose stack differs from the others' is the cause. The query "
                f'`pod:gpu_workload:info{{namespace="NAMESPACE", workload="WORKLOAD"}}` lists the pods.\n\n{_STACKS}',
                act="Restart the job from a checkpoint, with `NCCL_DEBUG=WARN` and a time-out on its process group.",
            ),
            cases=_hung_cases,
            owner="team",
            dashboard="training",
        ),
        absence_alert(
            "GPUJobLabelsAbsent",
            "Pods hold GPUs, but kube-state-metrics does not publish the pod labels that group them into jobs.",
            "The list of pods' labels",
            lacking("count(pod:gpus_allocated:sum)", "", _NEEDED),
            (),
            Runbook(
                means="kube-state-metrics publishes only those labels of pods that its allow-list names.",
                affects="Each pod counts as a job of its own, so no straggler or hang is found.",
                confirm="```sh\n"
                "kubectl get deployment -A -l app.kubernetes.io/name=kube-state-metrics -o yaml | grep allowlist\n```",
                act="Give kube-state-metrics the `pods=[...]` entry that the output's README or values name.",
            ),
            lambda test: absence_cases(UNLABELLED, JOB_LABEL_DROPPED),
            dashboard="training",
        ),
        Evidence("GPUJobStraggler", "compute", "pod", 58, "Restart the job without the slow card's node."),
        Evidence("GPUJobHung", "compute", "workload", 20, "Dump each rank's stack, then restart from a checkpoint."),
    ),
    enabled=has_training,
)
