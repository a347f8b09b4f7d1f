"""The verdicts of a check, for each card and for the node."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

Verdict = Literal["passed", "failed", "could-not-run"]
PASSED: Verdict = "passed"
FAILED: Verdict = "failed"
COULD_NOT_RUN: Verdict = "could-not-run"
DIAG, NCCL = "diag", "nccl"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """A failure outweighs all else. A pass needs at least one verdict, and no other kind."""
    found = set(verdicts)
    return FAILED if FAILED in found else PASSED if found == {PASSED} else COULD_NOT_RUN


@dataclass(frozen=True)
class CardVerdict:
    gpu: int | None  # its index, or None for a card that the result lacks: the others' indexes may have shifted
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    identity: str = ""  # its serial number or PCI address, where the result has one

    @property
    def name(self) -> str:
        if self.gpu is None:
            return "Missing GPU"
        return f"GPU {self.gpu} ({self.identity})" if self.identity else f"GPU {self.gpu}"


@dataclass(frozen=True)
class CheckVerdict:
    """One check's outcome. Its `reasons` are about the whole node, and its `notes` do not affect the verdict."""

    check: str
    verdict: Verdict
    cards: tuple[CardVerdict, ...] = ()
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def with_note(self, note: str) -> CheckVerdict:
        return replace(self, notes=(*self.notes, note))


def concluded(
    check: str,
    cards: Iterable[CardVerdict],
    expected: int,
    of_node: Iterable[tuple[Verdict, str]] = (),
    notes: Iterable[str] = (),
) -> CheckVerdict:
    """A check's verdict from its cards' and from what it found of the whole node, beside which no card passes."""
    listed, found = list(cards), list(of_node)
    if found:
        listed = [replace(card, verdict=COULD_NOT_RUN) if card.verdict == PASSED else card for card in listed]
    if not listed:
        listed = [CardVerdict(gpu, COULD_NOT_RUN) for gpu in range(expected)]
        found = found or [(COULD_NOT_RUN, "The result names no card.")]
    elif len(listed) < expected:
        found.append(
            (COULD_NOT_RUN, f"The result has {len(listed)} of the {expected} cards that the node should have.")
        )
        listed += [CardVerdict(None, COULD_NOT_RUN)] * (expected - len(listed))
    verdict = worst([*(card.verdict for card in listed), *(verdict for verdict, _ in found)])
    reasons = tuple(dict.fromkeys(reason for _, reason in found))
    return CheckVerdict(check, verdict, tuple(listed), reasons, tuple(dict.fromkeys(notes)))


def not_run(check: str, cards: int, *reasons: str) -> CheckVerdict:
    return concluded(check, (), cards, [(COULD_NOT_RUN, reason) for reason in reasons])


@dataclass(frozen=True)
class NodeVerdict:
    node: str
    checks: tuple[CheckVerdict, ...]

    @property
    def verdict(self) -> Verdict:
        return worst(check.verdict for check in self.checks)

    @property
    def summary(self) -> str:
        """The verdicts and their first reasons, on one line."""
        parts = []
        for check in self.checks:
            of_cards = [f"{card.name}: {reason}" for card in check.cards for reason in card.reasons]
            said = check.notes if check.verdict == PASSED else [*check.reasons, *of_cards]
            parts += [f"{check.check}: {check.verdict}.", *said[:3]]
        return " ".join(" ".join(parts).split())

    def data(self) -> dict[str, Any]:
        return {"node": self.node, "verdict": self.verdict, "checks": [asdict(check) for check in self.checks]}
