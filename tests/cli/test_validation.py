"""Each way to validate, from a grid to its estimates, against statsmodels, SciPy and lifelines."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from estimators import ForestClassifier, ForestRegressor
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

from gpq.service import load_model
from gpq.service.outcomes._resampling import _MOST_SAMPLES

pytestmark = pytest.mark.usefixtures("few_resamples")

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(120, 2)).round(3), columns=["x", "marker"])
TABLE["site"] = np.repeat([*"abcdef"], 20)
TABLE["y"] = TABLE.x + TABLE.marker + RNG.normal(size=6).repeat(20) + RNG.normal(size=120)
TABLE["ill"] = 1 * (TABLE.x + TABLE.marker + RNG.logistic(size=120) > 0.5)
NUMBER = 'target = "y"\npredictors = ["x", "marker"]\n'
CLASS = 'target = "ill"\ntask = "classification"\npredictors = ["x", "marker"]\n'
FOREST = '{ algorithm = "rf", n_estimators = 5 }'


@pytest.fixture
def submit(command):
    def submit(top, keys, methods, table=TABLE, code=0):
        table.to_csv("t.csv", index=False)
        grid = f'{top}\nmethods = [{methods}]\n[[datasets]]\npath = "t.csv"\n{keys}'
        Path("g.toml").write_text(grid)
        return " ".join(command("submit g.toml --workers 1 --full", code=code).output.split())

    return submit


@pytest.fixture
def all_resamples(monkeypatch):
    monkeypatch.setattr("gpq.service.outcomes._resampling._MOST_SAMPLES", _MOST_SAMPLES)


def listed(command):
    return pd.DataFrame(json.loads(command("runs --format json").stdout))


def predicted(command, run):
    return pd.read_csv(io.StringIO(command(f"predictions {run}").stdout))


def reported(command):
    report = json.loads(command("report --format json").stdout, parse_constant=pytest.fail)
    estimates = {(found["method"], found["metric"]): found for found in report["estimates"]}
    return estimates, report["datasets"][0]["comparisons"]


def ends(found):
    return found["low"], found["high"]


def corrected_interval(scores, overlap):
    error = np.sqrt((1 / len(scores) + overlap) * np.var(scores, ddof=1))
    return stats.t.interval(0.95, len(scores) - 1, np.mean(scores), error)


@pytest.mark.slow
def test_folds_are_stratified_and_pair_sets_of_predictors(command, submit):
    methods = (
        '{ algorithm = "logistic" }, { name = "x", algorithm = "logistic", predictors = ["x"] }'
    )
    text = submit('validation = "k-fold"\nfolds = 4\nrepeats = 2', CLASS, methods)
    runs = listed(command)
    full, alone = (part for _, part in runs.groupby("method"))
    assert [*zip(full.repeat, full.fold, strict=True)] == [divmod(i, 4) for i in range(8)]
    assert not alone.formula.str.contains("marker").any()
    parts = [predicted(command, run).query("part == 'test'") for run in full.id]
    assert sorted(pd.concat(parts[:4]).row) == [*range(1, 121)]
    assert parts[0].row.tolist() != parts[4].row.tolist()
    assert np.ptp([part.observed.sum() for part in parts]) <= 1
    scores = [roc_auc_score(part.observed, part.probability) for part in parts]
    assert full.test_auc.tolist() == pytest.approx(scores)

    estimates, (pair,) = reported(command)
    assert ends(estimates["logistic", "auc"]) == pytest.approx(corrected_interval(scores, 1 / 3))
    low, high = corrected_interval(scores - alone.test_auc.to_numpy(), 1 / 3)
    assert ends(pair["difference"]) == pytest.approx((low, high))
    assert f"logistic minus x +marker {(low + high) / 2:.3f} [{low:.3f}, {high:.3f}]" in text
    share = TABLE.ill.mean()
    assert estimates["x", "brier"]["constant"] == pytest.approx(share * (1 - share), abs=1e-3)
    assert "4-fold cross-validation of the rows, repeated 2 times" in text


@pytest.mark.slow
def test_the_bootstrap_is_harrells_and_distrusts_a_forest(command, submit):
    text = submit(
        'validation = "bootstrap"\nrepeats = 5', CLASS, f'{{ algorithm = "logistic" }}, {FOREST}'
    )
    optimism, left_out = [], []
    for run in listed(command).query("method == 'logistic' and n_test > 0").id:
        parts = dict([*predicted(command, run).groupby("part")])
        sample = TABLE.iloc[parts["train"].row - 1]
        assert len(sample) == 120 and {*parts["test"].row - 1} == {*TABLE.index} - {*sample.index}
        model = smf.logit("ill ~ x + marker", sample).fit(disp=0)
        on_sample, whole, rest = (
            roc_auc_score(rows.ill, model.predict(rows))
            for rows in (sample, TABLE, TABLE.drop(sample.index))
        )
        optimism.append(on_sample - whole)
        left_out.append(rest)
    apparent = roc_auc_score(TABLE.ill, smf.logit("ill ~ x + marker", TABLE).fit(disp=0).predict())
    estimates = reported(command)[0]
    plain, forest = estimates["logistic", "auc"], estimates["rf", "auc"]
    assert (plain["apparent"], plain["value"], plain["out_of_bag"]["value"]) == pytest.approx(
        (apparent, apparent - np.mean(optimism), np.mean(left_out))
    )
    assert forest["value"] == forest["out_of_bag"]["value"] < forest["corrected"] - 0.1
    assert "cannot be trusted for rf." in text and "logistic: run 1, train AUC" in text


@pytest.mark.parametrize("scheme", ['"k-fold"\nfolds = 3', '"bootstrap"\nrepeats = 2'])
def test_a_group_is_never_on_both_sides(command, submit, scheme):
    submit(f"validation = {scheme}", NUMBER + 'group = "site"', '{ algorithm = "lr" }')
    for run in listed(command).id:
        found = predicted(command, run)
        by_site = found.groupby(TABLE.site[found.row - 1].to_numpy())
        assert by_site.part.nunique().max() == 1
        assert all(part.row.value_counts().nunique() == 1 for _, part in by_site)


@pytest.mark.usefixtures("all_resamples")
@pytest.mark.slow
def test_groups_are_pooled_by_random_effects(command, submit):
    text = submit(
        'validation = "leave-group-out"', NUMBER + 'group = "site"', '{ algorithm = "lr" }'
    )
    runs, found = listed(command), reported(command)[0]["lr", "mae"]
    for site, score in found["groups"].items():
        model, rows = (
            smf.ols("y ~ x + marker", TABLE[TABLE.site != site]).fit(),
            TABLE[TABLE.site == site],
        )
        errors = (rows.y - model.predict(rows)).abs()
        assert score["value"] == pytest.approx(errors.mean())
        assert score["high"] - score["low"] == pytest.approx(2 * 2.09 * errors.sem(), rel=0.2)
    variances = np.full(6, np.mean(runs.test_mae_se**2))
    expected = combine_effects(runs.test_mae.to_numpy(), variances, "dl", use_t=True)
    assert ends(found) == pytest.approx(expected.conf_int()[3])
    assert "(mean of groups)" in text and runs.group.tolist() == [*"abcdef"]
    command("report --figures out --figure-format svg")
    assert list(Path("out").glob("*groups.svg"))


@pytest.mark.slow
def test_a_group_of_one_class_has_no_score_rather_than_the_worst(command, submit):
    table = TABLE.assign(
        ill=TABLE.ill * (TABLE.site != "a"), site=TABLE.site.replace([*"def"], "c")
    )
    text = submit(
        'validation = "leave-group-out"',
        CLASS + 'group = "site"',
        '{ algorithm = "logistic" }',
        table,
    )
    found = reported(command)[0]["logistic", "auc"]
    assert found["n"] == 2 and 0 <= found["low"] < found["value"] < found["high"] <= 1
    assert "1 of the splits give no model a test AUC" in text and "non-finite" not in text


@pytest.mark.parametrize("scheme", ['"k-fold"\nfolds = 2', '"bootstrap"\nrepeats = 1', "external"])
@pytest.mark.slow
def test_nothing_of_the_test_rows_reaches_the_model(command, submit, scheme):
    """Imputation, coding, tuning and the search give the same model whatever the test rows hold."""
    table = TABLE.assign(x=TABLE.x.mask(TABLE.index % 9 == 0))
    methods = '{ algorithm = "lasso" }, { algorithm = "symbolic", max_evaluations = 300 }'
    keys, top = 'target = "y"\ndrop = ["ill"]\nmissing = "impute"', f"validation = {scheme}"
    if scheme == "external":
        keys, top = keys + '\ntest = "e.csv"', ""

    def models(training, cohort):
        cohort.to_csv("e.csv", index=False)
        submit(top, keys, methods, training)
        ids = listed(command).id[-2:]
        return ids, [json.loads(command(f"show {i} --format json").stdout)["model"] for i in ids]

    ids, before = models(table, table[:30])
    spoilt = table.assign(x=1e3, y=-table.y, site="new")
    tested = table.index.isin(predicted(command, ids.min()).query("part == 'test'").row - 1)
    training = (
        table if scheme == "external" else pd.concat([table[~tested], spoilt[tested]]).sort_index()
    )
    again, after = models(training, spoilt[:30])
    assert after == before and again.min() > ids.max()


@pytest.mark.slow
def test_stored_predictions_are_the_models_and_need_no_refit(command, submit, monkeypatch):
    table = TABLE.assign(x=TABLE.x.mask(TABLE.index == 3), ill=np.digitize(TABLE.y, [-1, 1]))
    submit("repeats = 1", CLASS + 'missing = "drop"', FOREST, table)
    expected = load_model(1).probability(table.dropna())
    monkeypatch.setattr(ForestClassifier, "fit", lambda *_: pytest.fail("fitted again"))
    found = predicted(command, 1)
    assert found.row.tolist() == (table.dropna().index + 1).tolist()
    assert found.observed.tolist() == table.dropna().ill.tolist()
    assert found.filter(like="probability_").to_numpy() == pytest.approx(expected.to_numpy())
    assert "ROC" in command("report --format html").stdout


def test_a_large_table_stores_its_test_rows_and_a_panel(command, submit, monkeypatch):
    from gpq.service.runs._restoring import PredictionReader
    from gpq.service.store._store import Store

    monkeypatch.setattr("gpq.service.models._reading._PANEL_ROWS", 10)
    submit('validation = "k-fold"\nfolds = 3', NUMBER, FOREST)
    whole = predicted(command, 2).prediction.to_numpy()
    monkeypatch.setattr(ForestRegressor, "fit", lambda *_: pytest.fail("fitted again"))
    with Store(None) as store:
        assert len(store.outputs(2)) < 8 * 50 + 150
        tested, panel = (
            read([1, 2, 3])
            for read in (PredictionReader(store).tested, PredictionReader(store).on_panel)
        )
    assert all(part.rows.tolist() == [*range(0, 120, 12)] for part in panel)
    for part in tested[1], panel[1]:
        assert part.forecast.output == pytest.approx(whole[part.rows])
        assert part.data.observed.values == pytest.approx(TABLE.y[part.rows])


@pytest.mark.usefixtures("all_resamples")
@pytest.mark.slow
def test_a_cohort_is_read_with_the_training_files_coding(command, submit):
    cohort = TABLE[70:].assign(extra=1, site=TABLE.site.replace("d", "B")).iloc[:, ::-1]
    cohort.assign(x=cohort.x.mask(cohort.index == 71)).rename(columns={"x": "X"}).to_csv(
        "e.csv", sep=";", decimal=",", index=False
    )
    methods = '{ algorithm = "lr" }, { name = "x", algorithm = "lr", predictors = ["x"] }'
    text = submit(
        "", 'target = "y"\ndrop = ["ill"]\nmissing = "drop"\ntest = "e.csv"', methods, TABLE[:70]
    )
    assert "'e', 'f', which the training file lacks" in text
    full, alone = (predicted(command, run).query("part == 'test'") for run in (1, 2))
    assert full.row.tolist() == [1, *range(3, 51)]
    with pytest.warns(UserWarning):
        again = load_model(1).predict(cohort.drop(71))
    is_known = ~cohort.drop(71).site.isin(["e", "f"]).to_numpy()
    assert full.prediction[is_known].to_numpy() == pytest.approx(again[is_known])
    assert np.isnan(again[~is_known]).all() and full.prediction.notna().all()
    assert f"include up to {sum(~is_known)} test rows with an unknown category" in text

    def lead(y, a, b, axis):
        return ((y - b) ** 2 - (y - a) ** 2).mean(axis) / y.var(axis)

    columns = [part.to_numpy() for part in (full.observed, full.prediction, alone.prediction)]
    error = stats.bootstrap(columns, lead, paired=True, rng=0).standard_error
    (pair,) = reported(command)[1]
    assert pair["mean_difference"] == pytest.approx(lead(*columns, 0))
    assert pair["difference"]["high"] - pair["mean_difference"] == pytest.approx(
        2.03 * error, rel=0.1
    )


def test_a_cohorts_gaps_are_imputed_although_training_has_none(command, submit):
    training, cohort = TABLE[:90], TABLE[90:]
    cohort.assign(x=cohort.x.mask(cohort.index < 93)).to_csv("e.csv", index=False)
    text = submit("", NUMBER + 'test = "e.csv"', '{ algorithm = "lr" }', training)
    assert "e.csv: gaps are imputed in 'x', 3 in all" in text
    filled = cohort.assign(x=cohort.x.mask(cohort.index < 93, training.x.median()))
    expected = smf.ols("y ~ x + marker", training).fit().predict(filled)
    found = predicted(command, 1).query("part == 'test'")
    assert found.prediction.tolist() == pytest.approx(expected.tolist())


def test_a_cohort_that_shares_rows_with_training_is_called_out(submit):
    TABLE[100:].to_csv("e.csv", index=False)
    text = submit("", NUMBER + 'test = "e.csv"', '{ algorithm = "lr" }', TABLE[:110])
    assert "10 of its 20 rows are also in the training file" in text


@pytest.mark.slow
def test_cox_from_rotterdam_to_gbsg_gives_lifelines_c_and_slope(command, submit, shared_data):
    train, test = (pd.read_csv(shared_data / f"cohorts/{n}.csv") for n in ("rotterdam", "gbsg"))
    keys = 'task = "survival"\ntarget = "time"\nevent = "event"\ndrop = ["chemo"]\n'
    submit("", keys + f"test = '{shared_data}/cohorts/gbsg.csv'", '{ algorithm = "cox" }', train)
    train, test = (pd.get_dummies(part[test.columns], drop_first=True) for part in (train, test))
    risk = CoxPHFitter().fit(train, "time", "event").predict_log_partial_hazard(test)
    slope = CoxPHFitter().fit(test[["time", "event"]].assign(risk=risk), "time", "event")
    found = reported(command)[0]
    assert found["cox", "c"]["value"] == pytest.approx(
        concordance_index(test.time, -risk, test.event), abs=1e-4
    )
    assert found["cox", "slope"]["value"] == pytest.approx(slope.params_["risk"], rel=1e-3)
    assert found["cox", "slope"]["low"] == pytest.approx(
        slope.confidence_intervals_.iloc[0, 0], abs=0.05
    )


@pytest.mark.parametrize(
    ("top", "keys", "method", "expected"),
    [
        ('validation = "k-fold"\nfolds = 60', CLASS, "", f"at most {TABLE.ill.sum()}"),
        ('validation = "k-fold"', NUMBER + 'group = "site"', "", "with 6 groups"),
        ('validation = "k-fold"\nfolds = 1', NUMBER, "", "`folds`"),
        ('validation = "k-fold"\nrepeats = 200_000', NUMBER, "", "more than the limit"),
        ('validation = "leave-group-out"', NUMBER, "", "needs `group`"),
        ('validation = "bootstrap"', NUMBER + 'group = "ill"', "", "at least 5 groups"),
        ("", NUMBER + 'test = "none.csv"', "", "none.csv is not a file"),
        ("", NUMBER + 'test = "e.csv"', "", "lacks the training file's column 'y'"),
        ("", CLASS + 'test = "e.csv"', "", "unknown category '2'"),
        ("", NUMBER, ', predictors = ["markr"]', "Did you mean 'marker'"),
        ("", NUMBER, ', sweep = { predictors = ["x"] }', "lists of columns"),
    ],
)
def test_what_cannot_be_validated_is_refused(submit, top, keys, method, expected):
    TABLE.drop(columns="y").assign(ill=TABLE.ill + 1).to_csv("e.csv", index=False)
    assert expected in submit(top, keys, f'{{ algorithm = "rf"{method} }}', code=2)


@pytest.mark.parametrize(("algorithm", "repeats"), [("logistic-l1", 2), ("pattern-search", 6)])
@pytest.mark.slow
def test_copies_in_a_sample_are_no_more_evidence(command, submit, monkeypatch, algorithm, repeats):
    noise = pd.DataFrame(np.random.default_rng(1).integers(2, size=(150, 7)), columns=[*"abcdefy"])
    method = f'{{ algorithm = "{algorithm}" }}'

    def mean_size():
        keys = 'target = "y"\ntask = "classification"'
        submit(f'validation = "bootstrap"\nrepeats = {repeats}', keys, method, noise)
        return listed(command)["size"][1:].mean()

    aware = mean_size()
    monkeypatch.setenv("GPQ_DATABASE_URL", "sqlite:///unaware.db")
    monkeypatch.setattr("gpq.service.runs._problem.Problem.copies", None)
    assert aware < 0.7 * mean_size()


@pytest.mark.parametrize(
    ("top", "keys", "n_repeats"),
    [
        ('validation = "k-fold"\nfolds = 3\nrepeats = 2', 'weights = "w"', 2),
        ('validation = "leave-group-out"', 'group = "site"', 1),
    ],
)
@pytest.mark.slow
def test_r2_and_slope_are_of_pooled_predictions(command, submit, top, keys, n_repeats):
    table = TABLE.assign(w=1 + np.arange(120) % 4 * ("weights" in keys))[7:]
    text = submit(top, f'{NUMBER}task = "regression"\n{keys}', '{ algorithm = "lr" }', table)
    parts = [predicted(command, run).query("part == 'test'") for run in listed(command).id]
    folds = [table.iloc[part.row - 1].assign(p=part.prediction.to_numpy()) for part in parts]
    for fold in folds:
        rest = table.drop(fold.index)
        fold["constant"] = np.average(rest.y, weights=rest.w)
    size = len(folds) // n_repeats
    repeats = [pd.concat(folds[start : start + size]) for start in range(0, len(folds), size)]
    r2, constant = (
        np.mean([r2_score(rows.y, rows[name], sample_weight=rows.w) for rows in repeats])
        for name in ("p", "constant")
    )
    slope = np.mean([smf.wls("y ~ p", rows, weights=rows.w).fit().params["p"] for rows in repeats])
    variance = np.cov(table.y, aweights=table.w, ddof=0)
    scores = [1 - np.average((f.y - f.p) ** 2, weights=f.w) / variance for f in folds]

    estimates, _ = reported(command)
    found = estimates["lr", "r2"]
    assert (found["value"], found["constant"]) == pytest.approx((r2, constant))
    width = np.ptp(corrected_interval(scores, 1 / (size - 1)))
    assert np.ptp(ends(found)) == pytest.approx(width)
    assert estimates["lr", "slope"]["value"] == pytest.approx(slope)
    assert f"The pooled test R² of lr is {r2:.3f}" in text
    assert f"{r2:.3f} [" in command("fit g.toml").output

    command("export g -o shared.db --no-data")
    shared = json.loads(command("report --db sqlite:///shared.db --format json").stdout)
    assert shared["estimates"][0]["value"] == pytest.approx(r2)


@pytest.mark.slow
def test_the_slopes_of_classes_and_survival_pool_the_folds(command, submit):
    def pooled(keys, algorithm, table):
        submit('validation = "k-fold"\nfolds = 3', keys, f'{{ algorithm = "{algorithm}" }}', table)
        folds = []
        for fold, run in enumerate(listed(command).id):
            rows = table.iloc[predicted(command, run).query("part == 'test'").row - 1]
            formula = json.loads(command(f"show {run} --format json").stdout)["formula"]
            folds.append(rows.assign(eta=rows.eval(formula), fold=fold))
        return pd.concat(folds), reported(command)[0][algorithm, "slope"]

    rows, found = pooled(CLASS, "logistic", TABLE)
    assert found["value"] == pytest.approx(smf.logit("ill ~ eta", rows).fit(disp=0).params["eta"])
    assert found["low"] < found["value"] < found["high"]

    keys = 'target = "time"\ntask = "survival"\nevent = "ill"\npredictors = ["x", "marker"]'
    rows, found = pooled(keys, "cox", TABLE.assign(time=np.exp(-TABLE.y)))
    cox = CoxPHFitter().fit(rows[["time", "ill", "eta", "fold"]], "time", "ill", strata="fold")
    assert found["value"] == pytest.approx(cox.params_["eta"], rel=1e-4)


@pytest.mark.slow
def test_rileys_sample_size_counts_groups_and_effective_rows(command, submit):
    table = TABLE.assign(patient=[f"p{row // 3}" for row in range(120)], w=[100, 300] * 60)
    keys, method = f'{NUMBER}task = "regression"\n', '{ algorithm = "lr" }'
    assert "40 groups are fewer" in submit("repeats = 2", f'{keys}group = "patient"', method, table)
    text = submit(
        "repeats = 2", f'{keys}weights = "w"', method, table.drop(columns=["patient", "site"])
    )
    assert "96 effective rows are fewer" in text
