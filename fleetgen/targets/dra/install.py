"""The DRA exporter's file, its Kubernetes objects, and its step in the output's README."""

from __future__ import annotations

import math
from collections.abc import Iterator

from fleetgen import names
from fleetgen.model import ClusterContext
from fleetgen.model.dra_exporter import NAME, POD_LABELS, PORT_NAME, dra_pools
from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact, Data, Manifest, OutputFile, Script, Step
from fleetgen.targets.dra.script_text import script_text
from fleetgen.targets.kubernetes import cluster_rights, kube_object

_IMAGE = "docker.io/library/python:3.13.11-slim"
_FILE = "dra-exporter.py"
_MOUNT = "/etc/fleetgen"
_PORT = 8080
_NOBODY = 65534
_BASE_MIB, _MIB_PER_DEVICE = 40, 0.005  # from benchmarks/dra_exporter.py, with a claim on every device


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for context in (cluster.context for cluster in plan.clusters if dra_pools(cluster.context)):
        namespace = context.cluster.stack.namespace
        script = Script(f"{names.folder(context.name)}/{_FILE}", script_text(context))
        config_map = kube_object("v1", "ConfigMap", NAME, namespace, {}, data={_FILE: OutputFile(script.path)})
        yield script
        yield Manifest(
            context.name, "dra-exporter.yaml", (*_account(namespace), config_map, _deployment(context, script))
        )
        text = (
            f"The cluster's manifests run `{script.path}`, which counts the GPUs of Dynamic Resource Allocation. "
            "They include a ClusterRole that can only read ResourceSlices, ResourceClaims and DeviceClasses, so "
            "applying them takes the right to create one. The log says what the exporter has listed, or why it cannot."
        )
        commands = (f"kubectl {verb} --namespace {namespace} deployment/{NAME}" for verb in ("rollout status", "logs"))
        yield Step(context.name, 45, "Check the DRA exporter", text, tuple(commands))


def _account(namespace: str) -> Iterator[Data]:
    rule = {
        "apiGroups": ["resource.k8s.io"],
        "resources": ["resourceslices", "resourceclaims", "deviceclasses"],
        "verbs": ["list", "watch"],
    }
    yield kube_object("v1", "ServiceAccount", NAME, namespace, {})
    yield from cluster_rights(NAME, [rule], NAME, namespace)


def _deployment(context: ClusterContext, script: Script) -> Data:
    devices = sum(pool.cards * pool.devices_per_card for pool in dra_pools(context))
    memory_mib = 16 * math.ceil((_BASE_MIB + _MIB_PER_DEVICE * devices) / 16)
    # /healthz answers while the API server is away, so the pod stays a target and can report that.
    probe = {"httpGet": {"path": "/healthz", "port": PORT_NAME}, "timeoutSeconds": 5}
    container = {
        "name": "exporter",
        "image": _IMAGE,
        "command": ["python3", "-I", f"{_MOUNT}/{_FILE}", f"--listen=:{_PORT}"],
        "ports": [{"name": PORT_NAME, "containerPort": _PORT}],
        "readinessProbe": probe,
        "livenessProbe": {**probe, "periodSeconds": 30},
        "resources": {"requests": {"cpu": "20m", "memory": f"{memory_mib}Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "script", "mountPath": _MOUNT, "readOnly": True}],
    }
    pod = {
        "serviceAccountName": NAME,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "script", "configMap": {"name": NAME}}],
    }
    metadata = {"labels": POD_LABELS, "annotations": {"checksum/script": names.digest(script.text)}}
    spec = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},  # two pods at once would double a plain sum of their series
        "selector": {"matchLabels": POD_LABELS},
        "template": {"metadata": metadata, "spec": pod},
    }
    return kube_object("apps/v1", "Deployment", NAME, context.cluster.stack.namespace, POD_LABELS, spec=spec)
