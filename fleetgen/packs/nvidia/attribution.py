"""Which pod dcgm-exporter sees on each card or MIG instance, and how active that card or instance is."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model import ClusterContext, Pack, Record
from fleetgen.model.rules import VendorSteps
from fleetgen.packs.allocation.providers import holder_records
from fleetgen.problems import Check, Problem
from fleetgen.promql.text import substitute
from fleetgen.vendors.nvidia.exporter.series import device_count, holder_count, measured_pools
from fleetgen.vendors.nvidia.runbook_steps import smi
from fleetgen.vendors.nvidia.vendor import NVIDIA, nvidia_pools

NO_PROFILING = Check(
    "hardware/no-profiling",
    "`GPU_UTIL` reads 100% for the smallest kernel, so busy time is overstated on cards that have nothing better.",
    warning=True,
)

# A monitor that does not honour the exporter's labels puts the exporter's own pod on every card.
_DEVICES_HELD = """
    (
      count by ($device, namespace, pod) (
        group by ($device, namespace, pod, container, vgpu) (
          DCGM_FI_DEV_POWER_USAGE{$exporter, pod!~"|.*dcgm-exporter.*", GPU_I_ID=""}
          or on (node) DCGM_FI_DEV_FB_USED{$exporter, pod!~"|.*dcgm-exporter.*", GPU_I_ID=""}
        )
      )
      or
      count by ($device, namespace, pod) (
        group by ($device, namespace, pod, container, vgpu) (
          DCGM_FI_DEV_POWER_USAGE{$exporter, pod!~"|.*dcgm-exporter.*", GPU_I_ID!=""}
          or on (node) DCGM_FI_DEV_FB_USED{$exporter, pod!~"|.*dcgm-exporter.*", GPU_I_ID!=""}
        )
      )
      * on ($device) group_left () slice:gpu_share:ratio
    )
    """


def _pod_share(context: ClusterContext) -> str:
    """Each device's share of its card, over the node's replicas unless the pod holds a resource that is not shared."""
    template = "$held\n/ on (node) group_left () node:gpu_replicas:max"
    if any(
        pool.plugin_replicas > 1 and pool.shared_resource != NVIDIA.resource for pool in nvidia_pools(context.cluster)
    ):
        template = """
            $held
            and on ($pod) (
              kube_pod_container_resource_requests{$gpu_resource}
              and on (node, resource) node:gpu_device_share:ratio{shared="false"}
            )
            or
            $held
            / on (node) group_left () node:gpu_replicas:max
            """
    return substitute(template, held=substitute(_DEVICES_HELD))


def _problems(context: ClusterContext) -> Iterator[Problem]:
    for pool in measured_pools(context.cluster):
        if unprofiled := [model.product for model in pool.models if not model.profiling]:
            cause = (
                f"{', '.join(unprofiled)} has no profiling fields, so `{pool.name}` is measured by GPU_UTIL, "
                "not SM activity"
            )
            yield NO_PROFILING(
                pool.at, cause, "No change is needed. Expect no SM activity or occupancy for these cards."
            )


PACK = Pack(
    "pod-attribution",
    (
        VendorSteps(
            ("GPUUsedWithoutRequest",),
            confirm="The driver lists the processes on each card. "
            + smi("nvidia-smi --query-compute-apps=gpu_uuid,pid,process_name,used_memory --format=csv")
            + "\n\nOn the host, `cat /proc/PID/cgroup` gives the uid of a process's pod, if it is in one.",
            act="A container gets every card without a request if its image sets `NVIDIA_VISIBLE_DEVICES=all`, as "
            "CUDA's images do. Setting that variable to `void` in the pod takes the cards away.",
        ),
        Record(
            "device:gpu_activity:ratio",
            "The SM activity of a card or MIG instance. For one without profiling, it is the GPU utilization.",
            """
            clamp_max(
              (
                max by ($device) (DCGM_FI_PROF_SM_ACTIVE{$exporter})
                or
                max by ($device) (DCGM_FI_PROF_GR_ENGINE_ACTIVE{$exporter, GPU_I_ID!=""})
                or
                max by ($device) (DCGM_FI_DEV_GPU_UTIL{$exporter, GPU_I_ID=""}) / 100
                unless on ($card) gpu:activity_stuck:info{field="utilization"}
              ) >= 0 <= 1.01,
              1
            )
            unless on ($card) gpu:frozen:info
            unless on ($card) gpu:activity_stuck:info{field="profiling"}
            """,
            device_count,
        ),
        *holder_records(_pod_share, holder_count),
    ),
    problems=_problems,
    vendor=NVIDIA,
    group="holders",
)
