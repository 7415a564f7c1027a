"""EUD plans on TG-119: time against L-BFGS-B, growth with size, and chosen against even beams."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from harness import parser
from scipy import optimize, sparse

from gpq.engine.radiotherapy._anatomy import Case, Goal
from gpq.engine.radiotherapy._objective import EUDObjective
from gpq.engine.radiotherapy._planner import EUDPlanner, iterates, minimise
from gpq.service.radiotherapy._case import read_case

GOALS = [
    Goal("OuterTarget", "min", a=-20, eud=49.0, n=20),
    Goal("OuterTarget", "max", a=20, eud=52.0, n=20),
    Goal("Core", "max", a=8, eud=12.0, n=3),
    Goal("BODY", "max", a=6, eud=22.0, n=3),
]
GOOD_ENOUGH = 2.843576 + 1e-5
TIMED_ITERATIONS = 12


def newton(objective: EUDObjective) -> int:
    steps = enumerate(iterates(objective.uniform()))
    return next(count for count, (point, _) in steps if point.value <= GOOD_ENOUGH)


def lbfgsb(objective: EUDObjective) -> int:
    def value_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        point = objective.at(weights)
        return point.value, point.gradient

    def stop(intermediate_result: optimize.OptimizeResult) -> None:
        if intermediate_result.fun <= GOOD_ENOUGH:
            raise StopIteration

    result = optimize.minimize(
        value_and_gradient,
        objective.uniform().weights,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(0, np.inf),
        callback=stop,
        options={"ftol": 0, "gtol": 0},
    )
    assert result.fun <= GOOD_ENOUGH
    return result.nit


def timed(function: Callable[..., int], *arguments: object, repeats: int) -> tuple[float, int]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        count = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), count


def race(case: Case) -> None:
    objective = EUDObjective(case, GOALS)
    ours, peer = (timed(solver, objective, repeats=5) for solver in (newton, lbfgsb))
    print(f"gpq       {ours[0]:.3f} s, {ours[1]} iterations")
    print(f"L-BFGS-B  {peer[0]:.3f} s, {peer[1]} iterations: {peer[0] / ours[0]:.1f} times as long")


def enlarged(case: Case, copies: int) -> Case:
    """Copies along the diagonal: voxels, beamlets and non-zeros all grow by that factor."""
    offsets = np.arange(copies)[:, None] * case.matrix.shape[0]
    return replace(
        case,
        matrix=sparse.block_diag([case.matrix] * copies, format="csc"),
        structures={name: (rows + offsets).ravel() for name, rows in case.structures.items()},
        volumes=np.tile(case.volumes, copies),
        beams=np.tile(case.beams, copies),
    )


def first_iterations(case: Case) -> int:
    return minimise(EUDObjective(case, GOALS).uniform(), 0, TIMED_ITERATIONS).iterations


def growth(case: Case) -> None:
    for sized in (case, enlarged(case, 10)):
        seconds, count = timed(first_iterations, sized, repeats=3)
        tracemalloc.start()
        first_iterations(sized)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{sized.matrix.shape}, {sized.matrix.nnz:,} non-zeros: "
            f"{1000 * seconds / count:.1f} ms an iteration, {peak / 1e6:.0f} MB beside the matrix"
        )


def selection(case: Case) -> None:
    objective, n_beams = EUDObjective(case, GOALS), len(case.gantry)
    for count in (5, 7):
        even = np.round(np.arange(count) * n_beams / count).astype(int)
        rotations = [case.beamlets_of((even + turn) % n_beams) for turn in range(n_beams)]
        values = [minimise(objective.on(r).uniform(), 1e-5, 500).point.value for r in rotations]
        print(f"{count} even beams: best {min(values):.4f}, median {np.median(values):.4f}")
        for penalty in ("l2", "linf"):
            start = time.perf_counter()
            plan = EUDPlanner(max_beams=count, penalty=penalty).fit(case, GOALS)
            seconds = time.perf_counter() - start
            print(
                f"  {penalty}: {plan.objective_:.4f}, {case.gantry[plan.beams_]}, {seconds:.1f} s"
            )


if __name__ == "__main__":
    tg119, _ = read_case(parser(__doc__).parse_args().data / "planning" / "tg119.npz")
    EUDPlanner._compile()
    for part in (race, growth, selection):
        part(tg119)
