"""`fleetgen init` and `fleetgen schema`. The nodes here are invented, with the labels that upstream documents."""

import json
import re

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor

from fleetgen.cli import main
from fleetgen.commands.init.first_spec import from_nodes, starter
from fleetgen.commands.init.nodes import read_nodes
from fleetgen.problems import RefusedError
from tests.support import EXAMPLES, ROOT, compiled, fleetgen, spec
from tests.support.init_nodes import A100, GKE, H100, MIXED, TYPE, discovered, init, node, pools, reading


@pytest.mark.parametrize(
    ("file", "right"),
    [
        ("nodes-rke2-vgpu-a16.json", ("NVIDIA-A16-4Q", 1)),
        ("labels-h100-mig-mixed.json", (H100, 1, ("mixed", {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}))),
        ("aws-g4dn-t4-timesliced-shared.txt", ("Tesla-T4", 1, (8, "gpu"))),
    ],
)
def test_real_nodes_get_their_right_reading_and_build(shared, tmp_path, file, right):
    text, warnings = from_nodes(read_nodes((shared / "real/nodes" / file).read_text(), file))
    assert {warning.id for warning in warnings} <= {"init/guess"}
    result = compiled(tmp_path, text)
    (pool,) = result.plan.fleet.clusters[0].pools
    assert (reading(pool), pool.nodes.fixed, pool.models[0].profiling) == (right, 1, "vgpu" not in file)
    assert "clusters/main/values/gpu-operator.yaml" in result.files


CASES = [
    (node(discovered(H100, 8), {"gpu": 8, "mig-1g.10gb": 0}), (H100, 8)),
    (node(discovered("A100-SXM4-40GB", 4)), (A100, 4)),
    (node(discovered(f"{H100}-MIG-1g.10gb", 56), {"gpu": 56}), (H100, 8, ("single", {"1g.10gb": 7}))),
    (node(discovered(f"{A100}-MIG-1g.10gb", 28)), (A100, 7, ("single", {"1g.10gb": 4}))),
    (node(discovered(f"{A100}-MIG-1g.5gb.me", 2)), (A100, 2, ("single", {"1g.5gb+me": 1}))),
    (node(discovered("NVIDIA-H200-MIG-3g.71gb", 16)), ("NVIDIA-H200", 8, ("single", {"3g.71gb": 2}))),
    (node(discovered("NVIDIA-A30-MIG-1g.6gb", 8)), ("NVIDIA-A30", 2, ("single", {"1g.6gb": 4}))),
    (
        node(discovered(f"{A100}-MIG-2g.10gb-SHARED", 6, {"gpu.replicas": 2}), {"gpu": 12}),
        (A100, 2, ("single", {"2g.10gb": 3}), (2, "gpu")),
    ),
    (node(discovered(A100, 2, MIXED)), (A100, 2, ("mixed", {"1g.5gb": 4, "3g.20gb": 1}))),
    (node(discovered("NVIDIA-L4", 2, {"gpu.replicas": 4})), ("NVIDIA-L4", 2, (4, "gpu.shared"))),
    (node({f"{GKE}accelerator": "nvidia-h100-mega-80gb"}, {"gpu": 8}), (H100, 8)),
    (
        node({f"{GKE}accelerator": "nvidia-l4", f"{GKE}max-shared-clients-per-gpu": "4"}, {"gpu": 8}),
        ("NVIDIA-L4", 2, (4, "gpu")),
    ),
    (
        node({f"{GKE}accelerator": "nvidia-tesla-a100", f"{GKE}gpu-partition-size": "1g.5gb"}, {"gpu": 14}),
        (A100, 2, ("single", {"1g.5gb": 7})),
    ),
    (node({TYPE: "g5.12xlarge"}, {"gpu": 4}), ("NVIDIA-A10G", 4)),
    (node({TYPE: "p4de.24xlarge", "karpenter.k8s.aws/instance-gpu-name": "a100"}), ("NVIDIA-A100-SXM4-80GB", 8)),
    (node({TYPE: "Standard_NC80adis_H100_v5", "karpenter.azure.com/sku-gpu-name": "H100"}), ("NVIDIA-H100-NVL", 2)),
    (node({TYPE: "Standard_ND96asr_v4"}, {"mig-3g.20gb": 16}), (A100, 8, ("mixed", {"3g.20gb": 2}))),
]


@pytest.mark.parametrize(("given_node", "right"), CASES)
def test_physical_cards_are_worked_out(tmp_path, given_node, right):
    text, warnings = init(given_node)
    assert ([reading(pool) for pool in pools(tmp_path, text)], warnings) == ([right], [])
    assert ("install: chart" in text) == ("nvidia.com/gpu.product" not in given_node["metadata"]["labels"])


def test_whole_cards_beside_sliced_ones_are_added_and_the_guess_is_named(tmp_path):
    capacity = {"gpu": 6, "mig-1g.5gb": 8, "mig-3g.20gb": 2}
    text, warnings = init(node(discovered(A100, 6, MIXED | {"gpu.replicas": 1}), capacity))
    assert reading(pools(tmp_path, text)[0])[:2] == (A100, 8)
    assert {warning.id for warning in warnings} == {"init/guess"}


@given(st.lists(st.sampled_from(CASES), min_size=2, max_size=12))
def test_each_node_is_first_selected_by_the_pool_of_its_hardware(tmp_path_factory, cases):
    nodes = [
        node(one["metadata"]["labels"] | {"kubernetes.io/hostname": f"n{n}"}) | {"status": one["status"]}
        for n, (one, _) in enumerate(cases)
    ]
    found = pools(tmp_path_factory.mktemp("init"), init(*nodes, node({TYPE: "m5.large"}))[0])
    for one, (_, right) in zip(nodes, cases, strict=True):
        labels = one["metadata"]["labels"]
        pool = next(p for p in found if all(labels.get(key) in values for key, values in p.selector.items()))
        assert reading(pool) == right
    assert sum(pool.nodes.max for pool in found) == len(nodes)


def test_selectors_use_labels_that_new_nodes_will_have(tmp_path):
    nodes = [discovered(H100, 8), discovered(H100, 8), discovered(H100, 4) | {"karpenter.sh/nodepool": "gpu"}]
    found = pools(tmp_path, init(*(node(labels, name=f"n{n}") for n, labels in enumerate(nodes)))[0])
    assert [(p.name, p.nodes.min, p.nodes.max, p.selector["nvidia.com/gpu.count"], len(p.selector)) for p in found] == [
        ("h100-x8", 2, 2, ("8",), 2),
        ("h100-x4", 0, 1, ("4",), 2),
    ]


def test_what_cannot_be_read_is_named():
    other = node({}, name="other") | {"status": {"capacity": {"example.com/gpu": "8"}}}
    odd = [node({}, {"gpu": 2}, "bare"), node(discovered(f"{A100}-MIG-INVALID", 0), name="invalid"), other]
    _, warnings = init(node(discovered(H100, 8)), node({}, name="cpu"), *odd)
    assert [warning.cause.partition(":")[0] for warning in warnings] == ["bare", "invalid", "other"]
    with pytest.raises(RefusedError, match=r"(?s)bare: no label names.*init/no-gpus"):
        init(*odd)


def test_every_form_of_one_node_gives_the_same_spec():
    one = node(discovered(H100, 8), {"gpu": 8})
    forms = [{"items": [one]}, [one], one, one["metadata"]["labels"]]
    texts = [dump(form) for form in forms for dump in (json.dumps, yaml.safe_dump)]
    assert {from_nodes(read_nodes(text, "nodes"))[0] for text in texts} == {init(one)[0]}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "NAME STATUS\nn Ready",
        '{"kind": "Pod"}',
        '{"items": 3}',
        "[" * 99_999,
        "\0",
        json.dumps(CASES[0][0], indent=1)[:-9],
    ],
    ids=range(7),
)
def test_other_input_is_refused(text):
    with pytest.raises(RefusedError, match="init/not-nodes"):
        read_nodes(text, "nodes")


def test_from_standard_input_to_a_build_without_overwriting(tmp_path, capsys):
    path = tmp_path / "new/fleet.yaml"
    assert (
        fleetgen("init", "--from-nodes", "-", "-o", path, input=json.dumps(node({TYPE: "p5.48xlarge"}))).returncode == 0
    )
    written = path.read_text()
    assert [main(["init", "-o", str(path)]), main(["init", "--from-nodes", str(tmp_path)])] == [1, 1]
    assert path.read_text() == written
    assert main(["build", str(path), "-o", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out/clusters/main/values/dcgm-exporter.yaml").exists()


def test_the_starter_builds_as_it_is_and_with_its_suggestions_switched_on(tmp_path, capsys):
    assert main(["init"]) == 0
    assert compiled(tmp_path, capsys.readouterr().out).plan.clusters[0].context.cards == 16
    switched_on = re.sub(r"(?m)^( *)# (?= *[a-z_]+:)", r"\1", starter())
    assert [team.name for team in compiled(tmp_path, switched_on).plan.fleet.teams] == ["vision"]


@pytest.mark.parametrize(("count", "sized"), [(4, False), (300, True)])
def test_a_first_spec_has_a_volume_with_room_for_its_nodes(tmp_path, count, sized):
    nodes = [node(discovered(H100, 8), {"gpu": 8}, f"n{index}") for index in range(count)]
    (tmp_path / "nodes.json").write_text(json.dumps({"kind": "List", "items": nodes}))
    assert main(["init", "--from-nodes", str(tmp_path / "nodes.json"), "-o", str(tmp_path / "first.yaml")]) == 0
    text = (tmp_path / "first.yaml").read_text()
    result = compiled(tmp_path, text.replace("# series:", "series:"))
    (cost,) = result.cost.clusters
    assert ("volumes_gib" in text, [w.id for w in result.warnings if w.id.startswith("budget/")]) == (sized, [])
    assert 1.5 * cost.raw.disk_bytes < 0.8 * cost.raw.claim_gib * 2**30


class AsAnEditorReads(SafeConstructor):
    """Editors follow YAML 1.2's core schema, in which a date or a time is text."""


AsAnEditorReads.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def in_editor(path):
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = AsAnEditorReads
    return reader.load(path)


def editor(capsys, *flags):
    assert main(["schema", *flags]) == 0
    schema = json.loads(capsys.readouterr().out)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_an_editor_accepts_what_fleetgen_accepts_and_marks_a_misspelt_key(capsys):
    specs, teams = editor(capsys), editor(capsys, "--included")
    for path in EXAMPLES:
        specs.validate(in_editor(path))
    specs.validate(spec(name=2024, teams={"a": None}, alerts=None))
    teams.validate(in_editor(ROOT / "specs/acme-teams/speech.yaml"))
    assert not specs.is_valid(spec(taems={}))
    assert specs.is_valid(spec(budgets={"volumes_gib": {"5m": 20, "thanos_store": 50}}))
    assert not specs.is_valid(spec(budgets={"volumes_gib": {"thanos store": 50}}))
    assert not specs.is_valid(spec(cluster={"stack": {"mode": "plain", "plain": {"retension": "9d"}}}))
    assert not teams.is_valid(spec())
    assert all(key["description"] for key in specs.schema["properties"].values())


def test_a_karpenter_pool_selects_its_size_even_when_it_is_alone(tmp_path):
    aws = {"karpenter.k8s.aws/instance-gpu-name": "l4", "karpenter.k8s.aws/instance-gpu-count": "4"}
    (pool,) = pools(tmp_path, init(node(aws | {"karpenter.sh/nodepool": "gpu"}))[0])
    assert pool.selector == {key: (value,) for key, value in aws.items()}


def test_a_selector_of_host_names_is_a_last_resort_with_a_warning(tmp_path):
    text, warnings = init(*(node({TYPE: "g4dn.xlarge"}, {"gpu": count}, f"n{count}") for count in (1, 4)))
    assert pools(tmp_path, text)[0].selector["kubernetes.io/hostname"] == ("n1",)
    assert [warning.cause[:19] for warning in warnings if warning.id == "init/guess"] == ["n1: only host names"]
