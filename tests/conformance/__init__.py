"""The conformance suite checks fleetgen's output from the outside, against answers that were worked out without it.

For each case the suite builds a spec with `python -m fleetgen build`, and then plays a small cluster minute by minute.
It publishes what dcgm-exporter and kube-state-metrics would publish under the emitted Helm values, relabels that as the
emitted ServiceMonitor says, and evaluates every emitted rule with promtool.

A case is an entry of `CASES` in `cases.py`: a name, a length in minutes, what happens at which minute, and what must
come of it. In this one an exporter stops answering at minute 10, and by minute 25 its four cards have no telemetry:

    Case(
        "exporter-down",
        minutes=25,
        events={0: workday, 10: set_nodes("train-0", exporter="down")},
        values=ledger("cluster", installed=16, reporting=12),
        firing=[alert(25, "GPUExporterDown", node="train-0")],
    )

Work each value out from the case's pods and cards, and never copy it from what a rule returns. A core alert that the
case neither expects nor tolerates must not fire at any minute. The cluster is that of `fleet.yaml`, unless the case
edits the spec.

`hosted.py` judges the same cases on the rules as they are split for a hosted ruler.

The suite shares no code with fleetgen's simulator, or with any other part of the package. The simulator and the rules
are written from the same beliefs about the exporters, so where a belief is wrong they agree with each other and their
tests pass. This suite has its own exporters, relabeling and tables, and sees only the command line and the files that
it writes. Its exporters are models too: where a real exporter behaves otherwise, correct the model.
"""
