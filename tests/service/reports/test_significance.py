import itertools

import numpy as np
import pytest
from scipy import stats

from gpq.service.reports._significance import compare, corrected, corrected_t, rank_sum


def ragged_scores(rng, counts):
    scores = rng.normal(size=(len(counts), max(counts))) + rng.normal(size=(len(counts), 1))
    for row, count in zip(scores, counts, strict=True):
        row[rng.permutation(len(row))[count:]] = np.nan
    return scores


@pytest.mark.parametrize("tied", [False, True])
def test_rank_sum_equals_scipy(tied):
    counts = [30, 30, 12, 9, 200] if tied else [1, 2, 3, 5, 8, 8, 9, 30, 30, 400]
    scores = ragged_scores(np.random.default_rng(0), counts)
    if tied:
        scores = scores.round()
        scores[scores < -1] = -np.inf
    pairs = itertools.combinations(scores, 2)
    for (a, b), direction, p in zip(pairs, *rank_sum(scores)[:2], strict=True):
        a, b = a[~np.isnan(a)], b[~np.isnan(b)]
        expected = stats.mannwhitneyu(a, b)
        assert p == pytest.approx(expected.pvalue, rel=1e-9, abs=0)
        assert direction == np.sign(expected.statistic - len(a) * len(b) / 2)


def test_ties_cannot_make_three_repeats_significant():
    assert rank_sum(np.array([[1.0] * 3, [0.0] * 3])).p == pytest.approx([2 / 20])


def test_corrected_t_is_the_paired_t_test_with_a_wider_variance():
    scores = ragged_scores(np.random.default_rng(1), [30, 30, 20, 25])
    pairs = itertools.combinations(scores, 2)
    for (a, b), direction, p in zip(pairs, *corrected_t(scores, 3 / 7)[:2], strict=True):
        paired = stats.ttest_rel(a, b, nan_policy="omit")
        t = paired.statistic / np.sqrt(1 + (paired.df + 1) * 3 / 7)
        assert p == pytest.approx(2 * stats.t.sf(abs(t), paired.df), rel=1e-9)
        assert direction == np.sign(t)


@pytest.mark.parametrize(
    ("other", "p"),
    [([1, 2, 3], 1), ([0, 1, 2], 0), ([0, np.nan, np.nan], np.nan), ([np.nan] * 3, np.nan)],
)
def test_corrected_t_without_variance_or_pairs(other, p):
    np.testing.assert_equal(corrected_t(np.array([[1.0, 2, 3], other]), 0.5).p, [p])


def test_holm_steps_down_and_skips_untested_pairs():
    adjusted = corrected(np.array([0.04, np.nan, 0.01, 0.011, 0.6, 0.7]), "holm")
    np.testing.assert_allclose(adjusted, [0.12, np.nan, 0.05, 0.05, 1, 1])


@pytest.mark.slow
def test_equally_good_learners_are_seldom_told_apart():
    """Two regressions, each on one of two equally informative columns, on 400 tables."""
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(400):
        columns = rng.normal(size=(2, 100))
        target = columns.sum(axis=0) + rng.normal(size=100)
        splits = rng.random((30, 100)).argsort(axis=1)
        x, y = columns[:, splits], target[splits]
        x, y = (v - v[..., :70].mean(axis=-1, keepdims=True) for v in (x, y))
        slope = (x * y)[..., :70].sum(axis=-1) / (x * x)[..., :70].sum(axis=-1)
        error = ((y - slope[..., None] * x)[..., 70:] ** 2).mean(axis=-1)
        scores = 1 - error / y[:, 70:].var(axis=-1)
        found = compare("ab", scores, test="both", correction="holm", floor=-1, test_to_train=3 / 7)
        verdicts.append(abs(found.verdicts[0, 1]))
    assert np.mean(np.array(verdicts) >= 1) > 0.4
    assert 0.02 < np.mean(np.array(verdicts) == 2) < 0.09
