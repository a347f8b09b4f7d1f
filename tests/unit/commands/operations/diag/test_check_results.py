"""The verdicts that follow from a check's output."""

import random

import pytest

from fleetgen.commands.operations.diag.nvidia.dcgm_results import read_diagnostic
from fleetgen.commands.operations.diag.nvidia.nccl_results import read_all_reduce
from tests.support.check_results import (
    BAD_MEMORY,
    NO_PERSISTENCE,
    all_reduce,
    dcgm3,
    dcgm4,
    dcgm318,
    runtime_error,
    styled,
)

P, F, C = "passed", "failed", "could-not-run"
EACH_VERSION = pytest.mark.parametrize("written", [dcgm4, dcgm3, dcgm318])


def read(document, status=None, level=3, cards=2):
    return read_diagnostic(document if isinstance(document, str) else styled(document), status, level, cards)


def verdicts(result):
    return result.verdict, [card.verdict for card in result.cards]


def said(result):
    return " ".join([*result.reasons, *(reason for card in result.cards for reason in card.reasons)])


@EACH_VERSION
@pytest.mark.parametrize(
    ("changed", "status", "expected"),
    [
        ({}, 0, (P, [P, P])),
        ({("memory", 1): ("Fail", BAD_MEMORY)}, 205, (F, [P, F])),
        ({("targeted_power", 0): "Fail"}, 226, (F, [F, P])),
        ({("pcie", 0): "Warn"}, 0, (F, [F, P])),
        ({("memory", 0): "Skip"}, 0, (C, [C, P])),
        ({("diagnostic", 0): None}, 0, (C, [C, P])),
        ({("diagnostic", 1): "Not Run"}, 0, (C, [P, C])),
        ({("pcie", 1): "Excellent"}, 0, (C, [P, C])),
        ({("memory", 0): "Skip", ("pcie", 1): "Fail"}, 226, (F, [C, F])),
        ({}, 226, (C, [C, C])),
        ({}, 137, (C, [C, C])),
        ({}, 205, (F, [C, C])),
    ],
)
def test_each_card_gets_its_own_verdict(written, changed, status, expected):
    assert verdicts(read(written(changed=changed), status)) == expected


@EACH_VERSION
def test_a_failure_has_dcgms_words_and_the_cards_serial(written):
    card = read(written(changed={("memory", 1): ("Fail", BAD_MEMORY)})).cards[1]
    assert card.name == ("GPU 1" if written is dcgm318 else "GPU 1 (serial 1651)")
    assert [reason.partition(": ")[2] for reason in card.reasons] == ["A memory mismatch was detected"]


@EACH_VERSION
@pytest.mark.parametrize("ran", [1, 2, 3, 4])
def test_a_run_passes_only_up_to_its_own_level(written, ran):
    assert [read(written(level=ran), level=needed).verdict for needed in (1, 2, 3, 4)] == [P] * ran + [C] * (4 - ran)


@EACH_VERSION
def test_a_missing_card_is_no_pass_and_is_given_no_index(written):
    result = read(written(cards=3), 0, cards=4)
    assert (result.verdict, [(c.gpu, c.verdict) for c in result.cards]) == (C, [(0, P), (1, P), (2, P), (None, C)])
    assert "3 of the 4 cards" in said(result)


def test_a_software_check_blames_a_card_only_for_the_cards_own_fault():
    remap = ("Fail", {"warning": "Row remapping failed", "error_id": 80})
    assert verdicts(read(dcgm4(changed={("software", 0): remap}), 205)) == (F, [F, P])
    assert verdicts(read(dcgm3(changed={("Page Retirement/Row Remap", 0): remap}), 205)) == (F, [F, P])
    assert verdicts(read(dcgm318(changed={("Page Retirement/Row Remap", 0): remap}), 205)) == (F, [C, C])
    for written, name in ((dcgm4, "software"), (dcgm3, "Persistence Mode"), (dcgm318, "Persistence Mode")):
        result = read(written(changed={(name, 0): ("Fail", NO_PERSISTENCE)}), 226)
        assert (result.verdict, result.cards[0].verdict) == (C, C)
        assert "Persistence mode is disabled" in said(result)


def test_an_error_that_only_a_summary_has_counts():
    document = dcgm4()
    summary = document["DCGM Diagnostic"]["test_categories"][0]["tests"][0]["test_summary"]
    summary |= {"status": "Fail", "warnings": [{"warning": "The fabric is down", "error_id": 112}]}
    result = read(document)
    assert (verdicts(result), result.reasons) == ((F, [C, C]), ("software: The fabric is down",))


def test_a_cpus_result_is_no_cards():
    document = dcgm4(cards=1)
    for category in document["DCGM Diagnostic"]["test_categories"]:
        for test in category["tests"]:
            test["results"].append({"entity_group": "CPU", "entity_group_id": 7, "entity_id": 1, "status": "Pass"})
    assert verdicts(read(document)) == (C, [P, C])


def test_a_test_that_needs_another_package_may_be_skipped_but_not_fail():
    assert read(dcgm4()).notes == ("nccl_tests was skipped.",)
    assert verdicts(read(dcgm4(changed={("nccl_tests", 1): "Fail"}))) == (F, [P, F])


@pytest.mark.parametrize(
    ("output", "status", "words"),
    [
        ("", 0, "No output"),
        ("{}", 0, "no JSON result"),
        ({"DCGM Diagnostic": {}}, 0, "names no card"),
        ({"DCGM Diagnostic": {"test_categories": []}}, None, "names no card"),
        ({"iterations": [], "Overall Result": "Pass"}, 0, "names no card"),
        (runtime_error("Error: Diagnostic could not be run while DCGM is paused."), 202, "is paused"),
        (runtime_error("Error: no driver", "DCGM GPU Diagnostic"), 226, "no driver"),
        (runtime_error("GPU 0's MIG configuration is incompatible with the diagnostic"), 226, "Switch MIG off"),
        ("sh: 1: nv-hostengine: not found\n", 127, "lacks a program"),
        ("| software | Pass |\n| memory | Pass |\n", 0, "no JSON result"),
        ('{"a":' * 100_000, 0, "damaged"),
    ],
    ids=range(11),
)
def test_what_did_not_run_is_no_pass(output, status, words):
    result = read(output, status)
    assert verdicts(result) == (C, [C, C])
    assert words in said(result)


def test_text_around_the_json_is_passed_over():
    before = 'Started host engine version 4.6.0 using port number: 5555 \n{"level": "info"} {braces}\n'
    assert read(before + styled(dcgm4()) + "pod deleted\n", 0).verdict == P


@EACH_VERSION
def test_every_iteration_counts(written):
    good, bad = written(), written(changed={("memory", 0): ("Fail", BAD_MEMORY)})
    assert verdicts(read({"iterations": [good, good], "Overall Result": "Pass"})) == (P, [P, P])
    assert verdicts(read({"iterations": [good, bad], "Overall Result": "Fail"})) == (F, [F, P])
    # After a runtime error, dcgmi repeats the result of the iteration before it.
    repeated = styled({"iterations": [good, good], "Overall Result": "Fail", "Warning": "Timeout"})
    assert verdicts(read(styled(runtime_error("Error: timeout")) + repeated)) == verdicts(read(repeated)) == (C, [C, C])


def test_no_output_that_is_cut_off_passes():
    for text in (styled(dcgm4()), styled({"iterations": [dcgm3(), dcgm3()], "Overall Result": "Pass"})):
        for cut in range(1, len(text) - 1, 37):
            assert read(text[:cut]).verdict == read(text[cut:]).verdict == C, cut
    text = all_reduce()
    assert {read_all_reduce(text[:cut], None, 2, 0).verdict for cut in range(text.index("\n#\n# Collective"))} == {C}


@EACH_VERSION
def test_a_value_of_any_type_in_any_place_gives_a_verdict(written):
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    chance = random.Random(1)
    for _ in range(150):
        document = written(changed={("memory", 0): ("Fail", dict(BAD_MEMORY)), ("pcie", 1): "Fail"})
        holder, key = chance.choice(list(places(document)))
        holder[key] = chance.choice([None, -1, 1.5, "", "²", [], [[]], {}, {"x": []}, True])
        assert read(document).verdict in (F, C)


STARTED = all_reduce().partition("#       size")[0]


@pytest.mark.parametrize(
    ("output", "status", "least", "expected"),
    [
        (all_reduce(), 0, 0, (P, [P, P])),
        (all_reduce(), None, 351, (P, [P, P])),
        (all_reduce().replace("[0000:18:00]", "[0x18]"), 0, 0, (P, [P, P])),
        (all_reduce(), 0, 352, (F, [F, F])),
        (all_reduce().replace("351.2 \n", "351.2 FAILED\n"), 1, 0, (F, [F, F])),
        (all_reduce(wrong="1.3e+08"), 1, 0, (F, [F, F])),
        (all_reduce(wrong="12").partition("# Out of")[0], 137, 0, (F, [F, F])),
        (STARTED + "node-a: Test timeout (120s) common.cu:526\n", 5, 0, (F, [F, F])),
        (STARTED + "a: Test CUDA failure c.cu:1 'uncorrectable NVLink error detected'\n", 2, 0, (F, [F, F])),
        (STARTED + "a: Test NCCL failure c.cu:1 'unhandled system error / '\n", 3, 0, (C, [C, C])),
        ("a: Test CUDA failure util.cu:1 'CUDA driver version is insufficient'\n", 2, 0, (C, [C, C])),
        (all_reduce(wrong="N/A"), 0, 0, (C, [C, C])),
        (all_reduce(bandwidth=0), 0, 0, (C, [C, C])),
        (all_reduce(), 139, 0, (C, [C, C])),
        (all_reduce(cards=1), 0, 0, (C, [P, C])),
        ("", 0, 0, (C, [C, C])),
    ],
    ids=range(16),
)
def test_the_communication_test(output, status, least, expected):
    assert verdicts(read_all_reduce(output, status, 2, least)) == expected
