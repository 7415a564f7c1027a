"""`gpq runs` and `gpq show`."""

import csv
import json
from datetime import datetime

import pytest

from gpq.service import load_runs

FORMULA = f"-2.0 + {1 / 3}*dose_Gy"
RECIPE = {
    "format": 1,
    "target": "y",
    "encoding": {"features": [], "impute": False, "pairing": None},
    "sample": {"training_rows": [0], "predictions": [1.0]},
}


def test_every_record_has_every_key_and_no_score_is_not_a_bad_one(command, plant):
    plant({"table": {"a": ["queued", 0.5, None]}})
    records = json.loads(command("runs --format json").stdout, parse_constant=pytest.fail)
    assert [record["test_r2"] for record in records] == [None, 0.5, None]
    assert list(records[0]) == list(records[1]) == list(load_runs())
    lines = command("runs").stdout.splitlines()
    assert [line.split()[-1] for line in lines[2:]] == ["-", "0.500", "non-finite"]


def test_csv_keeps_names_as_text_and_numbers_and_formulas_usable(command, plant):
    plant({"@a,b": {"=1+1": [0.5, -0.1234567890123]}})
    _, record = csv.DictReader(command("runs --format csv").stdout.splitlines())
    assert (record["dataset"], record["method"]) == ("'@a,b", "'=1+1")
    assert float(record["test_r2"]) == -0.1234567890123
    assert record["formula"] == f"({FORMULA})"


def test_a_run_has_its_exact_formula_its_front_and_its_provenance(command, plant):
    plant({"b\rc": {"m": [0.5, 0.5]}}, name="a\n\\end{document}")
    screen, full = (" ".join(command(f"show 2 {flag}").stdout.split()) for flag in ("", "--full"))
    assert f'{FORMULA} where dose_Gy is the column "dose (Gy)"' in screen
    assert "train 0.500 test 0.500" in screen and "seed" not in screen
    assert "5 0.900 non-finite -2 + 0.3333*dose_Gy" in full and "max_height=4 seed 1" in full

    data = json.loads(command("show 2 --format json").stdout)
    assert data["formula"] == data["front"][0]["formula"] == FORMULA
    assert data["aliases"] == {"dose_Gy": "dose (Gy)"}
    assert datetime.fromisoformat(data["submitted_at"]).tzinfo

    equation, *rest = command("show 2 --format latex").stdout.splitlines()
    assert equation == r"\[ \mathrm{y} = -2 + 0.3333 \cdot \mathrm{dose\_Gy} \]"
    assert all(line.startswith("%") for line in rest)


def test_runs_without_a_formula(command, plant):
    plant({"t": {"m": [0.5, "queued", "failed"]}}, formula=None, size=None, front=(), model=RECIPE)
    for format in "text", "latex", "json":
        forest, queued, failed = (command(f"show {n} --format {format}").stdout for n in (1, 2, 3))
        assert ("training_rows" if format == "json" else "recipe") in forest
        assert "queued" in queued and "too large" in failed


def test_bad_input_exits_with_2(command, plant):
    plant({"t": {"m": [0.5]}})
    for line in "report -o missing/report.txt", "runs tiral", "show 999", "report --test t-test":
        outcome = command(line, code=2)
        assert not outcome.stdout and line.split()[-1] in outcome.stderr
