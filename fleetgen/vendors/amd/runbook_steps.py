"""Steps that several runbooks have in common. Each works with AMD's GPU Operator and with the exporter's own chart."""

# The operator's pods and those of the exporter's own chart have no label in common.
_FIND_POD = "kubectl get pods -A -o wide --field-selector spec.nodeName=NODE | grep metrics-exporter"

SMI = f"""\
`amd-smi` is in the image of AMD's exporter, so open a shell in the node's exporter pod:

```sh
{_FIND_POD}
kubectl exec -it -n GPU_NAMESPACE EXPORTER_POD -- bash
```

If that pod does not run, log in to the node as root, where the program comes with ROCm's package `amd-smi-lib`. \
In either shell:"""

EXPORTER_POD = f"""\
```sh
{_FIND_POD}
kubectl describe pod -n GPU_NAMESPACE EXPORTER_POD
kubectl logs -n GPU_NAMESPACE EXPORTER_POD --all-containers --tail=50
```"""

KERNEL_LOG = "On the host, `dmesg -T | grep -i amdgpu` shows what the driver has logged."

RESET = """\
Reset a card by rebooting its drained node. `amd-smi reset --gpureset` is no short cut: it resets all the cards that \
XGMI links together."""


def smi(*commands: str) -> str:
    """A runbook step that says where `amd-smi` runs, and then gives these commands."""
    return "\n".join([SMI, "", "```sh", *commands, "```"])
