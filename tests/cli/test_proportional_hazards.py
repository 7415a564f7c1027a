"""The test on Schoenfeld's residuals: against R's cox.zph, and on effects that are known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohorts import in_r
from follow_up import as_table, cohort, from_r

from gpq.service.reports._proportional_hazards import schoenfeld_tests
from gpq.service.study._dataset import Observed

KEYS = "--task survival --target time --event status"


def shown(command, run=1):
    return json.loads(command(f"show {run} --format json").stdout)["proportional_hazards"]


def statistics(found):
    return [test[key] for key in ("chi2", "df") for test in (*found["columns"], found["overall"])]


def test_veteran_has_the_tests_of_cox_zph(command):
    fit = "coxph(Surv(time, status) ~ celltype + karno + age, veteran)"
    expected = in_r(f"cox.zph({fit})$table")[["chisq", "df"]].to_numpy().ravel("F")
    in_r("veteran").to_csv("v.csv", index=False)
    columns = "--predictors celltype --predictors karno --predictors age"
    said = " ".join(command(f"fit v.csv {KEYS} {columns} --algorithm cox").stdout.split())
    assert statistics(shown(command)) == pytest.approx(expected, rel=1e-5)
    assert "the effect of karno fades over time (p < 0.001)" in said


def test_entry_ties_and_weights_are_as_in_r(tmp_path):
    seen, said = cohort(300, competing=True, entry=True, digits=1, weighted=True)
    x, u = said.log_hazard, np.random.default_rng(1).normal(size=len(seen.values))
    script = """d$w <- d$w * sum(d$w) / sum(d$w^2)
    cox.zph(coxph(Surv(start, stop, status == 1) ~ poly(x, 2) + u, d, weights = w))$table[, 1:2]"""
    columns, overall = schoenfeld_tests(seen, {"x": [x, x**2, 2 * x], "u": [u]})
    found = statistics({"columns": [*map(vars, columns)], "overall": vars(overall)})
    assert found == pytest.approx(from_r(script, tmp_path, as_table(seen, x=x, u=u)), rel=1e-5)


def changing(early, late, n=2000, seed=1):
    """The log hazard ratio of x changes at time 0.5, and that of u does not."""
    rng = np.random.default_rng(seed)
    x, u = rng.normal(size=(2, n))
    first, second = (rng.exponential(np.exp(-b * x - 0.5 * u)) for b in (early, late))
    times = np.where(first < 0.5, first, 0.5 + second)
    return pd.DataFrame({"time": times.clip(max=2), "status": 1 * (times < 2), "x": x, "u": u})


@pytest.mark.parametrize(
    "early, late, trend",
    [(1, 0.2, "fades"), (-1, -0.2, "fades"), (-0.2, -1, "grows"), (0.5, -0.5, "reverses")],
)
def test_the_trend_is_that_of_the_effects_size(early, late, trend):
    table = changing(early, late)
    seen = Observed(table.time.to_numpy(), events=table.status.to_numpy())
    (x, u), _ = schoenfeld_tests(seen, {name: [table[name].to_numpy()] for name in "xu"})
    assert (x.trend, x.is_named, u.is_named) == (trend, True, False)


def test_many_columns_raise_few_false_alarms():
    alarms = 0
    for seed in range(100):
        seen, said = cohort(300, seed)
        noise = np.random.default_rng([seed, 1]).normal(size=(11, 300))
        terms = {str(at): [values] for at, values in enumerate([said.output, *noise])}
        alarms += any(test.is_named for test in schoenfeld_tests(seen, terms)[0])
    assert alarms <= 9


def test_shrunk_points_pass_and_the_report_has_the_record(command):
    changing(1, 1, n=400).to_csv("t.csv", index=False)
    Path("g.toml").write_text(
        'validation = "k-fold"\nfolds = 2\n'
        'methods = [{ algorithm = "points", max_items = 3 }, { algorithm = "cox" }]\n'
        'datasets = [{ path = "t.csv", task = "survival", target = "time", event = "status" }]'
    )
    command("submit g.toml --workers 1")
    (study,) = json.loads(command("report g --format json").stdout)["studies"]
    assert len(study["proportional_hazards"]) == 2
    for found in study["proportional_hazards"].values():
        assert found == shown(command, found["run"])
        assert {test["column"] for test in found["columns"]} == {"x", "u"}
        assert "appear not to be" not in found["sentence"]
