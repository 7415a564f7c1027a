from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from gpq.engine import Formula, GpqError, InputError
from gpq.service._records import Inputs
from gpq.service.jobs._execution import execute
from gpq.service.jobs._restoring import restore_model

LR, SVM = 'algorithm = "lr"', 'algorithm = "svm"'
RF = 'algorithm = "rf"\nn_estimators = 5'
GOMEA = 'algorithm = "gp-gomea"\npopulation_size = 50\nmax_generations = 2'
CONSTRUCTIONS = [
    f'algorithm = "{name}"\nn_features = 2\npopulation_size = 10\nmax_generations = 1'
    for name in ("elr", "esvm", "erf")
]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    dose, motor = rng.uniform(1, 9, 60), rng.choice(["A", "B", "C"], 60)
    y = dose**2 + 9 * (motor == "B") + rng.normal(size=60)
    return pd.DataFrame({"dose (Gy)": dose, "motor": motor, "y": y})


@pytest.mark.parametrize("method", [LR, SVM, RF, GOMEA, *CONSTRUCTIONS])
@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*outside the training range")
def test_scores_are_those_of_the_restored_model(run, table, method):
    done = run(table, method)
    predictions = restore_model(done, done.load).predict(table.iloc[:, ::-1])
    for side, rows in zip(["train", "test"], done.rows, strict=True):
        expected = r2_score(table.y[rows], predictions[rows])
        assert done.result.metrics[f"{side}_r2"] == pytest.approx(expected)
    assert (done.result.metrics["n_train"], done.result.metrics["n_test"]) == (42, 18)


def test_front_and_trace_end_at_the_model(run, table):
    result = run(table, GOMEA).result
    assert str(Formula.from_json(result.front[-1]["expression"])) == result.formula
    assert result.front[-1]["test_r2"] == result.metrics["test_r2"]
    assert result.trace[-1]["evaluations"] == result.metrics["evaluations"]


@pytest.mark.parametrize("method", [LR, SVM])
def test_test_rows_teach_nothing(run, table, method):
    table.loc[::7, "dose (Gy)"] = np.nan
    first = run(table, method, 'missing = "impute"')
    table.loc[first.rows[1]] = [1e6, "AA", -5.0]
    assert run(table, method, 'missing = "impute"').result.model == first.result.model


def test_a_score_that_is_not_finite_is_none(run, table):
    table.loc[run(table, LR).rows[1], "dose (Gy)"] = 1e308
    done = run(table, LR)
    assert done.result.metrics["test_r2"] is None
    with pytest.warns(UserWarning, match="no prediction for rows"):
        restore_model(done, done.load).predict(table)


def test_another_revision_is_not_run(run, table):
    done = run(table, LR)
    with pytest.raises(GpqError, match="revision"):
        execute(replace(done.spec, revision=0), Inputs(snapshot=done.load))


def test_a_refit_that_differs_warns(run, table):
    done = run(table, RF)
    done.spec = replace(done.spec, seed=1)
    with pytest.warns(UserWarning, match="refit of run 1 differs"):
        restore_model(done, done.load)


def test_new_rows_are_checked(run, table):
    done = run(table, LR)
    model = restore_model(done, done.load)
    with pytest.warns(UserWarning, match="unknown category 'Z'"):
        model.predict(table.assign(motor="Z"))
    with pytest.raises(InputError, match="lacks the model's column 'motor'"):
        model.predict(table.drop(columns="motor"))
    with pytest.warns(UserWarning, match="rows 0, 1.*motor is missing"):
        assert np.isnan(model.predict(table.assign(motor=None))).all()
