"""Adds to the played series what the suite's exporters do not model: noise, init containers and unprofiled cards."""

import re

from tests.conformance.spoiled.placements import DELAY, INIT_CONTAINER, UNPROFILED


def scraped(played):
    """Yields each series' labels, as sorted pairs, and its {minute: value}. The rules start at minute 0."""
    for selector, values in played.items():
        labels = dict(re.findall(r'(\w+)="([^"]*)"', selector))
        name, points = labels["__name__"], {minute - DELAY: value for minute, value in values.items()}
        if name.startswith("DCGM_FI_PROF_"):
            if labels["node"] == UNPROFILED:
                continue
            # Without noise, a delayed reading could be caught as a frozen one.
            points = {minute: value * (1 + minute % 7 / 10_000) for minute, value in points.items()}
        if name.startswith("kube_pod_container_") and labels["container"] == INIT_CONTAINER:
            labels["__name__"] = name.replace("_container_", "_init_container_")
        yield tuple(sorted(labels.items())), points
