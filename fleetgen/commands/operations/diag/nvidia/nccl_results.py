"""Reads the text that `all_reduce_perf` of nccl-tests prints."""

from __future__ import annotations

import re

from fleetgen.commands.operations.diag.verdicts import (
    COULD_NOT_RUN,
    FAILED,
    NCCL,
    PASSED,
    CardVerdict,
    CheckVerdict,
    Verdict,
    concluded,
)

SIGNS = re.compile(r"(?m)^# +(nThread|Rank|Out of bounds|Collective test|nccl-tests) |: Test (CUDA|NCCL) failure ")
_RANK = re.compile(r"(?m)^# +Rank +\d+ .* device +(\d{1,4}) \[([0-9a-fx:]+)\]")
# Size, count, type, operation and root; then time, two bandwidths and the wrong values, out of place and in place.
_ROW = re.compile(r"(?m)^ *\d+ +\d+ +\w+ +\w+ +-?\d+(?: +\S+){3} +(\S+)(?: +\S+){3} +(\S+)")
_WRONG = re.compile(r"(?m)^# Out of bounds values *: (\d+) (?:OK|FAILED)")
_BANDWIDTH = re.compile(r"(?m)^# Avg bus bandwidth *: (\d+(?:\.\d+)?(?:e[+-]\d+)?) +(OK|FAILED)?")
_ERROR = re.compile(r"Test (?:(?:CUDA|NCCL) failure|timeout) .*")
# CUDA's words for a fault of the hardware. Any other error may as well come from the driver, the image or the pod.
_HARDWARE = re.compile(r"uncorrectable (ECC|NVLink) error")


def read_all_reduce(text: str, exit_status: int | None, cards: int, min_bandwidth: float) -> CheckVerdict:
    """The verdict of a run over this many cards. They share it, because the test cannot tell which is at fault."""
    found: list[tuple[Verdict, str]] = []
    counts = [count for row in _ROW.findall(text) for count in row]
    totals, means = _WRONG.findall(text), _BANDWIDTH.findall(text)
    if any(total != "0" for total in totals) or any(re.fullmatch(r"[1-9][0-9.e+]*", count) for count in counts):
        found.append((FAILED, "The cards exchanged wrong values."))
    for error in _ERROR.findall(text):
        hung = error.startswith("Test timeout")
        found.append((FAILED if hung or _HARDWARE.search(error) else COULD_NOT_RUN, error.strip()))
    notes = [f"The mean bus bandwidth is {mean} GB/s." for mean, _ in means]
    for mean, judged in means:
        if float(mean) < min_bandwidth or judged == "FAILED":
            least = f"{min_bandwidth:g} GB/s" if float(mean) < min_bandwidth else "the run's own minimum"
            found.append((FAILED, f"The mean bus bandwidth, {mean} GB/s, is under {least}."))
    if means and not min_bandwidth:
        notes.append("Speed was not judged, as the spec has no `diagnostics.min_bus_bandwidth`.")
    if not found and (reason := _incomplete(text, counts, exit_status)):
        found.append((COULD_NOT_RUN, reason))
    shared = FAILED if any(verdict == FAILED for verdict, _ in found) else PASSED
    ranks = {address: int(device) for device, address in _RANK.findall(text)}
    tested = [CardVerdict(device, shared, identity=f"PCI {address}") for address, device in ranks.items()]
    return concluded(NCCL, tested, max(cards, 2), found, notes)


def _incomplete(text: str, counts: list[str], exit_status: int | None) -> str:
    """Why a run that shows no error is still no pass, if it is none."""
    means = [float(mean) for mean, _ in _BANDWIDTH.findall(text)]
    status = f" with status {exit_status}" if exit_status else ""
    if not means or not _WRONG.search(text):
        last = " ".join(text.split())[-300:]
        return f"The test ended{status} before its result. " + (f"Its output ends: {last}" if last else "No output.")
    if not counts or min(means) == 0:
        return "The cards exchanged no data."
    if set(counts) != {"0"}:
        return "The test did not check the values that the cards exchanged."
    return f"The test ended{status}." if exit_status else ""
