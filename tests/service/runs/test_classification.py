import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from gpq.engine import Formula, InputError
from gpq.service import load_model

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*t.csv", "ignore:.*is kept as"),
    pytest.mark.usefixtures("without_forks"),
]

TASK = 'task = "classification"\npositive = "case"\n'
FOREST = 'algorithm = "rf"\nn_estimators = 50'
LOGISTIC = 'algorithm = "logistic-l1"'


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    age, noise, site = rng.uniform(30, 80, 200), rng.normal(size=200), rng.choice(list("ABC"), 200)
    ill = rng.random(200) < expit((age - 65) / 8 + 2 * (site == "B"))
    columns = {"age": age, "noise": noise, "site": site}
    return pd.DataFrame({**columns, "y": np.where(ill, "case", "control")})


@pytest.mark.parametrize(
    "algorithm", ["logistic-l1", "logistic-group", "pattern-search", "svm-linear", "svm", "rf"]
)
def test_scores_are_those_of_the_restored_model(run, table, algorithm):
    done = run(table, FOREST if algorithm == "rf" else f'algorithm = "{algorithm}"', TASK)
    model, metrics = load_model(done.id), done.metrics
    test = table.iloc[done.rows[1]]
    assert metrics["test_accuracy"] == pytest.approx(accuracy_score(test.y, model.predict(test)))
    assert metrics["test_auc"] > 0.7
    if algorithm.startswith("svm"):
        assert "test_log_loss" not in metrics
        with pytest.raises(InputError, match="no probabilities"):
            model.probability(test)
    else:
        ill, probability = test.y == "case", model.probability(test)
        assert metrics["test_auc"] == pytest.approx(roc_auc_score(ill, probability))
        assert metrics["test_log_loss"] == pytest.approx(log_loss(ill, probability), rel=1e-3)


def test_each_class_is_split_in_proportion(run, table):
    test_rows = run(table, LOGISTIC, TASK).rows[1]
    assert (
        table.y[test_rows].value_counts().equals(np.ceil(0.3 * table.y.value_counts()).astype(int))
    )


def test_a_group_stays_on_one_side(run, table):
    table["family"] = np.arange(200) // 4
    done = run(table, LOGISTIC, TASK + 'group = "family"')
    train, test = (set(table.family[rows]) for rows in done.rows)
    assert not train & test
    metrics = done.metrics
    assert (metrics["n_train_groups"], metrics["n_test_groups"]) == (len(train), len(test))
    assert "family" not in done.formula


def test_the_path_is_the_front_and_a_one_hot_column_enters_whole(run, table):
    front = run(table, 'algorithm = "logistic-group"', TASK).front
    assert [entry["size"] for entry in front] == sorted({entry["size"] for entry in front})
    counts = {str(Formula.from_json(entry["expression"])).count("site_") for entry in front}
    assert counts == {0, 3}


def test_groups_of_the_grid_enter_together(run, table):
    front = run(table, 'algorithm = "logistic-group"\ngroups = [["age", "noise"]]', TASK).front
    formulas = [str(Formula.from_json(entry["expression"])) for entry in front]
    assert {("age" in formula, "noise" in formula) for formula in formulas} == {(0, 0), (1, 1)}


@pytest.mark.parametrize(
    ("labels", "method", "message"),
    [
        (["case"] * 200, LOGISTIC, "only one class"),
        (["case", "control", "cas", "case"] * 50, LOGISTIC, "3 classes: 'cas', 'case'"),
        (["case"] * 3 + ["control"] * 197, LOGISTIC, "class 'case' is too small to split"),
        (["yes", "no"] * 100, LOGISTIC, "`positive`: unknown class 'case'"),
        (None, 'algorithm = "lasso"', 'is for datasets with task = "regression"'),
        (None, 'algorithm = "logistic-group"\ngroups = [["agee"]]', "Did you mean 'age'"),
        (None, 'algorithm = "pattern-search"\ncutpoints = {sight = 3}', "unknown column 'sight'"),
    ],
)
def test_bad_input(run, table, labels, method, message):
    with pytest.raises(InputError, match=message):
        run(table.assign(y=labels or table.y), method, TASK)
