"""Rules and groups are evaluated after what they read, whatever the order in which they are declared."""

from fleetgen.plan.ordering import inputs_first
from tests.support import compiled, documents, refusal, spec


def records(**exprs):
    return {"records": {f"cluster:{name}:sum": {"expr": expr, "series": 1} for name, expr in exprs.items()}}


def test_inputs_come_first_and_the_rest_keep_their_order():
    inputs = {"a": "c", "b": "", "c": "d", "d": "", "e": "f", "f": "e"}
    assert "".join(inputs_first(inputs, inputs.get)) == "dcabfe"


def test_a_long_chain_needs_no_recursion():
    assert inputs_first(range(5000), lambda number: [number + 1] if number < 4999 else []) == list(range(4999, -1, -1))


def test_a_record_may_be_declared_before_the_one_that_it_reads(tmp_path):
    result = compiled(tmp_path, spec(custom=records(twice="2 * cluster:once:sum", once="cluster:gpus_free:sum")))
    (group,) = documents(result, "clusters/east/rules/70-custom.yaml")[0]["groups"]
    assert [rule["record"] for rule in group["rules"]] == ["cluster:once:sum", "cluster:twice:sum"]


def test_records_that_are_made_from_each_other_are_refused(tmp_path):
    (problem,) = refusal(tmp_path, spec(custom=records(hen="cluster:egg:sum", egg="cluster:hen:sum")))
    assert (problem.id, problem.cause) == (
        "rule/order",
        "cluster:hen:sum reads cluster:egg:sum, which is recorded from it",
    )


def test_a_group_follows_the_groups_that_it_reads_whatever_their_files_are_called(tmp_path):
    alerts = {
        "GPUSuspected": {"expr": "workload:gpu_suspect:info > 0", "summary": "A workload is slow."},
        "GPUHourWasIdle": {"expr": "cluster:gpus_busy:avg1h < 1", "summary": "The last hour was idle."},
    }
    result = compiled(tmp_path, spec(custom={"alerts": alerts}, retention={"backend": "prometheus"}))
    files = [group.file for group in result.plan.clusters[0].groups]
    assert files.index("70-custom.yaml") > max(files.index("75-diagnosis.yaml"), files.index("90-rollups-1h.yaml"))
