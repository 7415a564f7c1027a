import json
from dataclasses import replace

import pytest

from gpq.service.reports.formats._rendering import render_run


def test_text_has_the_exact_formula_its_front_and_provenance(load_run):
    run = load_run(3)
    text = " ".join(render_run(run, "text").split())
    assert f'{run.result.formula} where dose_Gy is the column "dose (Gy)"' in text
    assert "5 0.900 non-finite -3 + 0.3333*dose_Gy" in text
    assert "max_height=4 seed 7" in text


def test_json_has_exact_formulas_and_aliases(load_run):
    run = load_run(3)
    data = json.loads(render_run(run, "json"))
    assert data["formula"] == data["front"][0]["formula"] == run.result.formula
    assert data["aliases"] == {"dose_Gy": "dose (Gy)"}
    assert data["submitted_at"] == "2025-01-02T00:00:00+00:00"


def test_latex_is_one_equation_and_comments(load_run):
    run = replace(load_run(3), places=[("a\n\\end{document}", "b\rc", "m", 0)])
    equation, *rest = render_run(run, "latex").splitlines()
    assert equation == r"\[ \mathrm{y} = -3 + 0.3333 \cdot \mathrm{dose\_Gy} \]"
    assert all(line.startswith("%") for line in rest)


@pytest.mark.parametrize("format", ["text", "latex", "json"])
def test_runs_without_a_formula(load_run, format):
    run = load_run(3)
    recipe = {key: value for key, value in run.result.model.items() if key != "expression"}
    recipe["sample"] = {"training_rows": [0], "predictions": [1.0]}
    forest = replace(run.result, formula=None, size=None, front=(), model=recipe)
    expected = "training_rows" if format == "json" else "recipe"
    assert expected in render_run(replace(run, result=forest), format)
    assert "queued" in render_run(replace(run, result=None, status="queued"), format)
    failed = replace(run, result=None, status="failed", error="MemoryError: too large")
    assert "MemoryError: too large" in render_run(failed, format)
