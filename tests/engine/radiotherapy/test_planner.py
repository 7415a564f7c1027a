from dataclasses import replace

import numpy as np
import pytest
from estimators import EUDPlanner
from scipy import optimize, sparse

from gpq.engine import GpqError
from gpq.engine.radiotherapy._anatomy import Case, Goal, dose_at_volume, equivalent_uniform_dose
from gpq.engine.radiotherapy._objective import EUDObjective
from gpq.engine.radiotherapy._planner import BeamPath, minimise
from gpq.service.radiotherapy._case import read_case

TARGET = [Goal("target", "min", -10, 50, 10), Goal("target", "max", 10, 53, 10)]
GOALS = [*TARGET, Goal("organ", "max", 4, 15, 3), Goal("body", "max", 2, 30, 2)]
TG119_GOALS = [
    Goal("OuterTarget", "min", -20, 49, 20),
    Goal("OuterTarget", "max", 20, 52, 20),
    Goal("Core", "max", 8, 12, 3),
    Goal("BODY", "max", 6, 22, 3),
]


@pytest.fixture(scope="module")
def case():
    """Overlapping structures, unequal volumes, interleaved beams, an empty row and column."""
    rng = np.random.default_rng(0)
    density = np.where(np.arange(90) < 30, 0.6, 0.1)[:, None]
    matrix = rng.uniform(size=(90, 36)) * (rng.uniform(size=(90, 36)) < density)
    matrix[-1] = matrix[:, -1] = 0
    return Case(
        matrix=sparse.csc_array(matrix),
        structures={"target": np.arange(30), "organ": np.arange(30, 45), "body": np.arange(90)},
        volumes=rng.uniform(0.5, 2, 90),
        beams=np.arange(36) % 6,
        gantry=np.arange(6) * 60.0,
        couch=np.zeros(6),
    )


@pytest.fixture(scope="module")
def tg119(shared_data):
    return read_case(shared_data / "planning" / "tg119.npz")[0]


def by_definition(case, goals, weights):
    total = 0
    for goal in goals:
        rows = case.structures[goal.structure]
        powers = (case.matrix @ weights / goal.eud)[rows] ** float(goal.a)
        ratio = np.average(powers, weights=case.volumes[rows]) ** (1 / goal.a)
        total += np.log1p(ratio ** (goal.n if goal.bound == "max" else -goal.n))
    return total


def lbfgsb(objective, start):
    def value_and_gradient(weights):
        point = objective.at(weights)
        return point.value, point.gradient

    bounds, options = optimize.Bounds(0, np.inf), {"ftol": 1e-15, "gtol": 1e-10}
    return optimize.minimize(value_and_gradient, start, jac=True, bounds=bounds, options=options)


@pytest.mark.parametrize("a", [-30, -1, 0.5, 1, 2, 30])
@pytest.mark.parametrize("bound", ["min", "max"])
def test_derivatives_agree_with_finite_differences(case, a, bound):
    goals = [*GOALS, Goal("target", bound, a, 45, 5)]
    objective, rng = EUDObjective(case, goals), np.random.default_rng(1)
    weights, direction = rng.uniform(3, 7, 36), rng.normal(size=36)
    point = objective.at(weights)
    assert point.value == pytest.approx(by_definition(case, goals, weights), rel=1e-9)
    slopes = [
        (by_definition(case, goals, weights + h) - by_definition(case, goals, weights - h)) / 2e-5
        for h in 1e-5 * np.eye(36)
    ]
    assert point.gradient == pytest.approx(slopes, abs=1e-8)
    ahead, behind = (objective.at(weights + h * direction).gradient for h in (1e-5, -1e-5))
    product = point.hessian(np.arange(36)).times(direction)
    assert product == pytest.approx((ahead - behind) / 2e-5, abs=1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("a", [-1e6, -500, 0.1, 1, 1.5, 500, 1e6])
@pytest.mark.parametrize("weight", [0, 1e-200, 1, 1e30])
def test_extreme_powers_and_zero_dose_stay_finite(case, a, weight):
    goals = [Goal("body", bound, a, 50, 100) for bound in ("min", "max")]
    point = EUDObjective(case, goals).at(np.full(36, float(weight)))
    product = point.hessian(np.arange(36)).times(np.ones(36))
    assert np.isfinite([point.value, *point.gradient, *product]).all()


def test_eud_spans_minimum_mean_and_maximum():
    dose, volumes = np.array([10.0, 40, 70]), np.array([1.0, 1, 2])
    euds = [equivalent_uniform_dose(dose, volumes, a) for a in (-1e6, 1, 1e6)]
    assert euds == pytest.approx([10, 47.5, 70], rel=1e-5)
    assert equivalent_uniform_dose(dose - 10, volumes, -2) == 0


def test_dose_at_volume_is_the_least_dose_of_the_hottest_part():
    dose = np.arange(1.0, 101)
    assert dose_at_volume(dose, np.full(100, 0.1), [0, 10, 95, 100]).tolist() == [100, 91, 6, 1]
    assert dose_at_volume(dose[:2], np.array([9.0, 1]), [10, 11]).tolist() == [2, 1]


@pytest.mark.parametrize(
    "goals",
    [
        GOALS,
        [goal._replace(a=goal.a * 10) for goal in GOALS],
        [goal._replace(a=goal.a * 100) for goal in GOALS],
        [goal._replace(a=1) for goal in GOALS],
        [*TARGET, Goal("organ", "max", 1, 2, 1)],
        [*TARGET, Goal("organ", "max", 1.3, 3, 2)],
        [*TARGET, Goal("body", "max", 3, 1, 0.5)],  # Far above its bound, so concave.
    ],
)
def test_the_plan_is_as_good_as_that_of_lbfgsb(case, goals):
    plan, objective = EUDPlanner().fit(case, goals), EUDObjective(case, goals)
    assert plan.converged_
    assert plan.weights_.min() == plan.weights_[-1] == 0
    assert plan.objective_ == pytest.approx(by_definition(case, goals, plan.weights_))
    assert plan.objective_ <= lbfgsb(objective, objective.uniform().weights).fun + 1e-6


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_matrix_s_unit_changes_only_the_weights(case, unit):
    scaled = replace(case, matrix=case.matrix * unit)
    plain, other = (EUDPlanner(max_beams=3).fit(each, GOALS) for each in (case, scaled))
    assert other.objective_ == pytest.approx(plain.objective_)


def test_a_solver_that_is_cut_short_says_so(case):
    assert not EUDPlanner(max_iter=1).fit(case, GOALS).converged_


@pytest.mark.parametrize(("penalty", "order", "dual"), [("l2", 2, 2), ("linf", np.inf, 1)])
def test_the_penalised_solution_is_stationary(case, penalty, order, dual):
    path = BeamPath(case, minimise(EUDObjective(case, GOALS).uniform(), 1e-5, 100).point, penalty)
    ranking = path.ranking_at(tau := 0.5)
    assert ranking.converged
    assert 0 < len(ranking.beams) < 6
    blocks = zip(path.point.weights.reshape(6, 6), path.point.gradient.reshape(6, 6), strict=True)
    for beam, (weights, gradient) in enumerate(blocks):
        assert weights.any() == (beam in ranking.beams)
        assert np.linalg.norm(np.minimum(gradient, 0), dual) <= tau * 1.01
        assert -gradient @ weights == pytest.approx(tau * np.linalg.norm(weights, order), rel=0.01)


@pytest.mark.parametrize("params", [{"max_beams": 2}, {"tau": 0.5}, {"tau": 0.01, "max_beams": 2}])
def test_chosen_beams_are_solved_again_without_the_penalty(case, params):
    plan = EUDPlanner(**params).fit(case, GOALS)
    assert len(plan.beams_) <= params.get("max_beams", 5)
    chosen = EUDObjective(case, GOALS).on(case.beamlets_of(plan.beams_))
    assert plan.objective_ == pytest.approx(lbfgsb(chosen, chosen.uniform().weights).fun, abs=1e-6)


def test_beams_that_miss_a_target_voxel_are_no_plan(case):
    apart = replace(case, matrix=sparse.eye_array(90, 36, format="csc"))
    with pytest.raises(GpqError, match="voxels of 'target' without dose"):
        EUDPlanner(max_beams=2).fit(apart, TARGET)


@pytest.mark.slow
def test_tg119_reaches_the_reference(tg119):
    plan = EUDPlanner().fit(tg119, TG119_GOALS)
    assert by_definition(tg119, TG119_GOALS, plan.weights_) == pytest.approx(2.843576, abs=1e-6)
    for name, percent, expected in [("OuterTarget", 95, 46.0), ("Core", 10, 17.0)]:
        rows = tg119.structures[name]
        found = dose_at_volume(plan.dose_[rows], tg119.volumes[rows], percent)
        assert found == pytest.approx(expected, abs=0.06)


@pytest.mark.slow
def test_tg119_s_chosen_beams_beat_every_even_spacing(tg119):
    count = 5
    plan = EUDPlanner(max_beams=count).fit(tg119, TG119_GOALS)
    assert len(plan.beams_) == count
    objective, even = EUDObjective(tg119, TG119_GOALS), np.round(np.arange(count) * 18 / count)
    for turn in range(18):
        start = objective.on(tg119.beamlets_of((even + turn) % 18)).uniform()
        assert plan.objective_ < minimise(start, 1e-3, 100).point.value - 0.01
