"""The Alloy components for which the chart has no feature: scrapes of devices, and the gateway's relay of the log.

Alloy reads ScrapeConfig objects only as an experiment, and without Kubernetes' discovery of nodes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fleetgen.durations import format_duration
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Addresses, Nodes, Relabel
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.scrapes import PlannedScrape
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.sections.alloy import DESTINATION_NAME, GATEWAY, KERNEL_LOG, OTLP, KernelLog, destination_of
from fleetgen.targets.alloy.syntax import Expression, block, identifier, rules

LOG_PORT = 3100


def device_scrapes(cluster: ClusterPlan) -> list[PlannedScrape]:
    """The scrapes whose targets are not pods."""
    return [scrape for scrape in cluster.scrapes if isinstance(scrape.declared.discovery, Nodes | Addresses)]


def configuration(cluster: ClusterPlan) -> str:
    """What the collector's configuration needs beyond what the chart writes. It may be empty."""
    context, scrapes = cluster.context, device_scrapes(cluster)
    relayed = KERNEL_LOG.of(context.cluster) if GATEWAY.of(context.cluster) else None
    keys = [key for scrape in scrapes for key in (scrape.declared.ca, *(scrape.declared.login or ())) if key]
    keys += relayed.auth.values() if relayed else ()
    blocks = [
        *_secrets(context, keys),
        *(component for scrape in scrapes for component in _scrape(context, scrape)),
        *(_log_relay(relayed) if relayed else ()),
    ]
    return "".join(f"{component}\n\n" for component in blocks).removesuffix("\n")


def _secret_label(name: str) -> str:
    return identifier(f"secret-{name}")


def _secrets(context: ClusterContext, keys: Iterable[SecretKey]) -> Iterator[str]:
    for name in sorted({key.secret for key in keys}):
        yield block(
            "remote.kubernetes.secret", _secret_label(name), name=name, namespace=context.cluster.stack.namespace
        )


def _read(key: SecretKey | None, *, as_text: bool = False) -> Expression | None:
    """A Secret's key as a value. Alloy passes a secret to a setting that takes text only if it is told to."""
    if not key:
        return None
    value = f'remote.kubernetes.secret.{_secret_label(key.secret)}.data["{key.key}"]'
    return Expression(f"convert.nonsensitive({value})" if as_text else value)


def _login(username: SecretKey | None = None, password: SecretKey | None = None) -> str:
    return block("basic_auth", username=_read(username, as_text=True), password=_read(password))


def _scrape(context: ClusterContext, scrape: PlannedScrape) -> Iterator[str]:
    declared, label = scrape.declared, identifier(scrape.name)
    targets: object
    if isinstance(declared.discovery, Addresses):
        targets = [{"__address__": address, **labels} for address, labels in declared.discovery.labels.items()]
    else:
        found = []
        for index, vendor in enumerate(context.cluster.vendors):
            selector = block("selectors", role="node", label=f"{vendor.present_label}=true")
            yield block("discovery.kubernetes", f"{label}_{index}", selector, role="node")
            found.append(f"discovery.kubernetes.{label}_{index}.targets")
        targets = Expression(found[0] if len(found) == 1 else f"array.concat({', '.join(found)})")
    yield block("discovery.relabel", label, *rules(scrape.relabelings), targets=targets)
    # It has no `sample_limit`, which Alloy would apply before the keep-list.
    yield block(
        "prometheus.scrape",
        label,
        _login(*(declared.login or ())),
        block("tls_config", ca_pem=_read(declared.ca, as_text=True), insecure_skip_verify=not declared.verify or None),
        block("clustering", enabled=True),
        targets=Expression(f"discovery.relabel.{label}.output"),
        scheme="https" if declared.https else None,
        metrics_path=declared.path,
        params=dict(declared.params) or None,
        scrape_interval=format_duration(scrape.interval),
        scrape_timeout=format_duration(scrape.timeout),
        forward_to=[Expression(f"prometheus.relabel.{label}.receiver")],
    )
    receiver = "otelcol.receiver.prometheus" if destination_of(context.cluster).protocol == OTLP else None
    destination = Expression(f"{receiver or 'prometheus.remote_write'}.{DESTINATION_NAME}.receiver")
    yield block(
        "prometheus.relabel", label, *rules(map(_sparing_up, scrape.metric_relabelings)), forward_to=[destination]
    )


def _sparing_up(step: Relabel) -> Relabel:
    """The step, changed to keep `up` and its like, which Alloy relabels and Prometheus does not."""
    if (step.action, step.source_labels) != ("keep", ("__name__",)):
        return step
    return Relabel.keep("__name__", "|".join((step.regex, *OF_EVERY_TARGET)))


def _log_relay(log: KernelLog) -> Iterator[str]:
    label = identifier("relay")
    yield block(
        "loki.source.api",
        label,
        block("http", listen_address="0.0.0.0", listen_port=LOG_PORT),
        use_incoming_timestamp=True,
        forward_to=[Expression(f"loki.write.{label}.receiver")],
    )
    endpoint = block(
        "endpoint",
        "",
        _login(log.auth.get("username"), log.auth.get("password")),
        block("tls_config", ca_pem=_read(log.auth.get("ca"), as_text=True)),
        url=log.url,
        tenant_id=log.tenant,
        bearer_token=_read(log.auth.get("token")),
    )
    yield block("loki.write", label, endpoint)
