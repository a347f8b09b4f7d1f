"""What a full pool's GPUs cost. A build reads no clock, so it takes the latest prices and commitments of the spec."""

from __future__ import annotations

from fleetgen.spec.fleet import Commitment, Pool


def _latest_commitments(pool: Pool) -> list[Commitment]:
    """Those that are in force when the last one starts."""
    return pool.commitments_at(max((commitment.term.start for commitment in pool.commitments), default=0))


def _uncommitted(pool: Pool) -> int:
    return max(0, pool.cards - sum(commitment.gpus for commitment in _latest_commitments(pool)))


def hourly_cost(pool: Pool) -> float:
    """The cost of the commitments, and of the other GPUs at the lowest of the prices that end last."""
    committed = sum(commitment.gpus * commitment.per_gpu_hour for commitment in _latest_commitments(pool))
    if not pool.prices:
        return committed
    last = max(price.term.end for price in pool.prices)
    return committed + _uncommitted(pool) * min(price.per_gpu_hour for price in pool.prices if price.term.end == last)


def unpriced_gpus(pool: Pool) -> int:
    return 0 if pool.prices else _uncommitted(pool)
