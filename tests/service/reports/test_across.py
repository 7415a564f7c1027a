import numpy as np
import pytest
from scipy import stats

from gpq.service.outcomes._regression import R2
from gpq.service.reports._across import cliques
from gpq.service.reports._significance import compare
from gpq.service.reports.sections._across import across_blocks
from gpq.service.reports.sections._effects import effect_blocks
from gpq.service.reports.statistics._across import compare_across


def across(scores, correction="holm"):
    medians = {f"d{i}": dict(zip("abc", row, strict=False)) for i, row in enumerate(scores)}
    return compare_across(R2, medians, correction)


def test_ranks_and_tests_across_datasets():
    scores = np.random.default_rng(0).normal(size=(12, 3)) * 0.01 + [0.5, 0.9, 0.5]
    found = across(scores, "none")
    assert next(iter(found.mean_ranks.items())) == ("b", 1)
    assert found.mean_ranks["a"] == pytest.approx(2 + np.mean(scores[:, 2] > scores[:, 0]))
    assert found.friedman_p == pytest.approx(stats.friedmanchisquare(*scores.T).pvalue)
    assert found.pairs["b", "a"] == pytest.approx(2 / 2**12)
    assert across(scores).pairs["b", "a"] == pytest.approx(3 * 2 / 2**12)
    assert [set(ends) for ends in cliques(found)] == [{"a", "c"}]


def test_too_few_datasets_are_said_to_be():
    assert "at least 6" in next(across_blocks(across([[0.9, 0.1]] * 5))).text
    assert across([[0.9 + i / 100, 0.1] for i in range(6)]).differ("a", "b")


def test_equal_methods_do_not_differ():
    found = across([[0.5, 0.5, 0.5], [-np.inf] * 3] * 6)
    assert (found.friedman_p, set(found.pairs.values())) == (1, {1})


def test_effect_sizes():
    scores = np.random.default_rng(0).normal(0.7, 0.05, (3, 20)) + np.c_[[0, 0.01, 0.04]]
    settings = {"test": "both", "correction": "none", "floor": -1, "test_to_train": 0.5}
    (table,) = effect_blocks(compare(list("abc"), scores, **settings), list("cab"), "R²")
    for row, other in zip(table.rows, scores, strict=False):
        gaps, test = scores[2] - other, stats.mannwhitneyu(scores[2], other)
        margin = stats.t.ppf(0.975, 19) * np.sqrt((1 / 20 + 0.5) * gaps.var(ddof=1))
        assert row[1:3] == [f"{gaps.mean():.3f} ± {margin:.3f}", f"{test.statistic / 400:.0%}"]
        assert row[3] in (f"{test.pvalue:.3f}", "< 0.001" * bool(test.pvalue < 0.001))


@pytest.mark.parametrize("seed", range(8))
def test_signed_ranks_tie_on_rounded_differences(seed):
    hundredths = np.random.default_rng(seed).integers(70, 76, (8, 2))
    expected = stats.wilcoxon(hundredths[:, 0] - hundredths[:, 1]).pvalue
    assert list(across(hundredths / 100).pairs.values()) == pytest.approx([expected])


@pytest.mark.parametrize("count", [30, 80])
def test_signed_ranks_of_many_datasets(count):
    scores = np.random.default_rng(0).normal(size=(count, 2)) + np.array([0.3, 0])
    expected = stats.wilcoxon(*scores.T).pvalue
    assert list(across(scores).pairs.values()) == pytest.approx([expected])


def test_few_datasets_get_no_friedman_p():
    assert across(np.random.default_rng(0).normal(size=(10, 3))).friedman_p is None
