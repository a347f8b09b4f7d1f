"""How each cloud replaces a node, whose hardware its customer cannot touch. A node's `provider_id` tells its cloud."""

from __future__ import annotations

from fleetgen.dataclass import dataclass


@dataclass(frozen=True)
class Cloud:
    title: str
    # A regular expression for the whole `provider_id`. Its groups admit nothing that a shell would expand.
    provider_id: str
    command: str  # `${1}`, `${2}`... stand for those groups, and words in capitals for what a person looks up
    names: tuple[str, ...]  # what the runbook calls each group
    note: str

    @property
    def example(self) -> str:
        command = self.command
        for number, name in enumerate(self.names, 1):
            command = command.replace(f"${{{number}}}", name)
        return command


CLOUDS = (
    Cloud(
        "AWS",
        "aws://[^/]*/([a-z]+(?:-[a-z]+)+-[0-9]+)[a-z0-9-]*/(i-[0-9a-f]+)",
        "aws ec2 terminate-instances --region ${1} --instance-ids ${2}",
        ("REGION", "INSTANCE"),
        "An Auto Scaling group starts another, and Karpenter does once pods wait for one.",
    ),
    Cloud(
        "Google Cloud",
        "gce://([a-z0-9.:-]+)/([a-z0-9-]+)/([a-z0-9-]+)",
        "gcloud compute instances delete ${3} --project ${1} --zone ${2}",
        ("PROJECT", "ZONE", "INSTANCE"),
        "The node pool's instance group makes another. With a reservation, report the host as faulty first.",
    ),
    Cloud(
        "Azure",
        "azure://.*",
        "az aks nodepool delete-machines -g GROUP --cluster-name CLUSTER --nodepool-name POOL --machine-names NODE",
        (),
        "This shrinks the pool. Unless it is autoscaled, restore its size with `az aks nodepool scale`.",
    ),
    Cloud(
        "Oracle Cloud",
        "(?:oci://)?(ocid1[.]instance[.][a-z0-9.-]+)",
        "oci ce node-pool delete-node --node-pool-id POOL --node-id ${1} --is-decrement-size false",
        ("INSTANCE",),
        "The node pool starts another.",
    ),
)

RUNBOOK_SECTION = "\n".join(
    [
        "### On a cloud",
        "",
        "Nobody but the provider can reseat, inspect or replace a part of a cloud's machine. Where the steps above",
        "call for that, drain the node and replace it, which loses its local disks. Give the provider's support the",
        "alert and the machine's id, or the same host may come back. This command prints the id:",
        "",
        "```sh\nkubectl get node NODE -o jsonpath='{.spec.providerID}'\n```",
        "",
        "| Cloud | To replace the node | Then |",
        "|---|---|---|",
        *(f"| {cloud.title} | `{cloud.example}` | {cloud.note} |" for cloud in CLOUDS),
        "",
        "For another provider, or a machine outside a node pool, use the provider's console or its support.",
    ]
)
