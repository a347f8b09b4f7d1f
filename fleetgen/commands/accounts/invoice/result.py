"""A reconciliation, as data for JSON and as a part of the report's document."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from fleetgen.commands.accounts.documents import Bar, BarChart, Block, DataTable, Heading, Number, Paragraph
from fleetgen.commands.accounts.documents.blocks import counted
from fleetgen.commands.accounts.invoice.causes import CAUSES

_SHOWN_ITEMS = 3


@dataclass(frozen=True)
class DifferenceItem:
    """A node, a resource or a commitment that is behind a cause."""

    name: str
    why: str
    amount: Decimal


@dataclass(frozen=True)
class Reconciliation:
    """Every amount is in whole cents, and `ledger` plus `differences` is exactly `invoice`."""

    currency: str
    invoice: Decimal
    ledger: Decimal
    differences: Mapping[str, Decimal]
    largest: Mapping[str, Sequence[DifferenceItem]]
    rows: int
    rows_left_out: int
    cost_left_out: Decimal
    cautions: Sequence[str]

    @property
    def steps(self) -> dict[str, Decimal]:
        return {"ledger": self.ledger, **self.differences, "invoice": self.invoice}

    def data(self) -> dict[str, object]:
        return {
            "invoice": float(self.invoice),
            "ledger": float(self.ledger),
            "differences": {key: float(amount) for key, amount in self.differences.items()},
            "largest": {
                key: [{"name": item.name, "why": item.why, "amount": float(item.amount)} for item in items]
                for key, items in self.largest.items()
            },
            "rows": self.rows,
            "left_out": {"rows": self.rows_left_out, "cost": float(self.cost_left_out)},
            "cautions": list(self.cautions),
        }

    def blocks(self) -> list[Block]:
        amounts = {cause: _signed(self.differences[cause.key]) for cause in CAUSES}
        found = [cause for cause in CAUSES if self.differences[cause.key]]
        blocks: list[Block] = [
            Heading("The invoice"),
            Paragraph(self._summary()),
            *(Paragraph(caution, caution=True) for caution in self.cautions),
            DataTable(
                ("From the ledger to the invoice", self.currency, "What to do"),
                [
                    ("Ledger: what the teams are charged", Number(self.ledger, 2), ""),
                    *((cause.title, amounts[cause], cause.advice if cause in found else "") for cause in CAUSES),
                ],
                total=("Invoice", Number(self.invoice, 2), ""),
            ),
        ]
        if found:
            bars = [Bar(cause.title, [float(self.differences[cause.key])], str(amounts[cause])) for cause in found]
            blocks.append(BarChart(f"The difference by cause, in {self.currency}", bars))
        if items := [
            (cause.title, _shortened(item.name), _signed(item.amount), item.why)
            for cause in found
            for item in self.largest[cause.key][:_SHOWN_ITEMS]
        ]:
            blocks.append(DataTable(("Cause", "Item", self.currency, "Why"), items, title="The largest items"))
        return blocks

    def _summary(self) -> str:
        text = (
            f"The invoice comes to {self.invoice:,} {self.currency} in {counted(self.rows, 'row')}, and the teams' "
            f"charges to {self.ledger:,}. The difference is {self.invoice - self.ledger:,}, of which "
            f"{self.differences['unexplained']:,} is unexplained."
        )
        if self.rows_left_out:
            rows = counted(self.rows_left_out, "row")
            text += f" Left out, as billed in other periods: {rows}, of {self.cost_left_out:,}."
        return text


def _signed(amount: Decimal) -> Number:
    return Number(amount, 2, signed=bool(amount))


def _shortened(name: str, most: int = 48) -> str:
    """The end of a long id, where the resource's own name is, or the start of a long description."""
    if len(name) <= most:
        return name
    return f"{name[: most - 3]}..." if " " in name else f"...{name[3 - most :]}"
