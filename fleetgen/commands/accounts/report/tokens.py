"""What a million tokens cost on each inference workload, against an API's price."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal

from fleetgen.commands.accounts.report.money import cents
from fleetgen.commands.accounts.report.reading import Usage, rows

# An hour without token counts is left out with its cost, or it would make the other hours' tokens look dear.
_QUERY = """
SELECT cluster, team, namespace, workload, coalesce(sum(input_tokens), 0) AS input,
  coalesce(sum(output_tokens), 0) AS output, sum(serving_cost) AS cost, sum(serving_unpriced) > 0 AS unpriced,
  sum(serving_clock_seconds) AS seconds
FROM {workloads} WHERE input_tokens IS NOT NULL OR output_tokens IS NOT NULL
GROUP BY ALL
ORDER BY round(cost, 6) DESC, cluster, namespace, workload, team
"""


@dataclass(frozen=True)
class ApiPrice:
    """The price of a million tokens."""

    input: float
    output: float


@dataclass(frozen=True)
class TokenCost:
    """Tokens are those of prompts and answers together. A figure is None where it cannot be known."""

    cluster: str
    team: str
    namespace: str
    workload: str
    input_tokens: float
    output_tokens: float
    cost: Decimal | None
    cost_per_million_tokens: float | None
    tokens_per_second: float | None
    api_cost_per_million_tokens: float | None  # at this workload's mix of prompts and answers
    break_even_tokens_per_second: float | None

    @property
    def beats_api(self) -> bool | None:
        if self.tokens_per_second is None or self.break_even_tokens_per_second is None:
            return None
        return self.tokens_per_second > self.break_even_tokens_per_second


def token_costs(usage: Usage, api: ApiPrice | None) -> list[TokenCost]:
    found = []
    for row in rows(usage.database, _QUERY.format(workloads=usage.workloads)):
        tokens, seconds, cost = row["input"] + row["output"], row["seconds"], None if row["unpriced"] else row["cost"]
        price = None
        if api and (tokens or api.input == api.output):
            price = (api.input * row["input"] + api.output * row["output"]) / tokens if tokens else api.input
        found.append(
            TokenCost(
                **{name: row[name] for name in ("cluster", "team", "namespace", "workload")},
                input_tokens=row["input"],
                output_tokens=row["output"],
                cost=None if cost is None else cents(cost),
                cost_per_million_tokens=cost / tokens * 1e6 if tokens and cost is not None else None,
                tokens_per_second=tokens / seconds if seconds else None,
                api_cost_per_million_tokens=price,
                break_even_tokens_per_second=cost / seconds / price * 1e6
                if price and seconds and cost is not None
                else None,
            )
        )
    return found
