"""Finding and running another program. Each program here is a script that the test writes."""

import pytest

from fleetgen.problems import RefusedError
from fleetgen.process import programs
from tests.support.commands import script


class TestPrograms:
    @pytest.fixture(autouse=True)
    def empty_machine(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PATH", str(tmp_path / "path"))
        monkeypatch.setattr(programs, "_CHECKOUT", tmp_path / "checkout")
        monkeypatch.chdir(tmp_path)

    def refusal(self, *command, **options):
        with pytest.raises(RefusedError) as caught:
            programs.run(*command, **options)
        (problem,) = caught.value.problems
        return problem

    def test_path_comes_before_the_current_directory_and_that_before_the_checkout(self, tmp_path):
        assert programs.find("helm") is None
        for folder in "checkout/.tools/bin", ".tools/bin", "path":
            nearest = script(tmp_path / folder / "helm")
            assert programs.find("helm") == nearest

    def test_a_missing_program_comes_with_how_to_get_it(self):
        problem = self.refusal("amtool")
        assert problem.id == "program/missing"
        assert "Alertmanager" in problem.fix
        assert "make tools" in problem.fix

    def test_run_passes_input_and_returns_a_failure_to_the_caller(self, tmp_path):
        script(tmp_path / ".tools/bin/helm", r'read line; echo "$line $1 ${PWD##*/}"; printf "\377" >&2; exit 3')
        (tmp_path / "chart").mkdir()
        result = programs.run("helm", "a b", cwd=tmp_path / "chart", stdin="hello\n")
        assert (result.returncode, result.stdout, result.stderr) == (3, "hello a b chart\n", "\ufffd")

    def test_a_program_that_hangs_is_a_problem(self, tmp_path):
        script(tmp_path / "path/helm", "while :; do :; done")
        assert self.refusal("helm", timeout=0.1).id == "program/timed-out"

    def test_a_program_for_another_machine_is_a_problem(self, tmp_path):
        script(tmp_path / "path/helm").write_bytes(b"\x7fELF")
        assert self.refusal("helm").id == "program/cannot-start"
