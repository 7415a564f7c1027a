"""How often equations that were fitted to one trajectory predict another: gpq beside pysindy.

A system counts if the simulation from its second start has R² above 0.9, pooled over the states,
against the true trajectory. Noise multiplies each training value by 1 + a normal draw.

Both have at most 10 s for each state. pysindy tries STLSQ with polynomials of degree 1 to 3, with
and without sines and cosines, three ways to differentiate and nine thresholds. It keeps the system
with the best BIC when simulated on the training trajectory.

With --coverage, it counts how often ±1.96 standard errors hold the true coefficient.
"""

import itertools
import json
import time
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
import sympy
from numpy.typing import ArrayLike
from scipy.integrate import solve_ivp

from gpq.engine import SymbolicDynamics

SECONDS_OF_A_STATE = 10
MOST_CALLS = 30_000
Function = Callable[[np.ndarray], np.ndarray]  # of a state


class System(NamedTuple):
    name: str
    states: list[str]
    rates: list[str]
    starts: list[list[float]]
    times: np.ndarray

    def trajectories(self) -> list[np.ndarray]:
        rates = sympy.lambdify([sympy.symbols(self.states)], sympy.sympify(self.rates))
        return [integrated(rates, start, self.times, 1e-9, np.inf) for start in self.starts]


def suites(data: Path) -> dict[str, list[System]]:
    found = {
        "ODEBench": [
            System(
                s["name"],
                s["variables"],
                s["substituted"],
                s["initial_conditions"],
                np.linspace(*s["t_span"], s["n_times"]),
            )
            for s in json.loads((data / "odes" / "odebench.json").read_text())
        ]
    }
    for suite, systems in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        found[suite] = [
            System(name, [*"xyzwuv"[: len(a)]], rates.split("; "), [a, b], np.linspace(0, end, n))
            for name, (rates, a, b, end, n) in systems.items()
        ]
    return found


def integrated(
    rates: Function, start: ArrayLike, times: np.ndarray, tolerance: float, most_calls: float
) -> np.ndarray:
    calls = itertools.count()

    def derivative(_: float, state: np.ndarray) -> np.ndarray:
        if next(calls) > most_calls or not np.abs(state).max() < 1e12:
            raise OverflowError
        return rates(state)

    settings = {"method": "LSODA", "rtol": tolerance, "atol": tolerance / 100}
    try:
        path = solve_ivp(derivative, times[[0, -1]], start, t_eval=times, **settings)
    except OverflowError:
        path = None
    return path.y.T if path and path.success else np.full((len(times), len(start)), np.nan)


def by_gpq(times: np.ndarray, X: np.ndarray, seed: int) -> Function:
    model = SymbolicDynamics(random_state=seed).fit(times, X)
    return lambda start: model.simulate(start, times)


def by_pysindy(times: np.ndarray, X: np.ndarray, seed: int) -> Function:
    import pysindy

    deadline, tried = time.process_time() + SECONDS_OF_A_STATE * X.shape[1], {}
    names = [f"x{j}" for j in range(X.shape[1])]
    derivatives = [
        pysindy.FiniteDifference(order=4),
        *(pysindy.SmoothedFiniteDifference(smoother_kws={"window_length": n}) for n in (7, 15)),
    ]
    for has_waves, degree, derivative, threshold in itertools.product(
        (False, True), (2, 3, 1), derivatives, np.geomspace(1e-4, 1, 9)
    ):
        if time.process_time() > deadline:
            break
        library = pysindy.PolynomialLibrary(degree)
        library = library + pysindy.FourierLibrary() if has_waves else library
        model = pysindy.SINDy(pysindy.STLSQ(threshold, alpha=1e-5), library, derivative)
        weights = model.fit(X, times, feature_names=names).coefficients()
        if (key := weights.tobytes()) in tried:
            continue
        features = [name.replace(" ", "*") for name in model.get_feature_names()]
        rates = sympy.lambdify([sympy.symbols(names)], list(weights @ sympy.sympify(features)))
        errors = ((integrated(rates, X[0], times, 1e-7, MOST_CALLS) - X) ** 2).mean(axis=0)
        bic = len(X) * np.log(errors).sum() + np.count_nonzero(weights) * np.log(X.size)
        tried[key] = np.nan_to_num(bic, nan=np.inf), rates
    _, rates = min(tried.values(), key=lambda entry: entry[0])
    return lambda start: integrated(rates, start, times, 1e-9, 30 * MOST_CALLS)


def noisy(X: np.ndarray, noise: float, seed: int) -> np.ndarray:
    return X * (1 + noise * np.random.default_rng(seed).normal(size=X.shape))


def recovery(systems: list[System], method: Callable, noise: float, seeds: int) -> str:
    seconds, missed = [], []
    for seed, system in itertools.product(range(seeds if noise else 1), systems):
        train, test = system.trajectories()
        started = time.process_time()
        simulate = method(system.times, noisy(train, noise, seed), seed)
        seconds.append((time.process_time() - started) / len(system.states))
        errors = ((simulate(test[0]) - test) ** 2).sum()
        if not errors < 0.1 * ((test - test.mean(axis=0)) ** 2).sum():
            missed.append(system.name[:20])
    return (
        f"{1 - len(missed) / len(seconds):.1%} of {len(seconds)}; seconds for a state: mean "
        f"{np.mean(seconds):.1f}, most {max(seconds):.1f}; missed {sorted(set(missed))}"
    )


def coverage(systems: list[System], seeds: int) -> str:
    """Of the fits that have exactly the true terms."""
    covered = []
    for seed, system in itertools.product(range(seeds), systems):
        names = {name: sympy.Symbol(f"x{j}") for j, name in enumerate(system.states)}
        true = {
            (state, term): float(weight)
            for state, rate in enumerate(system.rates)
            for term, weight in sympy.sympify(rate, names).expand().as_coefficients_dict().items()
        }
        X = noisy(system.trajectories()[0], 0.05, seed)
        terms = SymbolicDynamics(random_state=seed).fit(system.times, X).terms_
        found = {(term.state, sympy.sympify(str(term.term), rational=True)): term for term in terms}
        if found.keys() == true.keys():
            covered += [
                abs(term.coefficient - true[key]) < 1.96 * term.standard_error
                for key, term in found.items()
                if term.standard_error
            ]
    return f"{np.mean(covered):.1%} of {len(covered)} coefficients"


def main() -> None:
    methods = {"gpq": by_gpq, "pysindy": by_pysindy}
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="draws of the noise")
    parser.add_argument("--suites", nargs="+", default=["ODEBench", "guiding", "unseen"])
    parser.add_argument("--methods", nargs="+", default=[*methods], choices=methods)
    parser.add_argument("--coverage", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    SymbolicDynamics._compile()
    for suite in arguments.suites:
        systems = suites(arguments.data)[suite]
        if arguments.coverage:
            print(suite, coverage(systems, arguments.seeds), flush=True)
            continue
        for name, noise in itertools.product(arguments.methods, (0, 0.05)):
            result = recovery(systems, methods[name], noise, arguments.seeds)
            print(f"{suite}, {name}, noise {noise}: {result}", flush=True)


if __name__ == "__main__":
    main()
