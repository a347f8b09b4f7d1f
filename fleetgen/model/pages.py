"""What the packs and the plan share about the text of a page."""

from __future__ import annotations

import re
from collections.abc import Callable

HIT, HIT_MEMORY = "pod:gpu_hit:info", "1h"  # the pods that a fault has hit, and for how long a page names one
TEAM_NOTICE = "GPUJobHitByFault"  # repeats a platform's alert for a team, so the platform's receivers do not get it
_MOST_LISTED = 8
_ASKED = re.compile(r"(?<=printf `)[^`]*(?=`(?: \$labels\.\w+)* \| query)")
_VALUE = r"(%\[\d+\]q)"


def listing(entry: str) -> str:
    """An alert template that lists the query result in `.`, with `entry` for each series. A long list is cut."""
    return (
        f"{{{{ range $i, $_ := . }}}}{{{{ if lt $i {_MOST_LISTED} }}}}{{{{ if $i }}}}, {{{{ end }}}}{entry}"
        "{{ end }}{{ end }}"
        f"{{{{ if gt (len .) {_MOST_LISTED} }}}} and others, {{{{ len . }}}} in all{{{{ end }}}}"
    )


def asked(query: str, *labels: str, order: tuple[str, ...]) -> str:
    """A template's pipeline that runs the query, whose `%[1]q`, `%[2]q`... stand for these labels of the alert.

    Go's `%q` writes a PromQL string, so a label's value stays text. The result is sorted by the labels in `order`.
    """
    values = "".join(f" $labels.{label}" for label in labels)
    return f"printf `{query}`{values} | query" + "".join(f' | sortByLabel "{label}"' for label in reversed(order))


def with_queries(template: str, changed: Callable[[str], str]) -> str:
    """The template with each query of `asked` changed. `changed` gets valid PromQL, with a string for each label."""

    def query(match: re.Match[str]) -> str:
        return re.sub(f'"{_VALUE}"', r"\1", changed(re.sub(_VALUE, r'"\1"', match[0])))

    return _ASKED.sub(query, template)
