"""How many of a pool's nodes may be out of service at once."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction

_NAMED = 5


@dataclass(frozen=True)
class PoolShare:
    pool: str
    max_share: float
    min_nodes: int  # by the spec. A node that the pool lacks is out too
    nodes: Collection[str]
    out: Collection[str]  # for any reason
    under_way: Collection[str]  # those of `out` that fleetgen holds

    @property
    def limit(self) -> int:
        return max(1, math.floor(Fraction(str(self.max_share)) * max(len(self.nodes), self.min_nodes)))

    def objection(self, node: str, *, cordoned: bool, busy: bool) -> str:
        """Why the node cannot be taken out now, or nothing if it can.

        A node that someone else has cordoned adds nothing to the count. Draining it still ends its jobs, so such
        nodes take turns within the same limit, unless they have no job. One that is only NotReady or in maintenance
        counts in full, since its cordon would outlast that.
        """
        if cordoned and not busy:
            return ""
        others = sorted(set(self.under_way if cordoned else self.out) - {node})
        missing = 0 if cordoned else max(0, self.min_nodes - len(self.nodes))
        if len(others) + missing < self.limit:
            return ""
        named = others[:_NAMED]
        if len(others) > _NAMED:
            named.append(f"{len(others) - _NAMED} more")
        if missing:
            named.append(f"{missing} that the spec has and the cluster lacks")
        return (
            f"The pool `{self.pool}` may have {self.limit} of its {max(len(self.nodes), self.min_nodes)} nodes out "
            f"(`remediation.max_share`), and that is used up by: {', '.join(named)}."
        )
