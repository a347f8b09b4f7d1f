"""Heat and clocks: what slows a card that otherwise works."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Pack,
    Record,
    Remedy,
    Runbook,
    TestContext,
    Threshold,
)
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.packs.hardware.common import (
    OVERHEATED,
    REASONS,
    SOFTWARE_THERMAL,
    THROTTLED_SECONDS,
    THROTTLED_SHARE,
    UNCOUNTED,
    if_recorded,
    vendors_record,
)
from fleetgen.promql.text import bracket, first_of, substitute
from fleetgen.spec.fleet import Pool
from fleetgen.spec.hardware import profile_slices

HOT = Fault("card-hot", "card", {"extra_degrees": 22}, "The card runs much hotter than its neighbours.")
SLOW = Fault("card-slow", "card", {"clock_share": 0.5}, "The card's clock is far below its neighbours'.")
_WORKING = "gpu:utilization:ratio > 0.5"


def _slowed_by_heat(offset: str = "") -> str:
    """The cards that give heat as a reason for their clocks, in software or in the next bit, which is hardware's."""
    return f"floor({REASONS}{offset} / {SOFTWARE_THERMAL}) % 4 > 0"


def _measured_shares(context: ClusterContext) -> list[str]:
    return [
        *if_recorded(context, THROTTLED_SECONDS, f"rate({THROTTLED_SECONDS}[$window]) > 0"),
        *if_recorded(context, THROTTLED_SHARE, f"{THROTTLED_SHARE} > 0"),
    ]


def _throttled(context: ClusterContext) -> str:
    """Where the share of the time is not measured or stands still, a lasting reason counts as all the time."""
    lasting = substitute(
        """
        (
          ($now and $before) ^ 0
          unless on ($card) gpu:frozen:info
        )
        """,
        now=_slowed_by_heat(),
        before=_slowed_by_heat(" offset $window"),
    )
    shares = [*_measured_shares(context), *if_recorded(context, REASONS, lasting)]
    return f"{bracket(first_of(shares) or THROTTLED_SHARE)} > $share"


def _is_reported(test: TestContext, name: str) -> bool:
    record = vendors_record(test, name)
    return bool(record and record.series(test.context))


def _uncounted_cases(test: TestContext) -> Iterator[AlertTest]:
    if _is_reported(test, REASONS):
        yield AlertTest("heat slows the card, and its counter stands still", True, (UNCOUNTED,), settle=MINUTE)


def _unlike_peers(context: ClusterContext) -> str:
    # The two bits of heat and that of the power brake are next to each other.
    slowed = if_recorded(context, REASONS, f"floor({REASONS} / {SOFTWARE_THERMAL}) % 8 > 0")
    drawing = substitute(
        """
        gpu:power_watts:max
        > on (node) group_left () 1.15 * quantile by (node) (0.5, gpu:power_watts:max and $working)
        """,
        working=_WORKING,
    )
    return f"group by ($card) {bracket(first_of([drawing, *_measured_shares(context), *slowed]))}"


def _against_peers(context: ClusterContext, record: str, operator: str, comparison: str) -> str:
    """Compares each loaded card's record with the median of its node's loaded cards, where there are three or more."""
    return substitute(
        """
        $record
        $operator on (node) group_left () quantile by (node) (0.5, $record and $working)
        $comparison
        and $working
        and on (node) node:gpus_loaded:count >= 3
        unless on ($card) gpu:unlike_peers:info
        """,
        record=record,
        operator=operator,
        comparison=comparison,
        working=_WORKING,
    )


def _can_be_loaded(pool: Pool | None) -> bool:
    """Whether the pool's MIG instances cover enough of a card for it to be loaded enough to compare."""
    if not pool or not pool.mig:
        return True
    return sum(profile_slices(profile) * n for profile, n in pool.mig.profiles.items()) >= 0.56 * pool.card_slices


def _hot_cases(test: TestContext) -> Iterator[AlertTest]:
    if _can_be_loaded(test.pool):
        yield AlertTest("one card is hot", True, (HOT.with_value(test["degrees"] + 2),), cards=3)
        yield AlertTest("one card is a little warm", False, (HOT.with_value(test["degrees"] - 2),), cards=3)


def _slow_cases(test: TestContext) -> Iterator[AlertTest]:
    if not _can_be_loaded(test.pool):
        return
    slow = SLOW.with_value(0.8 * test["clock_share"])
    yield AlertTest("one card is slow", True, (slow,), cards=3)
    yield AlertTest("one card is a little slow", False, (SLOW.with_value((1 + test["clock_share"]) / 2),), cards=3)
    # The throttle counter rises one scrape after the clock falls, so the alert stays quiet only if it has a `for`.
    if (
        any(_is_reported(test, record) for record in (THROTTLED_SECONDS, THROTTLED_SHARE))
        and test["lasting"] > 15 * MINUTE
    ):
        yield AlertTest("heat explains it", False, (slow, OVERHEATED), cards=3)


PACK = Pack(
    "thermal",
    (
        *(OVERHEATED, HOT, SLOW),
        Record(
            "node:gpus_loaded:count",
            "The node's cards whose utilization is over a half.",
            f"count by (node) ({_WORKING})",
            lambda context: context.nodes,
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:unlike_peers:info",
            "1 for each card that draws more power than its node's loaded cards, is throttled or is braked. That "
            "explains why it is hotter or slower than they are.",
            _unlike_peers,
            lambda context: 0,
            slow=True,
        ),
        Alert(
            "GPUThermalThrottle",
            "A card lowers its clocks because of heat. A card at its power cap does not count.",
            "warning",
            10 * MINUTE,
            _throttled,
            thresholds={"share": Threshold(0.05, "The share of the time for which heat slows the card.", 0.001, 0.95)},
            labels=CARD,
            summary="Heat slows GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="{{ $labels.UUID }} is throttled for {{ $value | humanizePercentage }} of the time.",
            runbook=Runbook(
                means="The card is at its temperature limit and lowers its clocks to protect itself.",
                affects="The job on this card, and every other rank of a distributed job, which waits for it.",
                confirm='`gpu:temperature_celsius:max{node="NODE"}` compares the card with the others of its node.',
                act="If the node's other cards or the nodes next to it are hot too, check fans, inlet air and coolant. "
                "If only this card is hot, its heat sink or cold plate needs service.",
            ),
            remedy=Remedy("inspect", drain="if-confirmed", checks=("diag",)),
            cases=lambda test: (
                AlertTest(
                    "heat slows it", True, (OVERHEATED.with_value(min(1, 2 * test["share"])),), clears=15 * MINUTE
                ),
                *_uncounted_cases(test),
                AlertTest("the card is barely slowed", False, (OVERHEATED.with_value(test["share"] / 2),)),
            ),
            dashboard="gpu",
            slow=True,
        ),
        Alert(
            "GPUHotterThanPeers",
            "A loaded card is much hotter than its node's other loaded cards, without drawing more power.",
            "warning",
            30 * MINUTE,
            lambda context: _against_peers(context, "gpu:temperature_celsius:max", "-", "> $degrees"),
            thresholds={
                "degrees": Threshold(
                    18, "How many degrees Celsius the card must be above the median of its node's loaded cards.", 2, 100
                )
            },
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} runs much hotter than its neighbours.",
            description="{{ $labels.UUID }} is {{ $value | humanize }} degrees above the node's median, "
            "at a similar load.",
            runbook=Runbook(
                means="This card is cooled worse than the others. Cards at the back of an air-cooled chassis are "
                "always somewhat warmer; raise the threshold for such a pool.",
                affects="Nobody yet, but this card will be the first to throttle.",
                confirm='`gpu:temperature_celsius:max{node="NODE"}` compares the card with the others of its node.',
                act="Have the card's fan, heat sink or cold plate checked at the next maintenance.",
            ),
            remedy=Remedy("inspect", drain="if-confirmed", checks=("diag",)),
            cases=_hot_cases,
            dashboard="gpu",
            slow=True,
        ),
        Alert(
            "GPUSlowerThanPeers",
            "A loaded card's clock is far below that of its node's other loaded cards, and neither heat nor the power "
            "brake explains it.",
            "warning",
            30 * MINUTE,
            lambda context: _against_peers(context, "gpu:sm_clock_hertz:max", "/", "< $clock_share"),
            thresholds={
                "clock_share": Threshold(
                    0.75, "The card's clock, as a share of the median of its node's loaded cards.", 0.1, 0.99
                )
            },
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} runs much slower than its neighbours.",
            description="{{ $labels.UUID }} runs at {{ $value | humanizePercentage }} of the node's median clock.",
            runbook=Runbook(
                means="Someone has locked the card's clocks or lowered its power limit, or the card is failing.",
                affects="A distributed job runs at the pace of this card.",
                confirm='`gpu:sm_clock_hertz:max{node="NODE"}` compares the card with the others of its node.',
                act="Compare the card's power limit with its neighbours', and undo any lock on its clocks. "
                "If neither explains it, drain the node.",
            ),
            remedy=Remedy("configure", drain="if-confirmed", checks=("diag",), otherwise="inspect"),
            cases=_slow_cases,
            dashboard="gpu",
            slow=True,
        ),
        Evidence(
            "GPUThermalThrottle",
            "power or cooling",
            "card",
            80,
            "Check the node's fans, inlet air or coolant.",
            "slows",
        ),
        Evidence("GPUSlowerThanPeers", "compute", "card", 57, "Check the card's clocks and its power limit.", "slows"),
    ),
)
