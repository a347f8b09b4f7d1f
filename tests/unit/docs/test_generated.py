"""What is committed and generated is up to date. `make generated` writes it again."""

import pytest

from fleetgen.cli import main
from scripts.reference import all_checks, pages
from tests.support import ROOT


def test_the_committed_output_is_current(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    assert main(["build", "specs/minimal.yaml", "-o", "out/minimal", "--check"]) == 0, capsys.readouterr().err


@pytest.mark.parametrize(("path", "text"), pages().items(), ids=list(pages()))
def test_a_reference_page_is_current(path, text):
    assert (ROOT / path).read_text(encoding="utf-8") == text


def test_each_problem_has_an_id_of_its_own():
    ids = [check.id for check in all_checks()]
    assert sorted(set(ids)) == ids
