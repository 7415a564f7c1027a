import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from gpq.service.reports._analysis import Part
from gpq.service.reports._document import Caution, Note, section
from gpq.service.reports._parts import PARTS


def noisy(mean, sd=0.01, n=12, seed=0):
    return np.random.default_rng(seed).normal(mean, sd, n).tolist()


@pytest.fixture
def view(command, plant):
    """The dataset's JSON and the whole text. Without scores, it shows the same runs again."""

    def view(scores=None, flags="", **keys):
        if scores:
            plant({"table": scores}, **keys)
        data = command(f"report --format json {flags}").stdout
        text = command(f"report --full {flags}").stdout
        assert max(map(len, text.splitlines())) <= 100
        return json.loads(data, parse_constant=pytest.fail)["datasets"][0], " ".join(text.split())

    return view


def test_the_table_and_matrix(command, view):
    scores = {"LR": noisy(0.7), "RF": noisy(0.9, seed=1)}
    data, text = view(scores)
    cell = f"{np.mean(scores['RF']):.3f} ({np.std(scores['RF'], ddof=1):.3f})"
    assert f"RF 12/12 {cell} {cell} best {np.median(scores['RF']):.3f} 10.5 (3.6)" in text
    assert f"RF has the best mean test R², {cell[:5]}. It is significantly better" in text
    assert "LR . << RF >> ." in text
    assert f"| **{cell} best** |" in command("report --format markdown").stdout
    assert (data["best"], data["best_on_train"]) == ("RF", None)


def test_the_screen_has_the_answer_and_its_cautions_and_a_file_has_all(command, plant):
    methods = {"first": noisy(0.5), "second": noisy(0.6), "best": [*noisy(0.9, n=11), "failed"]}
    plant({"table": methods})
    outcome = command("report")
    screen = outcome.stdout
    assert "best has the best" in screen and "1 run failed (36)" in screen
    assert re.findall(r"(\w+): run \d", screen) == ["first", "best"]
    assert "row against column" not in screen and len(screen.splitlines()) <= 42
    assert "only 35 of 36 runs are done" in outcome.stderr
    for suffix, flags in ("txt", "--full"), ("md", "--format markdown"):
        assert command(f"report trial -o r.{suffix}").stdout == ""
        assert Path(f"r.{suffix}").read_text("utf-8") == command(f"report {flags}").stdout


def test_the_rank_sum_test_is_shown_only_on_request(view):
    scores = {"a": noisy(0.80, 0.03, 30), "b": noisy(0.775, 0.03, 30, seed=1)}
    test = stats.mannwhitneyu(*scores.values())
    data, text = view(scores)
    assert (data["comparisons"][0]["verdict"], data["best"]) == ("", None)
    assert data["comparisons"][0]["rank_sum_p"] == pytest.approx(test.pvalue)
    assert " > " not in text and "rank-sum" not in text

    data, text = view(flags="--test both")
    assert (data["comparisons"][0]["verdict"], data["best"]) == (">", None)
    assert "These data cannot tell it apart from b." in text
    gaps = np.subtract(*scores.values())
    margin = stats.t.ppf(0.975, 29) * np.sqrt((1 / 30 + 3 / 7) * gaps.var(ddof=1))
    assert f"b {gaps.mean():.3f} ± {margin:.3f} {test.statistic / 900:.0%} < 0.001" in text

    data, text = view(flags="--test rank-sum --correction none")
    assert (data["best"], data["best_on_train"]) == ("a", "a")
    assert ">>" not in text and "a . > b < ." in text
    assert data["comparisons"][0]["rank_sum_p_adjusted"] == pytest.approx(test.pvalue)


def test_holm_can_withdraw_a_finding(view):
    scores = {name: noisy(mean, n=4) for name, mean in (("a", 0.9), ("b", 0.8), ("c", 0.7))}
    assert view(scores, "--test both --correction none")[0]["best"] == "a"
    data, text = view(flags="--test both")
    assert data["comparisons"][0]["rank_sum_p_adjusted"] == pytest.approx(3 * 2 / 70)
    assert (data["best"], data["repeats_needed"]) == (None, 5)
    assert "Too few repeats" in text


def test_the_t_test_pairs_by_repeat_when_runs_are_missing(view):
    a = np.array(noisy(0.7, 0.1))
    b = a - noisy(0.01, seed=1)
    data, text = view({"a": ["failed", *a[1:].tolist()], "b": [*b[:-1].tolist(), "queued"]})
    d = (a - b)[1:-1]
    t = d.mean() / np.sqrt((1 / 10 + 30 / 70) * d.var(ddof=1))
    assert data["comparisons"][0]["corrected_t_p"] == pytest.approx(2 * stats.t.sf(t, 9))
    assert "22 done, 1 failed, 1 queued" in text
    assert "a 1 0 0 0 b 0 0 0 1" in text
    assert "1 run failed (1): MemoryError: too large" in text


@pytest.mark.parametrize("disaster", [None, -1.7e308, -40.0])
def test_disasters_count_as_the_worst_beside_the_median(view, disaster):
    good = noisy(0.9, n=10)
    scores = {"wild": [disaster, disaster, *good], "tame": noisy(0.7, seed=1)}
    data, text = view(scores, "--test both")
    wild, tame = (method["test"] for method in data["methods"])
    median = np.median([-99, -99, *good])
    assert (wild["n"], wild["median"]) == (12, pytest.approx(median))
    assert wild["non_finite"] == (2 if disaster is None else 0)
    assert (wild["outliers_rule"], tame["outliers_rule"]) == (True, False)
    assert f" {median:.3f} " in text
    assert "tame has the best mean test R²" in text
    assert "set the mean of wild far from the median" in text
    assert "floored at -1 for them: this raised 2 scores" in text
    assert data["comparisons"][0]["verdict"] == ">"


def test_the_median_formula_is_a_real_runs(view):
    data, text = view({"only": [0.9, None, 0.7, 0.8]})
    assert data["methods"][0]["median_run"]["formula"] == f"-3.0 + {1 / 3}*dose_Gy"
    assert "run 3, test R² 0.700" in text
    assert '-3 + 0.3333*dose_Gy where dose_Gy is the column "dose (Gy)"' in text
    assert "nothing to compare" in text


def test_scores_that_never_vary_in_datasets_that_are_compared_apart(command, plant):
    pairs = [(0.5, 0.5), (1.0, 1 - 2e-16), (None, None), (0.5, 0.4), (0.4, 0.5), (-2.0, -3.0)]
    plant({f"d{i}": {"a": [a] * 5, "b": [b] * 5} for i, (a, b) in enumerate(pairs)})
    datasets = json.loads(command("report --format json --test both").stdout)["datasets"]
    assert [d["comparisons"][0]["verdict"] for d in datasets] == ["", "", "", ">>", "<<", ">"]
    assert [d["best"] for d in datasets] == [None, None, None, "a", "b", None]


def test_a_fit_on_all_rows_has_no_test_score_rather_than_a_bad_one(view):
    data, text = view({"final": [0.9]}, n_test=0)
    (method,) = data["methods"]
    assert (method["test"], method["non_finite"]) == (None, 0)
    assert "no test rows" in text
    assert "run 1, train R² 0.900" in text


def test_no_run_is_done(command, view):
    assert "No run is done" in view({"a": ["queued", "running"], "b": ["queued"] * 2})[1]
    command("cancel trial")
    assert "4 cancelled" in view()[1]


def test_a_method_without_scores_is_not_compared(view):
    data, text = view({"idle": ["queued"] * 12, "a": noisy(0.9), "b": noisy(0.5, seed=1)})
    assert data["best"] == "a"
    assert "every other method that has scores" in text
    assert "idle 0/12 - - -" in text


def test_a_sweep_stays_readable_and_complete(command, view):
    name = "gp-gomea (linkage=mutual-information, max_height=4, population_size={})"
    data, text = view({name.format(i): noisy(i / 20, 0.001, 2, i) for i in range(20)})
    assert len(data["comparisons"]) == 20 * 19 / 2
    assert text.count("2/2") == 20
    assert re.findall(r"population_size=(\d+)\): run", text) == [str(19 - i) for i in range(16)]
    assert "(10 more)" in command("report").stdout


def test_names_stay_text(command, view):
    _, text = view({"<b>|*x*\x1b[2J\n": noisy(0.9, n=2), "1. _a_ b_c": noisy(0.5, n=2)})
    markdown = command("report --format markdown").stdout
    assert "\x1b" not in text + markdown + command("report").stdout
    assert r"| \<b>\|\*x\*\\x1b\[2J\\n |" in markdown
    assert "\n1\\. \\_a\\_ b_c: run" in markdown


def test_wide_letters_keep_a_table_aligned(command, plant):
    plant({"table": {"日本語": [0.5], "abcdef": [0.5]}})
    wide, narrow = command("runs").stdout.splitlines()[2:]
    assert wide[2:].replace("日本語", "abcdef") == narrow[2:]


def test_a_listing_keeps_cells_that_repeat_or_differ_only_in_spaces(command, plant):
    plant({"t": {"a": [0.5, 0.5], " a": [0.5], "|-|": [0.25]}})
    assert command("runs").stdout.splitlines()[1:] == [
        "--  -------  ------  ------  ------  -------  ----  --------  -------",
        " 1  t        a            0  done       0.00     5     0.500    0.500",
        " 2  t        a            1  done       0.00     6     0.500    0.500",
        " 3  t        a            0  done       0.00     5     0.500    0.500",
        " 4  t        |-|          0  done       0.00     5     0.250    0.250",
    ]


def test_a_new_part_is_one_entry_in_the_list(command, monkeypatch):
    @dataclass(frozen=True)
    class Spread:
        ends: np.ndarray
        ratio: float = math.inf

    def spread(analysis):
        return Spread(np.quantile(analysis.table.target.values, [0, 1]))

    def blocks(analysis):
        return section("Spread", [Note("in full"), Caution(f"up to {spread(analysis).ends[1]}")])

    part = Part(blocks, needs_rows=True, records=lambda analysis: {"spread": spread(analysis)})
    for module in "_parts", "formats._rendering":
        monkeypatch.setattr(f"gpq.service.reports.{module}.PARTS", [*PARTS, part])
    Path("t.csv").write_text("x,y\n1,0.5\n2,1.7\n4,2.5\n7,3.25\n")
    command("fit t.csv --target y --algorithm lr")
    screen, markdown = (command(f"report {flags}").stdout for flags in ("", "--format markdown"))
    assert (
        "up to 3.25" in screen and "in full" not in screen and "### Spread\n\nin full" in markdown
    )
    (study,) = json.loads(command("report --format json").stdout)["studies"]
    assert study["spread"] == {"ends": [0.5, 3.25], "ratio": None}
