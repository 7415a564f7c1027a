"""Writes the tables of the demo and the tutorial. Their patients and risks are invented."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit


def patients(rng: np.random.RandomState, n: int) -> pd.DataFrame:
    """Each outcome depends on some of these columns. The others are there to be left out."""
    columns = {
        "age": rng.randint(25, 91, n),
        "weight": rng.normal(78, 14, n).round(),
        "creatinine": rng.lognormal(0.1, 0.4, n).round(2),
        "pressure": rng.normal(130, 20, n).round(),
        "sodium": rng.normal(140, 3, n).round(),
    }
    return pd.DataFrame(columns)


def complications(rng: np.random.RandomState, n: int = 2000) -> pd.DataFrame:
    """Age matters only above 70. The drug helps at high blood pressure, and harms at low."""
    table = patients(rng, n)
    table["drug"] = rng.randint(0, 2, len(table))
    log_odds = -2 + 0.25 * np.maximum(table.age - 70, 0) + 0.1 * table.drug * (130 - table.pressure)
    return table.assign(complication=np.where(rng.rand(len(table)) < expit(log_odds), "yes", "no"))


def clearance(rng: np.random.RandomState) -> pd.DataFrame:
    """Cockcroft and Gault's formula for the kidneys' clearance, with an error of 8 ml/min."""
    table = patients(rng, 300)
    exact = (140 - table.age) * table.weight / (72 * table.creatinine)
    return table.assign(clearance=(exact + rng.normal(0, 8, len(table))).clip(lower=1).round(1))


def other_hospital(rng: np.random.RandomState) -> pd.DataFrame:
    return complications(rng, 300)


def new_patients(rng: np.random.RandomState) -> pd.DataFrame:
    """Without an outcome, and with an id for `gpq predict` to copy."""
    table = complications(rng, 5).drop(columns="complication")
    table.insert(0, "patient_id", [f"P{number}" for number in range(1, 6)])
    return table


def make_tables(folder: Path) -> None:
    for simulate, seed in (
        (complications, 0),
        (clearance, 0),
        (other_hospital, 1),
        (new_patients, 2),
    ):
        # NumPy keeps this generator's numbers the same in every version.
        table = simulate(np.random.RandomState(seed))
        table.to_csv(folder / f"{simulate.__name__}.csv", index=False, float_format="%g")


if __name__ == "__main__":
    make_tables(Path(__file__).parent)
