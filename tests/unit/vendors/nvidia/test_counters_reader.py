"""A counters file, however a spreadsheet saved it, gives the clean file's rows or a message that names the cause."""

import csv

import pytest

from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.vendors.nvidia.vendor import dcgm_settings
from tests.support import compiled, documents, spec, write_spec

FAN, ENERGY = "DCGM_FI_DEV_FAN_SPEED", "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
CLEAN = f"# Cooling, and power\n{FAN}, gauge, Fan speed.\n\n{ENERGY}, counter, Energy used.\n"
ROWS = [f"{FAN}, gauge, Fan speed.", f"{ENERGY}, counter, Energy used."]

# The exporter itself loads these.
PLAIN = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "padded": f"{FAN}   ,gauge    ,Fan speed.\n{ENERGY},counter,Energy used.",
    "quoted cells": f'"{FAN}","gauge","Fan speed."\n"{ENERGY}","counter","Energy used."\n',
    "a line break in a cell": f'{FAN},gauge,"Fan\nspeed."\n{ENERGY},counter,Energy used.\n',
    "a lone quote in a comment": f'# 19" racks,"\n{CLEAN}',
    "a control character": CLEAN.replace("Fan speed.", "Fan speed.\x00\x1b"),
}
SAVED = {
    "semicolons": f"# Cooling;;\n{FAN};gauge;Fan speed.\n;;\n{ENERGY};counter;Energy used.\n",
    "Excel's separator line": f"sep=;\n{FAN};gauge;Fan speed.\n{ENERGY};counter;Energy used.\n",
    "Excel's Unicode text": f"{FAN}\tgauge\tFan speed.\r\n{ENERGY}\tcounter\tEnergy used.\r\n".encode("utf-16"),
    "each line in one cell": f'"{FAN}, gauge, Fan speed."\n{ENERGY}, counter, Energy used.\n',
    "quoted comments": f'"# Cooling, fans",,\n{FAN},gauge,Fan speed.\n"# {FAN}","gauge",""\n{ROWS[1]}\n',
    "rows of bare separators": f"{CLEAN},,\n,,\n",
    "an empty last column": f"{FAN},gauge,Fan speed.,\n{ENERGY},counter,Energy used.,\n",
    "an empty first column": f",# Cooling,,\n,{FAN},gauge,Fan speed.\n,{ENERGY},counter,Energy used.\n",
    "a column of notes": f"{FAN},gauge,Fan speed.,checked\n{ENERGY},counter,Energy used.,\n",
    "reversed columns": f"Fan speed.,gauge,{FAN}\nEnergy used.,counter,{ENERGY}\n",
    "a title and headings": f"Our counters,,\n,,\nDCGM_FIELD,Type,Help\n{CLEAN}",
    "help by its heading": f"Owner,Field,Type,Help\nAl,{FAN},gauge,Fan speed.\nBo,{ENERGY},counter,Energy used.\n",
    "a capitalised type": CLEAN.replace("gauge", "Gauge"),
    "a lower-case name": CLEAN.replace(FAN, FAN.lower()),
    "no-break spaces": CLEAN.replace(", ", ",\xa0"),
}


def with_counters(folder, text, **exporter):
    (folder / "counters.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return spec(cluster={"exporter": {"counters": "counters.csv", **exporter}})


def read(folder, text, **exporter):
    fleet, problems = load(write_spec(folder, with_counters(folder, text, **exporter)), all_sections())
    return [row.line for row in dcgm_settings(fleet.clusters[0]).counters], problems


@pytest.mark.parametrize("text", (PLAIN | SAVED).values(), ids=PLAIN | SAVED)
def test_a_variant_gives_the_clean_rows(tmp_path, text):
    assert read(tmp_path, text) == (ROWS, [])


@pytest.mark.parametrize("name", PLAIN | SAVED)
def test_a_file_that_an_existing_exporter_cannot_be_running_with_gets_a_warning(tmp_path, name):
    rows, problems = read(tmp_path, (PLAIN | SAVED)[name], install="existing")
    expected = [("exporter/counters-form", True)] if name in SAVED else []
    assert (rows, [(problem.id, problem.warning) for problem in problems]) == (ROWS, expected)


def test_the_help_column_may_be_missing(tmp_path):
    assert read(tmp_path, f"{FAN},gauge\n{ENERGY},counter\n") == ([f"{FAN}, gauge,", f"{ENERGY}, counter,"], [])


@pytest.mark.parametrize("name", ["dcgm_sm_clock", "dcgm_fi_prof_sm_active"])
def test_an_old_lower_case_name_stays_as_it_is(tmp_path, name):
    text = f"{name}, gauge, DCGM_FI_DEV_SM_CLOCK"
    assert read(tmp_path, text) == ([text], [])


def test_a_quote_that_is_left_open_swallows_no_field(tmp_path):
    rows, _ = read(tmp_path, f'{FAN},gauge,"Fan speed.\n{ENERGY},counter,Energy used"\n')
    assert [row.partition(",")[0] for row in rows] == [FAN, ENERGY]


def test_a_row_that_is_no_dcgm_field_is_left_out_with_a_warning(tmp_path):
    rows, (problem,) = read(tmp_path, f"Name,Label,Help\n{CLEAN}")
    assert (rows, problem.id, problem.warning, problem.at.line) == (ROWS, "exporter/counters-form", True, 1)


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (CLEAN.replace("Fan speed.", "Fast, or not."), 2, "no comma in the help"),
        (CLEAN.replace("gauge", "gague"), 2, "Did you mean `gauge`?"),
        (CLEAN.replace("gauge", ""), 2, "has no type"),
        (CLEAN.replace(FAN, "Fan Speed"), 2, "`Fan Speed` where a field's name belongs"),
        (CLEAN.replace(ENERGY, ""), 4, "nothing where a field's name belongs"),
        (f"{CLEAN}Checked in May\n", 5, "start the line with `#`"),
        (f"```csv\n{CLEAN}```\n", 6, "Markdown fence"),
        ("Field;Type;Help\n", 1, "is not a name, a type and a help"),
        (CLEAN.replace("Fan speed.", "In °C").encode("cp1252"), 2, "Save it as UTF-8"),
        (b"PK\x03\x04\x14\x00\xff", 1, "a spreadsheet as CSV"),
    ],
)
def test_what_cannot_be_read_gets_one_error_with_its_cause(tmp_path, text, line, said):
    _, (problem,) = read(tmp_path, text)
    assert (problem.warning, problem.at.file, problem.at.line) == (False, str(tmp_path / "counters.csv"), line)
    assert said in f"{problem.cause} {problem.fix}"


def test_the_emitted_file_is_in_the_exporters_form(tmp_path):
    text = f'Field;Type;Help\n{FAN};Gauge;"Fans, in ""percent""\nof the most\x1b"\n{ENERGY};counter\n'
    result = compiled(tmp_path, with_counters(tmp_path, text))
    emitted = documents(result, "clusters/east/values/gpu-operator.yaml")[0]["dcgmExporter"]["config"]["data"]
    rows = [[cell.strip(" ") for cell in row] for row in csv.reader(emitted.splitlines())]
    assert rows[:2] == [[FAN, "gauge", "Fans; in 'percent' of the most"], [ENERGY, "counter", ""]]
    assert {len(row) for row in rows} == {3}
    assert '"' not in emitted
