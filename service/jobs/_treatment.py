"""The planning run: choose beams, solve for weights, describe the dose."""

import numpy as np

from gpq.engine.radiotherapy._case import Case, Goal, dose_at_volume
from gpq.service._records import Json, Result, RunSpec
from gpq.service.algorithms._table import algorithm_of

PLAN_FORMAT = 1
_HISTOGRAM_PERCENTS = np.linspace(0, 100, 201)


def run_plan(spec: RunSpec, case: Case) -> Result:
    params = dict(spec.params)
    goals = [Goal(**goal) for goal in params.pop("goals")]
    planner = algorithm_of(spec).build(params, spec.seed).fit(case, goals)
    metrics = {
        "objective": planner.objective_,
        "n_beams": len(planner.beams_),
        "n_beamlets": int(np.count_nonzero(planner.weights_)),
        "converged": planner.converged_,
    }
    model = {
        "format": PLAN_FORMAT,
        "tau": planner.tau_,
        "iterations": planner.n_iter_,
        "beams": planner.beams_.tolist(),
        "gantry_deg": case.gantry.tolist(),
        "couch_deg": case.couch.tolist(),
        "goals": [
            {**goal._asdict(), "achieved_eud": float(eud), "cost": float(cost)}
            for goal, eud, cost in zip(goals, planner.euds_, planner.costs_, strict=True)
        ],
        "structures": [
            _describe(name, planner.dose_[rows], case.volumes[rows])
            for name, rows in case.structures.items()
        ],
        "weights": planner.weights_.tolist(),
        "beamlet_beams": case.beams.tolist(),
    }
    return Result(metrics=metrics, size=None, formula=None, model=model)


def _describe(name: str, dose: np.ndarray, volumes: np.ndarray) -> Json:
    d95, d10, *histogram = dose_at_volume(dose, volumes, [95, 10, *_HISTOGRAM_PERCENTS]).tolist()
    return {
        "name": name,
        "d95": d95,
        "d10": d10,
        "mean": float(np.average(dose, weights=volumes)),
        "max": float(dose.max()),
        "dvh": histogram,  # Dx for x evenly spaced from 0 to 100
    }
