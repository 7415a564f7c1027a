"""`python -m gpq.engine._shipping` writes every kernel's machine code into the package.

The build runs it, with only the libraries that the engine imports.
"""

import gc
import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from joblib import cpu_count

from gpq.engine.kernels import _machine_code

# Each estimator with kernels, and the arguments of its `_compile`. The slowest come first.
ESTIMATORS: dict[str, list[dict[str, Any]]] = {
    "gpq.engine:SymbolicRegressor": [{}, {"has_directions": True}],
    "gpq.engine:FeatureConstructor": [{}],
    "gpq.engine:GPGOMEARegressor": [{}],
    "gpq.engine:SGPRegressor": [{}],
    "gpq.engine:PatternSearchClassifier": [{}],
    "gpq.engine:SymbolicDynamics": [{}],
    "gpq.engine.radiotherapy._planner:EUDPlanner": [{}],
}


def ship(estimator: str) -> None:
    _machine_code.is_shipping = True
    for arguments in ESTIMATORS[estimator]:
        pkgutil.resolve_name(estimator)._compile(**arguments)


if __name__ == "__main__":
    gc.disable()
    processes = min(cpu_count(), len(ESTIMATORS))
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        list(pool.map(ship, ESTIMATORS))
