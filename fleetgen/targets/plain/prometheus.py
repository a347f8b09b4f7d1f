"""A cluster's `prometheus.yml`, and the README's step that runs it."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.budget.sizing import cluster_sizing
from fleetgen.durations import format_duration
from fleetgen.model.plain import PROMETHEUS_ACCOUNT, PROMETHEUS_FILE
from fleetgen.model.storage import service_url
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.plain import PLAIN, split_url
from fleetgen.spec.sections.receivers import WATCHDOG
from fleetgen.targets.artifacts import Artifact, Data, DataFile, SecretUse, Step
from fleetgen.targets.plain.rights import account_of
from fleetgen.targets.plain.scrapes import scrape_configs
from fleetgen.targets.plain.secrets import SecretFiles
from fleetgen.targets.prometheus.configuration import remote_write_config
from fleetgen.targets.stores import write_endpoint

_WATCHDOG_FILE = "rules/watchdog.yaml"
_LONGEST_TIMEOUT = 30  # seconds


def artifacts(plan: Plan, cluster: ClusterPlan) -> Iterator[Artifact]:
    settings, folder = PLAIN.of(cluster.context.cluster), names.folder(cluster.name)
    secrets = SecretFiles(settings.secrets_folder)
    config = {
        "global": {
            "scrape_interval": format_duration(plan.fleet.interval),
            "scrape_timeout": format_duration(min(plan.fleet.interval, _LONGEST_TIMEOUT)),
            "external_labels": {"cluster": cluster.name},
        },
        "rule_files": [*_rule_files(plan, cluster), *settings.rule_files],
        "alerting": {"alertmanagers": list(_alertmanagers(cluster))},
        "scrape_config_files": list(settings.scrape_config_files),
        "scrape_configs": list(map(_in_reading_order, scrape_configs(cluster, secrets))),
        "remote_write": list(_remote_writes(plan, cluster, secrets)),
    }
    yield DataFile(f"{folder}/{PROMETHEUS_FILE}", {key: value for key, value in config.items() if value})
    if WATCHDOG.of(plan.fleet):
        yield DataFile(f"{folder}/{_WATCHDOG_FILE}", _watchdog(plan, cluster))
    yield _step(plan, cluster, secrets)
    for key, purposes in secrets.used.items():
        if key.secret != PROMETHEUS_ACCOUNT:  # that token is a file of a Prometheus that runs outside the cluster
            yield from (SecretUse(cluster.name, cluster.context.cluster.stack.namespace, key, use) for use in purposes)


def _in_reading_order(job: Data) -> Data:
    """The job with its relabeling last, and without empty lists."""
    entries = sorted(job.items(), key=lambda entry: entry[0].endswith("relabel_configs"))
    return {key: value for key, value in entries if value != []}


def _rule_files(plan: Plan, cluster: ClusterPlan) -> Iterator[str]:
    """Each file by name, relative to `prometheus.yml`. A glob would also load what an older copy left behind."""
    yield from (f"rules/{group.file}" for group in cluster.groups)
    if WATCHDOG.of(plan.fleet):
        yield _WATCHDOG_FILE
    if not HUB.of(plan.fleet):  # with a hub, this Prometheus would page for each other cluster as silent
        yield from (f"../../{names.folder(None)}/rules/{group.file}" for group in plan.hub.groups)


def _watchdog(plan: Plan, cluster: ClusterPlan) -> Data:
    """The alert that always fires, which kube-prometheus-stack would have brought."""
    rule = {
        "alert": "Watchdog",
        "expr": "vector(1)",
        "labels": {"cluster": cluster.name, "severity": "none"},
        "annotations": {"summary": "This alert always fires. If it stops, no other alert gets through either."},
    }
    group = {"name": names.group_name("watchdog"), "interval": format_duration(plan.fleet.interval), "rules": [rule]}
    return {"groups": [group]}


def alertmanager_urls(cluster: ClusterPlan) -> tuple[str, ...]:
    default = service_url("alertmanager", cluster.context.cluster.stack.namespace, 9093)
    return PLAIN.of(cluster.context.cluster).alertmanagers or (default,)


def _alertmanagers(cluster: ClusterPlan) -> Iterator[Data]:
    for scheme, address, path in map(split_url, alertmanager_urls(cluster)):
        prefix = {"path_prefix": path} if path else {}
        yield {"scheme": scheme, **prefix, "static_configs": [{"targets": [address]}]}


def _remote_writes(plan: Plan, cluster: ClusterPlan, secrets: SecretFiles) -> Iterator[Data]:
    for write in remote_writes(plan, cluster):
        url, auth, headers = write_endpoint(plan, write, cluster)
        entry = {"name": write.name, "url": url, **secrets.http_settings(auth, "the hub" if write.to else "the store")}
        entry |= {"headers": headers} if headers else {}
        entry |= {} if write.to else {"queue_config": {"retry_on_http_429": True}}
        yield entry | {"metadata_config": {"send": False}} | remote_write_config(write)


def _step(plan: Plan, cluster: ClusterPlan, secrets: SecretFiles) -> Step:
    settings, folder = PLAIN.of(cluster.context.cluster), names.folder(cluster.name)
    sizing, namespace = cluster_sizing(cluster), cluster.context.cluster.stack.namespace
    folders = f"`{folder}/`" if HUB.of(plan.fleet) else f"`{folder}/` and `{names.folder(None)}/rules/`"
    account = f"the service account `{account_of(cluster)}` in `{namespace}`"
    who = f"It runs in the cluster, as {account}."
    if settings.kubeconfig:
        who = (
            f"It reads `{settings.kubeconfig}`, which must log in as {account}, and it must reach the pods' addresses."
        )
    storage_class = deploy_settings(plan.fleet, cluster.context.cluster).storage_class
    paragraphs = [
        f"Give Prometheus 2.53 or later {folders}, laid out as here: `{PROMETHEUS_FILE}` names its rule files by "
        f"relative paths. {who} It needs about {sizing.memory_mib:,} MiB of memory and a volume of "
        f"{sizing.volume_gib:,} GiB{f' of the class `{storage_class}`' if storage_class else ''}.",
        f"**`{PROMETHEUS_FILE}` takes the place of yours.** Name the files with your own jobs and rules in "
        "`stack.plain.scrape_config_files` and `stack.plain.rule_files`. After an update, send Prometheus a SIGHUP.",
    ]
    if secrets.used:
        paragraphs += ["It reads these files. In a pod, mount each Secret at its folder.", "\n".join(secrets.rows())]
    commands = (
        f"promtool check config {folder}/{PROMETHEUS_FILE}  # where Prometheus runs, to find each file that is missing",
        f"prometheus --config.file={folder}/{PROMETHEUS_FILE} --storage.tsdb.path=DATA_FOLDER \\\n"
        f"  --storage.tsdb.retention.time={format_duration(sizing.retention)}",
    )
    return Step(cluster.name, 50, "Run Prometheus", "\n\n".join(paragraphs), commands)
