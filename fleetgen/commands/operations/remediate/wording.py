"""The phrases that a plan and its application share."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fleetgen.commands.operations.remediate.plan import Repair, time_text
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.model.remedies import ACTIONS

BY_REBOOT = frozenset({"reset", "reboot"})  # the actions that a reboot carries out
_NAMED = 8


def age(seconds: float) -> str:
    """A duration in its two largest units, such as `3d4h`."""
    days, hours, minutes = int(seconds // DAY), int(seconds % DAY // HOUR), int(seconds % HOUR // MINUTE)
    if days:
        return f"{days}d{hours}h"
    return f"{hours}h{minutes}m" if hours else f"{minutes}m"


def some(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(sorted(names)[:_NAMED]) + more


def actions(names: Sequence[str]) -> str:
    """What a person is to do. A reboot resets every card, so it stands for both."""
    texts: dict[str, str] = {name: text for name, text in ACTIONS.items()}  # noqa: C416
    return " and ".join(texts.get(name, name) for name in names if name != "reset" or "reboot" not in names)


def after_a_relapse(repair: Repair) -> tuple[str, ...]:
    """What a person does when the first remedy has not helped. It is never only another reboot."""
    return tuple(action for action in repair.otherwise if action not in BY_REBOOT) or ("inspect",)


def relapse(returned: int) -> str:
    return f"The node has relapsed since its return at {time_text(returned)}, so it stays out until a person mends it."
