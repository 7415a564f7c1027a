import json
import re

import numpy as np
import pytest
from scipy import stats

from gpq.engine._errors import InputError
from gpq.service.reports._experiment import build_report
from gpq.service.reports.formats._rendering import render


def noisy(mean, sd=0.01, n=30, seed=0):
    return np.random.default_rng(seed).normal(mean, sd, n).tolist()


@pytest.fixture
def view(make_rows, load_run):
    """The report in every format: the first dataset's JSON, the text, and the Markdown."""

    def view(scores, metrics=None, **options):
        rows = make_rows(scores, **metrics or {})
        report = build_report("trial", rows, load_run, **options)
        data = json.loads(render(report, "json"), parse_constant=pytest.fail)
        text = render(report, "text")
        assert max(map(len, text.splitlines())) <= 100
        return data["datasets"][0], " ".join(text.split()), render(report, "markdown")

    return view


def test_the_table_and_matrix(view):
    scores = {"LR": noisy(0.7), "RF": noisy(0.9, seed=1)}
    data, text, markdown = view(scores)
    cell = f"{np.mean(scores['RF']):.3f} ({np.std(scores['RF'], ddof=1):.3f})"
    assert f"RF 30/30 {cell} {cell} best {np.median(scores['RF']):.3f} 19.5 (8.8)" in text
    assert f"RF has the best mean test R², {cell[:5]}. It is significantly better" in text
    assert "LR . << RF >> ." in text
    assert f"| **{cell} best** |" in markdown
    assert (data["best"], data["best_on_train"]) == ("RF", None)


def test_the_rank_sum_test_is_shown_only_on_request(view):
    scores = {"a": noisy(0.80, 0.03), "b": noisy(0.775, 0.03, seed=1)}
    data, text, _ = view(scores)
    assert (data["comparisons"][0]["verdict"], data["best"]) == ("", None)
    assert " > " not in text and "rank-sum" not in text

    data, text, _ = view(scores, test="both")
    assert (data["comparisons"][0]["verdict"], data["best"]) == (">", None)
    assert "These data cannot tell it apart from b." in text

    data, text, _ = view(scores, test="rank-sum", correction="none")
    assert (data["best"], data["best_on_train"]) == ("a", "a")
    assert ">>" not in text
    expected = stats.mannwhitneyu(*scores.values()).pvalue
    assert data["comparisons"][0]["rank_sum_p_adjusted"] == pytest.approx(expected)


def test_holm_can_withdraw_a_finding(view):
    scores = {name: noisy(mean, n=4) for name, mean in (("a", 0.9), ("b", 0.8), ("c", 0.7))}
    assert view(scores, test="both", correction="none")[0]["best"] == "a"
    data, text, _ = view(scores, test="both")
    assert data["comparisons"][0]["rank_sum_p_adjusted"] == pytest.approx(3 * 2 / 70)
    assert (data["best"], data["repeats_needed"]) == (None, 5)
    assert "Too few repeats" in text


def test_the_t_test_pairs_by_repeat_when_runs_are_missing(view):
    a = np.array(noisy(0.7, 0.1))
    b = a - noisy(0.01, seed=1)
    data, text, _ = view({"a": ["failed", *a[1:].tolist()], "b": [*b[:-1].tolist(), "queued"]})
    d = (a - b)[1:-1]
    t = d.mean() / np.sqrt((1 / 28 + 30 / 70) * d.var(ddof=1))
    assert data["comparisons"][0]["corrected_t_p"] == pytest.approx(2 * stats.t.sf(t, 27))
    assert "58 done, 1 failed, 1 queued" in text
    assert "a 1 0 0 0 b 0 0 0 1" in text
    assert "1 run failed (1): MemoryError: too large" in text


@pytest.mark.parametrize("disaster", [None, -1.7e308, -40.0])
def test_disasters_count_as_the_worst_beside_the_median(view, disaster):
    good = noisy(0.9, n=28)
    data, text, _ = view(
        {"wild": [disaster, disaster, *good], "tame": noisy(0.7, seed=1)}, test="both"
    )
    wild, tame = (method["test"] for method in data["methods"])
    median = np.median([-99, -99, *good])
    assert (wild["n"], wild["median"]) == (30, pytest.approx(median))
    assert wild["non_finite"] == (2 if disaster is None else 0)
    assert (wild["outliers_rule"], tame["outliers_rule"]) == (True, False)
    assert f" {median:.3f} " in text
    assert "tame has the best mean test R²" in text
    assert "set the mean of wild far from the median" in text
    assert "floored at -1 for them: this raised 2 scores" in text
    assert data["comparisons"][0]["verdict"] == ">"


def test_the_median_formula_is_a_real_runs(view):
    data, text, _ = view({"only": [0.9, None, 0.7, 0.8]})
    assert data["methods"][0]["median_run"]["formula"] == f"-3.0 + {1 / 3}*dose_Gy"
    assert "run 3, test R² 0.700" in text
    assert '-3 + 0.3333*dose_Gy where dose_Gy is the column "dose (Gy)"' in text
    assert "nothing to compare" in text


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [(0.5, 0.5, ""), (1.0, 1 - 2e-16, ""), (None, None, ""), (0.5, 0.4, ">>"), (-2, -3, ">")],
)
def test_scores_that_never_vary(view, a, b, verdict):
    assert (
        view({"a": [a] * 30, "b": [b] * 30}, test="both")[0]["comparisons"][0]["verdict"] == verdict
    )


def test_a_fit_on_all_rows_has_no_test_score_rather_than_a_bad_one(view):
    data, text, _ = view({"final": [0.9]}, metrics={"n_test": 0, "test_r2": None})
    (method,) = data["methods"]
    assert (method["test"], method["non_finite"]) == (None, 0)
    assert "no test rows" in text
    assert "run 1, train R² 0.900" in text


def test_unfinished_experiments(view):
    assert "No run is done" in view({"a": ["queued", "running"], "b": ["cancelled"] * 2})[1]
    data, text, _ = view({"idle": ["queued"] * 30, "a": noisy(0.9), "b": noisy(0.5, seed=1)})
    assert data["best"] == "a"
    assert "every other method that has scores" in text
    assert "idle 0/30 - - -" in text


def test_datasets_are_compared_apart(make_rows, load_run):
    high, low = noisy(0.9), noisy(0.5, seed=1)
    rows = make_rows({"a": high, "b": low}, "x") + make_rows({"a": low, "b": high}, "y")
    report = build_report("trial", rows, load_run)
    assert [dataset.comparison.best for dataset in report.datasets] == ["a", "b"]


def test_a_sweep_stays_readable_and_complete(view):
    name = "gp-gomea (linkage=mutual-information, max_height=4, population_size={})"
    data, text, _ = view({name.format(i): noisy(i / 50, seed=i) for i in range(40)})
    assert len(data["comparisons"]) == 40 * 39 / 2
    assert text.count("30/30") == 40
    assert re.findall(r"population_size=(\d+)\): run", text) == [str(39 - i) for i in range(16)]


def test_names_stay_text(view):
    _, text, markdown = view({"<b>|*x*\x1b[2J\n": noisy(0.9), "1. _a_ b_c": noisy(0.5)})
    assert "\x1b" not in text + markdown
    assert r"| \<b>\|\*x\*\\x1b\[2J\\n |" in markdown
    assert "\n1\\. \\_a\\_ b_c: run" in markdown


def test_an_unknown_test_is_refused(load_run):
    with pytest.raises(InputError, match="paired or rank-sum"):
        build_report("trial", [], load_run, test="t")
