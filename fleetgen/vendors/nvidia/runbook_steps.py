"""Steps that several runbooks have in common. Each works with the GPU Operator's driver and with a preinstalled one."""

SMI = """\
`nvidia-smi` runs where the driver is. If the GPU Operator installs the driver, open a shell in the node's driver pod:

```sh
kubectl get pods -A -l app.kubernetes.io/component=nvidia-driver --field-selector spec.nodeName=NODE
kubectl exec -it -n GPU_NAMESPACE DRIVER_POD -- bash
```

If there is no such pod, the driver is the host's. Log in to the node as root or, with kubectl 1.30 or later, run
`kubectl debug node/NODE -it --profile=sysadmin --image=busybox -- chroot /host`. On GKE, then add
`/home/kubernetes/bin/nvidia/bin` to `PATH`. In either shell:"""

# The operator's pods and those of the exporter's own chart have no label in common.
EXPORTER_POD = """\
```sh
kubectl get pods -A -o wide --field-selector spec.nodeName=NODE | grep dcgm-exporter
kubectl describe pod -n GPU_NAMESPACE EXPORTER_POD
kubectl logs -n GPU_NAMESPACE EXPORTER_POD --tail=50
```"""


def _set_operands(value: str) -> str:
    """A command that sets the node labels on which the GPU Operator's pods that hold a card depend."""
    operands = ("device-plugin", "gpu-feature-discovery", "dcgm-exporter", "dcgm")
    labels = "".join(f" \\\n  nvidia.com/gpu.deploy.{operand}={value}" for operand in operands)
    return f"```sh\nkubectl label node NODE --overwrite{labels}\n```"


RESET = f"""\
A reboot of the drained node resets every card. Reboot if the cluster has no GPU Operator, or its device plugin does
not hand out the node's cards, or the card is older than Ampere or is an A100 with NVSwitch. Otherwise one card can be
reset in a few minutes. A drain leaves the device plugin and the exporter, which hold the card open, so first take them
off the node:

{_set_operands("paused-for-reset")}

Once their pods have gone, reset the card in the shell that has `nvidia-smi`. If the reset is refused, reboot.

```sh
nvidia-smi -i UUID -pm 0
nvidia-smi -i UUID --gpu-reset
nvidia-smi -i UUID -pm 1
```

Whatever the outcome, bring the pods back:

{_set_operands("true")}"""

DIAGNOSE = """\
To run the cards' diagnostics by hand, which takes about 15 minutes, use `dcgmi`. Neither the GPU Operator nor the
exporter installs it. With the GPU Operator, run it from NVIDIA's DCGM image, in the operator's namespace:

```sh
kubectl run dcgm-diag -n GPU_NAMESPACE --rm -it --restart=Never --privileged --pod-running-timeout=15m \\
  --image=nvcr.io/nvidia/cloud-native/dcgm:4.6.0-1-ubuntu24.04 --env=NVIDIA_VISIBLE_DEVICES=all \\
  --overrides='{"apiVersion": "v1", "spec": {"nodeName": "NODE", "runtimeClassName": "nvidia"}}' \\
  --command -- sh -c 'nv-hostengine && dcgmi diag -r 3'
```

The operator's DRA mode has no such runtime class. There, set its `dcgm.enabled`, and run `dcgmi diag -r 3` in the
node's `nvidia-dcgm-dra` pod.

Without the operator, install NVIDIA's package `datacenter-gpu-manager-4-cuda12` on the host (or `-cuda13`, to match the
driver), and run the quoted command there.

`nvidia-bug-report.sh` collects what the vendor will ask for. Run it on the host or, if the GPU Operator installs the
driver, in the node's driver pod:

```sh
kubectl get pods -A -l app.kubernetes.io/component=nvidia-driver --field-selector spec.nodeName=NODE
```"""

AFTER_XID_119 = """\
If the kernel's log has XID 119, drain the node and reboot it. After that XID, DCGM 4 can stop reading every card
of the node, sound ones too, and resetting the card does not bring them back."""


def smi(*commands: str) -> str:
    """A runbook step that says where `nvidia-smi` runs, and then gives these commands."""
    return "\n".join([SMI, "", "```sh", *commands, "```"])
