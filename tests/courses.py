"""Time courses for tests: a drug that moves from the gut to the blood, in closed form."""

import numpy as np
import pandas as pd

DATASET = 'path = "t.csv"\ntask = "dynamics"\ntarget = ["gut", "blood"]\ntime = "hour"\n'
FLAGS = "--task dynamics --target gut --target blood --time hour"
QUICK = 'algorithm = "polynomial"\ndegree = 1\nmax_evaluations = 300'
QUICKLY = "--algorithm polynomial --set degree=1 --set max_evaluations=300"
STARTS = (10, 1), (4, 6), (7, 0.5), (12, 3)


def exact(start, t):
    """gut' = −0.9 gut, and blood' = 0.9 gut − 0.25 blood."""
    gut = start[0] * np.exp(-0.9 * t)
    share = 0.9 / (0.25 - 0.9)
    return gut, (start[1] - share * start[0]) * np.exp(-0.25 * t) + share * gut


def courses(starts=STARTS, n_times=20, noise=0.05, seed=0):
    rng, t, parts = np.random.default_rng(seed), 6 * np.linspace(0, 1, n_times) ** 1.5, []
    for run, start in enumerate(starts, 1):
        gut, blood = exact(start, t) + rng.normal(0, noise, (2, n_times))
        parts.append(pd.DataFrame({"run": run, "hour": t, "gut": gut, "blood": blood}))
    return pd.concat(parts, ignore_index=True).round(9)


def save(table, name="t.csv"):
    table.to_csv(name, index=False)
    return table
