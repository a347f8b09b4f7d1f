"""Rounds money so that what is shown adds up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction

ZERO = Decimal("0.00")


def cents(amount: float) -> Decimal:
    # The first rounding takes off the noise of a sum of floats, which would decide an exact half cent by chance.
    return Decimal(f"{amount:.6f}").quantize(ZERO, ROUND_HALF_UP)


def apportion(total: Decimal, weights: Mapping[str, float]) -> dict[str, Decimal]:
    """Splits a total in proportion to the weights. The cents that are left over go to the largest remainders."""
    exact = {name: Fraction(f"{weight:.6f}") for name, weight in weights.items()}
    whole = sum(exact.values())
    shares = {name: Fraction(total) * 100 * weight / (whole or 1) for name, weight in exact.items()}
    counts = {name: math.floor(share) for name, share in shares.items()}
    left_over = int(total * 100) - sum(counts.values())
    for name in sorted(shares, key=lambda name: (counts[name] - shares[name], name))[:left_over]:
        counts[name] += 1
    return {name: Decimal(count).scaleb(-2) for name, count in counts.items()}
