"""How often the law of a few noisy rows is found, with default settings and the default budget.

A formula has the true form if it has at most 1.25 times the law's SymPy operations plus 4, and
gives the law's clean values to 1e-6 once its floats are fitted to them again. For a measured table
the law is the textbook's formula with its published constants.
"""

import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import harness
import numpy as np
import pandas as pd
import sympy
from scipy.optimize import least_squares

from gpq.engine import Formula, SymbolicRegressor

CLEAN_ROWS = 300
FURTHER_LAWS = Path(__file__).with_name("bench_laws.json")


class Case(NamedTuple):
    name: str
    truth: sympy.Expr  # in x0, x1, …
    X: np.ndarray
    y: np.ndarray
    clean_X: np.ndarray


def expression(text: str, names: list[str], constants: dict[str, float]) -> sympy.Expr:
    symbols = {name: sympy.Symbol(f"x{j}") for j, name in enumerate(names)}
    numbers = {name: sympy.Symbol(f"c_{name}") for name in constants}
    parsed = sympy.sympify(text, locals=symbols | numbers)
    return parsed.xreplace({numbers[name]: sympy.Float(v) for name, v in constants.items()})


def values_of(formula: sympy.Expr, X: np.ndarray) -> np.ndarray:
    return sympy.lambdify(sympy.symbols(f"x:{X.shape[1]}"), formula)(*X.T) + np.zeros(len(X))


def column(rng: np.random.Generator, kind: str, low: float, high: float, n: int) -> np.ndarray:
    if kind in ("even", "geometric"):
        return (np.linspace if kind == "even" else np.geomspace)(low, high, n)
    if kind == "random":
        return rng.uniform(low, high, n)
    return np.exp(rng.uniform(np.log(low), np.log(high), n))


def bench(path: Path, rng: np.random.Generator) -> Iterator[Case]:
    for law in json.loads(path.read_text()):
        design = law["design"].values()
        truth = expression(law["formula"], list(law["design"]), law["constants"])
        X = np.column_stack([column(rng, *each) for each in design])
        clean_X = np.column_stack([column(rng, *each[:3], CLEAN_ROWS) for each in design])
        y, noise = values_of(truth, X), law["level"] * rng.normal(size=len(X))
        yield Case(
            law["name"], truth, X, y + noise * (y if law["noise"] == "relative" else 1), clean_X
        )


def measured(data: Path) -> Iterator[Case]:
    for law in json.loads((data / "measured" / "laws.json").read_text()):
        table = pd.read_csv(data / "measured" / f"{law['name']}.tsv", sep="\t")
        X, y = table.to_numpy(float)[:, :-1], table.to_numpy(float)[:, -1]
        truth = expression(law["formula"], list(table.columns[:-1]), law["constants"])
        yield Case(law["name"], truth, X, y, np.vstack([X, (X[1:] + X[:-1]) / 2]))


def wider(data: Path, rng: np.random.Generator, n_rows: int, noise: float) -> Iterator[Case]:
    for law in json.loads((data / "laws" / "wider.json").read_text()):
        variables = law["variables"]
        truth = expression(law["formula"], [variable["name"] for variable in variables], {})
        X = np.column_stack(
            [rng.uniform(v["low"], v["high"], n_rows + CLEAN_ROWS) for v in variables]
        )
        y = values_of(truth, X[:n_rows])
        yield Case(
            law["name"],
            truth,
            X[:n_rows],
            y + noise * y.std() * rng.normal(size=n_rows),
            X[n_rows:],
        )


def cases(name: str, data: Path, rng: np.random.Generator) -> Iterator[Case]:
    if name in ("laboratory", "further"):
        return bench(FURTHER_LAWS if name == "further" else data / "laws" / "laboratory.json", rng)
    if name == "measured":
        return measured(data)
    return wider(data, rng, *{"exact": (200, 0.0), "noisy": (60, 0.02)}[name])


def is_short(found: sympy.Expr, case: Case) -> bool:
    return bool(sympy.count_ops(found) <= 1.25 * sympy.count_ops(case.truth) + 4)


def has_true_form(formula: Formula, case: Case) -> bool:
    if not is_short(found := formula.sympy(), case):
        return False
    floats = sorted(found.atoms(sympy.Float))
    names = sympy.symbols(f"c:{len(floats)}")
    inputs = sympy.symbols(f"x:{case.X.shape[1]}")
    function = sympy.lambdify(
        [*inputs, *names], found.xreplace(dict(zip(floats, names, strict=True)))
    )
    y, start = values_of(case.truth, case.clean_X), np.array(floats, float)
    scale = np.hypot(y, np.median(np.abs(y)))

    def misses(factors: np.ndarray) -> np.ndarray:
        values = (function(*case.clean_X.T, *(start * factors)) - y) / scale
        return np.nan_to_num(values, nan=1e6).clip(-1e6, 1e6)

    factors = np.ones(len(floats))
    if floats and np.abs(misses(factors)).max() > 1e-7 and len(floats) <= len(y):
        factors = least_squares(
            misses, factors, method="lm", xtol=1e-14, ftol=1e-14, max_nfev=2000
        ).x
    return bool(np.mean(np.abs(misses(factors)) <= 1e-6) >= 0.98)


def run_set(name: str, arguments: Any) -> None:
    outcomes = []
    for seed in arguments.seed or [0]:
        for case in list(cases(name, arguments.data, np.random.default_rng(seed)))[arguments.part]:
            if arguments.law and case.name not in arguments.law:
                continue
            model = SymbolicRegressor(random_state=seed, named_forms=not arguments.no_named_forms)
            began = time.perf_counter()
            formula = model.fit(case.X, case.y).expression_
            seconds = time.perf_counter() - began
            is_true = has_true_form(formula, case)
            is_listed = is_true or any(has_true_form(r.expression, case) for r in model.rivals_)
            outcomes.append((is_true, is_listed, not is_short(formula.sympy(), case), seconds))
            verdict = "true" if is_true else "RIVAL" if is_listed else "MISSED"
            print(
                f"{name} {case.name}: {verdict}{', long' * outcomes[-1][2]}, {seconds:.1f} s, "
                f"{model.noise_.kind}{'+' * model.noise_.outliers}, {formula.text()}",
                flush=True,
            )
    chosen, listed, long, seconds = np.mean(outcomes, axis=0)
    print(
        f"{name}: of {len(outcomes)}, {chosen:.1%} chosen, {listed:.1%} chosen or a rival, "
        f"{long:.1%} longer than a true form; {seconds:.1f} s each"
    )


def main() -> None:
    sets = ["laboratory", "further", "measured", "exact", "noisy"]
    parser = harness.parser(__doc__)
    parser.add_argument("--set", choices=sets, action="append")
    parser.add_argument("--law", action="append", help="by name; all by default")
    parser.add_argument("--seed", type=int, action="append")
    parser.add_argument("--no-named-forms", action="store_true")
    parser.add_argument(
        "--part",
        type=lambda text: slice(*(int(number) if number else None for number in text.split(":"))),
        default=slice(None),
        help="a slice of each set, such as 0::2",
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    SymbolicRegressor(max_generations=1).fit(np.eye(4), np.arange(4.0))
    for name in arguments.set or sets:
        run_set(name, arguments)


if __name__ == "__main__":
    main()
