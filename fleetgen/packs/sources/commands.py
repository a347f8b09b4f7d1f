"""The commands that the sources' runbooks share, each with what must be installed before it works."""

from __future__ import annotations

NODE_EXPORTER_POD = """\
```sh
kubectl get pods -A -o wide --field-selector spec.nodeName=NODE \\
  -l 'app.kubernetes.io/name in (prometheus-node-exporter, node-exporter)'
kubectl logs -n STACK_NAMESPACE EXPORTER_POD --tail=50
```"""
PODS_ON_NODE = """\
These pods run on the node:

```sh
kubectl get pods -A --field-selector spec.nodeName=NODE
```"""
_HOST_SHELL = "kubectl debug node/NODE -it --profile=sysadmin --image=busybox -- chroot /host"


def on_host(commands: str, install: str = "") -> str:
    """A runbook's step on a node's host. `install` names the packages that the commands need there."""
    first = f" If the host lacks them, first install {install}." if install else ""
    return (
        f"Open a root shell on the host, over SSH or with `{_HOST_SHELL}` (kubectl 1.30 or later), and run these "
        f"commands.{first}\n\n```sh\n{commands}\n```"
    )
