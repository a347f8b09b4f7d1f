"""The nodes of a parsed query."""

from __future__ import annotations

from fleetgen.dataclass import dataclass
from fleetgen.promql.text import quote

AGGREGATIONS = {
    *("sum", "min", "max", "avg", "group", "stddev", "stdvar", "count", "count_values", "bottomk", "topk", "quantile")
}
OVER_TIME = {
    f"{name}_over_time"
    for name in ("absent", "avg", "count", "last", "max", "min", "present", "quantile", "stddev", "stdvar", "sum")
}
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})


class QueryError(ValueError):
    """The text is not PromQL that fleetgen supports."""


@dataclass(frozen=True)
class Matcher:
    label: str
    operator: str
    value: str


@dataclass(frozen=True)
class Literal:
    value: str | float


@dataclass(frozen=True)
class Select:
    """An instant or range selector."""

    metric: str
    matchers: tuple[Matcher, ...]
    window: int = 0  # seconds; 0 for an instant selector
    lookback: int = 0  # how many seconds back it reads: window, offset and enclosing subqueries
    function: str = ""  # the function that it is the direct argument of

    @property
    def text(self) -> str:
        """The selector as PromQL, without a range or offset."""
        return f"{self.metric}{{{', '.join(m.label + m.operator + quote(m.value) for m in self.matchers)}}}"


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Expr, ...]
    scalar: bool = False


@dataclass(frozen=True)
class Aggregate:
    operator: str
    argument: Expr
    labels: tuple[str, ...] = ()
    without: bool = False
    parameter: Expr | None = None


@dataclass(frozen=True)
class Binary:
    operator: str
    left: Expr
    right: Expr
    on: tuple[str, ...] | None = None
    ignoring: tuple[str, ...] = ()
    many: str = ""  # "left" for group_left, "right" for group_right
    include: tuple[str, ...] = ()
    boolean: bool = False  # a comparison that gives 0 or 1 and drops nothing


Expr = Literal | Select | Call | Aggregate | Binary
