import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from gpq.engine import Formula, InputError
from gpq.service import load_model

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*t.csv", "ignore:.*is kept as"),
    pytest.mark.usefixtures("without_forks"),
]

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
@pytest.mark.filterwarnings("error:.*refit")
def test_scores_are_those_of_the_restored_model(run, table, method):
    done = run(table, method)
    predictions = load_model(done.id).predict(table.iloc[:, ::-1])
    for side, rows in zip(["train", "test"], done.rows, strict=True):
        expected = r2_score(table.y[rows], predictions[rows])
        assert done.metrics[f"{side}_r2"] == pytest.approx(expected)
    assert (done.metrics["n_train"], done.metrics["n_test"]) == (42, 18)


def test_front_and_trace_end_at_the_model(run, table):
    result = run(table, GOMEA)
    assert str(Formula.from_json(result.front[-1]["expression"])) == result.formula
    assert result.front[-1]["test_r2"] == result.metrics["test_r2"]
    assert result.trace[-1]["evaluations"] == result.metrics["evaluations"]


@pytest.mark.parametrize("method", [LR, SVM])
def test_test_rows_teach_nothing(run, table, method):
    table.loc[::7, "dose (Gy)"] = np.nan
    first = run(table, method, 'missing = "impute"')
    table.loc[first.rows[1]] = [1e6, "AA", -5.0]
    assert run(table, method, 'missing = "impute"').model == first.model


def test_a_score_that_is_not_finite_is_none(run, table):
    table.loc[run(table, LR).rows[1], "dose (Gy)"] = 1e308
    done = run(table, LR)
    assert done.metrics["test_r2"] is None
    with pytest.warns(UserWarning, match="no prediction for rows"):
        load_model(done.id).predict(table)


def test_a_refit_that_differs_warns(run, table):
    done = run(table, RF)
    with closing(sqlite3.connect("gpq.db")) as database, database:
        database.execute("UPDATE runs SET seed = 1")
    with pytest.warns(UserWarning, match="refit of run 1 differs"):
        load_model(done.id)


def test_new_rows_are_checked(run, table):
    done = run(table, LR)
    model = load_model(done.id)
    with pytest.warns(UserWarning, match="unknown category 'Z'"):
        model.predict(table.assign(motor="Z"))
    with pytest.raises(InputError, match="lacks the model's column 'motor'"):
        model.predict(table.drop(columns="motor"))
    with pytest.warns(UserWarning, match="rows 0, 1.*motor is missing"):
        assert np.isnan(model.predict(table.assign(motor=None))).all()
