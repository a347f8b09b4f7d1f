"""A claim template does not follow the fleet, and the build, the README and `diff` tell of one that is too small."""

import json
import re

import pytest

from fleetgen.commands.diff.leftovers import leftovers
from fleetgen.commands.diff.volumes import volume_risks
from tests.support import POOL, compiled, refusal, spec
from tests.support.backends import BACKENDS, HUB, two_clusters
from tests.support.charts import STACK, nested
from tests.support.installs import commands_under
from tests.support.outputs import claim_templates, documents, under_key

CLAIM = "prometheus.prometheusSpec.storageSpec.volumeClaimTemplate.spec.resources.requests.storage"


def fleet(nodes, backend="thanos", **top):
    pools = {"train": POOL | {"nodes": nodes, "gpus_per_node": 8}}
    return spec(pools, retention=BACKENDS[backend], hub={"cluster": "east"}, **top)


def small_claims(result):
    return [problem for problem in result.warnings if problem.id == "budget/small-claim"]


def advised(fix, key="raw"):
    return int(re.search(rf"`budgets\.volumes_gib\.{key}\D+(\d+)", fix)[1])


@pytest.fixture(scope="module")
def small_and_large(tmp_path_factory):
    return [compiled(tmp_path_factory.mktemp("spec"), fleet(nodes)) for nodes in (2, 4000)]


def test_a_large_fleet_has_a_small_ones_templates_and_is_told_how_to_grow_each_claim(small_and_large):
    small, large = small_and_large
    assert claim_templates(small) == claim_templates(large)
    assert (small_claims(small), commands_under(small, "Grow the volumes")) == ([], None)
    east = json.loads(large.files["budget.json"])["clusters"]["east"]
    needs = {"raw": east, **{f"thanos_{role}": east["tiers"][f"thanos {role}"] for role in ("store", "compact")}}
    for (key, sizing), warning in zip(sorted(needs.items()), sorted(w.fix for w in small_claims(large)), strict=True):
        assert 0 <= advised(warning, key) - 1.5 * sizing["volume_gib"] < 10
        assert f" {sizing['volume_gib']}\n" in commands_under(large, "Grow the volumes")
    assert sum("must grow to" in line for line in volume_risks(small, large)) == 3


def test_the_advised_size_fits_every_cluster_and_the_readme_still_grows_the_claims_that_exist(tmp_path):
    data = spec({"train": POOL | {"nodes": 300}})
    data["clusters"]["west"] = data["clusters"]["east"] | {"pools": {"train": POOL | {"nodes": 900}}}
    east, west = (advised(warning.fix) for warning in small_claims(compiled(tmp_path, data)))
    followed = compiled(tmp_path, data | {"budgets": {"volumes_gib": {"raw": east}}})
    assert (east, small_claims(followed)) == (west, [])
    assert commands_under(followed, "Grow the volumes").endswith(f" {east}\n")
    least = {advised(problem.fix) for problem in refusal(tmp_path, data | {"budgets": {"volumes_gib": {"raw": 20}}})}
    assert [0 <= east - 1.5 * size < 10 for size in least] == [True]


def test_prometheus_may_keep_all_its_data_whatever_the_template_has(small_and_large):
    """A limit that followed the template would delete history from a claim that is larger already."""
    _, large = small_and_large
    limit = documents(large, STACK)[0]["prometheus"]["prometheusSpec"]["retentionSize"]
    assert (
        int(limit.removesuffix("GiB")) * 2**30
        > json.loads(large.files["budget.json"])["clusters"]["east"]["disk_bytes"]
    )


def test_diff_names_the_step_for_an_install_whose_templates_followed_the_fleet(small_and_large):
    small, large = small_and_large
    assert list(volume_risks(small, small)) == []
    assert ["Make way for Thanos' StatefulSets" in line for line in volume_risks(large, large)] == [True, True]


def test_a_thanos_size_sets_the_template_and_is_only_warned_of_if_it_is_below_the_estimate(tmp_path):
    sizes = {"thanos_compact": 40, "thanos_store": 70, "thanos_ruler": 15}
    result = compiled(tmp_path, fleet(2, budgets={"volumes_gib": sizes}))
    for key, size in sizes.items():
        template = claim_templates(result)[f"fleet/manifests/{key.replace('_', '-')}.yaml"]
        assert list(under_key(template, "storage")) == [f"{size}Gi"]
    (warning,) = small_claims(result)
    assert "about 100 GiB, and its claim template has 40 GiB" in warning.cause
    (problem,) = refusal(tmp_path, spec(budgets={"volumes_gib": {"thanos_store": 70}}))
    assert (problem.id, problem.cause) == ("budget/no-such-volume", "this spec installs no thanos store")


@pytest.mark.parametrize("stack", [{"mode": "existing"}, {"values": nested({CLAIM: "9Ti"})}])
def test_a_volume_that_the_user_sizes_is_left_to_them(tmp_path, stack):
    result = compiled(tmp_path, spec({"train": POOL | {"nodes": 1000}}, {"stack": stack}))
    assert (small_claims(result), commands_under(result, "Volumes")) == ([], None)


def test_the_spare_room_of_a_default_claim_refuses_no_spec(tmp_path):
    """The GPUs cost $5,840 a month and only disk has a price: 10 GiB are 0.17% of that, and 100 are 1.7%."""
    budgets = {"cost_share": 0.01, "prices": {"cpu_core": 0, "memory_gib": 0, "disk_gib": 1}}
    data = spec(
        {"train": POOL | {"cost_per_gpu_hour": 1}}, retention={"backend": "existing", "datasource": "x", "raw": "2d"}
    )
    assert "budget/cost" in [problem.id for problem in compiled(tmp_path, data | {"budgets": budgets}).warnings]
    assert [p.id for p in refusal(tmp_path, data | {"budgets": budgets | {"cost_share": 0.001}})] == ["budget/cost"]


def test_diff_has_the_old_compactor_stopped_and_names_what_stays_when_the_hub_moves(tmp_path):
    old, new = (
        compiled(tmp_path, two_clusters(retention=BACKENDS["thanos"], hub=HUB | {"cluster": name}))
        for name in ("east", "west")
    )
    first, *others = leftovers(old, new)
    assert "run this in `east`: `kubectl delete statefulset fleetgen-thanos-compact --cascade=foreground" in first
    assert any(line.startswith("Removed from `fleet` in `east`") and "`fleetgen-live`" in line for line in others)
    assert any("`fleetgen-live` in `east` stays, with its data" in line for line in volume_risks(old, new))


def test_diff_names_the_helm_release_of_a_removed_team(tmp_path):
    old, new = (
        compiled(tmp_path, spec(teams={name: {"namespaces": [name]} for name in teams}, isolation={}))
        for teams in (["speech", "vision"], ["vision"])
    )
    (line,) = (line for line in leftovers(old, new) if "Helm release" in line)
    assert "`helm uninstall grafana --namespace grafana-speech`" in line
