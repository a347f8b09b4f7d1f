"""The ledger's figures, summed over some successive evaluations between which no team, pool or price changed."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import median_low
from typing import NamedTuple

from fleetgen.commands.accounts.export.copies import LedgerCopy, tagged
from fleetgen.commands.accounts.export.machines import NodeHistory
from fleetgen.commands.accounts.export.spans import Span
from fleetgen.commands.accounts.export.workloads import Pod
from fleetgen.commands.accounts.tables import HELD_STATES, UNHELD_STATES

_POD, _NODE = ("node", "namespace", "pod"), ("node", "pool")
# What is summed, and by which labels.
_SUMMED = {
    **{term: (f"pod:gpus_{term}:sum", _POD) for term in ("allocated", *HELD_STATES, "idle")},
    **{state: (f"node:gpus_{state}:sum", _NODE) for state in UNHELD_STATES},
    "pending": ("team:gpus_pending:sum", ("team",)),
    "unused": ("pool:gpus_commitment_unused:sum", ("pool",)),
    "unused cost": ("pool:gpu_commitment_unused_cost_per_hour:sum", ("pool",)),
}
_KNOWS_IDLE = "knows idle"
_SLACK = 0.002  # GPUs by which the ledger's own rounding lets a node's terms differ from its cards


class NodeShare(NamedTuple):
    """A part of a node's cards, as a sum over the evaluations."""

    node: str
    pod: Pod | None
    state: str
    gpus: float
    idle: float | None = 0


class RunSums:
    def __init__(self, copy: LedgerCopy, nodes: Mapping[str, NodeHistory], window: Span, first: int) -> None:
        """`window` is the range that has the evaluations, and `first` the time of the first of them."""

        def query(over: str) -> str:
            sums = {
                term: f"sum by ({', '.join(by)}) (sum_over_time({copy.select(record)}{over})) > 0"
                for term, (record, by) in _SUMMED.items()
            }
            return tagged(
                {**sums, _KNOWS_IDLE: f"count(count_over_time({copy.select('cluster:gpus_idle:sum')}{over}))"}
            )

        self._nodes, self._first = nodes, first
        self.terms: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
        for labels, value in copy.reader.over(query, *window):
            term = labels.get("of", "")
            key = tuple([labels.get(name, "") for name in _SUMMED[term][1]]) if term in _SUMMED else ()
            if math.isfinite(value):
                self.terms[term][key] = self.terms[term].get(key, 0) + value
        self.cards: dict[str, list[float]] = {}  # of each node, at each evaluation that has it
        for name, node in nodes.items():
            times, values = node.installed.times, node.installed.values
            if cards := values[bisect_left(times, window.start) : bisect_left(times, window.end + 1)]:
                self.cards[name] = cards
        self._held: dict[tuple[str, ...], float] = defaultdict(float)
        self._held_on: dict[str, float] = defaultdict(float)
        for state in HELD_STATES:
            for key, gpus in self.terms[state].items():
                self._held[key] += gpus
                self._held_on[key[0]] += gpus

    @property
    def has_states(self) -> bool:
        return bool(self._held)

    @property
    def has_strays(self) -> bool:
        """Whether a pod is on a node that is in none of the evaluations."""
        return not self._held_on.keys() <= self.cards.keys()

    def adds_up(self) -> bool:
        return all(
            abs(self._held_on.get(name, 0) + sum(self._unheld(name).values()) - sum(cards)) <= _SLACK * len(cards)
            for name, cards in self.cards.items()
        )

    def _unheld(self, name: str) -> dict[str, float]:
        # After a restart, the ledger goes on writing these for five minutes under a pool that the node has left.
        node = self._nodes[name]
        pool = node.pool.at(max(self._first, node.installed.times[0]))
        return {state: self.terms[state].get((name, pool), 0) for state in UNHELD_STATES}

    def shares(self, check_allocated: bool) -> Iterator[NodeShare]:
        """How the nodes' cards were divided.

        A pod that ended while Prometheus restarted gets no staleness marker, so its states are written for five more
        minutes, though `pod:gpus_allocated:sum` is not. With `check_allocated`, its cards count as free, or not at
        all if another pod has them.
        """
        allocated, idle = self.terms["allocated"], self.terms["idle"]
        unknown_idle = 0 if idle or self.terms[_KNOWS_IDLE] else None
        ended: dict[str, float] = defaultdict(float)
        for key, held in self._held.items():
            name, namespace, pod = key
            true = 1.0
            if check_allocated and held - allocated.get(key, 0) > _SLACK:
                true = allocated.get(key, 0) / held
                ended[name] += (1 - true) * held
            for state in HELD_STATES if name in self.cards else ():
                if gpus := true * self.terms[state].get(key, 0):
                    part = 0 if state != "stranded" else min(gpus, idle[key]) if key in idle else unknown_idle
                    yield NodeShare(name, (namespace, pod), state, gpus, part)
        for name, cards in self.cards.items():
            unheld = self._unheld(name)
            if name in ended:
                usual = median_low(self._nodes[name].installed.values)
                unheld["free"] += max(0, ended[name] - sum(max(0, count - usual) for count in cards))
            yield from (NodeShare(name, None, state, gpus) for state, gpus in unheld.items() if gpus > 1e-9)
