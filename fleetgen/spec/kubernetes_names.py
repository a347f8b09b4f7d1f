"""Finds names that the schema accepts, and that Helm or Kubernetes would refuse when the output is installed.

Most get a warning, because the output may not use the name, or may work without the one object that is refused.
"""

from __future__ import annotations

import re

from fleetgen.problems import Check
from fleetgen.spec.value import Value

MAX_RELEASE_LENGTH = 53

LONG_RELEASE = Check("stack/long-release", f"Helm refuses a release name of more than {MAX_RELEASE_LENGTH} characters.")
REFUSED_NAME = Check(
    "spec/refused-name",
    "Helm or Kubernetes refuses this name, so the part of the output that uses it cannot be installed.",
    warning=True,
)

_SUBDOMAIN = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_SUBDOMAIN_SHAPE = "lower-case letters, digits and `-`, in dotted parts that start and end with a letter or digit"
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")


def check_object_name(value: Value, kind: str) -> None:
    """Warns if no Kubernetes object of this kind can have the name."""
    if value.scalar and not _SUBDOMAIN.fullmatch(value.scalar):
        value.report(REFUSED_NAME, f"Kubernetes allows no {kind} called `{value.scalar}`", f"Use {_SUBDOMAIN_SHAPE}.")


def check_label_key(key: str, value: Value, *, at_key: bool) -> None:
    """Warns if the prefix of a label's, annotation's or taint's key is not a domain name."""
    prefix, slash, _ = key.partition("/")
    if slash and not _SUBDOMAIN.fullmatch(prefix):
        cause = f"Kubernetes refuses the key `{key}`, because `{prefix}` is not a domain name"
        value.report(REFUSED_NAME, cause, f"Before the slash, use {_SUBDOMAIN_SHAPE}.", key=at_key)


def check_product_label(model: Value, label: str, product: str) -> None:
    """Warns if a pool selects its nodes by a model name that cannot be the value of a label."""
    if not _LABEL_VALUE.fullmatch(product):
        cause = (
            f"no node can have `{label}: {product}`, which the pool selects: a label's value has at most 63 "
            "characters, and starts and ends with a letter or digit"
        )
        model.report(REFUSED_NAME, cause, "Give the pool a `selector` with labels that its nodes have.")


def check_ingress_host(url: Value) -> None:
    """Warns if the URL's host cannot be the host of an Ingress rule."""
    host = re.sub(r":[0-9]*$", "", url.scalar.split("/")[2])
    if not _SUBDOMAIN.fullmatch(host) or re.fullmatch(r"[0-9]+(\.[0-9]+){3}", host):
        cause = f"Kubernetes refuses an Ingress for the host `{host}`"
        url.report(REFUSED_NAME, cause, f"Give a DNS name and not an IP address. Use {_SUBDOMAIN_SHAPE}.")


def check_release(release: Value, managed: bool) -> None:
    """Checks the name of the stack's Helm release.

    An existing stack that something other than Helm installed may have any `release` label, so it gets only a warning.
    """
    name = release.scalar
    if len(name) > MAX_RELEASE_LENGTH:
        cause = f"`release` has {len(name)} characters, and Helm takes at most {MAX_RELEASE_LENGTH}"
        if managed:
            release.report(LONG_RELEASE, cause, "Shorten it.")
        else:
            fix = "Give the name that `helm list` shows. If this is only a label, put it in `stack.labels`."
            release.report(REFUSED_NAME, f"{cause}, so the `helm upgrade` in the output's README would fail", fix)
    elif managed and name[:1].isdigit():
        cause = (
            f"the chart's Services would start with `{name}`, and by default Kubernetes 1.34 and earlier refuse a "
            "Service whose name starts with a digit"
        )
        release.report(REFUSED_NAME, cause, "Start the name with a letter.")
