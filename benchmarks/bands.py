"""How often a law's 95% bands and intervals hold the truth, and which noise model is chosen.

A prediction band should hold a new measurement, outliers included, and a confidence band the true
curve, both at new values within the measured range. A search's constants count only where it names
the true form. With --certified, NIST's problems are fitted instead, as a `form`.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import harness
import numpy as np
import pandas as pd
import sympy

from gpq.engine import SymbolicRegressor

NEW_ROWS = 200
OUTLIER_SHARE, OUTLIER_SCALE = 0.07, 10


class Law(NamedTuple):
    form: str  # with the named form's letters
    constants: dict[str, float]
    x: np.ndarray


LAWS = {
    "Michaelis–Menten (Langmuir)": Law(
        "Vmax*x/(Km + x)", {"Vmax": 210, "Km": 0.7}, np.geomspace(0.05, 10, 20)
    ),
    "exponential decay": Law("A*exp(-k*x)", {"A": 52, "k": 0.37}, np.linspace(0, 8, 25)),
    "Hill": Law(
        "Emax*x**n/(K**n + x**n)", {"Emax": 95, "n": 1.7, "K": 4.3}, np.geomspace(0.8, 60, 30)
    ),
    "Gompertz": Law("A*exp(-B*exp(-k*x))", {"A": 31, "B": 3.2, "k": 0.42}, np.linspace(0, 14, 40)),
    "Bateman": Law(
        "A*(exp(-ke*x) - exp(-ka*x))", {"A": 12, "ke": 0.13, "ka": 1.4}, np.geomspace(0.1, 24, 60)
    ),
}
POWERS = {"even": 0.0, "relative": 1.0, "square root": 0.5, "outliers": 0.0}
CHOICES = "even", "relative", "power", "outliers"


def measured(values: np.ndarray, top: float, noise: str, rng: np.random.Generator) -> np.ndarray:
    """The noise is 2% of the highest value, or at that value 3% or 4%."""
    errors = rng.normal(size=len(values))
    if noise == "relative":
        return values * np.exp(0.04 * errors)
    if noise == "outliers":
        errors *= np.where(rng.random(len(values)) < OUTLIER_SHARE, OUTLIER_SCALE, 1)
    power = POWERS[noise]
    return values + (0.02 + 0.02 * power) * top * (values / top) ** power * errors


def share_inside(ends: np.ndarray, values: np.ndarray) -> float:
    return float(((ends[:, 0] <= values) & (values <= ends[:, 1])).mean())


def simulate(name: str, noise: str, seed: int, evaluations: int | None) -> dict[str, Any]:
    """One table's results. Without `evaluations`, the true form is given."""
    law = LAWS[name]
    rng = np.random.default_rng([seed, [*LAWS].index(name), [*POWERS].index(noise)])
    curve = sympy.lambdify("x", sympy.sympify(law.form).subs(law.constants))
    top, steps = curve(law.x).max(), np.linspace(0, len(law.x) - 1, NEW_ROWS)
    new = np.interp(steps, np.arange(len(law.x)), law.x)
    given = {"form": law.form, "bounds": dict.fromkeys(law.constants, (0, np.inf))}
    settings = {"max_evaluations": evaluations} if evaluations else given
    model = SymbolicRegressor(random_state=seed, **settings)
    model.fit(pd.DataFrame({"x": law.x}), measured(curve(law.x), top, noise, rng))
    fit, chosen = model._curve, "outliers" if model.noise_.outliers else model.noise_.kind
    is_true = not evaluations or fit.name == name
    held = [
        abs(constant.value - law.constants[constant.name]) <= fit.reach() * constant.standard_error
        for constant in (model.constants_ if is_true else ())
    ]
    return {
        "law": name,
        "noise": noise,
        "prediction": share_inside(fit.band(np.c_[new]), measured(curve(new), top, noise, rng)),
        "confidence": share_inside(fit.band(np.c_[new], of_curve=True), curve(new)),
        "constants": np.mean(held) if held else np.nan,
        "true form": is_true,
        **{choice: choice == chosen for choice in CHOICES},
    }


def print_shares(results: pd.DataFrame, key: str) -> None:
    """In percent. Coverages have their standard errors over the tables."""
    coverages, counts = ["prediction", "confidence", "constants"], ["true form", *CHOICES]
    print(f"\n| {key} |", " | ".join([*coverages, *counts]), "|")
    for label, rows in [*results.groupby(key, sort=False), ("all", results)]:
        cells = [f"{100 * rows[c].mean():.1f} ± {100 * rows[c].sem():.1f}" for c in coverages]
        cells += [f"{100 * rows[c].mean():.0f}" for c in counts]
        print(f"| {label} |", " | ".join(cells), "|", flush=True)


def print_certified(folder: Path) -> None:
    """The worst relative errors, with the default loss and with the squared one that NIST uses."""
    print(
        "| problem | noise | log-likelihood gained | values | errors | squared: values | errors |"
    )
    for law in json.loads((folder / "laws.json").read_text()):
        if law["source"] != "NIST StRD":
            continue
        X = pd.read_csv(folder / f"{law['name']}.tsv", sep="\t")
        y, cells = X.pop("target"), []
        auto, squared = (
            SymbolicRegressor(form=law["formula"], loss=loss, random_state=0).fit(X, y)
            for loss in ("auto", "squared")
        )
        for model in auto, squared:
            for key, field in ("constants", "value"), ("standard_errors", "standard_error"):
                # Terms of one shape may be exchanged, and a width may have either sign.
                found = np.sort(np.abs([getattr(c, field) for c in model.constants_]))
                cells.append(
                    f"{np.abs(found / np.sort(np.abs([*law[key].values()])) - 1).max():.0e}"
                )
        gain = auto._curve.log_likelihood - squared._curve.log_likelihood
        print(f"| {law['name']} | {auto.noise_} | {gain:.1f} |", " | ".join(cells), "|", flush=True)


def main(options: argparse.Namespace) -> None:
    if options.certified:
        print_certified(options.data / "measured")
        return
    for evaluations, n_tables in (None, options.tables), (options.evaluations, options.searches):
        cases = [(law, noise, seed) for noise in POWERS for law in LAWS for seed in range(n_tables)]
        if cases:
            print(f"\n{'A search' if evaluations else 'The true form'}, on {len(cases)} tables")
            results = pd.DataFrame(simulate(*case, evaluations) for case in cases)
            print_shares(results, "noise")
            print_shares(results, "law")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--tables", type=int, default=50, help="of each law and noise, for `form`")
    parser.add_argument("--searches", type=int, default=15, help="of each law and noise")
    parser.add_argument("--evaluations", type=int, default=200_000, help="of a search")
    parser.add_argument("--certified", action="store_true")
    warnings.simplefilter("ignore")
    main(parser.parse_args())
