"""A model of Prometheus's relabeling, for steps written as the Prometheus Operator's objects spell them."""

import re

from tests.conformance.errors import OutputError


def relabel(labels, steps):
    """Returns the labels that are left after the steps, or None if a step drops the target or the series."""
    for step in steps:
        action = step.get("action", "replace").lower()
        pattern = re.compile(step.get("regex", "(.*)"))
        replacement = re.sub(r"\$\{?(\d+)\}?", r"\\g<\1>", step.get("replacement", "$1"))
        source = step.get("separator", ";").join(labels.get(name, "") for name in step.get("sourceLabels", []))
        match = pattern.fullmatch(source)
        if action in ("keep", "drop"):
            if bool(match) == (action == "drop"):
                return None
        elif action == "replace":
            if match:
                labels = labels | {step["targetLabel"]: match.expand(replacement)}
        elif action in ("labelkeep", "labeldrop"):
            keep = action == "labelkeep"
            labels = {name: value for name, value in labels.items() if bool(pattern.fullmatch(name)) == keep}
        elif action == "labelmap":
            matches = ((pattern.fullmatch(name), value) for name, value in labels.items())
            labels = labels | {found.expand(replacement): value for found, value in matches if found}
        else:
            raise OutputError(f"The conformance suite does not model the relabel action {action}.")
    return {name: value for name, value in labels.items() if value}
