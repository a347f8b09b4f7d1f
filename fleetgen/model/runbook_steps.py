"""Steps that several runbooks have in common."""

SMI = """\
`nvidia-smi` runs on the host or, where the GPU Operator installs the driver, in the node's driver pod:

```sh
kubectl get pods -A -l app.kubernetes.io/component=nvidia-driver --field-selector spec.nodeName=NODE
kubectl exec -it -n GPU_NAMESPACE DRIVER_POD -- bash
```"""

EXPORTER_POD = """\
```sh
kubectl get pods -A -o wide -l app=nvidia-dcgm-exporter --field-selector spec.nodeName=NODE
kubectl describe pod -n GPU_NAMESPACE EXPORTER_POD
kubectl logs -n GPU_NAMESPACE EXPORTER_POD --tail=50
```"""

DRAIN = """\
A drain ends every job on the node, and a distributed job loses its other ranks too. Stop new work first, then see what
would be lost and tell its owners:

```sh
kubectl cordon NODE
kubectl drain NODE --ignore-daemonsets --delete-emptydir-data --dry-run=server
```

The query `pod:gpus_allocated:sum{node="NODE"}` lists the pods that hold its GPUs. When they can go, repeat the drain
without `--dry-run`. Afterwards, `kubectl uncordon NODE`."""

DIAGNOSE = """\
On the drained node, `dcgmi diag -r 3` tests the cards in about 15 minutes, and `nvidia-bug-report.sh` collects what
the vendor will ask for."""


def smi(*commands: str) -> str:
    return "\n".join([SMI, "", "```sh", *commands, "```"])
