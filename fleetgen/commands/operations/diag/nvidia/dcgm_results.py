"""Reads the output of `dcgmi diag -j`, as dcgmi/Diag.cpp of DCGM 3.1.8, 3.3.9 and 4.x writes it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fleetgen.commands.operations.diag.verdicts import (
    COULD_NOT_RUN,
    DIAG,
    FAILED,
    PASSED,
    CardVerdict,
    CheckVerdict,
    Verdict,
    concluded,
    worst,
)

_TOP_KEYS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
_SOFTWARE = "software"
# The tests that each level adds, and that a card must pass. Others, such as EUD and the pulse test, need a further
# package or a certain model: a failure of theirs counts, and a skip is only noted.
_ADDED = {
    1: (_SOFTWARE,),
    2: ("memory", "pcie"),
    3: ("diagnostic", "memory_bandwidth", "targeted_stress", "targeted_power"),
    4: ("memtest",),
}
# Errors of the set-up, which say nothing of a card (dcgm_errors.h): a file, parameter or library, the nouveau driver,
# other processes, the environment, persistence mode, and a test that was aborted. DCGM 3 may give only a check's name.
_SETUP_ERRORS = (18, 21, 22, 23, 25, 28, 29, 47)
_SETUP_CHECKS = (
    *("Denylist", "NVML Library", "CUDA Main Library", "CUDA Toolkit Library", "Permissions and OS Blocks"),
    *("Persistence Mode", "Environment Variables", "Graphics Processes"),
)
_GRAVE_SEVERITIES = (2, 6)  # isolate, reset
_ISOLATE = 205
_EXITS = {  # DCGM's return codes, modulo 256
    127: "the image lacks a program",
    137: "it was killed, perhaps for lack of memory",
    198: "no test is available",
    203: "its worker was killed",
    204: "the image lacks `nvvs`",
    _ISOLATE: "a card must be isolated",
    215: "it could not be launched",
    217: "another diagnostic is running",
    226: "it reported an error",
    235: "it lost the host engine",
    245: "it ran out of time",
}
_MIG_FIX = (
    "DCGM cannot test cards that MIG has split. Switch MIG off on the node for the check "
    "(`nvidia.com/mig.config=all-disabled` under the GPU Operator), and on again after it."
)
_MAX_INDEX = 1023
_START = re.compile(r'\{\s*"')
_INSIDE_LIST = re.compile(r"\s*[,\]]\s")


@dataclass
class _Findings:
    cards: dict[int, list[tuple[Verdict, str]]] = field(default_factory=dict)
    node: list[tuple[Verdict, str]] = field(default_factory=list)
    serials: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, gpu: int | None, verdict: Verdict, reason: str) -> None:
        (self.node if gpu is None else self.cards.setdefault(gpu, [])).append((verdict, reason))

    @property
    def verdicts(self) -> set[Verdict]:
        return {verdict for found in (self.node, *self.cards.values()) for verdict, _ in found}


def read_diagnostic(text: str, exit_status: int | None, level: int, cards: int) -> CheckVerdict:
    """The verdict of a run that should have tested this many cards at this level."""
    found = _Findings()
    documents, whole = _documents(text)
    for document in documents:
        _read_document(document, level, found)
    if not whole:
        found.add(None, COULD_NOT_RUN, "The output is cut off, or its JSON is damaged.")
    elif not documents:
        last = " ".join(text.split())[-300:]
        found.add(None, COULD_NOT_RUN, f"The output has no JSON result. It ends: {last}" if last else "No output.")
    if exit_status and FAILED not in found.verdicts and (exit_status == _ISOLATE or found.node or not found.verdicts):
        meaning = f": {_EXITS[exit_status]}" if exit_status in _EXITS else ""
        verdict = FAILED if exit_status == _ISOLATE else COULD_NOT_RUN
        found.add(None, verdict, f"dcgmi ended with status {exit_status}{meaning}.")
    if level == 1:
        found.notes.append("Level 1 puts no load on a card.")
    tested = (
        CardVerdict(
            gpu,
            worst([PASSED, *(verdict for verdict, _ in own)]),
            tuple(dict.fromkeys(reason for _, reason in sorted(own, key=lambda entry: entry[0] != FAILED))),
            f"serial {found.serials[gpu]}" if gpu in found.serials else "",
        )
        for gpu, own in sorted(found.cards.items())
    )
    return concluded(DIAG, tested, cards, found.node, found.notes)


def _documents(text: str) -> tuple[list[dict[str, Any]], bool]:
    """DCGM's JSON objects among other text, and whether no object was cut off at either end."""
    documents: list[dict[str, Any]] = []
    whole, position = True, 0
    while start := _START.search(text, position):
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            return documents, False
        whole &= not _INSIDE_LIST.match(text, position)
        if document.keys() & {*_TOP_KEYS, "iterations"}:
            documents.append(document)
    return documents, whole


def _read_document(document: dict[str, Any], level: int, found: _Findings) -> None:
    if "iterations" not in document:
        _read_run(document, level, found)
        return
    for run in _objects(document["iterations"]):
        _read_run(run, level, found)
    if document.get("Overall Result") != "Pass" and FAILED not in found.verdicts:
        found.add(None, COULD_NOT_RUN, f"The iterations did not all pass. {document.get('Warning', '')}".strip())


def _read_run(run: dict[str, Any], level: int, found: _Findings) -> None:
    top = next(_objects([run.get(key) for key in _TOP_KEYS]), {})
    if "runtime_error" in top:
        found.add(None, COULD_NOT_RUN, error := " ".join(str(top["runtime_error"]).split()) or "A runtime error.")
        if re.search(r"\bMIG\b", error):
            found.add(None, COULD_NOT_RUN, _MIG_FIX)
        return
    required = [name for added in range(1, level + 1) for name in _ADDED[added]]
    listed = _listed_cards(run)
    found.serials |= {gpu: serial for gpu, serial in listed.items() if serial}
    seen: set[int] = set(listed)
    judged: set[tuple[int | None, str]] = set()
    for category in _objects(top.get("test_categories")):
        for test in _objects(category.get("tests")):
            title = str(test.get("name"))
            name = title.lower().replace(" ", "_").removeprefix("gpu_")
            name = _SOFTWARE if category.get("category") == "Deployment" else name
            for gpu, result in _results(test):
                seen.update(() if gpu is None else (gpu,))
                verdict, said = _judged(title, result)
                # DCGM 3 has one result of each software check for the whole node. It may name a card that failed.
                if verdict and (gpu is not None or (name == _SOFTWARE and "entity_group" not in result)):
                    judged.add((gpu if "entity_group" in result or name != _SOFTWARE else None, name))
                if verdict and verdict != PASSED:
                    found.add(gpu, verdict, f"{title}: {said}")
                elif not verdict and name in required and name != _SOFTWARE and gpu is not None:
                    judged.add((gpu, name))
                    found.add(gpu, COULD_NOT_RUN, f"{title} was skipped. {said}".strip())
                elif said or not verdict:
                    found.notes.append(f"{title}: {said}" if verdict else f"{title} was skipped.")
            _read_summary(test, title, found)
    if not seen:
        found.add(None, COULD_NOT_RUN, "The result names no card.")
    for gpu in seen:
        found.cards.setdefault(gpu, [])
        if absent := [name for name in required if not {(gpu, name), (None, name)} & judged]:
            found.add(gpu, COULD_NOT_RUN, f"Level {level} needs tests that did not run: {', '.join(absent)}.")


def _read_summary(test: dict[str, Any], title: str, found: _Findings) -> None:
    """DCGM 4 gives an error that belongs to no card only in the test's summary, which repeats those of the cards."""
    for summary in _objects([test.get("test_summary")]):
        results = [result for _, result in _results(test)]
        known = [warning for result in results for warning in _warnings(result)]
        own = [warning for warning in _warnings(summary) if warning not in known]
        explained = any(_judged(title, result)[0] not in (PASSED, None) for result in results)
        verdict, said = _judged(title, summary | {"warnings": own})
        if verdict and verdict != PASSED and (own or not explained):
            found.add(None, verdict, f"{title}: {said}")


def _judged(title: str, result: dict[str, Any]) -> tuple[Verdict | None, str]:
    """A result's verdict, or None if the test was skipped, and what DCGM said."""
    status, warnings = result.get("status"), _warnings(result)
    said = " ".join(" ".join(str(w.get("warning", w.get("warnings", ""))) for w in warnings).split())
    if status in ("Fail", "Warn"):
        codes = [warning["error_id"] for warning in warnings if "error_id" in warning]
        of_setup = all(code in _SETUP_ERRORS for code in codes) if codes else title in _SETUP_CHECKS
        return COULD_NOT_RUN if of_setup else FAILED, said or "It failed, and gave no reason."
    if any(warning.get("error_severity") in _GRAVE_SEVERITIES for warning in warnings):
        return FAILED, said
    if status in ("Skip", "Not Run"):
        return None, said
    return (PASSED, said) if status == "Pass" else (COULD_NOT_RUN, f"Its status, `{status}`, is unknown to fleetgen.")


def _results(test: dict[str, Any]) -> Iterator[tuple[int | None, dict[str, Any]]]:
    """A test's results, each with its card, or with None if it is about the node or a CPU."""
    for result in _objects(test.get("results")):
        named = result.get("entity_id") if result.get("entity_group") == "GPU" else None
        for gpu in str(result.get("gpu_id", result.get("gpu_ids", named))).split(","):
            yield _index(gpu), result


def _warnings(result: dict[str, Any]) -> list[dict[str, Any]]:
    given = result.get("warnings")
    return [{"warning": given}] if isinstance(given, str) else list(_objects(given))


def _listed_cards(run: dict[str, Any]) -> dict[int, str]:
    """The cards that the run was for, with any serial numbers. A card may be listed and have no result."""
    groups = [group for group in _objects(run.get("entity_groups")) if group.get("entity_group") == "GPU"]
    named = [(e.get("entity_id"), e.get("serial_num")) for group in groups for e in _objects(group.get("entities"))]
    if isinstance(devices := run.get("GPU Device IDs"), list):
        serials = next(_objects([run.get("GPU Device Serials")]), {})
        named += [(gpu, serials.get(str(gpu))) for gpu in range(len(devices))]
    return {gpu: str(serial or "") for index, serial in named if (gpu := _index(str(index))) is not None}


def _index(text: str) -> int | None:
    return int(text) if re.fullmatch(r" ?[0-9]{1,4}", text) and int(text) <= _MAX_INDEX else None


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    """The objects in a list. DCGM 3 leaves a null where a card or an error has no entry."""
    return (entry for entry in value if isinstance(entry, dict)) if isinstance(value, list) else iter(())
