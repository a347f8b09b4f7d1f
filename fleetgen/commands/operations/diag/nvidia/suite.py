"""The images, commands and pods of NVIDIA's checks.

A pod requests no GPU, since a device plugin withdraws a faulty card, and a request may stand for only a share of one.
It gets the cards as the GPU Operator's own DCGM pod does.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleetgen.commands.operations.cluster import KubeObject
from fleetgen.commands.operations.diag.nvidia import nccl_results
from fleetgen.commands.operations.diag.nvidia.dcgm_results import read_diagnostic
from fleetgen.commands.operations.diag.request import CheckPod, CheckRequest, Suite
from fleetgen.commands.operations.diag.verdicts import DIAG, NCCL, CheckVerdict
from fleetgen.durations import HOUR, MINUTE
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.raw import NO_VALUES, RawValues
from fleetgen.targets.placement import mirrored
from fleetgen.vendors.nvidia.exporter.versions import EXPORTER_OF_OPERATOR
from fleetgen.vendors.nvidia.labels import COUNT_LABEL, DEPLOY_DRA_EXPORTER_LABEL, PRODUCT_LABEL
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

_REPOSITORY = "nvcr.io/nvidia/cloud-native"
_TAGS = {  # `dcgm.version` in each release of the operator's chart, oldest first
    "v24.9.1": "3.3.9-1-ubuntu22.04",
    "v24.9.2": "3.3.9-1-ubuntu22.04",
    "v25.3.0": "4.1.1-2-ubuntu22.04",
    "v25.3.3": "4.3.1-1-ubuntu22.04",
    "v25.3.4": "4.3.1-1-ubuntu22.04",
    "v25.10.0": "4.4.1-2-ubuntu22.04",
    "v25.10.1": "4.4.2-1-ubuntu22.04",
    "v26.3.0": "4.5.2-1-ubuntu22.04",
    "v26.3.1": "4.5.2-1-ubuntu22.04",
    "v26.3.2": "4.5.2-1-ubuntu22.04",
    "v26.3.3": "4.5.2-1-ubuntu22.04",
    "v26.7.0": "4.6.0-1-ubuntu24.04",
}
# DCGM's image has no nccl-tests, and skips its own NCCL test without them.
_NCCL_IMAGE = "ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu24.04-nccl2.30.4-1-2eedd7c"
_TIMEOUTS = {1: 5 * MINUTE, 2: 15 * MINUTE, 3: HOUR, 4: 4 * HOUR}  # at least twice what each level should take
_PULLING = 20 * MINUTE
_CONTAINER, _CLAIM, _DEVICES = "check", "fleetgen-check-gpus", "NVIDIA_VISIBLE_DEVICES"
_BY_RUNTIME, _BY_NRI, _BY_CLAIM, _BY_GKE = "runtime", "nri", "claim", "gke"


def _setting(values: RawValues, path: str, default: str = "") -> str:
    found = values.last(path)
    return str(found.scalar) if found and found.scalar else default


def _configure(request: CheckRequest, cluster: Cluster, registry: str | None) -> CheckRequest:
    exporter = dcgm_settings(cluster)
    operator = exporter.raw if exporter.install == "operator" else NO_VALUES
    tag_of_exporter = {EXPORTER_OF_OPERATOR[release]: tag for release, tag in _TAGS.items()}
    tag = _TAGS.get(exporter.operator_version or "") or tag_of_exporter[exporter.versions[-1]]
    tag = _setting(operator, "dcgm.version", tag)
    repository = _setting(operator, "dcgm.repository", _REPOSITORY)
    if registry and repository == _REPOSITORY:
        repository = mirrored(repository, registry)
    image = f"{repository}/{_setting(operator, 'dcgm.image', 'dcgm')}"
    if exporter.gke_plugin:
        access, runtime_class = _BY_GKE, ""
    elif exporter.dra_mode:
        access, runtime_class = _BY_CLAIM, ""
    elif _setting(operator, "cdi.nriPluginEnabled"):
        access, runtime_class = _BY_NRI, ""
    elif exporter.install == "operator":
        access, runtime_class = _BY_RUNTIME, _setting(operator, "operator.runtimeClass", "nvidia")
    else:
        access, runtime_class = _BY_RUNTIME, _setting(exporter.raw, "runtimeClassName")
    secrets = [
        str(entry["name"].scalar if entry.entries else entry.scalar)
        for path in ("dcgm.imagePullSecrets", "dcgmExporter.imagePullSecrets", "imagePullSecrets")
        for entry in exporter.raw.entries(path)
    ]
    return replace(
        request,
        namespace=exporter.namespace,
        image=f"{image}@{tag}" if tag.startswith("sha256:") else f"{image}:{tag}",
        communication_image=mirrored(_NCCL_IMAGE, registry) if registry else _NCCL_IMAGE,
        pull_secrets=tuple(dict.fromkeys([*request.pull_secrets, *secrets])),
        access=access,
        runtime_class=runtime_class,
    )


def _for_node(request: CheckRequest, labels: Mapping[str, str]) -> CheckRequest:
    if labels.get(DEPLOY_DRA_EXPORTER_LABEL):  # the operator is in DRA mode, which a spec may not show
        request = replace(request, access=_BY_CLAIM, runtime_class="")
    count = labels.get(COUNT_LABEL, "")
    if re.fullmatch("[0-9]{1,2}", count) and "-MIG-" not in labels.get(PRODUCT_LABEL, ""):
        return replace(request, cards=max(request.cards, int(count)))
    return request


def _pod(check: str, request: CheckRequest) -> CheckPod:
    environment = {} if request.access in (_BY_CLAIM, _BY_GKE) else {_DEVICES: "all"}
    mounts: list[KubeObject] = []
    volumes: list[KubeObject] = []
    if check == DIAG:
        image, timeout = request.image, _TIMEOUTS[request.level]
        command = ["sh", "-c", f"nv-hostengine && exec dcgmi diag -r {request.level} -j -t {timeout}"]
    else:
        image, timeout = request.communication_image, 10 * MINUTE
        command = ["/opt/nccl_tests/build/all_reduce_perf", "-b", "512M", "-e", "8G", "-f", "2"]
        command += ["-g", str(request.cards), "-c", "1", "-T", "120"]
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        mounts.append({"name": "shm", "mountPath": "/dev/shm"})
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory"}})
    if request.access == _BY_GKE:
        mounts.append({"name": "driver", "mountPath": "/usr/local/nvidia", "readOnly": True})
        volumes.append({"name": "driver", "hostPath": {"path": "/home/kubernetes/bin/nvidia", "type": "Directory"}})
    claimed = request.access == _BY_CLAIM
    container = {
        "name": _CONTAINER,
        "image": image,
        "command": command,
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "securityContext": {"privileged": True},
        "volumeMounts": mounts,
        "resources": claimed and {"claims": [{"name": "gpus"}]},
    }
    spec = {
        "runtimeClassName": request.runtime_class,
        "resourceClaims": claimed and [{"name": "gpus", "resourceClaimTemplateName": _CLAIM}],
        "containers": [_filled(container)],
        "volumes": volumes,
    }
    by_nri = {f"nvidia.cdi.k8s.io/container.{_CONTAINER}": "management.nvidia.com/gpu=all"}
    needs = [_claim_template(request.namespace)] if claimed else []
    return CheckPod(_filled(spec), timeout + _PULLING, by_nri if request.access == _BY_NRI else {}, needs)


def _filled(fields: Mapping[str, Any]) -> KubeObject:
    return {key: value for key, value in fields.items() if value}


def _claim_template(namespace: str) -> KubeObject:
    """A claim of all the node's cards, even those that the driver has tainted."""
    every_card = {
        "deviceClassName": NVIDIA.dra_driver,
        "allocationMode": "All",
        "adminAccess": True,
        "tolerations": [{"operator": "Exists"}],
    }
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": _CLAIM, "namespace": namespace},
        "spec": {"spec": {"devices": {"requests": [{"name": "gpus", "exactly": every_card}]}}},
    }


def _read(check: str, text: str, exit_status: int | None, request: CheckRequest) -> CheckVerdict:
    if check == DIAG:
        return read_diagnostic(text, exit_status, request.level, request.cards)
    return nccl_results.read_all_reduce(text, exit_status, request.cards, request.min_bus_bandwidth)


def _check_of(text: str) -> str:
    return NCCL if nccl_results.SIGNS.search(text) and '"DCGM ' not in text else DIAG


SUITE = Suite(_configure, _for_node, _pod, _read, _check_of, _DEVICES)
