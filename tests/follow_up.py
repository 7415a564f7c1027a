"""Simulated follow-up whose true risks are known, and R's survival package as a reference."""

import numpy as np
import pandas as pd
from cohorts import in_r

from gpq.service.outcomes._outcome import Forecast
from gpq.service.study._dataset import Observed

HORIZON = 1.0


def cohort(n, seed=0, competing=False, entry=False, censoring=0.0, digits=None, weighted=False):
    """What is seen of n people, and their true forecast. Those who leave before entry are lost.

    `censoring` is the log hazard ratio of censoring for a unit of the predictor.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    own, other = 0.5 * np.exp(x), competing * 0.5 * np.exp(0.7 * x)
    times = rng.exponential(1 / (own + other))
    causes = np.where(rng.random(n) < own / (own + other), 1, 2)
    entries = entry * (rng.random(n) < 0.7) * rng.uniform(0, 1.2, n)
    ends = entries + rng.exponential(1.5 * np.exp(-censoring * x))
    times, causes = np.minimum(times, ends), causes * (times <= ends)
    if digits is not None:
        times, entries = times.round(digits) + 10.0**-digits, entries.round(digits)
        times = times.round(digits)
    risk = own / (own + other) * -np.expm1(-(own + other) * HORIZON)
    seen = Observed(
        times,
        weights=rng.uniform(0.5, 3, n) if weighted else None,
        events=1.0 * (causes == 1),
        horizon=HORIZON,
        entries=entries if entry else None,
        competing=1.0 * (causes == 2) if competing else None,
    )
    said = (
        Forecast(np.log(-np.log1p(-risk.clip(max=1 - 1e-15))), risk, x)
        if competing
        else Forecast(x, risk)
    )
    return seen.take(times > entries), said.take(times > entries)


def as_table(seen, **columns):
    status = seen.events + (0 if seen.competing is None else 2 * seen.competing)
    start = 0.0 if seen.entries is None else seen.entries
    return pd.DataFrame(
        {"stop": seen.values, "status": status.astype(int), "w": seen.counts}
    ).assign(start=start, **columns)


def from_r(script, folder, table):
    """The numbers that the script ends with. It has the table as `d`."""
    table.to_csv(folder / "d.csv", index=False)
    return in_r(f"d <- read.csv('{folder}/d.csv'); data.frame(x = c({{{script}}}))").x.to_numpy()
