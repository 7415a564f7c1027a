"""Writes the tables of the demo and the tutorial. All that they hold is invented."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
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


def registry(rng: np.random.RandomState, n: int = 900) -> pd.DataFrame:
    """Relapse, with death in remission as a competing event. Both hazards are constant in time.

    A year's hazard of relapse is 0.07 × (marker/20)^0.7, times 1.4 in stage II and 2.2 in III.
    That of death is 0.03 × exp(0.06 × (age − 62)). Sex, weight and sodium do not matter. The
    marker is missing more often in the old, and the weight in stage I.
    """
    table = pd.DataFrame(
        {
            "patient_id": [f"R{number:04}" for number in range(1, n + 1)],
            "age": rng.normal(62, 11, n).clip(25, 90).round().astype(int),
            "sex": rng.choice(["female", "male"], n),
            "stage": np.array(["I", "II", "III"])[level := rng.randint(0, 3, n)],
            "marker": rng.lognormal(np.log(20) + 0.25 * (level - 1), 0.8).round(1),
            "weight": rng.normal(78, 14, n).round(),
            "sodium": rng.normal(140, 3, n).round().astype(int),
        }
    )
    diagnosed = pd.Timestamp("2012-01-01") + pd.to_timedelta(rng.randint(0, 2922, n), "D")
    relapse = 0.07 * (table.marker / 20) ** 0.7 * np.array([1, 1.4, 2.2])[level]
    hazards = [relapse, 0.03 * np.exp(0.06 * (table.age - 62)), np.full(n, 0.02)]
    days = np.ceil(365.25 * rng.exponential(1 / np.array(hazards)))
    days = np.vstack([days, (pd.Timestamp("2023-12-31") - diagnosed).days])
    statuses = np.array(["relapse", "died in remission", "lost to follow-up", "alive"])
    return table.assign(
        marker=table.marker.mask(rng.rand(n) < expit(-1.7 + 0.05 * (table.age - 62))),
        weight=table.weight.mask(rng.rand(n) < np.where(level == 0, 0.18, 0.06)),
        diagnosed=diagnosed.date,
        last_contact=(diagnosed + pd.to_timedelta(days.min(axis=0), "D")).date,
        status=statuses[days.argmin(axis=0)],
    )


def predator_prey(rng: np.random.RandomState) -> pd.DataFrame:
    """Lotka and Volterra's equations in four ponds, with 3% noise and 5% of the counts missing."""

    def rates(_: float, state: np.ndarray) -> list[float]:
        prey, predator = state
        return [0.8 * prey - 0.04 * prey * predator, 0.01 * prey * predator - 0.5 * predator]

    ponds = []
    for pond, start in enumerate([(80, 12), (30, 10), (60, 35), (120, 20)], 1):
        weeks = np.r_[0, np.sort(rng.choice(np.arange(1, 81), 39, replace=False))] / 4
        exact = solve_ivp(rates, (0, 20), start, t_eval=weeks, rtol=1e-10, atol=1e-10).y
        counts = (exact * rng.lognormal(0, 0.03, exact.shape)).round(1)
        prey, predator = np.where((rng.rand(*exact.shape) < 0.05) & (weeks > 0), np.nan, counts)
        ponds.append(
            pd.DataFrame({"pond": pond, "week": weeks, "prey": prey, "predator": predator})
        )
    return pd.concat(ponds)


def new_pond(_: np.random.RandomState) -> pd.DataFrame:
    """A start, and the times to simulate."""
    start = pd.DataFrame({"prey": [100], "predator": [8]})
    return pd.DataFrame({"week": range(13)}).join(start)


def make_tables(folder: Path) -> None:
    for simulate, seed in (
        (complications, 0),
        (clearance, 0),
        (other_hospital, 1),
        (new_patients, 2),
        (predator_prey, 0),
        (new_pond, 0),
    ):
        # NumPy keeps this generator's numbers the same in every version.
        table = simulate(np.random.RandomState(seed))
        table.to_csv(folder / f"{simulate.__name__}.csv", index=False, float_format="%g")
    with pd.ExcelWriter(folder / "registry.xlsx") as book:
        registry(np.random.RandomState(0)).to_excel(book, sheet_name="patients", index=False)
        for letter in "AHIJ":  # a narrow column would show its dates as ####
            book.sheets["patients"].column_dimensions[letter].width = 18


if __name__ == "__main__":
    make_tables(Path(__file__).parent)
