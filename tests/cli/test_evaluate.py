import json

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn import metrics

from gpq.service import load_model

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*outside the training range"),
    pytest.mark.usefixtures("few_resamples"),
]


def scores(command, arguments):
    return json.loads(command(f"evaluate {arguments} --format json").stdout)


def cohort(seed, n=200):
    rng = np.random.default_rng(seed)
    x, years = rng.normal(size=n), rng.uniform(1, 3, n)
    z = x + rng.logistic(size=n)
    return pd.DataFrame(
        {"x": x, "y": z, "two": np.where(z > 0.5, "a", "b"), "three": np.digitize(z, [-1, 1])}
    ).assign(years=years, n=rng.poisson(years * np.exp(x)), w=rng.random(n), id=range(n))


@pytest.fixture
def tables(command):
    for name, table in zip(("t.csv", "new.csv"), pair := (cohort(0), cohort(1)), strict=True):
        table.to_csv(name, index=False)
    return pair


@pytest.mark.slow
def test_cox_from_rotterdam_on_gbsg_gives_lifelines_scores(command, shared_data):
    paths = [shared_data / "cohorts" / f"{name}.csv" for name in ("rotterdam", "gbsg")]
    keys = "--target time --task survival --event event --horizon 1826 --drop chemo"
    command(f"fit {paths[0]} {keys} --algorithm cox")
    found = scores(command, f"1 {paths[1]}")

    old, new = (pd.get_dummies(pd.read_csv(path), drop_first=True) for path in paths)
    z = CoxPHFitter().fit(old[new.columns], "time", "event").predict_log_partial_hazard(new)
    refit = CoxPHFitter().fit(new[["time", "event"]].assign(z=z), "time", "event")
    c, slope = found["metrics"]["c"], found["metrics"]["slope"]
    assert (found["n"], found["n_events"], c["constant"]) == (686, 299, 0.5)
    assert c["value"] == pytest.approx(concordance_index(new.time, -z, new.event), abs=1e-5)
    assert slope["value"] == pytest.approx(refit.params_.z, abs=1e-4)
    spared = KaplanMeierFitter().fit(new.time, new.event).predict(1826)
    assert found["mean_observed"] == pytest.approx(1 - spared)
    assert slope["low"] < refit.confidence_intervals_.iloc[0, 0] + 0.05 < slope["value"]


@pytest.mark.slow
def test_two_classes_keep_the_positive_class_and_the_weights(command, tables):
    old, new = tables
    keys = "--target two --task classification --positive a --weights w --algorithm logistic"
    command(f"fit t.csv --predictors x {keys}")
    found = scores(command, "1 new.csv")["metrics"]
    truth, share = new.two == "a", np.average(old.two == "a", weights=old.w)
    chances = load_model(1).probability(new)
    assert found["auc"]["value"] == pytest.approx(
        metrics.roc_auc_score(truth, chances, sample_weight=new.w)
    )
    assert found["brier"]["constant"] == pytest.approx(
        np.average((truth - share) ** 2, weights=new.w)
    )
    assert all(score["low"] < score["value"] < score["high"] for score in found.values())

    new.replace({"two": {"a": "z"}}).to_csv("new.csv", index=False)
    assert "has 'z', but in training it had" in command("evaluate 1 new.csv", code=2).stderr
    new.drop(columns="two").to_csv("new.csv", index=False)
    assert "lacks the target column 'two'" in command("evaluate 1 new.csv", code=2).stderr


@pytest.mark.slow
def test_counts_and_a_cohort_that_lacks_a_class(command, tables):
    _, new = tables
    command("fit t.csv --predictors x --target n --task count --exposure years --algorithm poisson")
    expected = metrics.mean_poisson_deviance(new.n, load_model(1).predict(new))
    found = scores(command, "1 new.csv")
    assert found["metrics"]["deviance"]["value"] == pytest.approx(expected)
    assert found["mean_predicted"] == pytest.approx(load_model(1).predict(new).mean())

    command("fit t.csv --predictors x --target three --task classification --algorithm logistic")
    (new := new[new.three > 0]).to_csv("new.csv", index=False)
    expected = metrics.log_loss(new.three, load_model(2).probability(new), labels=[0, 1, 2])
    assert scores(command, "2 new.csv")["metrics"]["log_loss"]["value"] == pytest.approx(expected)


def test_a_black_box_with_groups_and_gaps(command, tables):
    _, new = tables
    command("fit t.csv --predictors x --target y --group id --algorithm svm")
    once = scores(command, "1 new.csv")
    expected = metrics.r2_score(new.y, load_model(1).predict(new))
    assert once["metrics"]["r2"]["value"] == pytest.approx(expected)

    gaps = [new[:1].assign(x=np.nan), new[:2].assign(y=np.nan)]
    pd.concat([new, new, new, *gaps]).to_csv("copies.csv", index=False)
    assert scores(command, "1 copies.csv")["metrics"]["mae"] == pytest.approx(
        once["metrics"]["mae"]
    )
    shown = command("evaluate 1 copies.csv")
    assert "left out 2 of 603 rows for a missing outcome" in shown.stderr
    assert "left out 1 of 603 rows for a missing 'x'" in shown.stderr
    assert "resampling the 200 groups" in shown.stdout
