"""`accounts`: the currency of the pools' prices, and who pays for the GPUs that nobody held."""

from __future__ import annotations

from fleetgen.dataclass import dataclass
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

DEFAULT_CURRENCY = "USD"


@dataclass(frozen=True)
class AccountingPolicy:
    currency: str  # an ISO 4217 code
    teams_pay_unheld: bool  # False where the platform pays


def _resolve(value: Value) -> AccountingPolicy:
    return AccountingPolicy(value["currency"].scalar, value["unheld_paid_by"].scalar == "teams")


ACCOUNTS = Section(
    "accounts",
    s.record(
        "How the cost of the GPUs is accounted for.",
        {
            "currency": s.text(
                "The currency of every pool's prices and commitments. Nothing is converted.",
                DEFAULT_CURRENCY,
                pattern="^[A-Z]{3}$",
                shape="a currency's code of three capital letters, such as `EUR`",
            ),
            "unheld_paid_by": s.choice(
                "Who pays for the GPUs that nobody held: the `platform`, or the `teams` in proportion to their cost.",
                ("platform", "teams"),
                "platform",
            ),
        },
    ),
    _resolve,
)
