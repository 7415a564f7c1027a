"""How many laws of physics are found, with default settings and at most 10 s each on one core.

A law is found exactly if the formula is within 1e-6 of it on 98% of unseen rows. Under noise it has
the right form if that holds once its constants are fitted again to clean rows, with no more nodes
than half as many again as the law. It is the same expression if SymPy reduces the ratio of the
two to 1, or under noise to a constant, with numbers rounded to five digits.
Noise is normal, as a share of the target's root mean square.
"""

import json
import multiprocessing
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

SECONDS = 10
BASE_UNITS = ("m", "s", "kg", "K", "V")
SYMPY_SECONDS = 10
SETS = {  # name: file, with units, noise
    "srsd": ("srsd", False, 0.0),
    "feynman": ("feynman", False, 0.0),
    "units": ("feynman", True, 0.0),
    "noise-1": ("feynman", True, 0.01),
    "noise-10": ("feynman", True, 0.1),
}


class Law(NamedTuple):
    name: str
    truth: sympy.Expr  # in x0, x1, …
    rows: harness.Split
    units: dict[str, Any]


def expression(text: str, names: list[str]) -> sympy.Expr:
    symbols = {name: sympy.Symbol(f"x{j}") for j, name in enumerate(names)}
    return sympy.sympify(text, locals={"arcsin": sympy.asin, "arccos": sympy.acos, **symbols})


def unit_text(powers: list[float]) -> str:
    return "*".join(f"{u}**{p}" for u, p in zip(BASE_UNITS, powers, strict=True) if p) or "1"


def feynman(folder: Path, rng: np.random.Generator) -> Iterator[Law]:
    for law in json.loads((folder / "feynman.json").read_text()):
        variables = law["variables"]
        truth = expression(law["formula"], [variable["name"] for variable in variables])
        X = np.column_stack([rng.uniform(v["low"], v["high"], 1500) for v in variables])
        y = sympy.lambdify(sympy.symbols(f"x:{len(variables)}"), truth)(*X.T)
        units = {
            "units": [unit_text(variable["units"]) for variable in variables],
            "target_units": unit_text(law["target_units"]),
        }
        yield Law(law["name"], truth, harness.Split(X[:1000], y[:1000], X[1000:], y[1000:]), units)


def srsd(folder: Path, _rng: np.random.Generator) -> Iterator[Law]:
    for law in json.loads((folder / "srsd.json").read_text()):
        table = pd.read_csv(folder / "srsd" / f"{law['name']}.csv", float_precision="round_trip")
        X, y = table.to_numpy()[:, :-1], table.to_numpy()[:, -1]
        truth = expression(law["formula"], list(table.columns[:-1]))
        yield Law(law["name"], truth, harness.Split(X[:400], y[:400], X[-200:], y[-200:]), {})


def is_exact(predictions: np.ndarray, y: np.ndarray) -> bool:
    return bool(np.mean(np.abs(predictions - y) <= 1e-6 * np.abs(y)) >= 0.98)


def has_right_form(formula: Formula, law: Law) -> bool:
    stored = formula.to_json()
    places = [place for place, node in enumerate(stored["nodes"]) if isinstance(node, float)]
    start = np.array([stored["nodes"][place] for place in places])

    def values(factors: np.ndarray, X: np.ndarray) -> np.ndarray:
        for place, value in zip(places, (start * factors).tolist(), strict=True):
            stored["nodes"][place] = value
        return np.nan_to_num(Formula.from_json(stored).evaluate(X), nan=1e30, posinf=1e30)

    X, y, X_test, y_test = law.rows
    if formula.size > 1.5 * sum(1 for _ in sympy.preorder_traversal(law.truth)) + 2:
        return False
    factors = np.ones(len(places))
    if places and not is_exact(values(factors, X_test), y_test):
        factors = least_squares(lambda f: (values(f, X) - y) / y.std(), factors, method="lm").x
    return is_exact(values(factors, X_test), y_test)


def reduces(found: sympy.Expr, law: Law, up_to_a_factor: bool) -> bool:
    def rounded(formula: sympy.Expr) -> sympy.Expr:
        formula = formula.xreplace({sympy.pi: sympy.pi.evalf()})
        return formula.xreplace({n: sympy.Rational(f"{n:.5g}") for n in formula.atoms(sympy.Float)})

    signs = {
        sympy.Symbol(f"x{j}"): sympy.Symbol(f"x{j}", real=True, positive=column.min() > 0 or None)
        for j, column in enumerate(law.rows.X.T)
    }
    ratio = sympy.simplify((rounded(found) / rounded(law.truth)).xreplace(signs))
    return bool(ratio.is_number and (up_to_a_factor or abs(ratio - 1) < 1e-3))


def is_same(found: sympy.Expr, law: Law, up_to_a_factor: bool) -> bool:
    """In a process of its own, since SymPy may not return."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(reduces, (found, law, up_to_a_factor)).get(SYMPY_SECONDS)
        except multiprocessing.TimeoutError:
            return False


def run_set(name: str, arguments: Any) -> None:
    file, has_units, noise = SETS[name]
    rng, outcomes = np.random.default_rng(arguments.seed), []
    for law in list({"srsd": srsd, "feynman": feynman}[file](arguments.data / "laws", rng)):
        X, y, X_test, y_test = law.rows
        noisy = y + rng.normal(0, noise * np.sqrt(np.mean(y**2)), len(y))
        if arguments.law and law.name not in arguments.law:
            continue
        units = law.units if has_units else {}
        model = SymbolicRegressor(
            max_seconds=arguments.seconds, random_state=arguments.seed, **units
        )
        began = time.perf_counter()
        formula = model.fit(X, noisy).expression_
        seconds = time.perf_counter() - began
        found = (
            has_right_form(formula, law) if noise else is_exact(formula.evaluate(X_test), y_test)
        )
        same = found and is_same(formula.sympy(), law, up_to_a_factor=noise > 0)
        outcomes.append((found, same, seconds))
        verdict = "same" if same else "found" if found else "MISSED"
        print(f"{name} {law.name}: {verdict}, {seconds:.1f} s, {formula.text()}", flush=True)
    found_share, same_share, _ = np.mean(outcomes, axis=0)
    times = [seconds for found, _, seconds in outcomes if found]
    print(
        f"{name}: {found_share:.1%} of {len(outcomes)} found, {same_share:.1%} the same to SymPy; "
        f"median {np.median(times):.2f} s for those found"
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--set", choices=SETS, action="append")
    parser.add_argument("--law", action="append", help="by name; all by default")
    parser.add_argument("--seconds", type=float, default=SECONDS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    SymbolicRegressor(max_generations=1, target_units="m").fit(np.eye(4), np.arange(4.0))
    for name in arguments.set or SETS:
        run_set(name, arguments)


if __name__ == "__main__":
    main()
