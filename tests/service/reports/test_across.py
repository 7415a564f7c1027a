import json

import numpy as np
import pytest
from scipy import stats

from gpq.service.outcomes._regression import R2
from gpq.service.reports._across import cliques, rank_methods


def ranking(scores, correction="holm"):
    medians = {f"d{i}": dict(zip("abc", row, strict=False)) for i, row in enumerate(scores)}
    return rank_methods(R2, medians, correction)


def p_values(found):
    return {(pair.a, pair.b): pair.signed_rank_p_adjusted for pair in found.pairs}


def plant_datasets(plant, scores):
    plant(
        {
            f"d{i}": dict(zip("abc", np.c_[row].tolist(), strict=False))
            for i, row in enumerate(scores)
        }
    )


@pytest.mark.slow
def test_ranks_and_tests_across_datasets(command, plant):
    scores = np.random.default_rng(0).normal(size=(12, 3)) * 0.01 + [0.5, 0.9, 0.5]
    plant_datasets(plant, scores)
    for correction, family in ("none", 1), ("holm", 3):
        report = json.loads(command(f"report --format json --correction {correction}").stdout)
        (found,) = report["across_datasets"]
        assert found["pairs"][0]["signed_rank_p_adjusted"] == pytest.approx(family * 2 / 2**12)
    assert next(iter(found["mean_ranks"].items())) == ("b", 1)
    assert found["mean_ranks"]["a"] == pytest.approx(2 + np.mean(scores[:, 2] > scores[:, 0]))
    assert found["friedman_p"] == pytest.approx(stats.friedmanchisquare(*scores.T).pvalue)
    assert [set(ends) for ends in cliques(ranking(scores))] == [{"a", "c"}]

    screen = command("report").stdout
    assert "b has the best mean rank" in screen and "--dataset d0" in screen
    assert "dose_Gy" not in screen and "dose_Gy" in command("report --full").stdout


def test_too_few_datasets_are_said_to_be(command, plant):
    plant_datasets(plant, [[0.9, 0.1]] * 5)
    assert "at least 6" in " ".join(command("report").stdout.split())
    assert ranking([[0.9 + i / 100, 0.1] for i in range(6)]).beaten_by("a") == ["b"]


def test_equal_methods_do_not_differ():
    found = ranking([[0.5, 0.5, 0.5], [-np.inf] * 3] * 6)
    assert (found.friedman_p, set(p_values(found).values())) == (1, {1})


@pytest.mark.parametrize("seed", range(8))
def test_signed_ranks_tie_on_rounded_differences(seed):
    hundredths = np.random.default_rng(seed).integers(70, 76, (8, 2))
    expected = stats.wilcoxon(hundredths[:, 0] - hundredths[:, 1]).pvalue
    assert list(p_values(ranking(hundredths / 100)).values()) == pytest.approx([expected])


@pytest.mark.parametrize("count", [30, 80])
def test_signed_ranks_of_many_datasets(count):
    scores = np.random.default_rng(0).normal(size=(count, 2)) + np.array([0.3, 0])
    expected = stats.wilcoxon(*scores.T).pvalue
    assert list(p_values(ranking(scores)).values()) == pytest.approx([expected])


def test_few_datasets_get_no_friedman_p():
    assert ranking(np.random.default_rng(0).normal(size=(10, 3))).friedman_p is None
