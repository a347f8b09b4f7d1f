"""The causes of a difference, whose keys are stable, and the reasons for which an amount is put under each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class DifferenceCause:
    key: str
    title: str
    advice: str
    reasons: Mapping[str, str]  # each reason's name in the queries, and its words for the reader


CAUSES = (
    DifferenceCause(
        "nobody_held_it",
        "Nobody held it",
        "Scale down, or fill the free GPUs and repair the unavailable ones.",
        {"free": "GPUs that were free", "unavailable": "GPUs that were unavailable"},
    ),
    DifferenceCause(
        "unused_commitment",
        "Unused commitment",
        "Move work onto the commitment, or renew less of it.",
        {
            "unused": "Unused, by the invoice",
            "unused by the spec": "Unused, by the spec's commitment",
            "shared unused": "Already shared among the teams",
        },
    ),
    DifferenceCause(
        "price",
        "Price",
        "Correct the spec's prices, or query the provider's.",
        {"price": "Billed at another price than the spec's", "unpriced": "The spec had no price"},
    ),
    DifferenceCause(
        "boot_time",
        "Boot time",
        "Start nodes less often, or make them ready sooner.",
        {"boot": "Starting, stopping, or a minimum charge", "shared minimum": "Minimum charges that the teams share"},
    ),
    DifferenceCause(
        "node_never_monitored",
        "Node never monitored",
        "Find the machine's owner, and monitor it or stop it.",
        {"unknown machine": "A GPU machine that matches no node"},
    ),
    DifferenceCause(
        "gap_in_monitoring",
        "Gap in monitoring",
        "Export the missing hours if a store still has them.",
        {"gap": "Billed while nothing was recorded"},
    ),
    DifferenceCause(
        "credits_and_tax",
        "Credits and tax",
        "Book these centrally.",
        {"credit": "A credit", "tax": "Tax", "refund": "A refund"},
    ),
    DifferenceCause(
        "not_a_gpu",
        "Not a GPU",
        "Charge these by other means.",
        {"extra": "Storage, traffic or support", "other service": "Nothing shows a GPU"},
    ),
    DifferenceCause(
        "prepaid_in_another_period",
        "Prepaid in another period",
        "Book these as prepayments or accruals.",
        {
            "purchase": "A commitment's fee",
            "covered": "Use that a commitment's fee paid for",
            "committed": "Committed in the spec, and not charged here",
            "correction": "A correction of an earlier invoice",
            "used in another period": "Billed here for another period's hours",
            "billed in another period": "Hours that are on another period's invoice",
        },
    ),
    DifferenceCause(
        "unexplained",
        "Unexplained",
        "Check that every provider's invoice was given, then query the provider.",
        {
            "unbilled": "Recorded, and not billed",
            "overbilled": "Billed for more time than the node was there",
            "adjustment": "An adjustment",
            "no resource": "A GPU charge that names no machine",
            "nameless": "A charge that names neither a resource nor a product",
            "unknown category": "Its ChargeCategory is not one of FOCUS's",
            "tier": "Hours from a long-term tier, which has no nodes to compare",
            "remainder": "Lost in the arithmetic",
        },
    ),
)
