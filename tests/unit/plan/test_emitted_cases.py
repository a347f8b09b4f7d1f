"""The promtool tests that are emitted with the rules cover each alert, and do not grow with the fleet."""

from tests.support import POOL, compiled, documents, spec


def emitted(result):
    return {
        path.rpartition("/")[2].removesuffix(".yaml"): documents(result, path)[0]
        for path in result.files
        if "/tests/" in path
    }


def test_each_alert_has_a_firing_and_a_quiet_case_of_the_same_size_for_any_fleet(tmp_path):
    small, large = (emitted(compiled(tmp_path, spec({"train": POOL | {"nodes": nodes}}))) for nodes in (2, 20000))
    for alert, file in small.items():
        assert {test["name"].partition(":")[0] for test in file["tests"]} == {"fires", "quiet"}, alert
        sizes = [[len(test["input_series"]) for test in files[alert]["tests"]] for files in (small, large)]
        assert sizes[0] == sizes[1]
        assert max(sizes[0]) <= 60, alert
