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


DIAGNOSE = """\
On the drained node, `dcgmi diag -r 3` tests the cards in about 15 minutes, and `nvidia-bug-report.sh` collects what
the vendor will ask for."""


def smi(*commands: str) -> str:
    """A runbook step that says where `nvidia-smi` runs, and then gives these commands."""
    return "\n".join([SMI, "", "```sh", *commands, "```"])
