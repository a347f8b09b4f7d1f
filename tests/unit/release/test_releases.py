"""Today's code still offers all that each recorded release did, and opens what that release wrote.

Each folder here is one release, and scripts/record_release.py says how to add the next. A failure means that a user's
program or stored files would break, so put the code right and leave the folder as it is.
"""

import json
import shutil

import pytest
import yaml

import fleetgen
from scripts.record_release import (
    FILE_LIST,
    RELEASES,
    by_topic,
    files_in,
    interface_facts,
    output_facts,
    printed,
    read_offer,
    run,
)

FOLDERS = sorted(specs.parent for specs in RELEASES.glob("*/specs"))
INTERFACE_TOPICS = {"commands", "faults", "gpu-models", "problem-ids", "python-api", "spec-keys"}

# These details restrict a user, so they may go or loosen. Each binds only values of the types beside it, if any are.
LIMITS = {
    "required": set(),
    "minArguments": set(),
    "requires": {"object"},
    **{name: {"integer", "number"} for name in ("minimum", "maximum")},
    **{name: {"string"} for name in ("minLength", "maxLength")},
    **{name: {"array"} for name in ("minItems", "maxItems")},
    **{name: {"object"} for name in ("minProperties", "maxProperties")},
}

each_release = pytest.mark.parametrize("release", FOLDERS, ids=lambda folder: folder.name)


def values_of(details, kind):
    return {detail.partition("=")[2] for detail in details if detail.partition("=")[0] == kind}


def is_tighter(kind, value, released):
    """Says whether one of today's limits refuses something that the released details allowed."""
    if LIMITS[kind] and not LIMITS[kind] & released:
        return False
    before = values_of(released, kind)
    if kind.startswith("min"):
        return all(float(value) > float(bound) for bound in before)
    if kind.startswith("max"):
        return all(float(value) < float(bound) for bound in before)
    return value not in before


def narrowings(released, today):
    """Lists the ways in which one name's details offer less today than they did in the release."""
    found = []
    has_choices = values_of(today, "choice")
    for detail in sorted(released - today):
        kind = detail.partition("=")[0]
        widened = (kind == "choice" and not has_choices) or (detail == "integer" and "number" in today)
        if kind not in LIMITS and not widened:
            found.append(f"lost `{detail}`")
    if has_choices and not values_of(released, "choice"):
        found.append("now takes only listed choices")
    for detail in sorted(today - released):
        kind, _, value = detail.partition("=")
        if kind in LIMITS and is_tighter(kind, value, released):
            found.append(f"gained the limit `{detail}`")
    return found


def losses(released, today):
    """Describes each name that is gone or narrowed, with the places where that is so."""
    places = {}
    for (place, name), details in sorted(released.items()):
        for loss in narrowings(details, today[place, name]) if (place, name) in today else ["is gone"]:
            places.setdefault(f"`{name}` {loss}", []).append(place)
    return [f"{loss} (in {', '.join(where)})" for loss, where in places.items()]


def require_no_loss(files, today):
    """Fails with a line for each thing in a release's recorded files that today's code no longer offers."""
    assert files
    lost = [f"{file.stem}: {loss}" for file in sorted(files) for loss in losses(read_offer(file), today[file.stem])]
    if lost:
        pytest.fail("\n".join(["Users of this release would lose:", *lost]), pytrace=False)


@pytest.fixture(scope="module")
def interface():
    return by_topic(interface_facts())


def test_every_release_is_recorded():
    assert FOLDERS
    for folder in FOLDERS:
        assert {file.stem for file in folder.glob("offers/*.yaml")} > INTERFACE_TOPICS


@each_release
def test_the_interface_offers_all_that_it_did(release, interface):
    require_no_loss([file for file in release.glob("offers/*.yaml") if file.stem in INTERFACE_TOPICS], interface)


@each_release
def test_each_stored_spec_gives_every_name_that_it_did(release, tmp_path):
    specs = sorted(release.glob("specs/*.yaml"))
    today = by_topic(fact for spec in specs for fact in output_facts(spec, tmp_path / spec.stem))
    require_no_loss([file for file in release.glob("offers/*.yaml") if file.stem not in INTERFACE_TOPICS], today)


@each_release
def test_each_call_exits_as_it_did(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release / "specs", tmp_path / "specs"))
    changed = []
    for call, status in yaml.safe_load((release / "calls.yaml").read_bytes()).items():
        result = run(*call.split())
        if result.status != status:
            changed.append(f"`fleetgen {call}` exits with {result.status}, not {status}. {result.stderr}")
    assert not changed, "\n".join(changed)


@each_release
def test_the_api_takes_text_paths_and_returns_warnings(release, tmp_path):
    spec = str(release / "specs/minimal.yaml")
    for warnings in fleetgen.check(spec), fleetgen.build(spec, str(tmp_path)):
        assert isinstance(warnings, tuple)
        assert all(isinstance(problem, fleetgen.Problem) and problem.warning for problem in warnings)


@each_release
def test_a_build_takes_over_a_folder_that_the_release_wrote(release, tmp_path):
    # The release wrote this list for existing.yaml. It alone says which files are fleetgen's, so stubs will do.
    folder = shutil.copytree(release / "output", tmp_path / "monitoring")
    owned = json.loads((folder / FILE_LIST).read_bytes())["files"]
    foreign = ["NOTES.md", "dashboards/mine.json", "clusters/site-a/rules/mine.yaml"]
    for name in [*owned, *foreign]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    spec, fresh = release / "specs/minimal.yaml", tmp_path / "fresh"
    printed("build", spec, "-o", fresh)
    assert set(owned) - set(files_in(fresh)), "the stored folder must have files that the new build does not"

    printed("build", spec, "-o", folder)

    found, wanted = set(files_in(folder)), {*files_in(fresh), *foreign}
    assert not wanted - found, f"the build lost {sorted(wanted - found)}"
    assert not found - wanted, f"the build left {sorted(found - wanted)} behind"
    assert [(folder / name).read_text() for name in foreign] == foreign
    printed("build", spec, "-o", folder, "--check")


@pytest.mark.parametrize(
    ("released", "today", "expected"),
    [
        ("string", "string null default=a", []),
        ("integer minimum=1 maximum=8", "number minimum=0", []),
        ("string choice=a", "string choice=a choice=b", []),
        ("string choice=a", "string", []),
        ("object requires=a", "object", []),
        ("string", "string object requires=a", []),
        ("required minArguments=2", "default=None minArguments=1", []),
        ("string null", "string", ["lost `null`"]),
        ("number", "integer", ["lost `number`"]),
        ("default=1", "default=2", ["lost `default=1`"]),
        ("choice=a choice=b", "choice=a", ["lost `choice=b`"]),
        ("string", "string choice=a", ["now takes only listed choices"]),
        ("integer minimum=1", "integer minimum=2", ["gained the limit `minimum=2`"]),
        ("integer maximum=10", "integer maximum=9", ["gained the limit `maximum=9`"]),
        ("string", "string maxLength=9", ["gained the limit `maxLength=9`"]),
        ("object requires=a", "object requires=a requires=b", ["gained the limit `requires=b`"]),
        ("value", "value required", ["gained the limit `required`"]),
        ("minArguments=1", "minArguments=2", ["gained the limit `minArguments=2`"]),
    ],
)
def test_a_widening_passes_and_a_narrowing_is_named(released, today, expected):
    assert narrowings(set(released.split()), set(today.split())) == expected
