"""What each mechanism of the symbolic search earns: the scores of `suites.py` without it.

Budgets are counted, so the figures do not depend on the machine's load. The row "another seed" has
the same data and every mechanism, and shows the noise that a mechanism has to exceed. To measure
another commit, put its `.typing` folder on PYTHONPATH and give `--without nothing`.
"""

import math
import warnings
from contextlib import ExitStack
from typing import Any
from unittest import mock

import harness
import numpy as np
from suites import SUITES

_SYMBOLIC = "gpq.engine.symbolic"
_SCORED = ("tables", "few_rows", "extrapolation", "cohorts")  # the other suites count laws
# Each change is a field of `Settings`, or else "module.name" in the symbolic package.
MECHANISMS: dict[str, dict[str, Any]] = {
    "nothing": {},
    "another seed": {},
    "named forms and edits": {"_scheduler.MOST_COLUMNS": 0},
    "transforms": {"_scheduler.transformed_rows": lambda *_: None},
    "squares of the target": {"_transforms.POWERS": (1, 0, -1)},
    "noise models": {"_noise_models.SPARE_ROWS": math.inf},
    "rounding": {"_refining._roundings": lambda *_: ()},
    "plain terms": {"_grammar.Grammar.is_category": lambda *_: True},
    "averaging with ridge": {"_averaging._MOST_ROWS": 0},
    "crossover and slack": {"crossover": 0.0, "overgrowth": 0.0},
    "tuning of constants": {"tuning_steps": 0},
    "donors": {"mixing": 0.0},
    "dropping a term": {"shake": 0.0},
    "stopping on a sample": {"patience": 1e6},
    "renewal": {"renewal": 0.0},
    "cost of complexity": {"strict": 0.0, "lenient": 0.0, "freedom_cost": 0.0},
    "costs of straying": {"reach_cost": 0.0, "concentration_cost": 0.0, "safe_margin": 0.0},
    "costs of waves": {"wave_cost": 0.0, "unshown_wave_cost": 0.0},
}


def switched_off(changes: dict[str, Any]) -> ExitStack:
    from gpq.engine.symbolic._search import Settings

    patches = {name: value for name, value in changes.items() if "." in name}
    fields = {name: value for name, value in changes.items() if name not in patches}
    patches["_estimator.SymbolicEstimator._settings"] = Settings(**fields)
    stack = ExitStack()
    for name, value in patches.items():
        stack.enter_context(mock.patch(f"{_SYMBOLIC}.{name}", value))
    return stack


def summary(suite: str, scores: np.ndarray) -> str:
    """A mean counts a negative R² as 0, or one split would decide it. The worst shows it."""
    if suite in _SCORED:
        return f"{scores.clip(0).mean():.3f} (worst {scores.min():.2g})"
    return f"{int(scores.sum())} of {len(scores)}"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--without", choices=MECHANISMS, action="append", help="all by default")
    parser.add_argument("--suite", choices=SUITES, action="append", help="all by default")
    parser.add_argument("--evaluations", type=int, default=400_000)
    parser.add_argument("--seed", type=int, default=1, help="of the data and the search")
    parser.add_argument("--every", type=int, default=1, help="take one problem in so many")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    taken = slice(arguments.seed % arguments.every, None, arguments.every)
    suites = {
        name: list(SUITES[name](arguments.data, np.random.default_rng(arguments.seed)))[taken]
        for name in arguments.suite or SUITES
    }
    print(f"| without | {' | '.join(suites)} |")
    for name in arguments.without or MECHANISMS:
        seed, cells = arguments.seed + 1000 * (name == "another seed"), []
        with switched_off(MECHANISMS[name]):
            for suite, problems in suites.items():
                budget = {"max_evaluations": arguments.evaluations, "random_state": seed}
                cells.append(summary(suite, np.array([p.solve(**budget)[0] for p in problems])))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
